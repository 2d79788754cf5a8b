from dataclasses import replace
from functools import partial

import pytest
import torch
from helpers import decide, linear_server, quick, view_of

from fltom.defenses import Chain, functional
from fltom.defenses.catalogue import DEFENSES

WILD = [float("nan"), float("inf"), -float("inf"), 1e30]
RULES = {
    "median": functional.median,
    "trimmed_mean": partial(functional.trimmed_mean, f=1),
    "multi_krum": partial(functional.multi_krum, f=1),
    "iterative_krum": partial(functional.multi_krum, f=1, iterative=True),
    "bulyan": partial(functional.bulyan, f=1),
    "nnm": partial(functional.nearest_neighbor_mixing, f=1),
    "arc": partial(functional.adaptive_clip, f=1),
    "geometric_median": functional.geometric_median,
    "centered_clipping": partial(functional.centered_clipping, radius=1.0),
    "rlr": partial(functional.robust_learning_rate, threshold=3),
    "fltrust": lambda updates: functional.fltrust(updates, torch.ones(updates.shape[1])),
    "bucketing": lambda updates: functional.bucketing(updates, 7, torch.Generator().manual_seed(0))[0],
}
ON_VECTORS = [name for name in DEFENSES if name != "mars"]  # which needs a convolution, and has tests of its own
RANDOM_GROUPS = {"bucketing", "bucketing-paper"}


@pytest.mark.parametrize("name", RULES)
@pytest.mark.parametrize("seed", range(4))
def test_a_function_ignores_order_and_leaves_its_input(name, seed):
    torch.manual_seed(seed)
    updates, order = torch.randn(7, 40), torch.randperm(7)
    before, result = updates.clone(), RULES[name](updates)
    torch.testing.assert_close(RULES[name](updates[order]), result[order] if result.ndim == 2 else result)
    result.zero_()
    assert torch.equal(updates, before)


@pytest.mark.parametrize("name", RULES)
@pytest.mark.parametrize("value", WILD)
@pytest.mark.parametrize("where", [slice(None), slice(1)])
def test_a_function_survives_one_wild_client(name, value, where):
    updates = torch.randn(7, 40)
    updates[3, where] = value
    result = RULES[name](updates)
    assert result.isfinite().all()
    assert name in ("nnm", "rlr", "bucketing") or result.abs().max() < 10  # those three are means


@pytest.mark.parametrize("name", RULES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_a_function_keeps_the_dtype(name, dtype):
    updates = torch.randn(7, 40).to(dtype)
    result = RULES[name](updates)
    assert result.dtype == dtype
    torch.testing.assert_close(result.float(), RULES[name](updates.float()), atol=0.03, rtol=0.02)


@pytest.mark.parametrize("name", RULES)
def test_a_function_takes_updates_that_track_gradients(name):
    updates = torch.randn(7, 9000)
    assert torch.equal(RULES[name](updates.clone().requires_grad_()), RULES[name](updates))


@pytest.mark.parametrize(("name", "count"), [("trimmed_mean", 2), ("multi_krum", 4), ("bulyan", 6), ("nnm", 1)])
def test_too_few_clients_are_refused(name, count):
    with pytest.raises(ValueError, match=f"needs at least {count + 1} clients"):
        RULES[name](torch.randn(count, 3))


def full_view(updates, order=slice(None)):
    """A view with all that any defense may ask for."""
    generator = torch.Generator().manual_seed(1)
    server = linear_server(torch.randn(64, 5, generator=generator), torch.arange(64) % 2)
    view = view_of(
        updates, f=1, parameters=torch.randn(10, generator=generator), reports=[1] * 2 + [0] * 5, server=server
    )
    probe = server.probes(view.broadcast, 0)
    beliefs = probe.beliefs(range(7), lambda row: view.uploads.weights(row, view.broadcast))
    uploads = replace(view.uploads, beliefs=beliefs, claims=beliefs)[torch.arange(7)[order]]
    return replace(view, uploads=uploads, probe=probe)


def ready(name, view):
    defense = quick(name)
    defense.truth = dict.fromkeys(range(7), "benign") | {3: "data"}
    defense.setup(view.server)
    return defense


@pytest.mark.parametrize("name", ON_VECTORS)
@pytest.mark.parametrize("seed", range(2))
def test_a_defense_ignores_order_and_leaves_its_input(name, seed):
    torch.manual_seed(seed)
    updates, order = 0.3 * torch.randn(7, 10) + 0.2, torch.randperm(7)
    view, shuffled = full_view(updates.clone()), full_view(updates, order)
    step, admitted = decide(ready(name, view), view)
    assert torch.equal(view.updates, updates)
    if name not in RANDOM_GROUPS:
        other_step, other_admitted = decide(ready(name, view), shuffled)
        assert other_step == pytest.approx(step, abs=1e-5) and other_admitted == [admitted[row] for row in order]


@pytest.mark.parametrize("name", [name for name in ON_VECTORS if name != "fedavg"])
@pytest.mark.parametrize("value", WILD)
def test_a_defense_survives_one_wild_client(name, value):
    updates = 0.3 * torch.randn(7, 10)
    updates[3] = value
    view = full_view(updates)
    step, admitted = decide(ready(name, view), view)
    assert torch.tensor(step).isfinite().all() and (value == 1e30 or not admitted[3])


@pytest.mark.parametrize("name", ON_VECTORS)
def test_a_trial_changes_no_state(name):
    view = full_view(0.3 * torch.randn(7, 10))
    tried, untried = (Chain(stages=[ready(name, view)]) for _ in range(2))
    for round in range(1, 5):
        view = replace(full_view(0.3 * torch.randn(7, 10)), round=round)
        tried.trial(replace(full_view(torch.randn(7, 10)), round=round))
        first, second = tried.decide(view), untried.decide(view)
        assert torch.equal(first.update, second.update) and first.verdicts == second.verdicts
