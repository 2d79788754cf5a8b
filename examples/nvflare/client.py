"""A hospital. It knows nothing of FLToM."""

import argparse
from pathlib import Path

import nvflare.client as flare
import torch
from net import Net, load

parser = argparse.ArgumentParser()
parser.add_argument("--folder", type=Path, required=True)
parser.add_argument("--seed", type=int, required=True)
parser.add_argument("--attacker", help="for the demonstration: the site that sends its update times -10")
options = parser.parse_args()

flare.init()
site, model = flare.get_site_name(), Net()
inputs, labels = load(options.folder, site)
while flare.is_running():
    received = flare.receive()
    model.load_state_dict(received.params)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    generator = torch.Generator().manual_seed(1000 * options.seed + received.current_round)
    batches = torch.randperm(len(labels), generator=generator).split(16)
    for rows in batches:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(inputs[rows]), labels[rows]).backward()
        optimizer.step()
    state = model.state_dict()
    if site == options.attacker:
        state = {name: received.params[name].lerp(tensor, -10) for name, tensor in state.items()}
    flare.send(flare.FLModel(params=state, meta={"NUM_STEPS_CURRENT_ROUND": len(batches), "num_examples": len(labels)}))
