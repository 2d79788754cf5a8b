"""A user's sites: their data, the task that it shows, and that data as an attacker would poison it."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.data import Dataset, default_collate

from fltom.attacks import Attack, Attacker, Backdoor
from fltom.belief.inputs import Inputs, count, first_tensor, mapped
from fltom.belief.inspection import Inspection
from fltom.belief.outputs import described
from fltom.belief.probes import ClassificationProbe, MultiLabelProbe, RegressionProbe, SegmentationProbe, TokensProbe
from fltom.core.seeds import seeded, stream
from fltom.tasks.base import Task
from fltom.tasks.classification import Classification
from fltom.tasks.multi_label import MultiLabel
from fltom.tasks.regression import Regression
from fltom.tasks.samples import Samples
from fltom.tasks.segmentation import Segmentation
from fltom.tasks.tokens import Tokens

TESTED = 0.25  # of a site's samples, unless it has test data of its own
_TASKS: dict[Any, type[Task]] = {
    ClassificationProbe: Classification,
    MultiLabelProbe: MultiLabel,
    TokensProbe: Tokens,
    SegmentationProbe: Segmentation,
}


class Data(NamedTuple):
    """As the user's own functions take it."""

    inputs: Inputs
    targets: Tensor

    def rows(self, chosen: Tensor) -> "Data":
        return Data(mapped(self.inputs, lambda tensor: tensor[chosen]), self.targets[chosen])

    def copied(self) -> "Data":
        return Data(mapped(self.inputs, torch.clone), self.targets.clone())

    @staticmethod
    def joined(parts: list["Data"]) -> "Data":
        inputs: Any = [part.inputs for part in parts]
        is_dict = isinstance(inputs[0], dict)
        whole = {name: torch.cat([own[name] for own in inputs]) for name in inputs[0]} if is_dict else torch.cat(inputs)
        return Data(whole, torch.cat([part.targets for part in parts]))


def read_site(name: Hashable, given: Any) -> Data:
    """From a pair of inputs and targets, or a `Dataset` of such pairs."""
    if isinstance(given, Dataset):
        given = default_collate([given[row] for row in range(len(given))]) if len(given) else ()  # type: ignore[arg-type]
    try:
        inputs, targets = given
        is_dict = isinstance(inputs, Mapping)
        data = Data(
            mapped(dict(inputs), torch.as_tensor) if is_dict else torch.as_tensor(inputs), torch.as_tensor(targets)
        )
        sizes = count(data.inputs), len(data.targets)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(
            f"site {name!r} must be a pair of tensors, inputs and targets, or a Dataset: {error}"
        ) from error
    if sizes[0] != sizes[1] or not sizes[0]:
        raise ValueError(f"site {name!r} has {sizes[0]:,} inputs and {sizes[1]:,} targets")
    return data


def check_alike(sites: Mapping[Hashable, Data]) -> None:
    """The sites are scored together, so their samples must have one shape."""
    forms = {site: described(data.rows(torch.arange(1))) for site, data in sites.items()}
    first, *others = forms
    if odd := [site for site in others if forms[site] != forms[first]]:
        shapes = f"{forms[odd[0]]} at site {odd[0]!r}, and {forms[first]} at site {first!r}"
        raise ValueError(f"one sample's inputs and targets are {shapes}: pad or cut them all to one shape")


def split(name: Hashable, data: Data) -> tuple[Data, Data]:
    """What a site trains on, and what it is scored on."""
    if len(data.targets) < 2:
        raise ValueError(f"site {name!r} has one sample, so none can be held out: give `tests`")
    order = torch.randperm(len(data.targets), generator=stream("tests", str(name)))
    tested, trained = order.tensor_split([max(1, round(TESTED * len(order)))])
    return data.rows(trained), data.rows(tested)


class Poisoning:
    """Lets the catalogue's attacks at a user's data. They expect standard quantities, and pixels from 0 to 1.

    Attributes:
        task: The one that the model's outputs show.
    """

    def __init__(self, found: Inspection, pooled: Data) -> None:
        inputs = first_tensor(pooled.inputs)
        shape, vocabulary = tuple(inputs.shape[1:]), 0 if inputs.is_floating_point() else int(inputs.max()) + 1
        self._are_pictures = inputs.ndim == 4 and inputs.is_floating_point()
        self._darkest, self._range = float(inputs.min()), float(inputs.max()) - float(inputs.min()) or 1.0
        self.task: Task
        if found.kind is RegressionProbe:
            spread, self._mean = torch.std_mean(pooled.targets.reshape(len(inputs), -1).float(), 0)
            self._spread = spread.clamp_min(1e-12)
            self.task = Regression(shape, self._spread, vocabulary)
        elif found.kind in _TASKS:
            classes = found.width if found.kind is MultiLabelProbe else max(2, found.width)
            self.task = _TASKS[found.kind](shape, classes, vocabulary)
        else:
            raise ValueError("rehearse serves every task but detection: for that, see `fltom federate`")

    def samples(self, data: Data) -> Samples:
        targets, size = data.targets, len(data.targets)
        if self.task.name == "regression":
            targets = (targets.reshape(size, -1) - self._mean) / self._spread
        elif self.task.name == "multi-label":
            targets = targets.float()
        else:
            targets = (targets.squeeze(1) if targets.shape[1:2] == (1,) else targets).long()
            if self.task.name == "classification" and targets.ndim != 1:
                raise ValueError(f"a classifier's targets must be classes, and not of shape {tuple(targets.shape)}")
        inputs = first_tensor(data.inputs)
        inputs = (inputs - self._darkest) / self._range if self._are_pictures else inputs
        return Samples(inputs, targets, torch.arange(size, device=targets.device))

    def _data(self, samples: Samples, like: Data) -> Data:
        targets = samples.targets * self._spread + self._mean if self.task.name == "regression" else samples.targets
        stamped = samples.inputs * self._range + self._darkest if self._are_pictures else samples.inputs
        inputs = stamped if isinstance(like.inputs, Tensor) else like.inputs
        return Data(inputs, targets.reshape(-1, *like.targets.shape[1:]).to(like.targets))

    def poisoned(self, data: Data, attack: Attack, rank: int, seed: int) -> Data:
        if type(attack).poison is Attack.poison:
            return data
        with seeded(seed, "poison", rank):
            return self._data(attack.poison(self.samples(data), Attacker(rank, self.task, seed)), data)

    def triggered(self, data: Data, backdoor: Backdoor) -> Data:
        """The samples of other classes, with the trigger and its target."""
        return self._data(backdoor.triggered(self.samples(data), self.task), data)
