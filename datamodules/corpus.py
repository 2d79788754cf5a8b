"""The corpus of beliefs, cut into windows of rounds for pre-training."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from fltom.belief.definition import PROBES, with_rounding_noise
from fltom.core import checks
from fltom.core.intention import CLASSES, Intention
from fltom.core.seeds import stream
from fltom.reasoner.corpus import RecordedRun, Scenario, load_corpus, summarise
from fltom.reasoner.inputs import CLAIM_FEATURES
from fltom.reasoner.windows import Windows, cut

WINDOW = 14  # rounds
MOST_HIDDEN = 0.65  # of a window's features. With all of them, the reasoner learns its runs' clients by heart
MIXED = "held-out"  # the name of the validation set that is split off the corpus

Source = tuple[RecordedRun, Scenario]


def split_by_run(runs: Sequence[RecordedRun]) -> tuple[list[RecordedRun], list[RecordedRun]]:
    """Three runs to train on for each that is held out. A run stays on its side when the corpus grows."""
    kinds = [[run for run in runs if ("source" in run.recipe) == detects] for detects in (False, True)]
    return [run for kind in kinds for i, run in enumerate(kind) if i % 4 != 3], kinds[0][3::4] + kinds[1][3::4]


def scenarios_of(runs: Sequence[RecordedRun]) -> list[Source]:
    return [(run, scenario) for run in runs for scenario in run.scenarios]


def _emphasised(runs: Sequence[RecordedRun]) -> list[Source]:
    """An epoch's scenarios. What reached the model, poisoned data and all of a detector's come twice."""
    data = CLASSES[5].index(Intention.DATA)
    hard = [(run, it) for run, it in scenarios_of(runs) if it is run.scenarios[0] or (it.truth == data).any()]
    sources = scenarios_of(runs) + hard
    return sources + [(run, scenario) for run, scenario in sources if "source" in run.recipe]


def whole_scenario(run: RecordedRun, scenario: Scenario, seed: int) -> Windows:
    """Every entry of the scenario once, with the history that it really had."""
    claims = with_rounding_noise(run.beliefs_at(scenario.claimed), 1e-3, stream("claims", seed))
    return cut(run.beliefs_at(scenario.verified), claims, run.global_beliefs, scenario.features, scenario.truth)


def _random_window(run: RecordedRun, scenario: Scenario, probes: Tensor, generator: torch.Generator) -> Windows:
    """Some rounds of some clients on some probes and features, so that no two windows are alike."""

    def below(limit: int) -> int:
        return int(torch.randint(limit, (), generator=generator))

    rounds, count = scenario.truth.shape
    start = below(max(1, rounds - WINDOW + 1) if below(3) else rounds)
    clients = torch.randperm(count, generator=generator)[: count - below(count // 3 + 1) if below(12) else 1 + below(4)]
    if 2 * scenario.truth[:, clients].any(0).sum() >= len(clients):  # the draw must make no majority of attackers
        clients = torch.arange(count)
    verified, claimed, truth, features = (
        table[start : start + WINDOW, clients]
        for table in (scenario.verified, scenario.claimed, scenario.truth, scenario.features)
    )
    noise = 10 ** (-4 + 2.7 * float(torch.rand((), generator=generator)))
    claims = with_rounding_noise(run.beliefs_at(claimed, probes), noise, generator)
    global_beliefs = run.global_beliefs[start : start + WINDOW, probes]
    window = cut(run.beliefs_at(verified, probes), claims, global_beliefs, features, truth)
    hidden = MOST_HIDDEN * torch.rand((), generator=generator)
    for values in (window.inputs.clients[:, :-CLAIM_FEATURES], window.inputs.probes):
        values *= (torch.rand(values.shape[-1], generator=generator) >= hidden) / (1 - hidden)
    return window


class _Share(Dataset[Any]):
    """One rank's share of each global batch. Every rank has as many batches, or DDP would hang."""

    def __init__(self, sources: list[Source], data: "CorpusData") -> None:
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
        # Half the probes halve the cost, and keep the reasoner from learning particular runs by heart.
        probes = torch.randperm(PROBES, generator=stream(self.seed, "probes", epoch, step))[: PROBES // 2]
        windows = []
        for at in self.positions(step):  # the last batch is filled from the start of the order
            run, scenario = self.sources[order[at % len(order)]]
            windows.append(_random_window(run, scenario, probes, stream(self.seed, "window", epoch, at)))
        return Windows.join(windows, weight=self.ranks / self.size)


class _ValidationShare(_Share):
    def __getitem__(self, step: int) -> list[Windows]:
        # A list, since the last batches leave some ranks with nothing: padding would count scenarios twice.
        return [whole_scenario(*self.sources[at], at) for at in self.positions(step) if at < len(self.sources)]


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
        share = _TrainingShare(_emphasised(self.train), self)
        if self.batch_size < share.ranks:
            raise ValueError(f"data.batch_size counts all devices, so it must be at least {share.ranks}")
        return self._loader(share, _Steps(len(share), self))

    def val_dataloader(self) -> list[DataLoader[Any]]:
        return [self._loader(_ValidationShare(scenarios_of(runs), self)) for runs in self.validation.values()]
