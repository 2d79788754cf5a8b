"""What every defense plays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fltom.core.yaml_text import read_yaml_file
from fltom.sweep.grid import Cell, label

FOLDER = Path(__file__).parent
SEEDS = (601, 602, 603)
_UNWATCHED = {"trainer.check_val_every_n_epoch": 1000, "trainer.logger": False, "trainer.enable_checkpointing": False}


@dataclass(frozen=True)
class Case:
    """A federation under one attack, or none. `flags` are those of `fltom federate` that make the attack."""

    federation: str
    data: str
    flags: Cell

    @property
    def name(self) -> str:
        share = f" by {self.flags['malicious']:.0%}" if "malicious" in self.flags else ""
        return f"{self.federation}: {label(self.flags['attack'])}{share}"

    @property
    def yardstick(self) -> str:
        """The defense that losses are measured from."""
        return "fedavg" if self.flags["attack"] == "none" else "oracle"

    def cell(self, defense: str, seed: int, roots: Mapping[str, Path]) -> Cell:
        files = {"config": str(FOLDER / f"federations/{self.federation}.yaml"), "data.root": str(roots[self.data])}
        return files | self.flags | {"defense": defense, "seed_everything": seed} | _UNWATCHED


def _listed() -> dict[str, Any]:
    return read_yaml_file(FOLDER / "cases.yaml")


def standard_cases() -> list[Case]:
    return [
        Case(federation, about["data"], flags)
        for federation, about in _listed().items()
        for flags in ({"attack": "none"}, *about["attacks"])
    ]


def added_cases(attacks: Sequence[str]) -> list[Case]:
    """Further attacks, on the first federation."""
    federation, about = next(iter(_listed().items()))
    return [Case(federation, about["data"], {"attack": attack}) for attack in attacks]
