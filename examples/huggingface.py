"""Federated fine-tuning of a model from the Hugging Face hub, in which only the head is uploaded.

Two of ten clients shift their labels. It needs `pip install transformers`, and the texts of fortunes.py.
"""

import argparse
import copy
from pathlib import Path

import torch
from fortunes import FOLDER, TOPICS, deal, read_topics
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from fltom import FLToMFilter

CLIENTS, ATTACKERS = 10, {8, 9}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2", help="a BERT: its name, or a folder")
parser.add_argument("--texts", type=Path, default=FOLDER)
parser.add_argument("--rounds", type=int, default=12)
parser.add_argument("--seed", type=int, default=101)
options = parser.parse_args()

torch.manual_seed(options.seed)
texts, labels = read_topics(options.texts)
tokens = AutoTokenizer.from_pretrained(options.model)(
    texts, padding=True, truncation=True, max_length=24, return_tensors="pt"
)
model = AutoModelForSequenceClassification.from_pretrained(options.model, num_labels=len(TOPICS)).eval()
model.base_model.requires_grad_(False)
proxy, test, train = torch.randperm(len(texts))[:2000].tensor_split([96, 596])
shards = deal(labels, train, CLIENTS, options.seed)

# The encoder is frozen, so each client runs it over its texts once.
features = torch.zeros(len(texts), model.config.hidden_size)
for rows in torch.cat([test, train]).split(128):
    features[rows] = model.base_model(**{name: column[rows] for name, column in tokens.items()}).pooler_output


def fine_tune(state: dict[str, torch.Tensor], client: int, round: int) -> dict[str, torch.Tensor]:
    head, own = copy.deepcopy(model.classifier), shards[client]
    head.load_state_dict({name.removeprefix("classifier."): tensor for name, tensor in state.items()})
    optimizer, generator = torch.optim.SGD(head.parameters(), 0.2, 0.9), torch.Generator().manual_seed(round)
    for rows in own[torch.randint(len(own), (10, 32), generator=generator)]:
        optimizer.zero_grad()
        targets = (labels[rows] + (client in ATTACKERS)) % len(TOPICS)
        torch.nn.functional.cross_entropy(head(features[rows]), targets).backward()
        optimizer.step()
    return head.state_dict(prefix="classifier.")


def mean(states: list[dict[str, torch.Tensor]]) -> dict[str, torch.Tensor]:
    return {name: torch.stack([state[name] for state in states]).mean(0) for name in states[0]}


guard = FLToMFilter.pretrained(model, {name: column[proxy] for name, column in tokens.items()})
states = dict.fromkeys(["FLToM", "FedAvg", "honest only"], model.classifier.state_dict(prefix="classifier."))
rejected = []
for round in range(1, options.rounds + 1):
    uploads = {client: fine_tune(states["FLToM"], client, round) for client in range(CLIENTS)}
    verdicts = guard.screen(states["FLToM"], uploads)
    states["FLToM"] = guard.aggregate(states["FLToM"], uploads, verdicts)
    rejected += (now := [client for client, verdict in verdicts.items() if not verdict.admitted])
    print(f"round {round}: rejected {now}", flush=True)
    for name, clients in (("FedAvg", uploads.keys()), ("honest only", uploads.keys() - ATTACKERS)):
        states[name] = mean([fine_tune(states[name], client, round) for client in clients])

for name, state in states.items():
    guesses = (features[test] @ state["classifier.weight"].T + state["classifier.bias"]).argmax(1)
    print(f"{name}: accuracy {(guesses == labels[test]).float().mean():.1%}")
caught = sum(client in ATTACKERS for client in rejected)
print(f"attackers caught {caught / len(ATTACKERS) / options.rounds:.1%}", end=", ")
print(f"honest dropped {(len(rejected) - caught) / (CLIENTS - len(ATTACKERS)) / options.rounds:.1%}")
