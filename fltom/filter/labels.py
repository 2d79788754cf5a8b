"""A few labelled inputs, which tell the honest side when label attackers are the majority."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fltom.belief.inputs import Inputs, count, mapped
from fltom.belief.probes import ClassificationProbe
from fltom.belief.responses import RoundProbes
from fltom.core.replica import Replica
from fltom.filter.batch import Batch
from fltom.reasoner.features.observation import Labelled

Labels = Tensor | np.ndarray | Sequence[int]

MOST_LABELS = 100  # that are read in a round
FEWEST_AMONG_PROBES = 8  # labelled inputs, for a belief to be held against them


class LabelledInputs:
    """The first inputs of the proxy, with their classes."""

    def __init__(self, labels: Labels, proxy: Inputs, probe: RoundProbes, stride: int = 1) -> None:
        """`stride` is how many of the user's inputs there are for each of the proxy's."""
        if not isinstance(probe.kind, ClassificationProbe):
            raise ValueError("labels are for classifiers, and the model is a detector, or has another task")
        given = np.asarray(labels.cpu() if isinstance(labels, Tensor) else labels)
        if given.ndim != 1 or not 2 <= len(given[::stride]) <= count(proxy):
            raise ValueError(f"labels must be the classes of the proxy's first inputs, 2 or more, not {given.shape}")
        given = given[::stride]
        if not set(given.tolist()) <= set(range(probe.class_count)):
            raise ValueError(f"labels must be whole numbers from 0 to {probe.class_count - 1}")
        if len(set(given)) < 2:
            raise ValueError("labels must hold at least two classes")
        self.labels = torch.tensor(given).long()
        self._read = _of_every_class(self.labels)
        self._inputs = mapped(proxy, lambda tensor: tensor[self._read])
        self._reader = probe.kind.reader

    def answers(self, replica: Replica, batch: Batch) -> Labelled:
        """Those of each upload's model, on up to `MOST_LABELS` labelled inputs."""
        probes = RoundProbes(ClassificationProbe, replica, self._inputs, batch.broadcast, 0, self._reader)
        beliefs, _ = probes.beliefs_or_faults(len(batch.updates), batch.weights)
        return _at(self._distinct(probes), probes, beliefs, self.labels[self._read])

    def among(self, probes: RoundProbes, beliefs: Tensor) -> Labelled | None:
        """What the round's beliefs say of those labelled inputs that are among its probes, if enough are."""
        places = self._distinct(probes)
        found = _at(places, probes, beliefs, self.labels)
        return (
            found
            if len(places) >= min(FEWEST_AMONG_PROBES, len(self.labels)) and found.truth.any(1).sum() > 1
            else None
        )

    def _distinct(self, probes: RoundProbes) -> Tensor:
        """One probe for each labelled input."""
        rows, places = np.unique(probes.places()[0].numpy(), return_index=True)
        return torch.from_numpy(places[rows < len(self.labels)])[:MOST_LABELS]


def _at(places: Tensor, probes: RoundProbes, beliefs: Tensor, labels: Tensor) -> Labelled:
    truth = labels[probes.places()[0][places]] == probes.classes.cpu()[:, None]
    return Labelled(beliefs.cpu()[:, places].mT, probes.global_belief.cpu()[places].T, truth.float())


def _of_every_class(labels: Tensor) -> Tensor:
    """Up to `MOST_LABELS` rows, taken from each class in turn, since a validation set is often sorted."""
    turns = torch.empty_like(labels)
    for label in labels.unique():
        turns[labels == label] = torch.arange(int((labels == label).sum()))
    return turns.argsort(stable=True)[:MOST_LABELS].sort().values
