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

MOST_LABELS = 100
FEWEST_AMONG_PROBES = 8  # labelled inputs, for a belief to be held against them


class LabelledInputs:
    """The first inputs of the proxy, with their classes."""

    def __init__(self, labels: Labels, proxy: Inputs, probe: RoundProbes) -> None:
        if not isinstance(probe.kind, ClassificationProbe):
            raise ValueError("labels are for classifiers, and the model is a detector, or has another task")
        given, most = np.asarray(labels.cpu() if isinstance(labels, Tensor) else labels), min(MOST_LABELS, count(proxy))
        if given.ndim != 1 or not 2 <= len(given) <= most:
            raise ValueError(f"labels must be the classes of the proxy's first 2 to {most} inputs, not {given.shape}")
        if not set(given.tolist()) <= set(range(probe.class_count)):
            raise ValueError(f"labels must be whole numbers from 0 to {probe.class_count - 1}")
        if len(set(given)) < 2:
            raise ValueError("labels must hold at least two classes")
        self.labels, self._inputs = torch.tensor(given).long(), mapped(proxy, lambda tensor: tensor[: len(given)])
        self._reader = probe.kind.reader

    def answers(self, replica: Replica, batch: Batch) -> Labelled:
        """Those of each upload's model, on all the labelled inputs."""
        probes = RoundProbes(ClassificationProbe, replica, self._inputs, batch.broadcast, 0, self._reader)
        beliefs, _ = probes.beliefs_or_faults(len(batch.updates), batch.weights)
        return self._at(self._distinct(probes), probes, beliefs)

    def among(self, probes: RoundProbes, beliefs: Tensor) -> Labelled | None:
        """What the round's beliefs say of those labelled inputs that are among its probes, if enough are."""
        places = self._distinct(probes)
        found = self._at(places, probes, beliefs)
        return (
            found
            if len(places) >= min(FEWEST_AMONG_PROBES, len(self.labels)) and found.truth.any(1).sum() > 1
            else None
        )

    def _distinct(self, probes: RoundProbes) -> Tensor:
        """One probe for each labelled input."""
        rows, places = np.unique(probes.places()[0].numpy(), return_index=True)
        return torch.from_numpy(places[rows < len(self.labels)])

    def _at(self, places: Tensor, probes: RoundProbes, beliefs: Tensor) -> Labelled:
        truth = self.labels[probes.places()[0][places]] == probes.classes.cpu()[:, None]
        return Labelled(beliefs.cpu()[:, places].mT, probes.global_belief.cpu()[places].T, truth.float())
