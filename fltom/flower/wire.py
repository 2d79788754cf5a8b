"""What travels between Flower's server and clients: arrays by name or by position, the challenge and the claim."""

from collections.abc import Collection, Sequence
from contextlib import suppress

import torch
from flwr.app import Array, ArrayRecord
from torch import Tensor, nn

from fltom.core.layout import State
from fltom.filter.lora import peft_names

CHALLENGE, CLAIM = "fltom-challenge", "fltom-claim"


class Keys:
    """The names in the model's state dict that an ArrayRecord's keys stand for.

    Attributes:
        names: By key.
    """

    def __init__(self, model: nn.Module, keys: Collection[str], names: Sequence[str] | None) -> None:
        known, short = model.state_dict().keys(), peft_names(model)
        given = {key: key for key in keys}
        if set(keys) == set(map(str, range(len(keys)))):
            parameters = dict(model.named_parameters())
            trained = [name for name, parameter in parameters.items() if parameter.requires_grad]
            orders = [*([names] if names else []), list(known), list(parameters), trained]
            order = next((order for order in orders if len(order) == len(keys)), None)
            if order is None:
                expected = " or ".join(map(str, dict.fromkeys(map(len, orders))))
                raise ValueError(f"there are {len(keys)} arrays, and not {expected}: list their names as `names`")
            given = {str(position): name for position, name in enumerate(order)}
        self.names = {key: name if name in known else short.get(name, name) for key, name in given.items()}
        self._model, self._listed = model, names

    def of_reply(self, keys: Collection[str]) -> "Keys":
        """A reply may hold a part of what was sent, such as the head. If it holds anything else, these are the keys."""
        with suppress(ValueError):
            part = Keys(self._model, keys, self._listed)
            if set(part.names.values()) < set(self.names.values()) and part._has_parameters():
                return part
        return self

    def _has_parameters(self) -> bool:
        return not dict(self._model.named_parameters(remove_duplicate=False)).keys().isdisjoint(self.names.values())

    def state(self, record: ArrayRecord) -> dict[str, Tensor]:
        if missing := [key for key in self.names if key not in record]:
            raise ValueError(f"the key {missing[0]!r} is missing")
        if extra := [key for key in record if key not in self.names]:
            raise ValueError(f"the key {extra[0]!r} is not the model's")
        return {name: torch.from_numpy(record[key].numpy()) for key, name in self.names.items()}

    def record(self, state: State) -> ArrayRecord:
        return ArrayRecord({key: Array(state[name].cpu().numpy()) for key, name in self.names.items()})
