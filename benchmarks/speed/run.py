"""Runs the contenders in turns, and writes `result.md`. Linux only.

Usage: run.py PEER_PYTHON DATA [PART ...], where PEER_PYTHON has `peers.txt` installed and DATA holds CIFAR-10.
The parts are rounds, start, rules, screening, groups, crowd and resnet34. The others keep their stored results.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from time import perf_counter

from report import write_report
from safetensors.torch import save_file

from fltom.datamodules.federated import FederatedData

HERE = Path(__file__).resolve().parent
TURNS, PEER_TURNS = 3, 1  # the peers are slow, and far behind
STARTS = ["python -c 'import torch'", "fltom federate --atack ls"]
STARTS += [f"fltom {command} --help" for command in ("federate", "sweep", "report", "explain")]
# Flower and Ray get a network that holds nothing but loopback.
ISOLATED = ["unshare", "--user", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def main(peer_python: str, data_root: str, parts: list[str], folder: Path) -> None:
    data = FederatedData(dataset="cifar10", root=data_root, proxy=1200, seed=1)
    data.setup("fit")
    for client, shard in enumerate(data.shards):
        tensors = {"pixels": shard.inputs.permute(0, 2, 3, 1).contiguous(), "labels": shard.targets}
        save_file(tensors, folder / f"{client}.safetensors")
    environment = os.environ | {"BENCH_FOLDER": str(folder), "BENCH_DATA": data_root}
    environment |= {"PYTHONPATH": f"{HERE}:{HERE.parent.parent}"}
    environment |= {"FLWR_TELEMETRY_ENABLED": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    results: dict[str, list[float]] = defaultdict(list)

    def take_turn(python: list[str], script: str, *args: str) -> None:
        print(script, *args, flush=True)
        answer = folder / "answer.json"
        done = subprocess.run([*python, HERE / script, answer, *args], env=environment, capture_output=True, text=True)
        if done.returncode or not answer.exists():
            sys.exit(done.stderr)
        for name, values in json.loads(answer.read_text()).items():
            results[name] += values
        answer.unlink()

    own, peer = [sys.executable], [*ISOLATED, peer_python]
    for turn in range(TURNS if "rounds" in parts else 0):
        peers = [(peer, "byzfl"), (peer, "flower")] if turn < PEER_TURNS else []
        for python, contender in [(own, "bare"), (own, "our"), *peers]:
            take_turn(python, f"{contender}_rounds.py")
    for command in TURNS * STARTS if "start" in parts else ():
        program, *args = shlex.split(command)
        began = perf_counter()
        subprocess.run([Path(sys.executable).with_name(program), *args], capture_output=True)
        results[f"start/{command}"].append(perf_counter() - began)
    for library in ("ours", "ByzFL", "ours", "Flower", "ours") if "rules" in parts else ():
        take_turn(own if library == "ours" else peer, "rules.py", library)
    for case in ("memory", "files", "30", "300", "3000") if "screening" in parts else ():
        take_turn(own, "screening.py", case)
    if "groups" in parts:
        take_turn(own, "groups.py")
    for name in sorted({"crowd", "resnet34"}.intersection(parts)):
        take_turn(own, "scale.py", name)
    stored = HERE / "result.json"
    merged = json.loads(stored.read_text()) | results
    stored.write_text(json.dumps(merged) + "\n")
    write_report(merged, stored.with_suffix(".md"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(
            sys.argv[1],
            sys.argv[2],
            sys.argv[3:] or ["rounds", "start", "rules", "screening", "groups", "crowd", "resnet34"],
            Path(scratch),
        )
