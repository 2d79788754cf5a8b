"""Plays FLToM with the weights and from beliefs alone, on the reported seeds, and writes `result.csv` and `result.md`.

A part that is not asked for keeps its stored results, as long as they are of the shipped reasoner.
"""

import argparse
import json
from pathlib import Path
from typing import NamedTuple

from beliefs.table import page

from fltom.cli import sweep
from fltom.cli.parser import read_yaml
from fltom.core.storage import read_csv, write_csv
from fltom.reasoner.store import fingerprint, load_reasoner
from fltom.report.metrics import SCORES
from fltom.sweep.grid import Cell, cells, label

HERE = Path(__file__).parent
SEEDS = (501, 502, 503)  # 301 to 303 and 401 to 403 have guided the prior
YARDSTICKS = ("fedavg", "oracle")
FILTERS = {"fltom": {"name": "fltom"}, "beliefs": {"name": "fltom", "reads": "beliefs"}}
FILTERS_OF = {"alone": ("beliefs",), "quiet": ("fltom",), "cameras": ("fltom",), "field": tuple(FILTERS)}  # by part
UNWATCHED = {"trainer.logger": False, "trainer.enable_checkpointing": False}  # which saves a seventh of the time
KEY = ("part", "federation", "attack", "defense", "seed")


class Case(NamedTuple):
    """`options` are FLToM's."""

    part: str
    flags: Cell
    options: dict[str, object]
    filters: tuple[str, ...]

    @property
    def federation(self) -> str:
        return Path(self.flags["config"]).stem

    @property
    def attack(self) -> str:
        share = f" by {self.flags['malicious']:.0%}" if "malicious" in self.flags else ""
        options = "".join(f", {name}={value}" for name, value in self.options.items())
        return f"{label(self.flags['attack'])}{share}{options}"

    def defenses(self) -> dict[str, object]:
        yardsticks = YARDSTICKS[:1] if self.flags["attack"] == "none" else YARDSTICKS
        return {name: name for name in yardsticks} | {name: FILTERS[name] | self.options for name in self.filters}

    def cell(self, defense: str, seed: int) -> Cell:
        flags = self.flags | UNWATCHED | {"defense": self.defenses()[defense], "seed_everything": seed}
        if defense == "oracle" and self.part == "alone":  # it averages the same clients under every attack
            flags["attack"] = "ls"
        return flags


def cases() -> list[Case]:
    found = []
    for part, grids in read_yaml(HERE / "cases.yaml").items():
        for flags in cells({"grid": grids}):
            options = flags.pop("options", {})
            found.append(Case(part, flags, options, FILTERS_OF[part]))
    return found


def _percent(run: dict[str, str], *columns: str) -> str:
    return next((f"{100 * float(run[column]):.2f}" for column in columns if run.get(column)), "")


def play(
    chosen: list[Case], defenses: list[str], seeds: list[int], reasoner: str, args: list[str], out: Path
) -> list[dict[str, str]]:
    wanted = [(case, name, seed) for seed in seeds for case in chosen for name in case.defenses() if name in defenses]
    grid = [{flag: [value] for flag, value in case.cell(name, seed).items()} for case, name, seed in wanted]
    out.mkdir(parents=True, exist_ok=True)
    (out / "sweep.json").write_text(json.dumps({"grid": grid}))
    sweep.main([str(out / "sweep.json"), f"--out={out}", *args])
    return [
        dict(zip(KEY, (case.part, case.federation, case.attack, name, str(seed)), strict=True))
        | {
            "score": _percent(run, *SCORES),
            "success": _percent(run, "attack_success_rate"),
            "caught": _percent(run, "true_positive_rate"),
            "dropped": _percent(run, "false_positive_rate"),
            "reasoner": reasoner if name in FILTERS else "",
        }
        for (case, name, seed), run in zip(wanted, read_csv(out / "results.csv"), strict=True)
    ]


def main(args: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="beliefs", description=__doc__, epilog="Other flags go to `fltom sweep`.")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="federations, attacks, or alone, quiet or field")
    parser.add_argument("--without", nargs="+", metavar="NAME", default=[], help="not these")
    parser.add_argument("--defenses", nargs="+", choices=[*YARDSTICKS, *FILTERS], default=[*YARDSTICKS, *FILTERS])
    parser.add_argument("--seeds", nargs="+", type=int, default=list(SEEDS))
    parser.add_argument("--out", type=Path, default=Path("runs/beliefs"))
    parser.add_argument("--result", type=Path, default=HERE / "result.csv")
    options, rest = parser.parse_known_args(args)

    def is_chosen(case: Case) -> bool:
        names = {case.part, case.federation, case.attack}
        return names.isdisjoint(options.without) and not names.isdisjoint(options.only or names)

    if not (chosen := list(filter(is_chosen, cases()))):
        parser.error("no case has such a name")
    reasoner = fingerprint(load_reasoner(None)[0])[:12]
    new = play(chosen, options.defenses, options.seeds, reasoner, rest, options.out)
    stored = read_csv(options.result) if options.result.exists() else []
    by_key = {tuple(row[name] for name in KEY): row for row in stored + new if row["reasoner"] in ("", reasoner)}
    order = [(case.part, case.federation, case.attack) for case in cases()]
    rows = [by_key[key] for key in sorted(by_key, key=lambda key: (order.index(key[:3]), key[3:]))]
    write_csv(options.result, list(rows[0]), rows)
    options.result.with_suffix(".md").write_text(text := page(rows))
    print(text)


if __name__ == "__main__":
    main()
