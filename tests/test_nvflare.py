import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import REPOSITORY, isolated, logged, rejected, same_state, scaled
from nvflare.apis.event_type import EventType
from nvflare.apis.fl_context import FLContext
from nvflare.app_common.abstract.fl_model import FLModel, ParamsType
from nvflare.app_common.abstract.model import make_model_learnable
from nvflare.app_common.app_constant import AppConstants
from nvflare.app_common.app_event_type import AppEventType

from fltom import FLToMFilter
from fltom.nvflare import FLToMAggregator


def started(world, **options):
    np.save("proxy.npy", world.proxy.numpy())
    aggregator = FLToMAggregator(world.model, "proxy.npy", options)
    aggregator.handle_event(EventType.START_RUN, FLContext())
    return aggregator


def one_round(
    aggregator, state, uploads, kind=ParamsType.FULL, convert=torch.Tensor.numpy, steps=None, metrics_of=None, **said
):
    def converted(tensors):
        return {
            name: convert(tensor) if isinstance(tensor, torch.Tensor) else tensor for name, tensor in tensors.items()
        }

    context = FLContext()
    context.set_prop(AppConstants.GLOBAL_MODEL, make_model_learnable(converted(state), {}))
    aggregator.handle_event(AppEventType.ROUND_STARTED, context)
    aggregator.reset_stats()
    for site, upload in uploads.items():
        params = {name: tensor - state[name] for name, tensor in upload.items()} if kind == ParamsType.DIFF else upload
        meta = {"client_name": site, "NUM_STEPS_CURRENT_ROUND": (steps or {}).get(site, 5)}
        metrics = (metrics_of or {}).get(site, {"loss": float(site == "site-0")})
        aggregator.accept_model(FLModel(kind, converted(params), metrics=metrics, meta=meta | said))
    return aggregator.aggregate_model()


def tensors(result):
    return {name: torch.as_tensor(value) for name, value in result.params.items()}


@pytest.mark.parametrize(
    ("kind", "convert"),
    [(ParamsType.FULL, torch.Tensor.numpy), (ParamsType.DIFF, torch.Tensor.numpy), (ParamsType.DIFF, torch.clone)],
)
def test_full_uploads_and_differences_give_the_librarys_model(world, uploads, guard, kind, convert):
    uploads["site-0"], aggregator = scaled(world, uploads["site-0"], -10), started(world)
    result = one_round(aggregator, world.state, uploads, kind, convert, steps={"site-1": 1e9})
    weights = dict.fromkeys(uploads, 5) | {"site-1": 40}  # as much as the other admitted sites together
    assert rejected(aggregator.verdicts) == {"site-0"} and result.metrics == {"loss": 0, "fltom_rejected": 1}
    assert result.params_type == kind and type(result.params["0.bias"]) is type(convert(torch.ones(1)))
    guard.screen(world.state, uploads, steps=dict.fromkeys(uploads, 5) | {"site-1": 1e9}, weights=weights)
    expected = guard.aggregate(world.state, uploads, aggregator.verdicts, weights=weights)
    if kind == ParamsType.DIFF:
        expected = {name: tensor - world.state[name] for name, tensor in expected.items()}
    same_state(tensors(result), expected, atol=1e-6)


def test_a_malformed_upload_rejects_that_site_alone(world, uploads):
    uploads["site-0"]["0.bias"], uploads["site-1"]["0.bias"], uploads["site-2"]["more"] = (
        "text",
        torch.ones(1),
        torch.ones(1),
    )
    one_round(
        aggregator := started(world), world.state, uploads, steps={"site-3": "many", "site-4": -1, "site-5": 10**400}
    )
    assert rejected(aggregator.verdicts) == {"site-0", "site-1", "site-2"}


def test_metrics_may_be_tensors_or_arrays_and_odd_values_do_not_count(world, uploads):
    reports = [
        {"auc": torch.tensor(0.5), "dice": torch.tensor([0.25, 1.0]), "name": "text"},
        {"auc": np.float32(1.0), "dice": np.array([0.75, 0.0])},
        {"auc": float("nan"), "dice": [0.0, 0.0, 0.0]},
        {"auc": 10**400, "dice": None},
    ]
    metrics_of = dict(zip(uploads, reports, strict=False))
    four = {site: uploads[site] for site in metrics_of}
    result = one_round(started(world, threshold=1), world.state, four, metrics_of=metrics_of)
    assert result.metrics == {"auc": 0.75, "dice": [0.5, 0.5], "fltom_rejected": 0}


def test_encrypted_uploads_are_refused_with_what_to_use(world, uploads):
    with pytest.raises(ValueError, match=r"processed by 'CKKS'.*NVFlare's own aggregator"):
        one_round(started(world), world.state, uploads, PROCESSED_ALGORITHM="CKKS")


def test_it_goes_on_after_a_restart(world, uploads):
    files = {"state_file": Path("state"), "log": "log"}
    first = tensors(one_round(unbroken := started(world), world.state, uploads))
    one_round(unbroken, first, uploads)
    one_round(started(world, **files), world.state, uploads)
    for _ in range(2):  # the first of the two is killed before its model is saved
        one_round(restarted := started(world, **files), first, uploads)
    assert restarted.verdicts == unbroken.verdicts and [line["round"] for line in logged("log")] == [1] * 10 + [2] * 10
    assert isinstance(restarted.guard, FLToMFilter)


def test_what_could_not_travel_in_a_job_is_refused_at_once(world):
    with pytest.raises(ValueError, match=r"path of a \.npy file"):
        FLToMAggregator(world.model, world.proxy)
    with pytest.raises(ValueError, match="no option 'monitr'"):
        FLToMAggregator(world.model, "proxy.npy", {"monitr": True})
    with pytest.raises(ValueError, match="option 'labels' cannot be written into a job"):
        FLToMAggregator(world.model, "proxy.npy", {"labels": world.labels})


def test_a_real_simulation_on_loopback_drops_the_attacker(seed):
    random = np.random.default_rng(0)
    for site in "abc":
        rows = random.normal(size=(200, 14))
        rows[:, 13] = rows[:, :3].sum(1) > 0
        np.savetxt(f"processed.{site}.data", rows, delimiter=",")
    flags = [".", "--out", "out", "--attacker", "a", "--rounds", "2", "--seed", str(seed), "--differences"]
    command = [*isolated(), "timeout", "300", sys.executable, REPOSITORY / "examples/nvflare/job.py", *flags]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-2000:]
    # On seeds 0 to 19, the attacker is dropped in 39 of 40 rounds, and the lowest accuracy is 0.70.
    lines = logged("out/audit.jsonl")
    assert len(lines) == 6 and {line["client"] for line in lines if not line["admitted"]} == {"a"}
    assert json.loads(result.stdout.splitlines()[-1])["accuracy"] > 0.6
