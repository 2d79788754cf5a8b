"""What each attack costs FedAvg, and what each defense saves. Usage: table.py RESULTS.CSV"""

import sys

from tables import Row, finished, markdown, percents

CLIENTS = 30


def _setting(run: Row) -> tuple[str, str]:
    attackers = 0 if run["attack"] == "none" else round(CLIENTS * float(run["malicious"]))
    return f"`{run['attack']}`", f"{attackers}, IID" if run["data.alpha"] else str(attackers)


def _shown(run: Row) -> str:
    accuracy, success = percents(run, "accuracy", "attack_success_rate")
    return f"{accuracy}, backdoor {success}" if success else accuracy


def _is_better(run: Row, rival: Row) -> bool:
    """By a point."""
    if run["attack_success_rate"]:
        return float(rival["attack_success_rate"]) - float(run["attack_success_rate"]) >= 0.01
    return float(run["accuracy"]) - float(rival["accuracy"]) >= 0.01


def table(runs: list[Row]) -> str:
    fedavg = {_setting(run): run for run in runs if run["defense"] == "fedavg"}
    clean = float(fedavg["`none`", "0"]["accuracy"])
    attacks = [
        [*setting, _shown(run), f"{100 * (clean - float(run['accuracy'])):.1f}"]
        for setting, run in fedavg.items()
        if not run["data.alpha"]
    ]
    defenses = []
    for run in sorted(runs, key=lambda run: run["defense"]):
        if run["defense"] != "fedavg":
            rival = fedavg[_setting(run)]
            verdict = "yes" if _is_better(run, rival) else "no"
            defenses.append([f"`{run['defense']}`", *_setting(run), _shown(rival), _shown(run), verdict])
    first = markdown(["Attack", "Attackers", "`fedavg`", "Points lost"], attacks)
    second = markdown(["Defense", "Attack", "Attackers", "`fedavg`", "The defense", "A point better"], defenses)
    return f"{first}\n\n{second}"


if __name__ == "__main__":
    print(table(finished(sys.argv[1])))
