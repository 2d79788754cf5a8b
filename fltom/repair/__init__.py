"""Taking a backdoor out of a model, and tracing one to clients. This module loads no torch."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import nn

    from fltom.belief.inputs import Proxy
    from fltom.core.layout import State
    from fltom.repair.repairer import Repaired

MAX_LOSS = 0.05


def repair(
    model: nn.Module,
    proxy: Proxy,
    *,
    start: State | None = None,
    task: str | None = None,
    output: int | str | None = None,
    effort: float = 1.0,
    max_loss: float = MAX_LOSS,
    seed: int = 0,
    progress: bool = True,
) -> Repaired:
    """New weights that answer the proxy as this model does, and have forgotten as much else as they can.

    It needs no labels, and changes nothing that it is given. Frozen parameters stay as they are.

    Args:
        model: With the suspect weights.
        proxy: Unlabelled inputs with no trigger, as for `FLToMFilter.pretrained`; and likewise `task` and `output`.
        start: For a fine-tuned model, its state dict before that. By default the trainable layers are drawn afresh.
        effort: What the numbers of steps and searches are multiplied by.
        max_loss: A repair that would lose more, as `Repaired.loss` has it, is a ValueError.
        seed: Decides the fresh weights and the batches.
        progress: Show progress bars.
    """
    from fltom.belief.inputs import read_proxy
    from fltom.belief.inspection import inspected
    from fltom.core import checks
    from fltom.repair.repairer import WHOLE, Repairer, working_copy

    effort, max_loss = checks.positive("effort", effort), checks.finite("max_loss", max_loss, lowest=0)
    found = inspected(working_copy(model), read_proxy(proxy), task, output)
    repairer = Repairer(model, found, start=start, seed=seed)
    return repairer.repaired(model.state_dict(), WHOLE, effort=effort, max_loss=max_loss, progress=progress)
