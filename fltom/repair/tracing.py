"""Whose updates taught the model an answer? After FLForensics, with one sum for each client in place of every round."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F

from fltom.belief.inputs import Inputs, count, first_tensor, placed
from fltom.belief.inspection import Inspection
from fltom.belief.probes.positions import PositionProbe
from fltom.core.layout import Layout, frozen_parameters
from fltom.core.seeds import stream
from fltom.repair.answers import Answers, check_served
from fltom.repair.lessons import MOST_LOGITS

WIDTH = 2**16  # values for each client. A larger model's coordinates are folded onto these, with random signs
MOST_INPUTS = 256  # of those that are traced, and of the proxy's that they are held against


class _Asked(nn.Module):
    """The model's `Answers.choices`, as a module whose parameters can be replaced."""

    def __init__(self, model: nn.Module, answers: Answers) -> None:
        super().__init__()
        self.model, self._answers = model, answers

    def forward(self, inputs: Inputs) -> Tensor:
        return self._answers.choices(self._answers.of(self.model, inputs))


class Tracer:
    """Holds, for each client, the sum of the directions of its admitted updates."""

    def __init__(self, model: nn.Module, found: Inspection) -> None:
        """`model` is a scratch copy, which holds the weights that `ranking` is about whenever that is called."""
        check_served(found, "trace")
        self._model, self._found = model, found
        self._places = Layout(model, model.state_dict().keys() - frozen_parameters(model).keys()).places()
        self._width = min(WIDTH, max(place.stop for place in self._places.values()))
        self.clear()

    def clear(self) -> None:
        self._sums: dict[str, Tensor] = {}
        self._rounds: dict[str, list[int]] = {}  # how many each sum has, and the latest of them

    def _sketch(self, parts: Mapping[str, Tensor]) -> Tensor:
        """Of some of the parameters. The products of sketches are nearly those of the parameters themselves."""
        sketch = torch.zeros(self._width)
        for name in filter(self._places.__contains__, parts):
            positions = torch.arange(self._places[name].start, self._places[name].stop)
            signs = 2 * torch.randint(2, positions.shape, generator=stream("trace", name)) - 1
            sketch.index_add_(0, positions % self._width, signs * parts[name].detach().flatten().cpu().float())
        return F.normalize(sketch.nan_to_num(0, 0, 0), dim=0)

    def add(self, round: int, client: str, update: Mapping[str, Tensor]) -> None:
        """A round that is screened again counts once."""
        rounds, latest = self._rounds.get(client, (0, -1))
        if round > latest:
            self._sums[client] = self._sums.get(client, 0) + self._sketch(update)
            self._rounds[client] = [rounds + 1, round]

    @torch.inference_mode(False)
    @torch.enable_grad()
    @torch.backends.cudnn.flags(enabled=False)  # which gives an RNN no gradient in eval mode
    def ranking(self, inputs: Inputs) -> dict[str, float]:
        """By client, highest first: how its mean update lies along what gives these inputs the model's answers.

        Whatever gives ordinary inputs those answers too is left out, since an honest holder of a class teaches that.
        """
        if not self._sums:
            raise ValueError(
                "there is nothing to trace: no update has been admitted since the start or the last repair"
            )
        proxy, model = self._found.proxy, self._model.eval()
        logits = self._found.width * (
            first_tensor(proxy)[0].numel() if issubclass(self._found.kind, PositionProbe) else 1
        )
        most = max(2, min(MOST_INPUTS, MOST_LOGITS // logits))
        ordinary = placed(proxy, torch.randperm(count(proxy), generator=stream("trace"))[:most], model)
        traced = placed(inputs, torch.arange(min(count(inputs), most)), model)
        answers = Answers(self._found, model, ordinary)
        asked = _Asked(model, answers)
        with torch.no_grad():
            given = answers.given(asked(traced), asked(ordinary))
        particular = self._gradient(asked, traced, given)
        general = self._gradient(asked, ordinary, given[torch.arange(count(ordinary)) % len(given)])
        direction = F.normalize(particular - (particular @ general) * general, dim=0)
        scores = {client: float(own @ direction) / self._rounds[client][0] for client, own in self._sums.items()}
        return dict(sorted(scores.items(), key=lambda pair: -pair[1]))

    def _gradient(self, asked: _Asked, inputs: Inputs, answers: Tensor) -> Tensor:
        """A sketch of the direction in which these inputs' answers gain on the others."""
        own = {name: self._model.get_parameter(name).detach().clone().requires_grad_() for name in self._places}
        choices = functional_call(asked, {f"model.{name}": tensor for name, tensor in own.items()}, (inputs,))
        margins = choices[torch.arange(len(answers)), answers] - choices.mean(1)
        gradients = torch.autograd.grad(margins.mean(), list(own.values()), materialize_grads=True)
        return self._sketch(dict(zip(own, gradients, strict=True)))

    def state_dict(self) -> dict[str, Any]:
        sums = {"trace/sums": torch.stack(list(self._sums.values()))} if self._sums else {}
        return sums | {"trace": [[client, *self._rounds[client]] for client in self._sums]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The sums of a model of another size are passed over."""
        self.clear()
        if state["trace"] and state["trace/sums"].shape[1] == self._width:
            for (client, *rounds), own in zip(state["trace"], state["trace/sums"], strict=True):
                self._sums[client], self._rounds[client] = own.cpu().clone(), rounds
