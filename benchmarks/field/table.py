"""Prints the benchmark's table. Usage: table.py SWEEP, which also writes `SWEEP/field.csv`; or table.py FIELD.CSV"""

import sys
from collections import Counter, defaultdict
from pathlib import Path
from statistics import fmean

import torch
from safetensors.torch import load_file
from tables import markdown

from fltom.cli.parser import read_yaml
from fltom.core.storage import read_csv, write_csv
from fltom.datamodules.federated import FederatedData
from fltom.report.metrics import SCORES
from fltom.simulation.quirks import Quirk

FEWEST_ROUNDS = 5  # in which a client took part, for its share of missed rounds to count


def most_missed(folder: Path) -> float | None:
    """The greatest share of its rounds that an honest client was left out of."""
    honest = [row for row in read_csv(folder / "verdicts.csv") if row["truth"] == "benign"]
    rounds, missed = (
        Counter(row["client"] for row in honest),
        Counter(row["client"] for row in honest if row["admitted"] == "False"),
    )
    return max((missed[client] / count for client, count in rounds.items() if count >= FEWEST_ROUNDS), default=None)


def sole_recall(folder: Path) -> float | None:
    """The final model's, of the classes that one client alone holds."""
    config = read_yaml(folder / "config.yaml")
    if not any(quirk["sole_class"] for quirk in config["quirks"]):
        return None
    options = {key: value for key, value in config["data"].items() if key != "tiles"}
    data = FederatedData(
        **options, quirks=[Quirk(**quirk) for quirk in config["quirks"]], seed=config["seed_everything"]
    )
    data.setup("fit")
    holders = torch.cat([shard.targets.unique() for shard in data.shards]).bincount()
    model, test = data.task.build(config["model"]["network"]).eval(), data.test[holders[data.test.targets] == 1]
    model.load_state_dict(load_file(folder / "model.safetensors"))
    return float((model(test.inputs).argmax(1) == test.targets).float().mean())


def measured(sweep: Path, run: dict[str, str]) -> dict[str, object]:
    """In percent."""
    attack = run["attack"].rpartition(".")[2].lower() + (run["malicious"] and f" by {float(run['malicious']):.0%}")
    values = {
        "score": next((run[name] for name in SCORES if run.get(name)), None),
        "caught": run["true_positive_rate"],
        "dropped": run["false_positive_rate"],
        "most_missed": most_missed(sweep / run["run"]),
        "sole_recall": sole_recall(sweep / run["run"]),
    }
    names = {
        "federation": Path(run["config"]).stem,
        "attack": attack,
        "defense": run["defense"],
        "seed": run["seed_everything"],
    }
    return names | {name: "" if value in ("", None) else round(100 * float(value), 2) for name, value in values.items()}


def table(rows: list[dict[str, str]]) -> str:
    """Means over seeds. A gap is to `oracle` with the same seed, or to `fedavg` if nobody attacks."""
    runs: dict[tuple[str, str], dict[str, dict[str, dict[str, str]]]] = defaultdict(lambda: defaultdict(dict))
    for row in rows:
        runs[row["federation"], f"`{row['attack']}`"][row["defense"]][row["seed"]] = row
    for (federation, attack), own in list(runs.items()):  # FLToM with options gets a row of its own
        for variant in (defense for defense in own if defense.startswith("fltom(")):
            runs[federation, f"{attack}, `{variant}`"] |= own | {"fltom": own[variant]}
    defenses = [
        defense
        for defense in dict.fromkeys(row["defense"] for row in rows)
        if defense != "oracle" and "(" not in defense
    ]
    worst = dict.fromkeys(defenses, 0.0)

    def mean(by_seed: dict[str, dict[str, str]], column: str) -> str:
        values = [float(run[column]) for run in by_seed.values() if run[column]]
        return f"{fmean(values):z.1f}" if values else ""

    titles = [
        "Federation",
        "Attack",
        "Seeds",
        "`oracle`",
        *(f"`{defense}`" for defense in defenses),
        "Caught",
        "Dropped",
        "Most missed",
    ]
    lines = []
    for (federation, attack), own in runs.items():
        best, gaps = own["fedavg" if attack == "`none`" else "oracle"], []
        for defense in defenses:
            pairs = [(run["score"], best[seed]["score"]) for seed, run in own[defense].items() if seed in best]
            gap = fmean(float(ours or "-inf") - float(theirs) for ours, theirs in pairs) if pairs else None
            worst[defense] = min(worst[defense], gap or 0)
            recall = mean(own[defense], "sole_recall")
            gaps.append(("" if gap is None else f"{gap:+z.1f}") + (recall and f" (recall {recall})"))
        rates = (mean(own["fltom"], column) for column in ("caught", "dropped", "most_missed"))
        seeds = str(len(best)) + f", `fltom` {len(own['fltom'])}" * (len(own["fltom"]) != len(best))
        lines.append([federation, attack, seeds, mean(best, "score"), *gaps, *rates])
    lines.append(["Worst row", "", "", "", *(f"{gap:+z.1f}" for gap in worst.values()), "", "", ""])
    return markdown(titles, lines)


if __name__ == "__main__":
    path = Path(sys.argv[1])
    if path.is_dir():
        rows = [measured(path, run) for run in read_csv(path / "results.csv") if run["status"] == "done"]
        write_csv(path := path / "field.csv", list(rows[0]), rows)
    print(table(read_csv(path)))
