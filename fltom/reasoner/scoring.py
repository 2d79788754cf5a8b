"""A reasoner's metrics, from its confusion matrix."""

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
