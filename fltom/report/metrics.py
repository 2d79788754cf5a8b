"""The metrics that a report can show."""

from typing import NamedTuple

SCORES = {"accuracy": "Accuracy", "map50": "mAP@0.5", "f1": "Macro F1", "r2": "R²", "miou": "Mean IoU"}
VERDICT_RATES = {"true_positive_rate": "Attackers caught", "false_positive_rate": "Honest dropped"}
GAP = "gap"
USUAL = {GAP: "Points from the oracle of the same seed"} | SCORES | {"attack_success_rate": "Backdoor success"}
USUAL |= {"auroc": "AUROC", "sensitivity": "Sensitivity", "specificity": "Specificity"} | VERDICT_RATES
_PLAIN = {"loss": "Loss", "rmse": "RMSE", "perplexity": "Perplexity", "seconds_per_round": "Seconds in a round"}
_PLAIN |= {"mae": "Mean absolute error", "backdoor_lifespan": "Rounds that the backdoor lasts"}


class Metric(NamedTuple):
    """`scale` turns a stored value into a shown one, and `sign` is -1 where less is better."""

    name: str
    label: str
    scale: int
    sign: int

    @classmethod
    def named(cls, name: str, label: str | None = None) -> "Metric":
        lower = name in _PLAIN or name.startswith(("attack_success_rate", "false_positive_rate"))
        return cls(name, label or (USUAL | _PLAIN).get(name, name), 1 if name in _PLAIN else 100, -1 if lower else 1)

    @property
    def title(self) -> str:
        return self.label + ", %" * (self.scale == 100 and self.name != GAP)

    @property
    def stem(self) -> str:
        """Of its files."""
        return self.name.replace("_", "-")

    def text(self, value: float) -> str:
        return f"{value:z.1f}" if self.scale == 100 else f"{value:z.3f}"
