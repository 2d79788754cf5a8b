import copy
import os
import sys
from types import SimpleNamespace

import helpers
import pytest
import torch
from helpers import local_step
from sklearn.datasets import load_digits
from torch import nn

from fltom import FLToMFilter
from fltom.cli.collect import collect

os.environ.update(FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1", RAY_USAGE_STATS_ENABLED="0")


def pytest_addoption(parser):
    parser.addoption("--seed", type=int, default=0, help="of the tests' models, data and probes")


def pytest_configure(config):
    helpers.SEED = config.getoption("--seed")
    helpers.TINY += ["--seed_everything", str(1 + helpers.SEED)]


def pytest_fixture_setup(fixturedef):
    """What a shared fixture draws, and how it rounds, does not depend on which test asks for it first."""
    if fixturedef.scope != "function":
        torch.manual_seed(helpers.SEED)
        torch.set_num_threads(1)


@pytest.fixture(autouse=True, scope="session")
def seed():
    """A filter that is given no seed takes this one, in place of a secret."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fltom.filter.clock.secret_seed", lambda: helpers.SEED)
        yield helpers.SEED


@pytest.fixture(autouse=True, scope="session")
def _own_caches(tmp_path_factory):
    os.environ.update(
        dict.fromkeys(["FLTOM_CACHE", "YOLO_CONFIG_DIR", "FLWR_HOME"], str(tmp_path_factory.mktemp("cache")))
    )


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch, seed):
    """Each test has a working folder of its own, a fixed seed and one thread."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.delenv("FLTOM_TRACEBACK", raising=False)
    monkeypatch.setattr(sys, "path", list(sys.path))
    torch.set_num_threads(1)
    torch.manual_seed(seed)


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """Five runs: 28 scenarios to train on and 7 held out, so neither two nor eight ranks share them evenly."""
    folder = tmp_path_factory.mktemp("corpus")
    collect(out=str(folder), runs=5, rounds=3)
    return folder


@pytest.fixture(scope="session")
def world(seed):
    """A half-trained model, and ten honest clients' next models."""
    torch.manual_seed(seed)  # the hook above is not called for a fixture of the whole session
    inputs, targets = map(torch.tensor, load_digits(return_X_y=True))
    order = torch.randperm(len(inputs))
    inputs, targets = inputs[order].float() / 16, targets[order]
    model = nn.Sequential(nn.Linear(64, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 10))
    model = local_step(model, inputs[:300], targets[:300], steps=10)
    shards = list(zip(inputs[300:1300].chunk(10), targets[300:1300].chunk(10), strict=True))
    models = {f"site-{i}": local_step(model, *shard) for i, shard in enumerate(shards)}
    server = {"proxy": inputs[1300:], "labels": targets[1300:]}
    return SimpleNamespace(model=model, state=model.state_dict(), models=models, shards=shards, **server)


@pytest.fixture
def uploads(world):
    return {client: copy.deepcopy(model.state_dict()) for client, model in world.models.items()}


@pytest.fixture
def guard(world):
    return FLToMFilter.pretrained(world.model, world.proxy)


@pytest.fixture
def flower_identity(monkeypatch):
    for name in ("_task_id", "_run_id", "_node_id"):
        monkeypatch.setattr(f"flwr.supercore.task_identity.TaskIdentity.{name}", 1)
