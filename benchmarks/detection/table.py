"""Each defense's mAP@0.5 under each attack. Usage: table.py RESULTS.CSV"""

import sys

from tables import Row, finished, markdown, percents

CLIENTS = 10
TITLES = ["Attack", "Attackers", "Round 0", "`fedavg`", "`multi-krum`", "`oracle`", "`fltom`"]
TITLES += ["Caught %", "Honest dropped %"]


def table(runs: list[Row]) -> str:
    by_name = {(run["attack"], run["defense"]): run for run in runs}
    oracles = {run["malicious"]: run for run in runs if run["defense"] == "oracle"}
    rows = []
    for attack in dict.fromkeys(run["attack"] for run in runs):
        fltom = by_name[attack, "fltom"]
        oracle = oracles[fltom["malicious"]]
        finals = [run["map50"] for run in (by_name[attack, "fedavg"], by_name[attack, "multi-krum"], oracle, fltom)]
        scores = [f"{float(score):.3f}" for score in (oracle["map50_at_start"], *finals)]
        attackers = round(CLIENTS * float(fltom["malicious"]))
        rows.append([f"`{attack}`", attackers, *scores, *percents(fltom, "true_positive_rate", "false_positive_rate")])
    return markdown(TITLES, rows)


if __name__ == "__main__":
    print(table(finished(sys.argv[1])))
