"""The corpus of beliefs, cut into windows of rounds for pre-training."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from lightning import LightningDataModule
from torch.utils.data import DataLoader, Dataset

from fltom.core import checks
from fltom.core.seeds import stream
from fltom.pretraining.corpus import load_corpus, summarise
from fltom.pretraining.examples import HELD_OUT_EVERY, Examples, scenarios_of, split_by_run, whole_scenario
from fltom.reasoner.features import FEATURES
from fltom.reasoner.features.registry import feature_of
from fltom.reasoner.network import Reasoner
from fltom.reasoner.windows import Windows

MIXED = "held-out"  # the name of the validation set that is split off the corpus


class _Share(Dataset[Any]):
    """One rank's share of each global batch. Every rank has as many batches, or DDP would hang."""

    def __init__(self, sources: Any, data: "CorpusData") -> None:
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
            self.sources.window(order[at % len(order)], stream(self.seed, "window", epoch, at))
            for at in self.positions(step)
        ]
        return Windows.join(windows, weight=self.ranks / self.size)


class _ValidationShare(_Share):
    def __getitem__(self, step: int) -> list[Windows]:
        # A list, since the last batches leave some ranks with nothing: padding would count scenarios twice.
        windows = [self.sources[at] for at in self.positions(step) if at < len(self.sources)]
        return [Windows.join(windows, weight=1)] if windows else []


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
    """A corpus, split by run, and any further validation sets."""

    def __init__(
        self,
        *,
        corpus: str = "corpus",
        held_out_every: int = HELD_OUT_EVERY,
        validation: dict[str, str] | None = None,
        batch_size: int = 8,
        workers: int = 0,
        seed: int = 0,
    ) -> None:
        """
        Args:
            corpus: The folder that `fltom collect` wrote.
            held_out_every: One run in this many is held out. A smaller corpus holds out its last.
            validation: More corpora to validate on, by name. The worst set picks the checkpoint.
            batch_size: Windows in one step, over all devices together: not per device.
            workers: Loader processes for each device.
            seed: Decides the windows.
        """
        super().__init__()
        self.corpus, self.others = Path(corpus).expanduser(), validation or {}
        if MIXED in self.others:
            raise ValueError(f"the name {MIXED!r} belongs to the runs that are split off the corpus")
        self.held_out_every = checks.at_least("data.held_out_every", 2, held_out_every)
        self.batch_size = checks.at_least("data.batch_size", 1, batch_size)
        self.workers, self.seed = checks.at_least("data.workers", 0, workers), seed

    def setup(self, stage: str) -> None:
        if hasattr(self, "train"):
            return
        runs = load_corpus(self.corpus)
        self.train, held_out = split_by_run(runs, self.held_out_every)
        if not held_out:
            raise ValueError(f"{self.corpus} holds {len(runs)} runs, too few to hold one out: collect more")
        others = {name: load_corpus(Path(folder).expanduser()) for name, folder in self.others.items()}
        self.validation = {MIXED: held_out, **others}

    def feature_names(self) -> list[str]:
        """The columns that the training runs hold, in the order in which their features are defined."""
        layouts = dict.fromkeys(scenario.features.names for _, scenario in scenarios_of(self.train))
        held, order = dict.fromkeys(name for names in layouts for name in names), list(FEATURES)
        return sorted(
            (name for name in held if feature_of(name) in order), key=lambda name: order.index(feature_of(name))
        )

    @property
    def _reasoner(self) -> Reasoner:
        assert self.trainer is not None
        return self.trainer.lightning_module.reasoner  # type: ignore[return-value]

    def recipe(self) -> dict[str, Any]:
        validation = {name: summarise(runs) for name, runs in self.validation.items()}
        return {"training": summarise(self.train), "validation": validation, "held_out_every": self.held_out_every}

    def _loader(self, share: _Share, sampler: Any = None) -> DataLoader[Any]:
        return DataLoader(share, batch_size=None, sampler=sampler, num_workers=self.workers, collate_fn=_as_is)

    def train_dataloader(self) -> DataLoader[Any]:
        share = _TrainingShare(Examples(self._reasoner, self.train), self)
        if self.batch_size < share.ranks:
            raise ValueError(f"data.batch_size counts all devices, so it must be at least {share.ranks}")
        return self._loader(share, _Steps(len(share), self))

    def val_dataloader(self) -> list[DataLoader[Any]]:
        sets = [
            [whole_scenario(self._reasoner, *own) for own in scenarios_of(runs)] for runs in self.validation.values()
        ]
        return [self._loader(_ValidationShare(windows, self)) for windows in sets]
