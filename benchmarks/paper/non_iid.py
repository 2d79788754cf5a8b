"""The table of every attack against every baseline. Usage: non_iid.py RESULTS.CSV"""

import sys

from tables import Row, finished, markdown, percents


def with_equal_runs(runs: list[Row]) -> list[Row]:
    """Adds the runs that `small/non-iid.yaml` leaves out: to a defense that reads no claims, they equal others."""
    found = {(run["defense"], run["attack"]): run for run in runs if not run["malicious"]}
    added = []
    for attack, same in {"rnb": "none", "mib": "rnb", "+rn": "rnp", "+mi": "rnp", "+km": "rnp"}.items():
        for defense in dict.fromkeys(run["defense"] for run in runs if not run["defense"].startswith("fltom")):
            if (defense, attack) not in found and (defense, same) in found and "beliefs" not in defense:
                found[defense, attack] = found[defense, same] | {"attack": attack}
                added.append(found[defense, attack])
    return runs + added


def table(runs: list[Row]) -> str:
    """Accuracy by defense and attack, for one seed, without the forms of an attack that only FLToM meets."""
    plain = [run for run in with_equal_runs(runs) if "(" not in run["attack"] and not run["malicious"]]
    accuracy = {(run["defense"], run["attack"]): percents(run, "accuracy")[0] for run in plain}
    defenses, attacks = (dict.fromkeys(names) for names in zip(*accuracy, strict=True))
    rows = [[f"`{defense}`", *(accuracy.get((defense, attack), "") for attack in attacks)] for defense in defenses]
    return markdown(["Defense", *(f"`{attack}`" for attack in attacks)], rows)


if __name__ == "__main__":
    print(table(finished(sys.argv[1])))
