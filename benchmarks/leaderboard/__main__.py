"""Ranks every defense. It plays only those that have no committed results, such as your own."""

import argparse
import json
import math
from contextlib import suppress
from itertools import product
from pathlib import Path

from leaderboard.ranking import draw, print_table, standings
from tables import Row

from fltom.cli import sweep
from fltom.cli.names import DEFENSE
from fltom.cli.parser import read_yaml
from fltom.core.storage import read_csv, write_csv
from fltom.defenses import catalogue
from fltom.report.metrics import SCORES
from fltom.sweep.grid import cells

CASES, COMMITTED = Path(__file__).with_name("cases.yaml"), Path(__file__).parents[1] / "results/leaderboard.csv"
DEFENSES = [name for name, cls in catalogue.DEFENSES.items() if not cls.repairs]  # that one only follows others
SEEDS = ("202", "203", "204")  # the lower half plays the first alone


def _case(run: Row) -> str:
    return f"{Path(run['config']).stem}: {run['attack']}" + (run["malicious"] and f" by {float(run['malicious']):.0%}")


def _rows(runs: list[Row]) -> list[Row]:
    """In percent. A cost is beside FedAvg's in the same sweep, so that machines can be compared."""
    if failed := [run for run in runs if run["status"] != "done" and run["defense"] in ("fedavg", "oracle")]:
        raise SystemExit(f"{_case(failed[0])} cannot be played: {failed[0]['error']}")
    plain = {(_case(run), run["seed_everything"]): run for run in runs if run["defense"] == "fedavg"}

    def figures(run: Row) -> Row:
        score = next((run[name] for name in SCORES if run.get(name)), "")
        shares = {"score": score, "success": run["attack_success_rate"]}
        own, least = (float(timed["seconds_per_round"]) for timed in (run, plain[_case(run), run["seed_everything"]]))
        cost = f"{own / least:.2f}"
        return {"status": "done", "cost": cost} | {
            key: share and f"{100 * float(share):.2f}" for key, share in shares.items()
        }

    refused = {"status": "refused", "cost": "", "score": "", "success": ""}
    return [
        {"defense": run["defense"], "case": _case(run), "seed": run["seed_everything"]}
        | (figures(run) if run["status"] == "done" else refused)
        for run in runs
    ]


def unplayed(defenses: list[str], rows: list[Row]) -> list[tuple[str, str]]:
    """Defenses with seeds: the first seed for all, and once they have it, the others for the upper half."""
    played = {(row["defense"], row["seed"]) for row in rows}
    if new := [(defense, SEEDS[0]) for defense in defenses if (defense, SEEDS[0]) not in played]:
        return new
    ranked = [entry[0].defense for entry in standings(rows)]
    upper = ["fedavg", "oracle", *ranked[: math.ceil(len(ranked) / 2)]]
    return [pair for pair in product(dict.fromkeys(upper), SEEDS) if pair not in played]


def play(wanted: list[tuple[str, str]], out: Path) -> list[Row]:
    timed = dict.fromkeys([*(("fedavg", seed) for _, seed in wanted), *wanted])
    grid = [
        {"seed_everything": int(seed)} | case | {"defense": defense}
        for case in cells(read_yaml(CASES))
        for defense, seed in timed
    ]
    (out / "sweep.json").write_text(json.dumps({"grid": grid, "exclude": {"attack": "none", "defense": "oracle"}}))
    (out / "results.csv").unlink(missing_ok=True)
    with suppress(ValueError):  # it has listed the cases that a defense cannot run, each with the cause
        sweep.main([str(out / "sweep.json"), f"--out={out}"])
    return [row for row in _rows(read_csv(out / "results.csv")) if (row["defense"], row["seed"]) in wanted]


def main(args: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="leaderboard", description=__doc__)
    parser.add_argument(
        "--defense", nargs="*", default=[], help="play these too, or again: a class path, a name or a chain"
    )
    parser.add_argument("--out", type=Path, default=Path("runs/leaderboard"), help="for the runs, table and picture")
    options = parser.parse_args(args)
    for name in options.defense:
        DEFENSE.build(name)
    rows = [row for row in read_csv(COMMITTED) if row["defense"] not in options.defense]
    options.out.mkdir(parents=True, exist_ok=True)
    while wanted := unplayed(list(dict.fromkeys([*DEFENSES, *options.defense])), rows):
        rows += play(wanted, options.out)
    write_csv(options.out / "leaderboard.csv", list(rows[0]), rows)
    draw(rows, options.out / "leaderboard.png")
    print_table(rows)


if __name__ == "__main__":
    main()
