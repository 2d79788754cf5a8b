"""Ranks every defense. It plays only those that have no committed results, such as your own."""

import argparse
import json
from contextlib import suppress
from pathlib import Path

from leaderboard.ranking import draw, print_table
from tables import Row

from fltom.cli import sweep
from fltom.cli.names import DEFENSE
from fltom.cli.parser import read_yaml
from fltom.core.storage import read_csv, write_csv
from fltom.defenses.catalogue import DEFENSES
from fltom.report.metrics import SCORES
from fltom.sweep.grid import cells

CASES, COMMITTED = Path(__file__).with_name("cases.yaml"), Path(__file__).parents[1] / "results/leaderboard.csv"


def _case(run: Row) -> str:
    return f"{Path(run['config']).stem}: {run['attack']}" + (run["malicious"] and f" by {float(run['malicious']):.0%}")


def _rows(runs: list[Row]) -> list[Row]:
    """In percent. A cost is beside FedAvg's in the same sweep, so that machines can be compared."""
    if failed := [it for it in runs if it["status"] != "done" and it["defense"] in ("fedavg", "oracle")]:
        raise SystemExit(f"{_case(failed[0])} cannot be played: {failed[0]['error']}")
    seconds = {_case(it): float(it["seconds_per_round"]) for it in runs if it["defense"] == "fedavg"}

    def figures(run: Row) -> Row:
        score = next((run[name] for name in SCORES if run.get(name)), "")
        shares = {"score": score, "success": run["attack_success_rate"]}
        cost = f"{float(run['seconds_per_round']) / seconds[_case(run)]:.2f}"
        return {"status": "done", "cost": cost} | {key: it and f"{100 * float(it):.2f}" for key, it in shares.items()}

    refused = {"status": "refused", "cost": "", "score": "", "success": ""}
    return [
        {"defense": it["defense"], "case": _case(it)} | (figures(it) if it["status"] == "done" else refused)
        for it in runs
    ]


def play(defenses: list[str], out: Path) -> list[Row]:
    grid = [it | {"defense": list(dict.fromkeys(["fedavg", *defenses]))} for it in cells(read_yaml(CASES))]
    (out / "sweep.json").write_text(json.dumps({"grid": grid, "exclude": {"attack": "none", "defense": "oracle"}}))
    (out / "results.csv").unlink(missing_ok=True)
    with suppress(ValueError):  # it has listed the cases that a defense cannot run, each with the cause
        sweep.main([str(out / "sweep.json"), f"--out={out}"])
    return [it for it in _rows(read_csv(out / "results.csv")) if it["defense"] in defenses]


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
    known = {it["defense"] for it in rows}
    options.out.mkdir(parents=True, exist_ok=True)
    if missing := [it for it in dict.fromkeys([*DEFENSES, *options.defense]) if it not in known]:
        rows += play(missing, options.out)
    write_csv(options.out / "leaderboard.csv", list(rows[0]), rows)
    draw(rows, options.out / "leaderboard.png")
    print_table(rows)


if __name__ == "__main__":
    main()
