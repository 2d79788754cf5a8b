"""Pre-training the reasoner, with a loss on the intentions that is weighted by what a mistake costs."""

import math
from fnmatch import fnmatchcase
from typing import Any, Literal

import torch
from lightning import LightningModule
from torch import Tensor
from torch.nn import functional as F
from torchmetrics.classification import MulticlassConfusionMatrix

from fltom.core import checks
from fltom.core.columns import Columns
from fltom.core.intention import CLASSES
from fltom.lightning_modules.muon import Muon
from fltom.reasoner.features.registry import FEATURES, feature_of
from fltom.reasoner.inputs import FeatureInputs
from fltom.reasoner.network import Reasoner, conclude
from fltom.reasoner.scoring import rates
from fltom.reasoner.store import load_reasoner
from fltom.reasoner.windows import Windows

MONITOR = "worst_balanced_accuracy"
FIRST_LAYER = "belief.embed.0.weight"
LAST_LAYER = ("intention.1.weight", "intention.1.bias")


def _start_from(given: Reasoner, reasoner: Reasoner) -> None:
    """Take over the weights. An input that is new begins at zero.

    From five classes to two, `malicious` begins as the mean of the attacks: a new last layer would miss the rare ones.
    """
    own, theirs = reasoner.state_dict(), given.state_dict()
    if reasoner.classes < given.classes:
        theirs |= {name: torch.cat([theirs[name][:1], theirs[name][1:].mean(0, keepdim=True)]) for name in LAST_LAYER}
    if reasoner.inputs.names != given.inputs.names:
        by_input = Columns(tuple(given.inputs.names), theirs[FIRST_LAYER])
        theirs[FIRST_LAYER] = by_input.pick(reasoner.inputs.names).nan_to_num(0)
    reasoner.load_state_dict(own | {name: tensor for name, tensor in theirs.items() if tensor.shape == own[name].shape})


def cross_entropy(logits: Tensor, labels: Tensor, undetectable: float) -> Tensor:
    """Each entry's. An attacker that passes for honest costs no more than `-log(undetectable)`.

    >>> surely_honest = torch.tensor([[20.0, 0.0], [20.0, 0.0]])
    >>> cross_entropy(surely_honest, torch.tensor([0, 1]), 0.05).round().abs().tolist()
    [0.0, 3.0]
    """
    losses = F.cross_entropy(logits, labels, reduction="none")
    if not undetectable:
        return losses
    as_honest = logits.log_softmax(1)[:, 0] + math.log(undetectable)
    return torch.where(labels > 0, -torch.logaddexp(-losses, as_honest), losses)


class PretrainingModule(LightningModule):
    """Trains the reasoner, and logs the worst validation set's balanced accuracy to pick a checkpoint by."""

    def __init__(
        self,
        *,
        classes: int = 5,
        width: int = 64,
        optimizer: Literal["adam", "muon"] = "adam",
        lr: float = 0.004,
        weight_decay: float = 0.1,
        attacker_weight: float = 1.5,
        undetectable: float = 0,
        loss: Literal["cross-entropy", "smooth-l1"] = "cross-entropy",
        weights: str | None = None,
        without: list[str] | None = None,
    ) -> None:
        """
        Args:
            classes: 5 to tell the kinds of attack apart, or 2 for benign and malicious.
            width: The size of a client's state.
            optimizer: The paper's Adam; or Muon for the matrices, which learns more in the same number of steps.
            lr: The highest learning rate, in one cycle up and down.
            weight_decay: The decoupled weight decay.
            attacker_weight: How much an attacker counts in the loss, against 1 for an honest client.
            undetectable: The share of the clients who look wholly honest that attack even so, such as those who rename
                a class that they hardly hold. The cross-entropy allows for them, so that they are not learned by heart.
            loss: The cross-entropy, or the paper's Smooth L1 between the probabilities and one-hot intentions.
            weights: Start from this reasoner, with its width: zero-shot, or a file from `fltom fit`.
            without: It reads every feature that the corpus has, but for those that match these, such as `triggers.*`.
        """
        super().__init__()
        if classes not in CLASSES:
            raise ValueError(f"a reasoner has 5 or 2 classes, not {classes}")
        self._start = [load_reasoner(weights)[0]] if weights else []  # in a list, it is no part of this module
        self.classes, self.loss, self.without = classes, loss, without or []
        self.width = self._start[0].width if weights else checks.at_least("model.width", 1, width)
        self.optimizer_name = optimizer
        self.lr = checks.positive("model.lr", lr)
        self.weight_decay = checks.finite("model.weight_decay", weight_decay, lowest=0)
        self.attacker_weight = checks.positive("model.attacker_weight", attacker_weight)
        self.undetectable = checks.finite("model.undetectable", undetectable, lowest=0)

    def setup(self, stage: str) -> None:
        """The corpus decides which features there are."""
        known = [name for start in self._start for name in start.inputs.features if feature_of(name) in FEATURES]
        names = list(dict.fromkeys(known + self.trainer.datamodule.feature_names()))  # type: ignore[attr-defined]
        for pattern in self.without:
            if not any(fnmatchcase(name, pattern) for name in names):
                raise ValueError(f"model.without has {pattern!r}, and no feature's name matches it")
        names = [name for name in names if not any(fnmatchcase(name, pattern) for pattern in self.without)]
        inputs = self._start[0].inputs.with_features(names) if self._start else FeatureInputs(names)
        if self.without and inputs.features != names:
            raise ValueError("the reasoner of model.weights cannot change its features, so model.without has no effect")
        self.reasoner = Reasoner(inputs, self.classes, self.width)
        for start in self._start:
            _start_from(start, self.reasoner)

    def configure_optimizers(self) -> Any:
        if self.optimizer_name == "muon":
            optimizer: torch.optim.Optimizer = Muon(self.parameters(), self.lr, self.weight_decay)
        else:
            optimizer = torch.optim.AdamW(self.parameters(), self.lr, weight_decay=self.weight_decay, foreach=True)
        steps = self.trainer.estimated_stepping_batches

        def one_cycle(step: int) -> float:
            return max(0.0, min((step + 1) / (0.05 * steps), 1 - step / steps))

        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, one_cycle)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def training_step(self, batch: Windows, batch_idx: int) -> Tensor:
        logits, labels = self.reasoner(batch.inputs, batch.recent), batch.labels(self.reasoner.classes)
        if self.loss == "cross-entropy":
            losses = cross_entropy(logits, labels, self.undetectable)
        else:
            targets = F.one_hot(labels, self.reasoner.classes).to(logits)
            losses = F.smooth_l1_loss(logits.softmax(1), targets, reduction="none").sum(1)
        loss = (losses * torch.where(batch.truth > 0, self.attacker_weight * batch.weights, batch.weights)).sum()
        self.log("loss", loss, prog_bar=True, batch_size=1)
        return loss

    def on_validation_epoch_start(self) -> None:
        self._confusions = {
            name: MulticlassConfusionMatrix(self.reasoner.classes, validate_args=False).to(self.device)
            for name in self.trainer.datamodule.validation  # type: ignore[attr-defined]
        }

    def validation_step(self, batch: list[Windows], batch_idx: int, dataloader_idx: int = 0) -> None:
        confusion = list(self._confusions.values())[dataloader_idx]
        for scenario in batch:
            confusion.update(
                conclude(self.reasoner(scenario.inputs, scenario.recent)), scenario.labels(self.reasoner.classes)
            )

    def on_validation_epoch_end(self) -> None:
        sets = {name: rates(confusion.compute()) for name, confusion in self._confusions.items()}
        found = {f"{name}/{key}": rate for name in sets for key, rate in sets[name].items() if rate is not None}
        self.log_dict(found, sync_dist=True)
        worst = min(metrics["balanced_accuracy"] or 0.0 for metrics in sets.values())
        self.log(MONITOR, worst, prog_bar=True, sync_dist=True)
