"""What is being learned: all that the simulator knows of models, targets, losses and scores."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torchmetrics import Metric

from fltom.belief.probes import Probe
from fltom.tasks.models import hub
from fltom.tasks.models.classifiers import Shape, build_classifier
from fltom.tasks.models.own import Network, build_own, parts_of
from fltom.tasks.models.sequences import SequenceModel
from fltom.tasks.samples import Samples

UNLABELLED = -100  # the target of a token or a pixel that is not learned or scored, as torch's losses have it


class Task(ABC):
    """A kind of learning problem on inputs of one shape.

    Besides the probes and the attacks on boxes, nothing else looks inside a target or a model's output.

    Attributes:
        scores: The metrics of a run's summary. The first is the headline: at most 1, and the higher the better.
        classes: How many classes, labels or quantities the model gives.
        vocabulary: How many different tokens there are, if the inputs are their ids.
    """

    name: str
    scores: tuple[str, ...]
    probe: type[Probe]
    has_boxes = False

    def __init__(self, shape: Shape, classes: int, vocabulary: int = 0) -> None:
        self.shape, self.classes, self.vocabulary = shape, classes, vocabulary
        self._spare_logits = 0  # of the model that was last built

    @property
    def score(self) -> str:
        return self.scores[0]

    @property
    def has_images(self) -> bool:
        return len(self.shape) == 3

    @property
    def output_shape(self) -> Shape:
        """Of a model's output for one input."""
        return (self.classes,)

    @property
    def usual_network(self) -> str:
        return "small-cnn" if self.has_images else "lstm" if self.vocabulary or len(self.shape) == 2 else "mlp"

    def build(self, network: Network) -> nn.Module:
        """A new model, by name or by class path."""
        name, arguments, output = parts_of(network)
        if "." not in name or name.startswith(hub.PREFIX):
            if arguments or output is not None:
                raise ValueError(f"the network {name} takes no init_args or output")
            return self.built_in(name)
        model, found = build_own(network, self.shape, self.classes, self.vocabulary, self.probe)
        if not self.fits(found):
            raise ValueError(f"{name} returns {found} values for an input, and the data needs {self.output_shape}")
        self._spare_logits = found[-1] - self.output_shape[-1]
        return model

    def names_of_outputs(self, class_names: list[str]) -> list[str]:
        """The data's names, if it has any, and one for each further logit of a user's model."""
        spare = [f"spare {self.classes + place}" for place in range(self._spare_logits)]
        return class_names + spare if class_names else []

    def built_in(self, name: str) -> nn.Module:
        if name == "lstm":
            return SequenceModel(self.shape, self.classes, self.vocabulary, pooled=True)
        if self.vocabulary:
            raise ValueError(f"{name} cannot read token ids: give --model.network lstm, or your own")
        if name.startswith(hub.PREFIX):
            return hub.pretrained_classifier(name, self.shape, self.classes)
        return build_classifier(name, self.shape, self.classes)

    def fits(self, output_shape: Shape) -> bool:
        """Whether a user's model can have this."""
        return output_shape == self.output_shape

    @abstractmethod
    def loss(self, model: Callable[[Tensor], Any], batch: Samples) -> Tensor:
        """The training loss."""

    @abstractmethod
    def metrics(self, device: torch.device, *, across_ranks: bool) -> dict[str, Metric]:
        """New metrics."""

    @abstractmethod
    def measure(self, model: nn.Module, batch: Samples, metrics: dict[str, Metric]) -> None:
        """Add a batch to the metrics."""

    @abstractmethod
    def relabel(self, batch: Samples, change: Callable[[Tensor], Tensor]) -> Samples:
        """The batch with its classes changed. `change` maps classes of shape `(samples, labels)` to new ones."""

    def main_classes(self, targets: Tensor) -> Tensor:
        """One class for each sample, by which the data is dealt out among clients."""
        return targets

    def augment(self, batch: Samples, generator: torch.Generator) -> Samples:
        """The batch, randomly varied."""
        return replace(batch, inputs=self.varied(generator, batch.inputs)[0])

    def varied(self, generator: torch.Generator, *images: Tensor) -> list[Tensor]:
        """Mirror half the images, and shift each by up to an eighth of its side: in the same way in every tensor."""
        if not self.has_images:
            raise ValueError("model.augment is for images, and the data is a table or a sequence")
        count, _, height, width = images[0].shape

        def shifted(side: int) -> Tensor:
            shift = torch.randint(-(side // 8), side // 8 + 1, (count, 1), generator=generator)
            return (torch.arange(side) + shift).clamp(0, side - 1)

        rows, columns = shifted(height), shifted(width)
        columns = torch.where(torch.rand(count, 1, generator=generator) < 0.5, columns.flip(1), columns)
        places = torch.arange(count)[:, None, None], slice(None), rows[:, :, None], columns[:, None, :]
        return [batch[places].permute(0, 3, 1, 2) for batch in images]

    def mislabelled(self, samples: Samples, share: float, generator: torch.Generator) -> Samples:
        """With this share of the labels drawn at random."""

        def change(labels: Tensor) -> Tensor:
            wrong = torch.rand(labels.shape, generator=generator) < share
            return torch.where(wrong, torch.randint(self.classes, labels.shape, generator=generator), labels)

        return self.relabel(samples, change)

    def other_than(self, batch: Samples, label: int) -> Samples:
        """What is left to score of the batch without this class. A task that has it can be given a backdoor."""
        raise NotImplementedError

    def class_logits(self, outputs: Any) -> Tensor:
        """`(samples, classes)`, from what a model returns in eval mode."""
        return outputs

    def results(self, metrics: dict[str, Metric]) -> dict[str, float]:
        """The values of `metrics`, among them `loss` and those that `scores` names."""
        return {name: float(metric.compute()) for name, metric in metrics.items()}

    def plot(self, model: nn.Module, batch: Samples) -> Tensor | None:
        """The model's answers drawn on a few samples, if there is anything to draw."""
        return None

    def export(self, model: nn.Module, folder: Path) -> None:  # noqa: B027 (optional)
        """Write the model in any format of the task's own."""
