"""What a probe is."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from fltom.belief.definition import PROBES, STEADY
from fltom.belief.inputs import Inputs, count, outputs_of, placed
from fltom.belief.outputs import PLAIN, OutputReader, checked_output
from fltom.core.seeds import stream


def at_least_two(logits: Tensor, dim: int) -> Tensor:
    """One logit counts as `[0, z]`."""
    return torch.cat([torch.zeros_like(logits), logits], dim) if logits.shape[dim] == 1 else logits


def uses_batch_statistics(model: nn.Module) -> bool:
    return any(isinstance(module, _BatchNorm) for module in model.modules())


class Probe:
    """How one kind of output is read for a belief. One is made for each round, and nothing else looks inside an output.

    Attributes:
        rows: Those of the proxy that the models are run on, and `inputs` what they hold.
        class_axis: That of the classes, in the task's usual shape.
        first_class: The place of the task's class 0 among the logits.
        has_probabilities: A softmax of the logits says how sure the model is.
        steady_inputs: How many of `rows`, the first, are the same for every seed. The steady probes lie in them.
    """

    class_axis, first_class, has_probabilities = 1, 0, True
    steady_inputs = STEADY

    def __init__(self, model: nn.Module, proxy: Inputs, seed: int, reader: OutputReader = PLAIN) -> None:
        self.reader, self.seed = reader, seed
        steady, others = torch.randperm(count(proxy), generator=stream("probes")).tensor_split([self.steady_inputs])
        order = torch.cat([steady, others[torch.randperm(len(others), generator=stream(seed, "probes"))]])
        self.rows = self.draw(model, order)
        self.inputs = placed(proxy, self.rows, model)

    @staticmethod
    def tensor(outputs: Any, inputs: int) -> Tensor:
        """What the reader gave for this many inputs, in the task's usual shape. Any other is a ValueError."""
        return checked_output(outputs, inputs, (1, 2), "values of shape (inputs, outputs)").reshape(inputs, -1)

    def run(self, model: nn.Module, inputs: Inputs) -> Tensor:
        return self.tensor(self.reader(outputs_of(model, inputs)), count(inputs))

    def read(self, model: nn.Module) -> Tensor:
        """A model's answers, a row for each of the 256 probes. It is first called for the broadcast model."""
        return self.cycled(self.run(model, self.inputs))

    def draw(self, model: nn.Module, order: Tensor) -> Tensor:
        """`rows`, from all in the round's order. Only batch statistics make a repeated one worth running."""
        return order[torch.arange(PROBES) % len(order)] if uses_batch_statistics(model) else order[:PROBES]

    def logits(self, answers: Tensor) -> Tensor:
        """The first columns of the answers. Any others are of a box."""
        return answers

    def places(self) -> tuple[Tensor, Tensor]:
        """Each probe's row of the proxy; and its coordinates there, if it is only a part of that input."""
        return self.cycled(self.rows), torch.empty(PROBES, 0)

    @staticmethod
    def cycled(values: Tensor) -> Tensor:
        """A row for each probe, from a row for each input."""
        return values[torch.arange(PROBES) % len(values)]
