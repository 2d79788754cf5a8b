"""What travels between Flower's server and clients: arrays by name or by position, the challenge and the claim."""

from collections.abc import Collection, Sequence

import torch
from flwr.app import Array, ArrayRecord
from torch import Tensor, nn

from fltom.core.layout import State

CHALLENGE, CLAIM = "fltom-challenge", "fltom-claim"


class Keys:
    """The names in the model's state dict that an ArrayRecord's keys stand for."""

    def __init__(self, model: nn.Module, keys: Collection[str], names: Sequence[str] | None) -> None:
        self._names = {key: key for key in keys}
        if set(keys) == set(map(str, range(len(keys)))):
            parameters = dict(model.named_parameters())
            trained = [name for name, parameter in parameters.items() if parameter.requires_grad]
            orders = [names] if names else [list(model.state_dict()), list(parameters), trained]
            order = next((order for order in orders if len(order) == len(keys)), None)
            if order is None:
                expected = " or ".join(map(str, dict.fromkeys(map(len, orders))))
                raise ValueError(f"there are {len(keys)} arrays, and not {expected}: list their names as `names`")
            self._names = {str(position): name for position, name in enumerate(order)}

    def state(self, record: ArrayRecord) -> dict[str, Tensor]:
        if missing := [key for key in self._names if key not in record]:
            raise ValueError(f"the key {missing[0]!r} is missing")
        if extra := [key for key in record if key not in self._names]:
            raise ValueError(f"the key {extra[0]!r} is not the model's")
        return {name: torch.from_numpy(record[key].numpy()) for key, name in self._names.items()}

    def record(self, state: State) -> ArrayRecord:
        return ArrayRecord({key: Array(state[name].cpu().numpy()) for key, name in self._names.items()})
