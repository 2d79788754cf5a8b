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
from fltom.defenses.catalogue import DEFENSES
from fltom.report.metrics import SCORES
from fltom.sweep.grid import cells

CASES, COMMITTED = Path(__file__).with_name("cases.yaml"), Path(__file__).parents[1] / "results/leaderboard.csv"
SEEDS = ("202", "203", "204")  # the lower half plays the first alone


def _case(run: Row) -> str:
    return f"{Path(run['config']).stem}: {run['attack']}" + (run["malicious"] and f" by {float(run['malicious']):.0%}")


def _rows(runs: list[Row]) -> list[Row]:
    """In percent. A cost is beside FedAvg's in the same sweep, so that machines can be compared."""
    if failed := [it for it in runs if it["status"] != "done" and it["defense"] in ("fedavg", "oracle")]:
        raise SystemExit(f"{_case(failed[0])} cannot be played: {failed[0]['error']}")
    plain = {(_case(it), it["seed_everything"]): it for it in runs if it["defense"] == "fedavg"}

    def figures(run: Row) -> Row:
        score = next((run[name] for name in SCORES if run.get(name)), "")
        shares = {"score": score, "success": run["attack_success_rate"]}
        own, least = (float(it["seconds_per_round"]) for it in (run, plain[_case(run), run["seed_everything"]]))
        cost = f"{own / least:.2f}"
        return {"status": "done", "cost": cost} | {key: it and f"{100 * float(it):.2f}" for key, it in shares.items()}

    refused = {"status": "refused", "cost": "", "score": "", "success": ""}
    return [
        {"defense": it["defense"], "case": _case(it), "seed": it["seed_everything"]}
        | (figures(it) if it["status"] == "done" else refused)
        for it in runs
    ]


def unplayed(defenses: list[str], rows: list[Row]) -> list[tuple[str, str]]:
    """Defenses with seeds: the first seed for all, and once they have it, the others for the upper half."""
    played = {(it["defense"], it["seed"]) for it in rows}
    if new := [(it, SEEDS[0]) for it in defenses if (it, SEEDS[0]) not in played]:
        return new
    ranked = [it[0].defense for it in standings(rows)]
    upper = ["fedavg", "oracle", *ranked[: math.ceil(len(ranked) / 2)]]
    return [it for it in product(dict.fromkeys(upper), SEEDS) if it not in played]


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
    return [it for it in _rows(read_csv(out / "results.csv")) if (it["defense"], it["seed"]) in wanted]


def main(args: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="leaderboard", description=__doc__)
    parser.add_argument(
        "--defense", nargs="*", default=[], help="play these too, or again: a class path, a name or a chain"
    )
    parser.add_argument("--out", type=Path, default=Path("runs/leaderboard"), help="for the runs, table and picture")
    options = parser.parse_args(args)
    for name in options.defense:
        DEFENSE.build(name)
    rows = [it for it in read_csv(COMMITTED) if it["defense"] not in options.defense]
    options.out.mkdir(parents=True, exist_ok=True)
    while wanted := unplayed(list(dict.fromkeys([*DEFENSES, *options.defense])), rows):
        rows += play(wanted, options.out)
    write_csv(options.out / "leaderboard.csv", list(rows[0]), rows)
    draw(rows, options.out / "leaderboard.png")
    print_table(rows)


if __name__ == "__main__":
    main()
