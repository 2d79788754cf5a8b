"""However a model gives its answer, the belief is that of its logits, or the model is refused."""

import copy
from collections import namedtuple
from types import SimpleNamespace

import pytest
import torch
from helpers import local_step, rejected, same_belief
from torch import nn
from torch.utils.data import DataLoader
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader as GraphLoader

from fltom import FLToMFilter, extract_belief
from fltom.belief.probes import regression


class Returning(nn.Module):
    """Returns what `form` makes of the last layer's input and output."""

    def __init__(self, layers, form):
        super().__init__()
        self.layers, self.form = layers, form

    def forward(self, inputs):
        features = self.layers[:-1](inputs)
        return self.form(features, self.layers[-1](features))


def logits_alone(features, logits):
    return logits


def belief(layers, form, proxy, **options):
    """That of a copy of the layers with the same small change each time."""
    broadcast, generator = Returning(layers, form), torch.Generator().manual_seed(0)
    client = copy.deepcopy(broadcast)
    for parameter in client.parameters():
        parameter.data += 0.05 * torch.randn(parameter.shape, generator=generator)
    return extract_belief(client, broadcast.state_dict(), proxy, 1, **options).values


def mlp(classes=10):
    return nn.Sequential(nn.Linear(64, 48), nn.ReLU(), nn.Linear(48, classes))


Pair = namedtuple("Pair", "features scores")


@pytest.mark.parametrize(
    ("form", "output"),
    [
        (lambda features, logits: (features, logits), 1),
        (lambda features, logits: [features, features, logits], -1),
        (Pair, "scores"),
        (lambda features, logits: {"embedding": features, "scores": logits}, "scores"),
        (lambda features, logits: {"embedding": features, "scores": logits}, 1),
        (lambda features, logits: SimpleNamespace(embedding=features, scores=logits), "scores"),
        (lambda features, logits: (features.square().sum(1), logits), 1),  # a loss for each input
    ],
)
def test_an_output_that_is_not_the_first_is_refused_until_it_is_named(world, form, output):
    layers = mlp()
    with pytest.raises(ValueError, match="`output"):
        FLToMFilter.pretrained(Returning(layers, form), world.proxy)
    assert torch.equal(belief(layers, form, world.proxy, output=output), belief(layers, logits_alone, world.proxy))


@pytest.mark.parametrize(
    "form",
    [
        lambda features, logits: (logits, features),
        lambda features, logits: (logits, logits.softmax(1)),
        lambda features, logits: (features.square().mean(), logits),
        lambda features, logits: (None, logits, features),
    ],
)
def test_logits_that_come_first_or_after_a_mean_loss_need_no_option(world, form):
    layers = mlp()
    assert torch.equal(belief(layers, form, world.proxy), belief(layers, logits_alone, world.proxy))


@pytest.mark.parametrize(
    ("form", "output", "message"),
    [
        (Pair, 2, r"no output 2: it returns \[\(2, 48\), \(2, 10\)\]"),
        (lambda features, logits: {"scores": logits}, "logit", "no output 'logit': it returns {'scores'"),
        (logits_alone, 0, "no output 0"),
        (lambda features, logits: logits.argmax(1), None, "logits or probabilities"),
    ],
)
def test_an_output_that_cannot_be_read_is_named(world, form, output, message):
    with pytest.raises(ValueError, match=message):
        FLToMFilter.pretrained(Returning(mlp(), form), world.proxy, output=output)


def test_the_named_output_serves_the_labels_and_the_claims_too(world):
    models = [local_step(world.model, *shard) for shard in world.shards[:4]]

    def screened(form, **options):
        state = Returning(world.model, form).state_dict()
        guard = FLToMFilter.pretrained(
            Returning(world.model, form), world.proxy, labels=world.labels[:50], seed=1, on_error="raise", **options
        )
        clients = dict(enumerate(Returning(model, form) for model in models))
        claim = extract_belief(clients[0], state, world.proxy, guard.challenge(), **options)
        return guard.screen(state, {site: model.state_dict() for site, model in clients.items()}, beliefs={0: claim})

    assert screened(Pair, output=1) == screened(logits_alone)


@pytest.mark.parametrize(
    ("classes", "task", "form"),
    [
        (10, None, lambda _, logits: logits.softmax(1)),
        (10, None, lambda _, logits: logits.log_softmax(1)),
        (10, None, lambda _, logits: logits.log_softmax(1).exp()),
        (10, None, lambda features, logits: (logits.softmax(1), features)),
        (1, None, lambda _, logits: logits.sigmoid().squeeze(1)),
        (2, None, lambda _, logits: logits.softmax(1)[:, 1]),
        (4, "multi-label", lambda _, logits: logits.sigmoid()),
    ],
)
def test_probabilities_give_the_belief_of_their_logits(world, classes, task, form):
    layers = mlp(classes)
    expected = belief(layers, logits_alone, world.proxy, task=task)
    same_belief(belief(layers, form, world.proxy, task=task), expected)


def test_several_sigmoids_are_several_labels(world):
    layers = mlp(4)
    found = belief(layers, lambda _, logits: logits.sigmoid(), world.proxy)
    same_belief(found, belief(layers, logits_alone, world.proxy, task="multi-label"))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_sigmoid_is_found_inside_torchscript(world):
    old, new = mlp(1), mlp(1)
    scripted = torch.jit.script(nn.Sequential(*new, nn.Sigmoid()))
    found, expected = (extract_belief(model, old.state_dict(), world.proxy, 1).values for model in (scripted, new))
    same_belief(found, expected)


def test_logits_and_quantities_from_0_to_1_are_left_as_they_are(world):
    layers = nn.Sequential(nn.Linear(64, 4), nn.Sigmoid(), nn.Linear(4, 1))

    def small(_, logits):
        return 0.5 + logits / 10

    same_belief(10 * belief(layers, small, world.proxy)[:, 1], belief(layers, logits_alone, world.proxy)[:, 1])
    shares = belief(layers, lambda _, logits: logits.sigmoid(), world.proxy, task="regression")
    doubled = belief(layers, lambda _, logits: 2 * logits.sigmoid(), world.proxy, task="regression")
    assert torch.equal(shares, doubled)


def steps_as_rows(_, logits):
    return logits.mT


@pytest.mark.parametrize("task", [None, "segmentation"])
@pytest.mark.parametrize(("channels", "stride"), [(2, 1), (3, 1), (3, 4)])
@pytest.mark.parametrize("form", [logits_alone, lambda _, logits: logits.softmax(1)])
def test_a_signals_classes_are_its_second_axis(task, channels, stride, form):
    layers, proxy = (
        nn.Sequential(nn.Conv1d(channels, 8, 3, stride, 1), nn.Conv1d(8, 3, 1)),
        torch.randn(40, channels, 48),
    )
    as_an_image = belief(layers, lambda _, logits: logits[:, :, None], proxy)
    same_belief(belief(layers, form, proxy, task=task), as_an_image)


@pytest.mark.parametrize("task", [None, "segmentation"])
@pytest.mark.parametrize(
    ("layer", "shape", "form"),
    [
        (lambda: nn.Conv2d(2, 1, 1), (2, 6, 7), lambda _, logits: logits[:, 0]),
        (lambda: nn.Conv2d(2, 1, 1, 2), (2, 6, 7), lambda _, logits: logits[:, 0]),
        (lambda: nn.Conv3d(2, 1, 1), (2, 5, 6, 7), lambda _, logits: logits[:, 0]),
        (lambda: nn.Conv2d(2, 3, 1), (2, 6, 7), lambda _, logits: logits.movedim(1, -1)),
    ],
)
def test_a_mask_may_lack_the_classes_axis_or_have_it_last(task, layer, shape, form):
    layers, proxy = nn.Sequential(layer()), torch.randn(40, *shape)
    assert torch.equal(belief(layers, form, proxy, task=task), belief(layers, logits_alone, proxy))


@pytest.mark.parametrize("task", [None, "tokens"])
@pytest.mark.parametrize("ids", [False, True])
def test_a_sequences_classes_may_come_before_its_steps_as_cross_entropy_wants_them(task, ids):
    layers = nn.Sequential(nn.Embedding(9, 8) if ids else nn.Linear(5, 8), nn.Linear(8, 5))
    proxy = torch.randint(9, (40, 12)) if ids else torch.randn(40, 12, 5)
    assert torch.equal(belief(layers, steps_as_rows, proxy, task=task), belief(layers, logits_alone, proxy))


def test_three_axes_that_could_be_either_need_a_task():
    layers, proxy = nn.Sequential(nn.Conv1d(2, 6, 1)), torch.randn(40, 2, 6)
    with pytest.raises(ValueError, match=r"which axis of the model's output \(2, 6, 6\)"):
        belief(layers, logits_alone, proxy)
    found = belief(layers, logits_alone, proxy, task="segmentation")
    assert torch.equal(found, belief(layers, steps_as_rows, proxy, task="tokens"))


def test_a_regression_has_any_shape():
    layers, proxy = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ConvTranspose2d(4, 1, 3)), torch.rand(40, 1, 8, 8)
    flat = belief(layers, lambda _, image: image.flatten(1), proxy, task="regression")
    assert torch.equal(belief(layers, logits_alone, proxy, task="regression"), flat)


def test_an_autoencoder_is_screened_on_a_sample_of_its_pixels(world, monkeypatch):
    monkeypatch.setattr(regression, "MOST_OUTPUTS", 20)
    model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.ConvTranspose2d(4, 1, 3), nn.Sigmoid())
    proxy, state, clients = world.proxy.view(-1, 1, 8, 8), model.state_dict(), {}
    for site, (inputs, _) in enumerate(world.shards[:8]):
        clients[site], images = copy.deepcopy(model), inputs.view(-1, 1, 8, 8)
        nn.functional.mse_loss(clients[site](images), images).backward()
        torch.optim.SGD(clients[site].parameters(), 0.5).step()
    uploads = {site: client.state_dict() for site, client in clients.items()}
    uploads[0] = {name: 100 * torch.randn_like(tensor) for name, tensor in state.items()}
    guard = FLToMFilter.pretrained(model, proxy, task="regression", seed=1, on_error="raise")
    claim = extract_belief(clients[1], state, proxy, guard.challenge(), task="regression")
    verdicts = guard.screen(state, uploads, beliefs={1: claim})
    assert 0 in rejected(verdicts) and len(rejected(verdicts)) <= 2 and "claim" not in verdicts[1].reason


@pytest.mark.parametrize(
    "row",
    [
        lambda pixels: {"image": pixels, "label": 3},
        lambda pixels: {"img": pixels, "fine_label": 3, "index": 7, "path": "a.png"},
        lambda pixels: {"image": pixels, "mask": pixels.round()},
        lambda pixels: {"features": pixels, "target": torch.ones(10)},
    ],
)
def test_a_forward_of_one_tensor_gets_the_input_of_a_loaders_dict(world, row):
    loader, trained = DataLoader([row(pixels) for pixels in world.proxy], batch_size=32), world.models["site-0"]
    found, expected = (extract_belief(trained, world.state, proxy, 1).values for proxy in (loader, world.proxy))
    assert torch.equal(found, expected)


class TakesTheBatch(nn.Sequential):
    def forward(self, batch):
        return super().forward(batch["image"])


def test_a_forward_that_looks_into_the_dict_gets_it_whole(world):
    trained = world.models["site-0"]
    found = extract_belief(TakesTheBatch(*trained), world.state, {"image": world.proxy}, 1).values
    assert torch.equal(found, extract_belief(trained, world.state, world.proxy, 1).values)


@pytest.mark.parametrize(
    ("proxy", "shown"),
    [({"left": torch.ones(3, 64), "right": torch.ones(3, 64)}, "'left': .*'right'"), (torch.ones(3, 63), "2, 63")],
)
def test_a_proxy_that_forward_does_not_take_is_shown(world, proxy, shown):
    with pytest.raises(ValueError, match=f"what `forward` takes.*{shown}"):
        FLToMFilter.pretrained(world.model, proxy)


@pytest.mark.parametrize("form", [GraphLoader, list, lambda graphs: graphs[0], lambda graphs: graphs[0].to_dict()])
def test_graphs_are_refused_as_graphs(world, form):
    graphs = [Data(x=torch.ones(2, 64), edge_index=torch.tensor([[0, 1], [1, 0]])) for _ in range(3)]
    with pytest.raises(ValueError, match="graphs are not read"):
        FLToMFilter.pretrained(world.model, form(graphs))
