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
        self.labels, self._inputs = torch.tensor(given).long(), mapped(proxy, lambda it: it[: len(given)])
        self._reader = probe.kind.reader

    def answers(self, replica: Replica, batch: Batch) -> Labelled:
        probe = RoundProbes(ClassificationProbe, replica, self._inputs, batch.broadcast, 0, self._reader)
        size = len(self.labels)
        found, _ = probe.responses_or_faults(len(batch.updates), batch.weights)
        truth = self.labels[probe.kind.rows[:size]] == probe.classes.cpu()[:, None]
        return Labelled(found.changes[:, :size].cpu().mT, probe.broadcast_logits[:size].cpu().T, truth.float())
