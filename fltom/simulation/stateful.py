"""State that lasts from round to round."""

import copy
from functools import cached_property
from typing import Any


class Stateful:
    """Whatever an attack or a defense keeps in `self.state` survives a checkpoint and is safe from trials.

    Checkpoints load without pickle, so keep to tensors, numbers, strings, lists and dicts.
    """

    @cached_property
    def state(self) -> dict[Any, Any]:
        return {}

    def state_dict(self) -> dict[Any, Any]:
        return copy.deepcopy(self.state)

    def load_state_dict(self, state: dict[Any, Any]) -> None:
        self.state = copy.deepcopy(state)
