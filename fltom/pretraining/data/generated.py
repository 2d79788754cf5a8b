"""Data that is drawn from a random model, so that a corpus is wider than its data sets: tables, documents and text."""

from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from fltom.core.seeds import seeded
from fltom.datamodules.federated import FederatedData
from fltom.tasks.base import Task
from fltom.tasks.classification import Classification
from fltom.tasks.multi_label import MultiLabel
from fltom.tasks.regression import Regression
from fltom.tasks.samples import Samples
from fltom.tasks.tokens import Tokens

GENERATED = "generated"
LENGTH = 8  # tokens in a sample of text


def _standard(values: Tensor) -> Tensor:
    return (values - values.mean(0)) / (values.std(0) + 1e-6)


def _columns(values: Tensor) -> Tensor:
    """Some become yes or no, and some skewed."""
    kinds, values = torch.rand(values.shape[1]) / torch.rand(()), _standard(values)
    return _standard(
        torch.where(kinds < 0.25, 1.0 * (values > 0.3), torch.where(kinds < 0.45, (values / 2).exp(), values))
    )


def _with_outliers(values: Tensor, severity: Tensor) -> Tensor:
    """Most columns become measures of one thing, whose logarithm is `severity`. A few rows are then far out in all."""
    measures = _standard((severity + (0.1 + 0.4 * torch.rand(())) * values).exp())
    return torch.where(torch.rand(values.shape[1]) < 0.4 + 0.5 * torch.rand(()), measures, values)


def _teacher(inputs: Tensor, outputs: int) -> Tensor:
    """A random function, from linear to bent."""
    bent = (inputs @ torch.randn(inputs.shape[1], 16) / inputs.shape[1] ** 0.5).relu() @ torch.randn(16, outputs)
    return _standard(_standard(inputs @ torch.randn(inputs.shape[1], outputs)).lerp(_standard(bent), torch.rand(())))


def _sentences(labels: Tensor, classes: int, words: int, difficulty: float) -> tuple[Tensor, Tensor]:
    """24 words for each label, and which of them are said. A few words are common, and each topic favours some."""
    common = -(5.0 + torch.arange(words)).log()
    topics = (common + torch.randn(classes, words) * 1.5 / (1 + difficulty)).softmax(1).cumsum(1)
    drawn = torch.searchsorted(topics[labels], torch.rand(len(labels), 24)).clamp_max(words - 1)
    return drawn, torch.arange(24) < torch.randint(4, 25, (len(labels), 1))


def _documents(labels: Tensor, classes: int, words: int, difficulty: float) -> Tensor:
    """TF-IDF of short texts."""
    drawn, said = _sentences(labels, classes, words, difficulty)
    counts = torch.zeros(len(labels), words).scatter_add_(1, drawn, 1.0 * said)
    return F.normalize(counts.log1p() * (1 - ((counts > 0).float().mean(0) + 1e-3).log()))


def _text(owners: Tensor, tokens: int, sites: float, difficulty: float) -> Tensor:
    """A Markov chain, with each site's own habits."""
    chain = torch.randn(tokens, tokens) * 3 / (1 + difficulty) - (1.0 + torch.randperm(tokens)).log()
    habits, text = sites * torch.randn(int(owners.max()) + 1, tokens)[owners], [torch.randint(tokens, owners.shape)]
    for _ in range(LENGTH + 1):
        text.append(torch.multinomial((chain[text[-1]] + habits).softmax(1), 1)[:, 0])
    return torch.stack(text[1:], 1)


class GeneratedData(FederatedData):
    """A task with its own random model. It has no test set."""

    shares_root = True

    def __init__(
        self,
        *,
        form: Literal["clusters", "teacher", "documents", "sentences", "text"],
        task: str,
        classes: int,
        width: int,
        samples: int,
        difficulty: float,
        sites: float | None,
        skewed: bool = False,
        tails: float = 0,
        dataset: str = GENERATED,
        **options: Any,
    ) -> None:
        """
        Args:
            form: Inputs are drawn about each class's centres, or targets are a function of the inputs.
            width: The number of columns, or of words.
            difficulty: How much noise hides the targets.
            sites: If given, the data comes divided, and each site's inputs and targets are this far from the others'.
            skewed: A regression's targets have a long tail.
            tails: How heavy those of a teacher's inputs are: the spread of a log-normal factor that they share.
        """
        super().__init__(**options)
        self.form, self.task_name, self.classes, self.width = form, task, classes, width
        self.samples, self.difficulty, self.sites = samples, difficulty, sites
        self.skewed, self.tails = skewed, tails

    def class_names(self) -> list[str]:
        return []

    def load(self) -> tuple[Task, Samples, Samples]:
        with seeded(self.seed, "generated"):
            sizes = torch.tensor([quirk.size_spread or 0.0 for quirk in self.quirks]) * torch.randn(self.clients)
            self._owners = torch.multinomial(sizes.softmax(0), self.samples, replacement=True)
            self._owners[: self.clients] = torch.arange(self.clients)
            task, inputs, targets = self._drawn()
        train = Samples(inputs, targets, torch.arange(self.samples))
        return task, train, train[:0]

    def _of_sites(self, width: int) -> Tensor:
        return (self.sites or 0) * torch.randn(self.clients, width)[self._owners]

    def _drawn(self) -> tuple[Task, Tensor, Tensor]:
        count, classes, width, task = self.samples, self.classes, self.width, self.task_name
        if self.form == "text":
            text = _text(self._owners, classes, self.sites or 0, self.difficulty)
            return Tokens((LENGTH,), classes, classes), text[:, :-1], text[:, 1:]
        priors = torch.rand(()) * torch.randn(classes) + 1.5 * self._of_sites(classes)
        labels = torch.multinomial(priors.softmax(1), 1)[:, 0]
        if self.form == "documents":
            return Classification((width,), classes), _documents(labels, classes, width, self.difficulty), labels
        if self.form == "sentences":  # token ids, after the padding
            drawn, said = (
                part[:, : 2 * LENGTH].flip(1) for part in _sentences(labels, classes, width, self.difficulty)
            )
            return Classification((2 * LENGTH,), classes, width + 1), (drawn + 1) * said, labels
        mixing = torch.eye(width) + torch.rand(()) * torch.randn(width, 3) @ torch.randn(3, width) / 3
        inputs = torch.randn(count, width) @ mixing + self._of_sites(width) * 3 * torch.rand(width) ** 4
        if self.form == "clusters":
            centres = torch.randn(classes, 1, width) + torch.rand(()) * torch.randn(classes, 3, width)
            apart = 3 / (1 + 2 * self.difficulty) / width**0.5
            inputs += apart * centres[labels, torch.randint(3, (count,))] @ mixing
            return Classification((width,), classes), _columns(inputs), labels
        inputs = _columns(inputs)
        if self.tails:
            inputs = _with_outliers(inputs, self.tails * _standard(torch.randn(count, 1) + self._of_sites(1) / 4))
        values = _teacher(inputs, classes) + self.difficulty * torch.randn(count, classes) + self._of_sites(classes)
        if task == "regression":
            values = (_standard(values) / 2).exp() if self.skewed else values
            return Regression((width,), torch.ones(classes)), inputs, _standard(values)
        if task == "multi-label":
            return MultiLabel((width,), classes), inputs, 1.0 * (_standard(values) > 1.3 * torch.rand(classes))
        return Classification((width,), classes), inputs, values.argmax(1)

    def _divide(self, train: Samples) -> None:
        if self.sites is None:
            return super()._divide(train)
        proxy, trusted = self._servers_share(1)
        self.proxy_inputs, self.trusted_samples = train.inputs[-proxy:], train[-proxy:][:trusted]
        self._hand_out(train[:-proxy][self._owners[:-proxy] == client] for client in range(self.clients))
