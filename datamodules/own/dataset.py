"""The user's files as a task, with its splits and, if it has them, its clients."""

from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fltom.core import checks
from fltom.datamodules.own.formats import list_files
from fltom.datamodules.own.listing import FEWEST_SAMPLES, Inputs, Labels, Reading
from fltom.datamodules.own.targets import Targets, numbered, read_targets
from fltom.datamodules.partition import Split, split_ids
from fltom.datamodules.proxies import read_foreign_proxy
from fltom.tasks.base import Task
from fltom.tasks.models.classifiers import Shape
from fltom.tasks.samples import Samples


class OwnData:
    """Making one lists the samples; `task` and `splits` read them.

    Attributes:
        owners: Each sample's client, by position in `clients`; -1 for none, and empty if there are no clients.
        anchors: One training sample of each client, which goes to no other use.
    """

    def __init__(self, root: Path, shape: Shape, reading: Reading) -> None:
        self._root, self._reading = root, reading
        self._listing = listing = list_files(root, shape, reading)
        if listing.task and reading.task not in (None, listing.task):
            raise ValueError(f"{root} holds data for {listing.task}, so data.task cannot be {reading.task}")
        held_out = next((name for name in ("test", "val") if name in listing.splits), None)
        tested = torch.tensor([name == held_out for name in listing.splits], dtype=torch.bool)
        training = [None if test else owner for owner, test in zip(listing.owners, tested.tolist(), strict=False)]
        self.clients, self.owners = numbered(self._large_enough(training))  # a site with test samples only is none
        usable = self.owners >= 0 if reading.min_samples else torch.ones_like(tested)
        firsts = [(self.owners == client).nonzero()[:1, 0] for client in range(len(self.clients))]
        self.anchors = torch.cat([torch.empty(0, dtype=torch.int64), *firsts])
        rest = (usable & ~tested).index_fill(0, self.anchors, False).nonzero()[:, 0]
        if len(rest) < FEWEST_SAMPLES:
            raise ValueError(f"{root} holds {len(tested)} samples, which is too few for the 5:1:1 split")
        self._rows = rows = {split: rest[own] for split, own in split_ids(len(rest)).items()}
        rows["train"] = torch.cat([self.anchors, rows["train"], *([rows["test"]] if held_out else [])])
        rows["test"] = tested.nonzero()[:, 0] if held_out else rows["test"]

    def _large_enough(self, owners: Any) -> list[Any]:
        if self._reading.min_samples is None:
            return owners
        least, sizes = (
            checks.at_least("data.min_samples", 1, self._reading.min_samples),
            Counter(owner for owner in owners if owner is not None),
        )
        if max(sizes.values(), default=0) < least:
            raise ValueError(f"no client in {self._root} has data.min_samples, {least:,}, samples")
        return [owner if sizes[owner] >= least else None for owner in owners]

    @cached_property
    def _inputs(self) -> Inputs:
        return self._listing.inputs(self._rows["train"])

    @cached_property
    def _targets(self) -> Targets:
        inputs = self._inputs  # first, since reading them checks that images and their masks fit in memory
        labels, threshold = self._listing.labels(), self._reading.label_threshold
        if threshold is not None:
            if labels.values.dtype.kind not in "biuf" or self._reading.task == "regression":
                raise ValueError("data.label_threshold makes classes of numbers: it is not for text, or a regression")
            labels = Labels(np.where(np.isnan(labels.values), np.nan, labels.values > threshold), labels.names)
        task = self._reading.task or self._listing.task
        return read_targets(task, labels, inputs, self._rows["train"], self._root)

    @property
    def task(self) -> Task:
        return self._targets.task

    @property
    def classes(self) -> list[Any]:
        return self._targets.about["classes"]

    @cached_property
    def splits(self) -> dict[Split, Samples]:
        whole = Samples(self._inputs.values, self._targets.values, torch.arange(len(self._targets.values)))
        self._inputs = self._inputs._replace(values=whole.inputs[:0].clone())  # the splits are copies
        return {split: whole[rows] for split, rows in self._rows.items()}

    def foreign_proxy(self, root: Path, count: int, seed: int) -> Tensor:
        """`read_foreign_proxy`, prepared as the data's own inputs are."""
        about, raw = self._inputs.about, self._reading.inputs == "raw" or self.task.name == "tokens"
        inputs = read_foreign_proxy(root, self.task.shape, count, seed, raw=raw)
        return (inputs - torch.tensor(about["mean"])) / torch.tensor(about["std"]) if "mean" in about else inputs

    def description(self) -> dict[str, Any]:
        """What it takes to read a run's numbers and to use its model."""
        return self._targets.about | {"clients": self.clients, "shape": list(self.task.shape)} | self._inputs.about
