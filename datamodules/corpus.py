"""The corpus of beliefs, cut into windows of rounds for pre-training."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from lightning import LightningDataModule
from torch.utils.data import DataLoader, Dataset

from fltom.belief.definition import PROBES, with_rounding_noise
from fltom.core import checks
from fltom.core.seeds import stream
from fltom.reasoner.corpus import RecordedRun, Scenario, load_corpus, summarise
from fltom.reasoner.features import place
from fltom.reasoner.inputs import COLUMNS, without
from fltom.reasoner.windows import Windows, window_of

WINDOW = 14  # rounds
KEPT_PROBES = 32
CLEAN = 2.0  # the weight of a scenario with no attacker. Half of the runs have none, but every scenario on the side has
MOST_HIDDEN = 0.4  # of a window's single inputs. With all of them, the reasoner learns its runs' clients by heart
# How often a whole group is missing. A server may lack the sizes, and to lean on who was admitted is to keep a mistake.
MISSING = dict.fromkeys(("beliefs", "graph", "weights", "labelling", "distances", "outputs", "camps", "pairs"), 0.03)
MISSING |= {"trail": 0.08, "triggers": 0.08, "sizes": 0.4, "admission": 0.5}
_MASKED = torch.tensor([it != "claims" for it in COLUMNS])
MIXED = "held-out"  # the name of the validation set that is split off the corpus

Source = tuple[RecordedRun, Scenario]


def split_by_run(runs: Sequence[RecordedRun]) -> tuple[list[RecordedRun], list[RecordedRun]]:
    """Three runs to train on for each that is held out. A run stays on its side when the corpus grows."""
    series = defaultdict[Any, list[RecordedRun]](list)
    for run in runs:
        series[run.recipe.get("series"), "source" in run.recipe].append(run)
    training = [run for own in series.values() for i, run in enumerate(own) if i % 4 != 3]
    return training, [run for own in series.values() for run in own[3::4]]


def scenarios_of(runs: Sequence[RecordedRun]) -> list[Source]:
    return [(run, scenario) for run in runs for scenario in run.scenarios]


def _falsified(scenario: Scenario, generator: torch.Generator) -> Scenario:
    """Its attackers claim the steps that would explain their update's length, and many times their samples."""
    features, attacks = scenario.features.float().clone(), scenario.truth > 0
    if attacks.all():
        return scenario
    start, (longer, larger) = place("sizes").start, torch.rand(2, generator=generator)
    excess = (features[:, 0] - features[~attacks, 0].median())[attacks].clamp(0, 4)
    features[attacks, start + 1] += (0.5 + longer) * excess / 2
    features[attacks, start] += larger * (excess / 2 + larger)
    return replace(scenario, features=features)


def whole_scenario(run: RecordedRun, scenario: Scenario, seed: int, noise: float = 1e-3) -> Windows:
    """Every entry of the scenario once, with the history that it really had."""
    claims = with_rounding_noise(run.beliefs_at(scenario.claimed), noise, stream("claims", seed))
    return window_of(scenario, run.beliefs_at(scenario.verified), claims, run.global_beliefs)


class Prepared(NamedTuple):
    """A scenario's inputs, computed once, and the groups of them that a window may lack."""

    whole: Windows
    optional: dict[str, float]


def prepared(run: RecordedRun, scenario: Scenario, seed: int) -> Prepared:
    """In half precision, and with a few of the probes."""
    generator = stream("prepared", seed)
    noise, lie = torch.rand(2, generator=generator).tolist()
    whole = whole_scenario(
        run, _falsified(scenario, generator) if lie < 0.5 else scenario, seed, 10 ** (2.7 * noise - 4)
    )
    probes = whole.inputs.probes[:, torch.randperm(PROBES, generator=generator)[:KEPT_PROBES]]
    inputs = whole.inputs._replace(probes=probes.half(), clients=whole.inputs.clients.half())
    # Without its anchors, a majority of attackers would teach the reasoner to doubt every majority.
    outnumbered = 2 * (scenario.truth > 0).double().mean() > 0.9
    anchors = dict.fromkeys(("trusted", "labels"), 0.0 if outnumbered else 0.25)
    weights = whole.weights * (1 if scenario.truth.any() else CLEAN)
    return Prepared(whole._replace(inputs=inputs, weights=weights), MISSING | anchors)


def _epoch(runs: Sequence[RecordedRun]) -> list[Prepared]:
    """What really happened comes twice, and so do the few scenarios of detectors."""
    sources = []
    for at, (run, scenario) in enumerate(scenarios_of(runs)):
        sources += [prepared(run, scenario, at)] * (2 if scenario is run.scenarios[0] or "source" in run.recipe else 1)
    return sources


def random_window(source: Prepared, generator: torch.Generator) -> Windows:
    """Some rounds and some of the inputs, so that no two windows are alike."""
    position, hidden, *draws = torch.rand(2 + len(source.optional), generator=generator).tolist()
    rounds = int(source.whole.inputs.rounds[-1]) + 1
    first = min(max(0, int(position * (rounds - WINDOW / 2)) - 3), max(0, rounds - WINDOW))
    window = source.whole.between(first, first + WINDOW)
    inputs = window.inputs._replace(probes=window.inputs.probes.float(), clients=window.inputs.clients.float())
    hidden *= MOST_HIDDEN
    inputs.clients.mul_(
        torch.where(_MASKED, (torch.rand(len(COLUMNS), generator=generator) >= hidden) / (1 - hidden), 1)
    )
    missing = [group for (group, share), draw in zip(source.optional.items(), draws, strict=True) if draw < share]
    return window._replace(inputs=without(inputs, missing))


class _Share(Dataset[Any]):
    """One rank's share of each global batch. Every rank has as many batches, or DDP would hang."""

    def __init__(self, sources: list[Any], data: "CorpusData") -> None:
        assert data.trainer is not None
        self.sources, self.size, self.seed = sources, data.batch_size, data.seed
        self.rank, self.ranks = data.trainer.global_rank, data.trainer.world_size

    def positions(self, step: int) -> range:
        return range(step * self.size, (step + 1) * self.size)[self.rank :: self.ranks]

    def __len__(self) -> int:
        return math.ceil(len(self.sources) / self.size)


class _TrainingShare(_Share):
    def __getitem__(self, key: tuple[int, int]) -> Windows:
        epoch, step = key
        order = torch.randperm(len(self.sources), generator=stream(self.seed, "order", epoch)).tolist()
        windows = [  # the last batch is filled from the start of the order
            random_window(self.sources[order[at % len(order)]], stream(self.seed, "window", epoch, at))
            for at in self.positions(step)
        ]
        return Windows.join(windows, weight=self.ranks / self.size)


class _ValidationShare(_Share):
    def __getitem__(self, step: int) -> list[Windows]:
        # A list, since the last batches leave some ranks with nothing: padding would count scenarios twice.
        return [
            whole_scenario(self.sources[at][0], self.sources[at][1], at)
            for at in self.positions(step)
            if at < len(self.sources)
        ]


class _Steps:
    """Tells loader processes which epoch a step belongs to."""

    def __init__(self, count: int, data: "CorpusData") -> None:
        self._count, self._data = count, data

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[tuple[int, int]]:
        assert self._data.trainer is not None
        return ((self._data.trainer.current_epoch, step) for step in range(self._count))


def _as_is(batch: Any) -> Any:
    return batch


class CorpusData(LightningDataModule):
    """A corpus, split 3:1 by run, and any further validation sets."""

    def __init__(
        self,
        *,
        corpus: str = "corpus",
        validation: dict[str, str] | None = None,
        batch_size: int = 8,
        workers: int = 0,
        seed: int = 0,
    ) -> None:
        """
        Args:
            corpus: The folder that `fltom collect` wrote.
            validation: More corpora to validate on, by name. The worst set picks the checkpoint.
            batch_size: Windows in one step, over all devices together: not per device.
            workers: Loader processes for each device.
            seed: Decides the windows.
        """
        super().__init__()
        self.corpus, self.others = Path(corpus).expanduser(), validation or {}
        if MIXED in self.others:
            raise ValueError(f"the name {MIXED!r} belongs to the runs that are split off the corpus")
        self.batch_size = checks.at_least("data.batch_size", 1, batch_size)
        self.workers, self.seed = checks.at_least("data.workers", 0, workers), seed

    def setup(self, stage: str) -> None:
        if hasattr(self, "train"):
            return
        runs = load_corpus(self.corpus)
        if len(runs) < 4:
            raise ValueError(f"{self.corpus} holds {len(runs)} runs, and a 3:1 split needs 4: collect more")
        self.train, held_out = split_by_run(runs)
        others = {name: load_corpus(Path(folder).expanduser()) for name, folder in self.others.items()}
        self.validation = {MIXED: held_out, **others}

    def recipe(self) -> dict[str, Any]:
        return {"training": summarise(self.train), "validation": {k: summarise(v) for k, v in self.validation.items()}}

    def _loader(self, share: _Share, sampler: Any = None) -> DataLoader[Any]:
        return DataLoader(share, batch_size=None, sampler=sampler, num_workers=self.workers, collate_fn=_as_is)

    def train_dataloader(self) -> DataLoader[Any]:
        share = _TrainingShare(_epoch(self.train), self)
        if self.batch_size < share.ranks:
            raise ValueError(f"data.batch_size counts all devices, so it must be at least {share.ranks}")
        return self._loader(share, _Steps(len(share), self))

    def val_dataloader(self) -> list[DataLoader[Any]]:
        return [self._loader(_ValidationShare(scenarios_of(runs), self)) for runs in self.validation.values()]
