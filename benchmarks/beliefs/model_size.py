"""The server's time for a round of 30 beliefs, beside one pass of the broadcast model, as the model grows."""

from collections.abc import Callable
from statistics import median
from timeit import repeat

import torch
from tables import markdown
from torch import nn

from fltom import FLToMFilter, extract_belief

CLIENTS, PROBES, INPUTS = 30, 256, 128


def milliseconds(work: Callable[[], object]) -> float:
    return 1000 * median(repeat(work, number=1, repeat=7))


def row(width: int) -> list[str]:
    torch.manual_seed(0)
    hidden = [layer for _ in range(4) for layer in (nn.Linear(width, width), nn.ReLU())]
    model = nn.Sequential(nn.Linear(INPUTS, width), nn.ReLU(), *hidden, nn.Linear(width, 10))
    proxy, state = torch.randn(PROBES, INPUTS), {name: tensor.clone() for name, tensor in model.state_dict().items()}
    guard, beliefs = FLToMFilter.pretrained(model, proxy, on_error="raise", on_all_rejected="admit"), {}
    for client in range(CLIENTS):
        model[-1].weight.data = state[f"{len(model) - 1}.weight"] + 0.01 * torch.randn(10, width)
        beliefs[client] = extract_belief(model, state, proxy, guard.challenge(1)).to_bytes()
    screening = milliseconds(lambda: guard.screen_beliefs(state, beliefs, round=1))
    one_pass = milliseconds(torch.no_grad()(lambda: model(proxy)))
    size = sum(map(torch.numel, state.values()))
    return [f"{size:,}", *(f"{time:.0f} ms" for time in (screening, one_pass, screening - one_pass))]


if __name__ == "__main__":
    titles = ["Parameters", "`screen_beliefs`", "One pass over the probes", "The rest"]
    print(markdown(titles, map(row, (64, 512, 2500))))
