"""Compares our rules with ByzFL's and Flower's on the same matrices.

Usage: run.py PYTHON TABLE, where PYTHON has `peers.txt` installed and TABLE is the file to write. It fails if any rule
differs by more than 1e-5.
"""

import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from tables import markdown
from torch import Tensor

from fltom.core.rules.geometry import mean
from fltom.defenses import functional as rules

TOLERANCE = 1e-5
SHAPES = [(30, 6), (23, 5), (19, 4), (16, 3)] * 5  # clients, and attackers among them


def make_case(seed: int, clients: int, f: int) -> dict[str, Tensor]:
    generator = torch.Generator().manual_seed(seed)
    updates = torch.randn(clients, 500, generator=generator) * (1 + 0.05 * torch.rand(clients, 1, generator=generator))
    updates[:f] += 0.1 * (seed % 5) ** 2  # from attackers who blend in to obvious ones
    return {
        "updates": updates,
        "counts": torch.randint(1, 100, (clients,), generator=generator),
        "order": torch.randperm(clients, generator=torch.Generator().manual_seed(seed)),
        "f": torch.tensor(f),
    }


def ours(updates: Tensor, counts: Tensor, f: int, seed: int) -> dict[str, Tensor]:
    groups = torch.randperm(len(updates), generator=torch.Generator().manual_seed(seed))
    return {
        "ByzFL/mean": mean(updates, torch.ones(len(updates))),
        "ByzFL/median": rules.median(updates),
        "ByzFL/trimmed mean": rules.trimmed_mean(updates, f),
        "ByzFL/geometric median": rules.geometric_median(updates, iterations=3, smoothing=0.1),
        "ByzFL/centered clipping": rules.centered_clipping(updates, 5.0, iterations=2),
        # ByzFL scores by n - f - 1 neighbours, which is our rule at f - 1.
        "ByzFL/Krum": rules.multi_krum(updates, f - 1, m=1),
        "ByzFL/Multi-Krum": rules.multi_krum(updates, f - 1, m=len(updates) - f),
        "ByzFL/NNM": rules.nearest_neighbor_mixing(updates, f),
        "ByzFL/ARC": rules.adaptive_clip(updates, f),
        # Ours gives each row a random place; ByzFL gives each place a random row.
        "ByzFL/bucketing": rules.bucketing(updates[groups[groups]], 2, torch.Generator().manual_seed(seed)),
        "Flower/weighted mean": mean(updates, counts),
        "Flower/median": rules.median(updates),
        "Flower/trimmed mean": rules.trimmed_mean(updates, f),
        "Flower/Krum": rules.multi_krum(updates, f, m=1),
        "Flower/Multi-Krum": rules.multi_krum(updates, f),
        "Flower/Bulyan": rules.bulyan(updates, f),
    }


def main(peer_python: str, table_file: Path) -> None:
    differences = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        cases = {Path(folder) / f"{seed}.npz": make_case(seed, *shape) for seed, shape in enumerate(SHAPES)}
        for path, case in cases.items():
            np.savez(path, **{name: tensor.numpy() for name, tensor in case.items()})
        subprocess.run([peer_python, Path(__file__).with_name("peer_rules.py"), *cases], check=True)
        for seed, (path, case) in enumerate(cases.items()):
            with np.load(f"{path}.peers.npz") as theirs:
                for name, result in ours(case["updates"], case["counts"], int(case["f"]), seed).items():
                    differences[name].append(np.abs(result.numpy() - theirs[name]).max())
    rows = []
    for name, found in differences.items():
        within = sum(difference <= TOLERANCE for difference in found)
        rows.append([*name.split("/"), f"{max(found):.0e}", f"{within} of {len(found)}"])
    table = markdown(["Peer", "Rule", "Largest difference", "Matrices within 1e-5"], rows)
    table_file.write_text(table + "\n", "utf-8")
    print(table)
    sys.exit(any(max(found) > TOLERANCE for found in differences.values()))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
