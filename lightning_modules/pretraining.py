"""Pre-training the reasoner: Adam, and Smooth L1 against one-hot intentions."""

from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor
from torch.nn import functional as F
from torchmetrics.classification import MulticlassConfusionMatrix

from fltom.core import checks
from fltom.reasoner.network import Reasoner, conclude
from fltom.reasoner.scoring import rates
from fltom.reasoner.windows import Windows

MONITOR = "worst_balanced_accuracy"


class PretrainingModule(LightningModule):
    """Trains the reasoner, and logs the worst validation set's balanced accuracy to pick a checkpoint by."""

    def __init__(
        self,
        *,
        classes: int = 5,
        width: int = 64,
        lr: float = 0.004,
        weight_decay: float = 0.1,
        attacker_weight: float = 1.5,
    ) -> None:
        """
        Args:
            classes: 5 to tell the kinds of attack apart, or 2 for benign and malicious.
            width: The size of a client's state.
            lr: Adam's highest learning rate, in one cycle up and down.
            weight_decay: Adam's decoupled weight decay.
            attacker_weight: How much an attacker counts in the loss, against 1 for an honest client.
        """
        super().__init__()
        self.reasoner = Reasoner(classes, width)
        self.lr = checks.positive("model.lr", lr)
        self.weight_decay = checks.finite("model.weight_decay", weight_decay, lowest=0)
        self.attacker_weight = checks.positive("model.attacker_weight", attacker_weight)

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.Adam(
            self.parameters(), self.lr, weight_decay=self.weight_decay, decoupled_weight_decay=True, foreach=True
        )
        steps = self.trainer.estimated_stepping_batches

        def one_cycle(step: int) -> float:
            return max(0.0, min((step + 1) / (0.05 * steps), 1 - step / steps))

        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, one_cycle)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def training_step(self, batch: Windows, batch_idx: int) -> Tensor:
        probabilities = self.reasoner(batch.inputs, batch.recent)
        targets = F.one_hot(batch.labels(self.reasoner.classes), self.reasoner.classes).to(probabilities)
        weights = torch.where(batch.truth > 0, self.attacker_weight * batch.weights, batch.weights)
        loss = (F.smooth_l1_loss(probabilities, targets, reduction="none").sum(1) * weights).sum()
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
