import copy
import logging
import uuid
from collections import namedtuple
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import local_step, rejected, same_belief, same_state
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from fltom import Belief, FLToMFilter, extract_belief
from fltom.core.replica import copy_of


def flat(state):
    return torch.cat([tensor.flatten().float() for tensor in state.values()])


def randomised(state):
    return {name: torch.rand_like(tensor) if tensor.is_floating_point() else tensor for name, tensor in state.items()}


@pytest.fixture(scope="module")
def cohorts(world):
    """Ten half-trained models, each with a seed and a split of its own, and ten honest clients' next models."""
    inputs, targets = map(torch.cat, zip(*world.shards, strict=True))
    found = []
    for seed in range(10):
        torch.manual_seed(seed)
        order = torch.randperm(len(inputs))
        model = nn.Sequential(nn.Linear(64, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 10))
        model = local_step(model, inputs[order[:300]], targets[order[:300]], steps=10)
        shards = torch.randperm(len(inputs)).chunk(10)
        found.append((model, [local_step(model, inputs[rows], targets[rows]) for rows in shards]))
    return found


def permute(state):
    order = torch.randperm(32)
    state.update({name: tensor[order] for name, tensor in state.items() if name[0] in "01" and tensor.ndim})
    state["3.weight"] = state["3.weight"][:, order]


def rescale(state):
    state.update({"1.weight": 3 * state["1.weight"], "1.bias": 3 * state["1.bias"], "3.weight": state["3.weight"] / 3})


@pytest.mark.parametrize(
    ("hide", "least_caught"),
    [
        (permute, 7),
        (rescale, 5),
        (lambda state: state["3.bias"].add_(3), 5),
        (lambda state: state["1.running_mean"].add_(5), 10),
        (lambda state: state["1.running_var"].mul_(1000), 10),
        (lambda state: state["1.running_var"].mul_(0.001), 10),
    ],
)
def test_what_beliefs_cannot_see_is_rejected_in_so_many_of_ten_cohorts(world, cohorts, hide, least_caught):
    caught = honest_dropped = 0
    for seed, (model, clients) in enumerate(cohorts):
        state = model.state_dict()
        uploads = {site: copy.deepcopy(client.state_dict()) for site, client in enumerate(clients)}
        hide(uploads[0])
        twin = copy.deepcopy(model)
        twin.load_state_dict(uploads[0])
        beliefs = [extract_belief(client, state, world.proxy, seed).values for client in (twin, clients[0])]
        same_belief(*beliefs)
        guard = FLToMFilter.pretrained(model, world.proxy, seed=seed)
        verdicts = guard.screen(state, uploads)
        caught += 0 in rejected(verdicts)
        honest_dropped += len(rejected(verdicts) - {0})
        if rejected(verdicts) == {0}:
            average = torch.stack([flat(client.state_dict()) for client in clients[1:]]).mean(0)
            found = flat(guard.aggregate(state, uploads, verdicts))
            assert (found - average).norm() < 0.02 * (average - flat(state)).norm()
    assert caught >= least_caught and honest_dropped <= 2


VALUES = st.sampled_from([float("nan"), float("inf"), -float("inf"), 3e38, -1e30, 1e19, 1e-40, 0.0, -1.0])
DTYPES = [torch.float64, torch.float16, torch.bfloat16, torch.int8, torch.bool, torch.complex64, torch.float8_e5m2]
JUNK = st.one_of(
    st.none(), st.text(max_size=3), st.floats(), st.binary(max_size=9), st.lists(st.integers(), max_size=2)
)
LENIENT = [None, None, "monitor", "admit"]
SPOILERS = st.one_of(
    VALUES.map(lambda value: lambda tensor: torch.full(tensor.shape, value)),
    VALUES.map(
        lambda value: (
            lambda tensor: tensor.double().flatten().index_fill(0, torch.tensor(0), value**3).view(tensor.shape)
        )
    ),
    st.sampled_from(DTYPES).map(lambda dtype: lambda tensor: tensor.to(dtype)),
    st.sampled_from(
        [lambda tensor: tensor[None], lambda tensor: tensor.flatten()[:0], torch.Tensor.numpy, torch.Tensor.to_sparse]
    ),
    st.sampled_from(
        [
            lambda tensor: tensor.to("meta"),
            lambda tensor: nn.Parameter(tensor.float()),
            lambda _: nn.UninitializedParameter(),
        ]
    ),
    st.sampled_from([-1, 0, 1000, 2**63 - 1]).map(lambda whole: lambda tensor: torch.full(tensor.shape, whole)),
    JUNK.map(lambda junk: lambda tensor: junk),
)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@settings(max_examples=250, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck))
@given(data=st.data(), count=st.sampled_from([1, 1, 2, 2, 3, 5]), half=st.booleans(), lenient=st.sampled_from(LENIENT))
def test_no_upload_or_claim_ends_the_round_or_spoils_the_result(world, federations, data, count, half, lenient):
    model, honest, guards = federations[data.draw(st.integers(0, 1))]
    guard, uploads, claims = guards[lenient], {}, {}
    state = {
        name: tensor.half() if half and tensor.is_floating_point() else tensor
        for name, tensor in model.state_dict().items()
    }
    claim = Belief(torch.rand(256, 10), guard.challenge(1))
    for client, own in enumerate(copy.deepcopy(honest[:count])):
        for name in data.draw(st.sets(st.sampled_from(list(own)), max_size=2)):
            own[name] = data.draw(SPOILERS)(own[name])
        uploads[client] = data.draw(st.sampled_from([own] * 7 + [{}, own | {5: 5}, None, list(own.values())]))
        claims[client] = data.draw(
            st.one_of(
                st.none(),
                JUNK,
                st.binary(min_size=1, max_size=1).map(lambda byte: 4096 * byte),
                SPOILERS.map(lambda spoil: replace(claim, values=spoil(claim.values))),
                VALUES.map(lambda value: replace(claim, values=torch.full((256, 10), value)).to_bytes()),
                st.sampled_from([replace(claim, seed=torch.ones(2)), replace(claim, version=None)]),
            )
            if data.draw(st.booleans())
            else st.none()
        )
    verdicts = guard.screen(state, uploads, beliefs=claims, round=1)
    assert list(verdicts) == list(uploads)
    assert all(0 <= verdict.score <= 1 and (verdict.admitted or verdict.reason) for verdict in verdicts.values())
    assert not any("screening failed" in verdict.reason for verdict in verdicts.values())
    results = [guard.aggregate(state, uploads, verdicts), *guard.sanitize(state, uploads, verdicts).values()]
    assert all(tensor.isfinite().all() for result in results for tensor in result.values())
    assert [tensor.dtype for tensor in results[0].values()] == [tensor.dtype for tensor in state.values()]
    from_beliefs = guard.screen_beliefs(state, claims, round=1)
    assert list(from_beliefs) == list(claims)
    assert all(
        0 <= verdict.score <= 1 and "screening failed" not in verdict.reason for verdict in from_beliefs.values()
    )
    if not lenient and count < 3:
        following = copy_of(model).eval()
        following.load_state_dict(results[0])
        assert (following(world.proxy).argmax(1) == world.labels).float().mean() > 0.5


def test_monitor_mode_passes_on_no_counter_that_is_not_finite(world, uploads):
    uploads["site-0"]["1.num_batches_tracked"] = torch.tensor(torch.nan)
    verdicts = FLToMFilter.pretrained(world.model, world.proxy, monitor=True, seed=0).screen(world.state, uploads)
    assert rejected(verdicts) == {"site-0"} and "counter" in verdicts["site-0"].reason


class Shuffle(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("order", torch.arange(64))

    def forward(self, inputs):
        return inputs[:, self.order]


@pytest.fixture(scope="module")
def federations(world):
    """A model, honest uploads and filters: plain; and with integer buffers, a hooked layer and a cumulative mean."""
    layers = [Shuffle(), nn.utils.spectral_norm(nn.Linear(64, 32)), nn.BatchNorm1d(32, momentum=None), nn.ReLU()]
    odd = local_step(nn.Sequential(*layers, nn.Linear(32, 10)), *world.shards[9], steps=30)
    options = {None: {}, "monitor": {"monitor": True}, "admit": {"on_all_rejected": "admit"}}
    return [
        (
            model,
            [local_step(model, *shard).state_dict() for shard in world.shards[:5]],
            {name: FLToMFilter.pretrained(model, world.proxy, seed=0, **own) for name, own in options.items()},
        )
        for model in (world.model, odd)
    ]


class Wrapped(nn.Module):
    def __init__(self, inner, wrap):
        super().__init__()
        self.inner, self.wrap = inner, wrap

    def forward(self, pixels, mask=1):
        return self.wrap(self.inner(pixels * mask))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda logits: (logits, None),
        lambda logits: SimpleNamespace(logits=logits),
        lambda logits: {"loss": None, "logits": logits},
        lambda logits: namedtuple("Output", "hidden logits")(logits[:, :2], logits),
    ],
)
def test_every_form_of_output_and_input_gives_the_same_belief(world, wrap):
    proxy, labels, trained = world.proxy, torch.zeros(len(world.proxy)), world.models["site-0"]
    expected = extract_belief(trained, world.state, proxy, 1).values
    state = Wrapped(world.model, wrap).state_dict()
    rows = [{"pixels": image, "mask": torch.ones(64), "labels": 1, "text": "a"} for image in proxy]
    before = torch.get_rng_state()
    for form in (
        proxy.double().numpy(),
        {"pixels": proxy, "labels": labels, "unused": labels},
        DataLoader(TensorDataset(proxy, labels), batch_size=50, shuffle=True, drop_last=True),
        DataLoader(rows, batch_size=7),
        DataLoader(list(proxy.split(100)), batch_size=None),
    ):
        same_belief(extract_belief(Wrapped(trained, wrap), state, form, 1).values, expected)
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize(
    ("proxy", "message"),
    [({}, "at least one"), ({"a": torch.ones(2), "b": torch.ones(3)}, "as many"), ("text", "a DataLoader, not str")],
)
def test_a_bad_proxy_is_named_at_once(world, proxy, message):
    with pytest.raises(ValueError, match=message):
        FLToMFilter.pretrained(world.model, proxy)


@pytest.fixture
def tuned(world):
    """A model whose head alone is trained, and whose last client shifts its labels."""
    model = nn.Sequential(nn.Linear(64, 128).requires_grad_(False), nn.ReLU(), nn.Linear(128, 10))
    model = local_step(model, *map(torch.cat, zip(*world.shards, strict=True)), steps=20, lr=0.2)
    states = {
        i: local_step(model, x, (y + (i == 9)) % 10, lr=0.2).state_dict() for i, (x, y) in enumerate(world.shards)
    }
    return model, states


def head(state):
    return {name: tensor for name, tensor in state.items() if name.startswith("2.")}


def test_it_is_all_one_whether_frozen_layers_are_sent(world, tuned):
    model, states = tuned
    whole, heads, outcomes = model.state_dict(), {client: head(state) for client, state in states.items()}, []
    for global_state, uploads in ((whole, states), (whole, heads), (head(whole), heads)):
        guard = FLToMFilter.pretrained(model, world.proxy, seed=0)
        trained = copy.deepcopy(model)
        trained.load_state_dict(states[0])
        claims = {0: extract_belief(trained, global_state, world.proxy, guard.challenge()).to_bytes()}
        verdicts = guard.screen(global_state, uploads, beliefs=claims)
        result = guard.aggregate(global_state, uploads, verdicts)
        assert rejected(verdicts) == {9} and list(result) == list(global_state)
        assert list(guard.sanitize(global_state, uploads, verdicts)[0]) == list(uploads[0])
        outcomes.append(whole | result)
    same_state(outcomes[0], outcomes[1])
    same_state(outcomes[0], outcomes[2])
    assert torch.equal(outcomes[0]["0.weight"], whole["0.weight"])


def test_a_frozen_layer_stays_frozen_until_most_clients_train_it(world, tuned):
    model, states = tuned
    guard = FLToMFilter.pretrained(model, world.proxy, seed=0)
    states[0]["0.bias"] += 0.001
    assert "frozen tensor '0.bias'" in guard.screen(model.state_dict(), states)[0].reason
    for state in states.values():
        state["0.bias"] += 0.001
    assert rejected(guard.screen(model.state_dict(), states)) == {9}


def test_tied_weights_stay_tied_and_may_be_sent_once(world):
    model = nn.Sequential(nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 64), nn.Linear(64, 10))
    model[2].weight = model[0].weight
    uploads = {i: local_step(model, *shard).state_dict() for i, shard in enumerate(world.shards)}
    del uploads[0]["0.weight"]
    uploads[1]["2.weight"] = torch.full((64, 64), 9.0)
    guard = FLToMFilter.pretrained(model, world.proxy, seed=0)
    verdicts = guard.screen(model.state_dict(), uploads)
    result = guard.aggregate(model.state_dict(), uploads, verdicts)
    assert verdicts[0].admitted and torch.equal(result["0.weight"], result["2.weight"]) and result["2.weight"].max() < 1


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_model_in_half_precision(world, uploads, dtype):
    model = copy.deepcopy(world.model).to(dtype)
    guard, trained = FLToMFilter.pretrained(model, world.proxy.to(dtype), seed=0), world.models["site-1"]
    uploads = {client: copy.deepcopy(local).to(dtype).state_dict() for client, local in world.models.items()}
    uploads["site-0"] = randomised(uploads["site-0"])
    claim = extract_belief(copy.deepcopy(trained).to(dtype), model.state_dict(), world.proxy, guard.challenge())
    assert rejected(guard.screen(model.state_dict(), uploads, beliefs={"site-1": claim})) == {"site-0"}


def test_weights_that_crash_the_model_reject_their_client_alone(world):
    model = nn.Sequential(Shuffle(), world.model)
    uploads = {
        client: copy.deepcopy(nn.Sequential(Shuffle(), local).state_dict()) for client, local in world.models.items()
    }
    uploads["site-4"]["0.order"] += 1000
    verdicts = FLToMFilter.pretrained(model, world.proxy, seed=0).screen(model.state_dict(), uploads)
    assert rejected(verdicts) == {"site-4"} and "model fails" in verdicts["site-4"].reason


def test_a_thousand_clients(world):
    model = local_step(nn.Linear(64, 10), *world.shards[0], steps=20)
    inputs, targets = map(torch.cat, zip(*world.shards, strict=True))
    batches = enumerate(torch.randint(len(inputs), (1000, 64)))
    uploads = {
        i: local_step(model, inputs[rows], (targets[rows] + (i < 100)) % 10, 2).state_dict() for i, rows in batches
    }
    dropped = rejected(FLToMFilter.pretrained(model, world.proxy, seed=0).screen(model.state_dict(), uploads))
    assert len(dropped & set(range(100))) >= 85 and len(dropped - set(range(100))) <= 45


def test_a_claim_is_4096_bytes_and_loses_nothing(world):
    claim = extract_belief(world.models["site-0"], world.state, world.proxy, 2**63 - 1)
    content = claim.to_bytes()
    back = Belief.from_bytes(content)
    assert len(content) == 4096 and back.seed == claim.seed and torch.equal(back.values, claim.values)
    for bad, message in [(content[1:], "4096"), (bytes(4096), "not a"), (content[:4] + b"\7" + content[5:], "7")]:
        with pytest.raises(ValueError, match=message):
            Belief.from_bytes(bad)


def test_clients_come_and_go_and_a_saved_filter_goes_on_alike(world, uploads, guard, tmp_path):
    ids = ["größe", 7, ("a", 1), uuid.UUID(int=5), b"raw", 2.5, None, "7", "x", "y"]
    uploads = dict(zip(ids, uploads.values(), strict=True))
    guard.save(tmp_path / "state")
    guard.load(tmp_path / "state")
    guard.screen(world.state, uploads | {7: randomised(world.state)})
    guard.screen(world.state, {client: uploads[client] for client in ids[2:]})
    guard.threshold = 0.7
    guard.save(tmp_path / "state")
    restored, fresh = (FLToMFilter.pretrained(world.model, world.proxy) for _ in range(2))
    restored.load(tmp_path / "state")
    verdicts = guard.screen(world.state, uploads)
    uploads[np.int64(7)] = uploads.pop(7)
    assert restored.threshold == 0.7 and restored.screen(world.state, uploads) == verdicts
    assert verdicts[7].score != fresh.screen(world.state, uploads, round=3)[7].score
    with pytest.raises(ValueError, match="another reasoner"):
        FLToMFilter.pretrained(world.model, world.proxy, reasoner="zero-shot-binary").load(tmp_path / "state")


def test_monitor_mode_logs_and_changes_nothing(world, uploads, caplog):
    logging.disable(logging.NOTSET)
    guard = FLToMFilter.pretrained(world.model, world.proxy, monitor=True, seed=0)
    uploads["site-0"] = randomised(world.state) | {"1.num_batches_tracked": uploads["site-1"]["1.num_batches_tracked"]}
    with caplog.at_level(logging.INFO, "fltom"):
        verdicts = guard.screen(world.state, uploads, beliefs={"site-1": b"junk"})
    assert not rejected(verdicts) and {client for client, verdict in verdicts.items() if verdict.flagged} == {
        "site-0",
        "site-1",
    }
    assert len(caplog.messages) == 2 and "'site-0'" in caplog.messages[0]
    average = torch.stack(list(map(flat, uploads.values()))).mean(0)
    torch.testing.assert_close(flat(guard.aggregate(world.state, uploads, verdicts)), average)
    same_state(guard.sanitize(world.state, uploads, verdicts)["site-0"], uploads["site-0"])


def test_a_calibrated_threshold_drops_the_share_that_was_asked_for(world, uploads, guard):
    clean = guard.screen(world.state, uploads, round=1)
    with pytest.raises(ValueError, match="needs 99 scores"):
        guard.calibrate([clean], 0.01)
    assert guard.calibrate([clean], 0.3) == guard.threshold
    worst = sorted(clean, key=lambda client: clean[client].score)[-2:]
    assert rejected(guard.screen(world.state, uploads, round=1)) == set(worst)
    with pytest.raises(ValueError, match="threshold"):
        guard.threshold = 2


@pytest.mark.parametrize("option", ["on_all_rejected", "on_error"])
def test_the_fallbacks(world, uploads, monkeypatch, option):
    def attempt(**options):
        guard = FLToMFilter.pretrained(world.model, world.proxy, threshold=0, **options)
        if option == "on_error":
            monkeypatch.setattr(guard._features.replica.model, "forward", lambda inputs: torch.ones(2) @ torch.ones(3))
        verdicts = guard.screen(world.state, uploads | {"broken": {}})
        return rejected(verdicts), guard.aggregate(world.state, uploads, verdicts)

    with pytest.warns(RuntimeWarning, match="the model is kept"):
        same_state(attempt()[1], world.state)
    with pytest.warns(RuntimeWarning, match="are admitted"):
        assert attempt(**{option: "admit"})[0] == {"broken"}
    with pytest.raises(RuntimeError, match=r"every client|screening failed"):
        attempt(**{option: "raise"})
    with pytest.raises(ValueError, match="keep, admit, raise"):
        attempt(**{option: "ignore"})
