"""What travels between Flower's server and clients: arrays by name or by position, the challenge and the claim."""

from collections.abc import Collection, Sequence
from contextlib import suppress

import torch
from flwr.app import Array, ArrayRecord
from torch import Tensor, nn

from fltom.core.layout import State
from fltom.filter.peft_keys import PROMPT, peft_names

CHALLENGE, CLAIM = "fltom-challenge", "fltom-claim"
COMMIT = "fltom-commit"  # the challenge, where the update is to stay secret
MOST_WEIGHT = "fltom-most-weight"  # that any member of a group has in its sum
KEPT_UPDATE = "fltom-update"  # in a node's own state, from its commitment to its group's sum
STEPS = "num-steps"  # the metric in which a client may say how many it took


def _by_name(model: nn.Module, keys: Collection[str]) -> dict[str, str]:
    known = model.state_dict().keys()
    short = {} if known >= set(keys) else peft_names(model, embeddings=True)
    return {key: key if key in known else short.get(key, key) for key in keys}


def _by_position(model: nn.Module, count: int, listed: Sequence[str] | None) -> list[list[str]]:
    """Each usual order of this many arrays."""
    if listed and len(listed) == count:
        names = _by_name(model, listed)
        return [[names[key] for key in listed]]
    parameters = dict(model.named_parameters())
    orders = [list(model.state_dict()), list(parameters)]
    if count not in map(len, orders):
        orders.append([name for name, parameter in parameters.items() if parameter.requires_grad])
        orders += [list(peft_names(model, embeddings=embeddings).values()) for embeddings in (False, True)]
    fitting = dict.fromkeys(tuple(order) for order in orders if order and len(order) == count)
    if not fitting:
        counts = dict.fromkeys(len(order) for order in [listed, *orders] if order)
        expected = " or ".join(map(str, counts))
        raise ValueError(f"there are {count} arrays, and not {expected}: list their names as `names`")
    return list(map(list, fitting))


class Keys:
    """The names in the model's state dict that an ArrayRecord's keys stand for.

    PEFT puts `modules_to_save` last, so its order can differ from the trainable parameters' with as many arrays.
    The shapes of the first record that is read, which is the one that the server sends, then tell them apart.

    Attributes:
        names: By key.
    """

    def __init__(self, model: nn.Module, keys: Collection[str], names: Sequence[str] | None) -> None:
        positions = list(map(str, range(len(keys))))
        if set(keys) == set(positions):
            readings = [dict(zip(positions, order, strict=True)) for order in _by_position(model, len(keys), names)]
        else:
            readings = [_by_name(model, keys)]
        self.names, *self._other_readings = readings
        self._model, self._listed = model, names
        if PROMPT in self.names.values() and PROMPT not in model.state_dict():
            raise ValueError(
                f"PEFT's {PROMPT} is what this model's prompt encoder computes, and not its weights: "
                "send the trainable parameters, under the model's own names"
            )

    def of_reply(self, keys: Collection[str]) -> "Keys":
        """A reply may hold a part of what was sent, such as the head. If it holds anything else, these are the keys."""
        with suppress(ValueError):
            part = Keys(self._model, keys, self._listed)
            part._other_readings = []  # no one client may choose how the others' arrays are read
            if set(part.names.values()) < set(self.names.values()) and part._has_parameters():
                return part
        return self

    def _choose_reading(self, record: ArrayRecord) -> None:
        shapes = {name: tuple(tensor.shape) for name, tensor in self._model.state_dict().items()}
        fitting = [
            reading
            for reading in (self.names, *self._other_readings)
            if all(tuple(record[key].shape) == shapes.get(name) for key, name in reading.items())
        ]
        if len(fitting) > 1:
            raise ValueError("the arrays fit both PEFT's order and the parameters': list their names as `names`")
        if fitting:
            self.names = fitting[0]
        self._other_readings = []

    def _has_parameters(self) -> bool:
        return not dict(self._model.named_parameters(remove_duplicate=False)).keys().isdisjoint(self.names.values())

    def state(self, record: ArrayRecord) -> dict[str, Tensor]:
        if missing := [key for key in self.names if key not in record]:
            raise ValueError(f"the key {missing[0]!r} is missing")
        if extra := [key for key in record if key not in self.names]:
            raise ValueError(f"the key {extra[0]!r} is not the model's")
        if self._other_readings:
            self._choose_reading(record)
        return {name: torch.from_numpy(record[key].numpy()) for key, name in self.names.items()}

    def record(self, state: State) -> ArrayRecord:
        return ArrayRecord({key: Array(state[name].cpu().numpy()) for key, name in self.names.items()})
