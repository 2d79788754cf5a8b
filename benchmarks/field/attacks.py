"""A quiet attack that the benchmark adds."""

from torch import Tensor

from fltom.attacks import Attacker
from fltom.attacks.labels import LabelAttack
from fltom.tasks.samples import Samples


class Rename(LabelAttack):
    """Train with one class, 4, labelled as another, 9."""

    def wrong(self, labels: Tensor, batch: Samples, attacker: Attacker) -> Tensor:
        return labels.masked_fill(labels == 4, 9)
