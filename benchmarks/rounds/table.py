"""Prints the table of a sweep of `sweep.yaml`. Usage: table.py SWEEP"""

import sys
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from tables import Row, finished, markdown

SETTINGS = ("quirks", "model.scaffold", "model.personal", "malicious", "data.proxy_root")


def setting(run: Row) -> str:
    return ", ".join(f"`{flag}={run[flag]}`" for flag in SETTINGS if run.get(flag, "") not in ("", "[]"))


def percents(runs: dict[str, Row], name: str) -> list[float]:
    return [100 * float(runs[seed][name]) for seed in sorted(runs) if runs[seed][name]]


def main(sweep: Path) -> None:
    cases = defaultdict(lambda: defaultdict(dict))  # and then by defense and seed
    for run in finished(sweep / "results.csv"):
        cases[Path(run["config"]).stem, setting(run), run["attack"]][run["defense"]][run["seed_everything"]] = run
    titles = (
        "Yardstick",
        "`fedavg` loses",
        "FLToM loses, by seed",
        "Caught",
        "Dropped, by seed",
        "Runs that end in two models",
    )
    rows = []
    for (federation, flags, attack), runs in cases.items():
        best = percents(runs.get("oracle") or runs["fedavg"], "accuracy")
        plain, own = (
            [high - low for high, low in zip(best, percents(runs[name], "accuracy"), strict=True)]
            for name in ("fedavg", "fltom")
        )
        caught, dropped = (percents(runs["fltom"], f"{kind}_positive_rate") for kind in ("true", "false"))
        divided = sum((sweep / run["run"] / "clients.safetensors").exists() for run in runs["fltom"].values())
        row = [
            federation,
            flags,
            f"`{attack}`",
            f"{fmean(best):.1f}",
            f"{fmean(plain):z.1f}",
            ", ".join(f"{loss:z.1f}" for loss in own),
            f"{fmean(caught):.0f}" if caught else "",
            ", ".join(f"{share:.1f}" for share in dropped),
            "" if "personal" in flags else divided,
        ]
        rows.append(row)
    print(markdown(["Federation", "Setting", "Attack", *titles], rows))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
