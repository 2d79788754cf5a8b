"""The library's `screen` on large uploads, in memory or in files, and on many. Each case has a process of its own."""

import os
import sys
from pathlib import Path
from time import perf_counter

import torch
from common import hand_back, memory
from safetensors.torch import save_file
from torch import nn

from fltom import FLToMFilter

case = sys.argv[2]
clients, width, depth = (int(case), 128, 2) if case.isdecimal() else (20, 2040, 6)  # 34,000 or 25M parameters
torch.manual_seed(0)
model = nn.Sequential(
    *(layer for _ in range(depth) for layer in (nn.Linear(width, width), nn.ReLU())), nn.Linear(width, 10)
)
state, proxy, uploads = model.state_dict(), torch.randn(256, width), {}
for client in range(clients):
    uploads[client] = {name: torch.randn_like(tensor).mul_(1e-3).add_(tensor) for name, tensor in state.items()}
    if case == "files":
        save_file(uploads[client], path := Path(os.environ["BENCH_FOLDER"], f"upload-{client}.safetensors"))
        uploads[client] = path

small = nn.Linear(width, 10)  # what any first call loads is no cost of this one
FLToMFilter.pretrained(small, proxy).screen(
    small.state_dict(), {client: nn.Linear(width, 10).state_dict() for client in range(4)}
)
before, seconds = memory("VmRSS"), []
Path("/proc/self/clear_refs").write_text("5")  # the peak counts from here
guard = FLToMFilter.pretrained(model, proxy, on_error="raise", on_all_rejected="admit")
for _ in range(3):
    began = perf_counter()
    verdicts = guard.screen(state, uploads)
    seconds.append(perf_counter() - began)
found = {"seconds": seconds, "extra": [memory("VmHWM") - before], "peak": [memory("VmHWM")]}
guard.aggregate(state, uploads, verdicts)
hand_back(
    {f"screening/{case}/{name}": values for name, values in (found | {"with aggregate": [memory("VmHWM")]}).items()}
)
