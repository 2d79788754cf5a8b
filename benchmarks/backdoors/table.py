"""The table of `make backdoor-checks`. Usage: table.py RESULTS.CSV"""

import re
import sys
from pathlib import Path

from tables import Row, finished, markdown, percents


def runs_table(rows: list[Row]) -> str:
    """A line for each run."""
    lines = []
    for row in rows:
        federation = Path(row.get("config", "cifar10-small")).stem
        attack = re.sub(r"images=[^,]*, ", "", row["attack"])
        scores = percents(row, "accuracy", "attack_success_rate")
        rates = ["", ""] if row["defense"] == "fedavg" else percents(row, "true_positive_rate", "false_positive_rate")
        lines.append([federation, f"`{attack}`", f"`{row['defense']}`", *scores, *rates])
    titles = ["Federation", "Attack", "Defense", "Accuracy", "Backdoor's success", "Caught", "Honest dropped"]
    return markdown(titles, lines)


if __name__ == "__main__":
    print(runs_table(finished(sys.argv[1])))
