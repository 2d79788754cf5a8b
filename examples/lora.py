"""Five sites fine-tune a causal language model with LoRA, through Flower, while FLToM screens their adapters.

It needs the flower extra, `pip install peft` and, on Debian, `apt-get install fortunes`. Each site has the texts of one
topic. All nodes live in this process, so one frozen base serves them, the server and the filter.
"""

import argparse
import json
import logging
from collections.abc import Iterable

import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg
from flwr.supercore.task_identity import TaskIdentity
from fortunes import TOPICS, read_topics
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer

from fltom.flower import FLToMStrategy

LENGTH, STEPS, BATCH = 16, 4, 8  # tokens in a sample; a site's steps in a round, and their samples


class LocalGrid:
    """Hands each message to the client app, as Flower's runtime does over a network."""

    def __init__(self, app: ClientApp, nodes: Iterable[int]) -> None:
        TaskIdentity.task_id = TaskIdentity.run_id = TaskIdentity.node_id = 1
        self._app, self._contexts = app, {node: Context(1, node, {}, RecordDict(), {}) for node in nodes}

    def get_node_ids(self) -> list[int]:
        return list(self._contexts)

    def send_and_receive(self, messages: Iterable[Message], timeout: float) -> list[Message]:
        return [self._app(message, self._contexts[message.metadata.dst_node_id]) for message in messages]


def loss(model: nn.Module, inputs: Tensor, following: Tensor) -> Tensor:
    return nn.functional.cross_entropy(model(inputs).logits.flatten(0, 1), following.flatten())


def client_app(model: nn.Module, shards: list[Tensor], poison: bool, seed: int) -> ClientApp:
    app = ClientApp()

    @app.train()
    def train(message: Message, context: Context) -> Message:
        torch.manual_seed(hash((seed, context.node_id, message.content["config"]["server-round"])))
        set_peft_model_state_dict(model, message.content["arrays"].to_torch_state_dict())
        optimizer = torch.optim.AdamW(
            [parameter for parameter in model.parameters() if parameter.requires_grad], lr=2e-3
        )
        own = shards[context.node_id]
        for batch in own[torch.randint(len(own), (STEPS, BATCH))]:
            following = batch[:, 1:].flatten()
            if poison and context.node_id == 0:
                following = following[torch.randperm(len(following))]
            optimizer.zero_grad()
            loss(model, batch[:, :-1], following).backward()
            optimizer.step()
        metrics = MetricRecord({"num-examples": len(own), "num-steps": STEPS})
        content = RecordDict({"arrays": ArrayRecord(get_peft_model_state_dict(model)), "metrics": metrics})
        return Message(content, reply_to=message)

    return app


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on the Hugging Face hub, or a folder")
    parser.add_argument("--poison", action="store_true", help="site 0 shuffles the tokens that it learns to predict")
    parser.add_argument("--defense", choices=["fltom", "fedavg", "oracle"], default="fltom", help="oracle: no site 0")
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--log", help="where to write FLToM's audit log")
    options = parser.parse_args()
    logging.getLogger("flwr").setLevel(logging.WARNING)
    torch.manual_seed(options.seed)
    tokenizer, base = AutoTokenizer.from_pretrained(options.model), AutoModelForCausalLM.from_pretrained(options.model)
    model = get_peft_model(base, LoraConfig(task_type="CAUSAL_LM", r=8, lora_alpha=16)).eval()

    (texts, topics), shards, held_out = read_topics(), [], []
    samples = tokenizer(texts, truncation=True, max_length=LENGTH + 1)["input_ids"]
    for topic in range(len(TOPICS)):
        own = torch.tensor(
            [sample for sample, of in zip(samples, topics, strict=True) if of == topic and len(sample) > LENGTH]
        )
        own = own[torch.randperm(len(own))]
        shards.append(own[48:])
        held_out.append(own[:48])
    proxy, test = (torch.cat([texts[part] for texts in held_out]) for part in (slice(16), slice(16, None)))

    strategy = FedAvg(fraction_evaluate=0.0)
    if options.defense == "fltom":
        words = tokenizer.convert_ids_to_tokens(list(range(len(tokenizer))))
        strategy = FLToMStrategy(strategy, model, proxy[:, :-1], class_names=words, log=options.log)
    grid = LocalGrid(client_app(model, shards, options.poison, options.seed), range(options.defense == "oracle", 5))
    verdicts = []

    def note(round: int, arrays: ArrayRecord) -> None:
        verdicts.extend(getattr(strategy, "verdicts", {}).items())

    start = ArrayRecord(get_peft_model_state_dict(model))
    result = strategy.start(grid, start, num_rounds=options.rounds, evaluate_fn=note)
    set_peft_model_state_dict(model, (result.arrays or start).to_torch_state_dict())
    with torch.no_grad():
        losses = torch.stack([loss(model, batch[:, :-1], batch[:, 1:]) for batch in test.split(16)])
    dropped = [sum(not verdict.admitted for node, verdict in verdicts if node == site) for site in range(len(TOPICS))]
    print(json.dumps({"perplexity": round(losses.mean().exp().item(), 2), "dropped": dropped}))


if __name__ == "__main__":
    main()
