"""From the rows of `result.csv` to its page. Runs are compared seed by seed."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from tables import Row, markdown

Runs = dict[str, dict[str, Row]]  # of one case: by defense, and then by seed

TITLES = {
    "alone": "The reference setting, from beliefs alone",
    "quiet": "Quiet attacks",
    "cameras": "Honest sites with other cameras",
    "field": "Ordinary federations",
}
FILTERS = {"fltom": "With the weights", "beliefs": "From beliefs"}


def _yardstick(runs: Runs) -> dict[str, Row]:
    return runs.get("oracle") or runs.get("fedavg", {})


def losses(runs: Runs, defense: str) -> dict[str, float]:
    """By seed, the points lost to the yardstick. A backdoor's gain in success counts, if that is more."""
    found = {}
    for seed, best in _yardstick(runs).items():
        if (run := runs.get(defense, {}).get(seed)) and best["score"]:
            found[seed] = float(best["score"]) - float(run["score"] or 0)
            if run["success"]:
                found[seed] = max(found[seed], float(run["success"]) - float(best["success"]))
    return found


def _column(runs: dict[str, Row], name: str) -> list[float]:
    return [float(run[name]) for run in runs.values() if run[name]]


def _cell(values: Sequence[float], *, with_worst: bool = False) -> str:
    if not values:
        return ""
    return f"{fmean(values):z.1f} ({max(values):z.1f})" if with_worst else f"{fmean(values):z.1f}"


def _table(cases: dict[tuple[str, str], Runs]) -> list[str]:
    filters = [name for name in FILTERS if any(name in runs for runs in cases.values())]
    titles = ["Federation", "Attack", "Seeds", "Yardstick", "`fedavg` loses"]
    titles += [title for name in filters for title in (f"{FILTERS[name]}: loses", "Caught", "Dropped")]
    rows = []
    for (federation, attack), runs in cases.items():
        seeds = min((len(runs[name]) for name in filters if name in runs), default=0)
        cells = [federation, f"`{attack}`", str(seeds), _cell(_column(_yardstick(runs), "score"))]
        cells.append("" if attack == "none" else _cell(list(losses(runs, "fedavg").values())))
        for name in filters:
            own = runs.get(name, {})
            cells.append(_cell(list(losses(runs, name).values()), with_worst=True))
            cells += [_cell(_column(own, "caught")), _cell(_column(own, "dropped"), with_worst=True)]
        rows.append(cells)
    lines = [markdown(titles, rows)]
    both = [runs for runs in cases.values() if all(losses(runs, name) for name in FILTERS)]
    if both:
        whole, alone = (fmean(fmean(losses(runs, name).values()) for runs in both) for name in FILTERS)
        lines += [
            "",
            f"Over {len(both)} rows, the mean loss is {whole:.2f} with the weights and {alone:.2f} from beliefs.",
        ]
    return lines


def page(rows: Sequence[Row]) -> str:
    parts: dict[str, dict[tuple[str, str], Runs]] = defaultdict(lambda: defaultdict(dict))
    for row in rows:
        parts[row["part"]][row["federation"], row["attack"]].setdefault(row["defense"], {})[row["seed"]] = row
    lines = [
        "Means over the seeds, with the worst in brackets. The yardstick is `oracle`, or `fedavg` if nobody attacks."
    ]
    for part, cases in parts.items():
        lines += ["", f"## {TITLES[part]}", "", *_table(cases)]
    return "\n".join(lines) + "\n"
