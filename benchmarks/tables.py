"""Prints the docs' tables from a sweep's results. Usage: tables.py TABLE RESULTS.CSV, as the Makefile does."""

import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from pathlib import Path
from statistics import fmean, stdev

from fltom.core.storage import read_csv

Row = dict[str, str]


def finished(path: str) -> list[Row]:
    return [row for row in read_csv(Path(path)) if row["status"] == "done"]


def line(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |")


def header(*cells: str) -> None:
    line(*cells)
    print("|---" * len(cells) + "|")


def spread(values: list[float]) -> str:
    """The mean and the standard deviation over the seeds; of one seed, its value alone."""
    if len(values) < 2:
        return "".join(f"{value:z.1f}" for value in values)
    return f"{fmean(values):z.1f} ± {stdev(values):.1f}"


def percent(runs: list[Row], column: str = "accuracy") -> list[float]:
    """In the order of the seeds."""
    return [100 * float(run[column]) for run in sorted(runs, key=lambda run: run["seed_everything"]) if run[column]]


def main_table(rows: list[Row]) -> None:
    runs = defaultdict(list)
    for row in rows:
        notes = ", alone" * bool(row["malicious"]) + f", {row['rounds']} rounds" * (row["rounds"] != "100")
        runs[f"`{row['attack']}`{notes}", row["defense"]].append(row)
    header(
        "Attack", "`fedavg`", "`multi-krum`", "`oracle`", "`fltom`", "`fltom` - `oracle`", "Caught", "Honest dropped"
    )
    for attack in dict.fromkeys(attack for attack, _ in runs):
        # `oracle` is one run whatever six attackers do, and with none it is `fedavg`.
        oracle = (
            runs["`none`", "fedavg"] if attack == "`none`" else runs["`rnp`", "oracle"] if attack[-1] == "`" else []
        )
        fltom = runs[attack, "fltom"]
        whole = [] if attack.endswith("rounds") else fltom
        columns = [percent(own) for own in (runs[attack, "fedavg"], runs[attack, "multi-krum"], oracle, whole)]
        gaps = [own - best for own, best in zip(percent(fltom), percent(oracle), strict=False)]
        rates = [percent(fltom, column) for column in ("true_positive_rate", "false_positive_rate")]
        line(attack, *map(spread, [*columns, gaps, *rates]))


def checks_tables(rows: list[Row]) -> None:
    def setting(row: Row) -> str:
        attackers = 0 if row["attack"] == "none" else round(30 * float(row["malicious"]))
        return f"`{row['attack']}` | {attackers}{', IID' if row['data.alpha'] else ''}"

    fedavg = {setting(row): row for row in rows if row["defense"] == "fedavg"}
    clean = float(fedavg["`none` | 0"]["accuracy"])

    def shown(row: Row) -> str:
        success = row["attack_success_rate"] and f", backdoor {100 * float(row['attack_success_rate']):.1f}"
        return f"{100 * float(row['accuracy']):.1f}{success}"

    header("Attack", "Attackers", "`fedavg`", "Points lost")
    for name, row in fedavg.items():
        if not row["data.alpha"]:
            line(name, shown(row), f"{100 * (clean - float(row['accuracy'])):.1f}")
    print()
    header("Defense", "Attack", "Attackers", "`fedavg`", "The defense", "A point better")
    for row in sorted((row for row in rows if row["defense"] != "fedavg"), key=lambda row: row["defense"]):
        rival = fedavg[setting(row)]
        column, sign = ("attack_success_rate", -1) if row["attack_success_rate"] else ("accuracy", 1)
        verdict = "yes" if sign * (float(row[column]) - float(rival[column])) >= 0.01 else "no"
        line(f"`{row['defense']}`", setting(row), shown(rival), shown(row), verdict)


def cells(row: Row, *columns: str) -> list[str]:
    return [row[column] and f"{100 * float(row[column]):.1f}" for column in columns]


def detection_table(rows: list[Row]) -> None:
    runs = {(row["attack"], row["defense"]): row for row in rows}
    oracles = {row["malicious"]: row for row in rows if row["defense"] == "oracle"}
    header(
        "Attack",
        "Attackers",
        "Round 0",
        "`fedavg`",
        "`multi-krum`",
        "`oracle`",
        "`fltom`",
        "Caught %",
        "Honest dropped %",
    )
    for attack in dict.fromkeys(row["attack"] for row in rows):
        fltom = runs[attack, "fltom"]
        oracle = oracles[fltom["malicious"]]
        finals = [row["map50"] for row in (runs[attack, "fedavg"], runs[attack, "multi-krum"], oracle, fltom)]
        scores = [f"{float(score):.3f}" for score in (oracle["map50_at_start"], *finals)]
        attackers = round(10 * float(fltom["malicious"]))
        line(f"`{attack}`", attackers, *scores, *cells(fltom, "true_positive_rate", "false_positive_rate"))


def models_table(rows: list[Row]) -> None:
    header("Network", "Optimizer", "Steps", "Attack", "Seed", "Caught", "Honest dropped", "Accuracy")
    for row in sorted(rows, key=lambda row: row["model.network"]):
        network, optimizer, attack = (f"`{row[key]}`" for key in ("model.network", "model.optimizer", "attack"))
        rates = cells(row, "true_positive_rate", "false_positive_rate", "accuracy")
        line(network, optimizer, row["model.steps"], attack, row["seed_everything"], *rates)


def _by_setting(rows: list[Row], flags: tuple[str, ...]) -> dict[tuple[str, ...], list[Row]]:
    """The runs that differ in their seed alone, in the order of the seeds."""
    found = defaultdict(list)
    for row in sorted(rows, key=lambda row: row["seed_everything"]):
        found[row["defense"], row["attack"], *(row[flag] for flag in flags)].append(row)
    return found


def _beside_oracle(rows: list[Row], flags: tuple[str, ...]) -> Iterator[tuple[Row, list[str]]]:
    """A run of each setting; with accuracy, its gap to `oracle`, the backdoor's success and both rates."""

    settings = _by_setting(rows, flags)
    for (defense, attack, *setting), runs in settings.items():
        if defense != "oracle":
            alike = {
                own: seeds
                for (name, own, *theirs), seeds in settings.items()
                if name == "oracle" and theirs == setting and (own == "none") == (attack == "none")
            }
            oracle = alike.get(attack) or alike.get("badnets") or next(iter(alike.values()))
            (ours, best), (success, least) = (
                [percent(own, column) for own in (runs, oracle[: len(runs)])]
                for column in ("accuracy", "attack_success_rate")
            )
            gaps = [own - other for own, other in zip(ours, best, strict=True)]
            rates = (spread(percent(runs, f"{kind}_positive_rate")) for kind in ("true", "false"))
            backdoor = f"{spread(success)} ({fmean(least):.1f})" if success else ""
            yield runs[0], [spread(ours), spread(gaps), backdoor, *rates]


def hidden_table(rows: list[Row]) -> None:
    flags = ("schedule.start", "schedule.active", "schedule.idle", "data.alpha")
    header(
        "Attack", "Attackers", "Setting", "Accuracy", "To `oracle`", "Backdoor's success", "Caught", "Honest dropped"
    )
    for row, figures in _beside_oracle(rows, ("malicious", *flags)):
        notes = [f"{flag.partition('.')[2]} {row[flag]}" for flag in flags if row[flag]]
        notes += [f"`{row['defense']}`"] * (row["defense"] != "fltom")
        attackers = 0 if row["attack"] == "none" else round(30 * float(row["malicious"] or 0.2))
        line(f"`{row['attack']}`", attackers, ", ".join(notes), *figures)


def tasks_table(rows: list[Row]) -> None:
    header("Task", "Clients", "Attack", "Accuracy", "To `oracle`", "Caught", "Honest dropped")
    for row, (accuracy, gap, _, *rates) in _beside_oracle(rows, ("model.network", "model.optimizer", "data.classes")):
        task = f"`{row['model.network']}`" + ", Adam" * bool(row["model.optimizer"])
        task += ", two classes" * bool(row["data.classes"])
        line(task, row["data.clients"], f"`{row['attack']}`", accuracy, gap, *rates)


def worst_table(rows: list[Row]) -> None:
    """A row for each ten points."""
    header("Accuracy", "Defenses")
    ranked = sorted(rows, key=lambda row: -float(row["accuracy"]))
    for tens, alike in groupby(ranked, lambda row: int(10 * float(row["accuracy"]))):
        line(
            f"{10 * tens} to {10 * tens + 10}",
            ", ".join(f"`{run['defense']}` {percent([run])[0]:.1f}" for run in alike),
        )


def with_equal_runs(rows: list[Row]) -> list[Row]:
    """Adds the rows that `small/non-iid.yaml` leaves out: to a defense that reads no claims, they equal others."""
    found = {(row["defense"], row["attack"]): row for row in rows if not row["malicious"]}
    added = []
    for attack, same in {"rnb": "none", "mib": "rnb", "+rn": "rnp", "+mi": "rnp", "+km": "rnp"}.items():
        for defense in dict.fromkeys(row["defense"] for row in rows if not row["defense"].startswith("fltom")):
            if (defense, attack) not in found and (defense, same) in found and "beliefs" not in defense:
                found[defense, attack] = found[defense, same] | {"attack": attack}
                added.append(found[defense, attack])
    return rows + added


def grid_table(rows: list[Row]) -> None:
    """Accuracy by defense and attack, for one seed, without the forms of an attack that only FLToM meets."""
    plain = [row for row in with_equal_runs(rows) if "(" not in row["attack"] and not row["malicious"]]
    accuracy = {(row["defense"], row["attack"]): cells(row, "accuracy")[0] for row in plain}
    defenses, attacks = (dict.fromkeys(names) for names in zip(*accuracy, strict=True))
    header("Defense", *(f"`{attack}`" for attack in attacks))
    for defense in defenses:
        line(f"`{defense}`", *(accuracy.get((defense, attack), "") for attack in attacks))


def backdoors_table(rows: list[Row]) -> None:
    header("Federation", "Attack", "Defense", "Accuracy", "Backdoor's success", "Caught", "Honest dropped")
    for row in rows:
        attack, defended = re.sub(r"images=[^,]*, ", "", row["attack"]), row["defense"] != "fedavg"
        rates = cells(row, "true_positive_rate", "false_positive_rate") if defended else ["", ""]
        scores = cells(row, "accuracy", "attack_success_rate")
        line(Path(row.get("config", "cifar10-small")).stem, f"`{attack}`", f"`{row['defense']}`", *scores, *rates)


def most_dropped(rows: list[Row], folder: Path) -> None:
    """It reads the runs' own folders."""
    header("Alpha", "Seed", "Rounds in which the most dropped client was")
    for row in (row for row in rows if (row["attack"], row["defense"]) == ("none", "fltom")):
        verdicts = read_csv(folder / row["run"] / "verdicts.csv")
        counts = Counter(verdict["client"] for verdict in verdicts if verdict["admitted"] == "False")
        line(row.get("data.alpha") or 0.5, row["seed_everything"], max(counts.values(), default=0))


if __name__ == "__main__":
    tables = {"main": main_table, "checks": checks_tables, "detection": detection_table, "models": models_table}
    tables |= {"hidden": hidden_table, "tasks": tasks_table, "worst": worst_table, "backdoors": backdoors_table}
    tables |= {"grid": grid_table, "dropped": partial(most_dropped, folder=Path(sys.argv[2]).parent)}
    tables[sys.argv[1]](finished(sys.argv[2]))
