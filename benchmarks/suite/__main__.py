"""Plays the development federations, and prints one number for harm and one for defense."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from suite.scores import Result, page

from fltom.cli import sweep
from fltom.cli.parser import read_yaml
from fltom.core.storage import read_csv

HERE = Path(__file__).parent


class Case(NamedTuple):
    federation: str
    attack: str | None
    flags: dict[str, Any]


def cases() -> Iterator[Case]:
    for name, federation in read_yaml(HERE / "cases.yaml").items():
        yield Case(name, None, federation["flags"] | {"attack": "none"})
        for title, flags in federation["attacks"].items():
            yield Case(name, title, federation["flags"] | flags)


def defenses(case: Case, fltom: dict[str, Any]) -> dict[str, Any]:
    """With no attacker, `oracle` is `fedavg`."""
    filters = {"fltom": fltom, "beliefs": fltom | {"reads": "beliefs"}}
    return {"fedavg": "fedavg"} | filters | ({"oracle": "oracle"} if case.attack else {})


def play(chosen: list[Case], fltom: dict[str, Any], seed: int, out: Path) -> list[tuple[Result, Result]]:
    cells = [
        case.flags | {"defense": defense, "seed_everything": seed}
        for case in chosen
        for defense in defenses(case, fltom).values()
    ]
    grid = [{flag: [value] for flag, value in cell.items()} for cell in cells]  # a list is then one value
    out.mkdir(parents=True, exist_ok=True)
    (out / "sweep.json").write_text(json.dumps({"config": str(HERE / "base.yaml"), "grid": grid}))
    sweep.main([str(out / "sweep.json"), f"--out={out}"])
    runs = iter(read_csv(out / "results.csv"))  # in the order of the grid
    results = []
    for case in chosen:
        own = {name: next(runs) for name in defenses(case, fltom)}
        results.append(tuple(Result.of(case.federation, case.attack, own, name) for name in ("fltom", "beliefs")))
    return results


def main(args: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="suite", description=__doc__)
    parser.add_argument("--reasoner", default="zero-shot", help="a shipped one, or a file from `fltom fit`")
    parser.add_argument("--only", nargs="+", metavar="FEDERATION", help="play these of cases.yaml alone")
    parser.add_argument("--seed", type=int, default=201)
    parser.add_argument("--out", type=Path, default=Path("runs/suite"))
    options = parser.parse_args(args)
    if unknown := set(options.only or ()) - {case.federation for case in cases()}:
        parser.error(f"cases.yaml has no federation {min(unknown)!r}")
    chosen = [case for case in cases() if not options.only or case.federation in options.only]
    results = play(chosen, {"name": "fltom", "reasoner": options.reasoner}, options.seed, options.out)
    text = page(results)
    (options.out / "result.md").write_text(text)
    print(text)


if __name__ == "__main__":
    main()
