"""A training step's kernels, captured once as a CUDA graph. Launching them one by one takes longer than they run."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fltom.core.replica import Replica
from fltom.core.seeds import draws, seeded
from fltom.simulation.optimizers import gradients_of, trainable
from fltom.tasks.base import Task
from fltom.tasks.samples import Samples

WARM_UP = 2  # steps, in which cuDNN and cuBLAS set themselves up. They cannot during a capture
KNOWN_PACKAGES = ("torch", "torchvision", "fltom")


def has_known_layers(model: nn.Module) -> bool:
    """A graph repeats the kernels and skips the Python, in which other layers or hooks may count or decide things."""
    return all(
        type(layer).__module__.partition(".")[0] in KNOWN_PACKAGES
        and not (layer._forward_hooks or layer._forward_pre_hooks)
        for layer in model.modules()
    )


class _Capture(NamedTuple):
    """A replay reads `batch`, and writes `gradients`."""

    graph: torch.cuda.CUDAGraph
    batch: Samples
    gradients: Sequence[Tensor]


class CapturedGradients:
    """The gradients of a replica's loss on a batch. They are valid until the next call.

    The optimizer stays outside the graph, so that one graph serves every client's rate and optimizer.
    """

    def __init__(self, task: Task, replica: Replica) -> None:
        self._task, self._replica = task, replica
        self._captures: dict[object, _Capture] = {}  # by the batch's form

    def obstacle(self, example: Samples) -> str | None:
        """Why this model's step cannot be captured, if it cannot."""
        try:
            with self._rehearsal():
                self._computed(example)
                with _no_waiting():
                    if draws(lambda: self._computed(example)):
                        return "the model draws random numbers on the CPU"
        except RuntimeError as error:
            return f"a step of this model cannot be captured ({str(error).partition('.')[0]})"
        return None

    def __call__(self, batch: Samples) -> Sequence[Tensor]:
        form = batch.inputs.shape, batch.inputs.stride(), batch.targets.shape, torch.is_autocast_enabled("cuda")
        if form not in self._captures:
            self._captures[form] = self._captured(batch)
        capture = self._captures[form]
        capture.batch.inputs.copy_(batch.inputs)
        capture.batch.targets.copy_(batch.targets)
        capture.graph.replay()
        return capture.gradients

    def _computed(self, batch: Samples) -> Sequence[Tensor]:
        model = self._replica.model.train()
        with torch.enable_grad():
            return gradients_of(self._task.loss(model, batch), trainable(model.parameters()))

    def _captured(self, batch: Samples) -> _Capture:
        own = Samples(batch.inputs.clone(), batch.targets.clone(), batch.ids)
        graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream(self._replica.device)
        with self._rehearsal():
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                for _ in range(WARM_UP):
                    self._computed(own)
            torch.cuda.current_stream().wait_stream(side)
            # NCCL's watchdog, in another thread, goes on asking CUDA about its events.
            with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
                gradients = self._computed(own)
        return _Capture(graph, own, gradients)

    @contextmanager
    def _rehearsal(self) -> Iterator[None]:
        """Steps in here leave no trace in BatchNorm's statistics or in the random generators."""
        before = self._replica.read()
        try:
            with seeded("rehearsal", device=self._replica.device):
                yield
        finally:
            self._replica.load(before)


@contextmanager
def _no_waiting() -> Iterator[None]:
    """It is an error for the CPU to wait for a result. In a capture, that error would leave CUDA unusable."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # torch calls this check a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)
