"""A reasoner's metrics."""

from torch import Tensor


def rates(confusion: Tensor) -> dict[str, float | None]:
    """The metrics of a matrix whose rows are the truth, with benign first. Undefined ones are None.

    >>> import torch
    >>> rates(torch.tensor([[8, 0], [2, 0]]))["balanced_accuracy"]
    0.5
    """

    def share(part: Tensor, whole: Tensor) -> float | None:
        return float(part.sum().double() / whole.sum()) if whole.sum() else None

    present = confusion.sum(1) > 0
    return {
        "accuracy": share(confusion.diagonal(), confusion),
        "balanced_accuracy": share((confusion.diagonal().double() / confusion.sum(1))[present], present),
        "true_positive_rate": share(confusion[1:, 1:], confusion[1:]),
        "false_positive_rate": share(confusion[0, 1:], confusion[0]),
    }


def reliability(scores: Tensor, attacks: Tensor) -> list[dict[str, float]]:
    """For each tenth of the scale that holds any scores: how many, their mean, and the share of attackers.

    >>> import torch
    >>> reliability(torch.tensor([0.25, 0.25, 1.0]), torch.tensor([False, True, True]))[0]
    {'entries': 2, 'score': 0.25, 'attackers': 0.5}
    """
    bins = (10 * scores).long().clamp_max(9)
    return [
        {
            "entries": int(own.sum()),
            "score": float(scores[own].mean()),
            "attackers": float(attacks[own].double().mean()),
        }
        for own in (bins == number for number in bins.unique())
    ]


def calibration_error(bins: list[dict[str, float]]) -> float:
    """The mean distance of `reliability`'s scores from their share of attackers."""
    return sum(bin["entries"] * abs(bin["score"] - bin["attackers"]) for bin in bins) / sum(
        bin["entries"] for bin in bins
    )
