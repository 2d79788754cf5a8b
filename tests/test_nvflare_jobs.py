"""Exported jobs under NVFlare's own controllers, persistor and model selector."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import local_step, rejected, same_state
from nvflare.app_common.abstract.fl_model import FLModel, ParamsType
from nvflare.app_common.workflows.fedavg import FedAvg
from nvflare.app_opt.pt.recipes.fedavg import FedAvgRecipe
from nvflare.app_opt.pt.recipes.fedopt import FedOptRecipe
from nvflare.job_config.api import FedJob
from nvflare_helpers import Net, Server

from fltom.nvflare import FLToMAggregator
from fltom.repair import schedule
from fltom.repair.repairer import Phase

SITES = [f"site-{number}" for number in range(6)]
AS_DICT = {"class_path": "nvflare_helpers.Net", "args": {"width": 32}}
SGD = {"path": "torch.optim.SGD", "args": {"lr": 1.0, "momentum": 0.5}}
MOMENTUM = {"optimizer_args": SGD, "server_memory_gc_rounds": 0}
RECIPES = {"FedAvg": (FedAvgRecipe, {}, ParamsType.FULL), "FedOpt": (FedOptRecipe, MOMENTUM, ParamsType.DIFF)}


@pytest.fixture(autouse=True)
def _files(world):
    np.save("proxy.npy", world.proxy.numpy())
    torch.save(world.state, "start.pt")
    Path("client.py").touch()


def aggregator(model=None, **options):
    """With `threshold=1` the reasoner drops nobody, so that who is admitted is the same on every seed."""
    return FLToMAggregator(model or Net(), "proxy.npy", {"threshold": 1.0} | options)


def sites(world, kind=ParamsType.FULL, change=lambda site, round, result: None):
    def answer(site, round, state):
        (model := Net()).load_state_dict(world.state | state)
        number = SITES.index(site)
        trained = local_step(model, *world.shards[number], steps=2).state_dict()
        params = {name: trained[name] - state[name] for name in state} if kind == ParamsType.DIFF else trained
        arrays = {name: tensor.numpy() for name, tensor in params.items()}
        result = FLModel(kind, arrays, meta={"NUM_STEPS_CURRENT_ROUND": 5 + number})
        change(site, round, result)
        return result

    return answer


def run(recipe_class, aggregator, answer, names=SITES, rounds=2, **options):
    given = {"model": Net(), "initial_ckpt": str(Path("start.pt").absolute()), "train_script": "client.py"} | options
    recipe = recipe_class(aggregator=aggregator, min_clients=len(names), num_rounds=rounds, **given)
    torch.manual_seed(0)  # FedOpt steps the model as the server builds it, and not the checkpoint
    server = Server(recipe.export, names, answer).run()
    assert not server.panics
    return server


def same_parameters(found, expected):
    names = dict(Net().named_parameters()).keys() & expected.keys()
    assert found.keys() == expected.keys()
    same_state({name: found[name] for name in names}, {name: expected[name] for name in names}, atol=1e-5)


def break_site_0(site, round, result):
    if site == "site-0":
        result.params["0.bias"] = np.full(32, np.nan, "float32")


@pytest.mark.parametrize("name", RECIPES)
def test_the_model_is_nvflares_own_of_the_admitted_sites_and_they_alone_choose_the_best(world, name):
    def report(site, round, result):
        break_site_0(site, round, result)
        accuracy = 100.0 * (round == 1) if site == "site-0" else [0.5, 0.6, 0.8, 0.7][round]
        result.metrics = {"accuracy": accuracy, "val_accuracy": accuracy}

    recipe_class, options, kind = RECIPES[name]
    answer = sites(world, kind, report)
    server = run(recipe_class, aggregator(), answer, rounds=4, **options)
    same_state(server.saved("best_FL_global_model.pt"), server.sent[2])
    assert server.components["model_selector"].best_val_metric == pytest.approx(0.8)
    found = server.saved()
    same_parameters(found, run(recipe_class, None, answer, SITES[1:], rounds=4, **options).saved())


@pytest.mark.parametrize("name", RECIPES)
def test_monitor_mode_gives_nvflares_own_bits_even_when_it_cannot_screen(world, name):
    def wreck(site, round, result):
        if site == "site-0":
            result.params["3.bias"] = result.params["3.bias"] + np.float32(np.nan if round == 1 else 100)
            result.meta["NUM_STEPS_CURRENT_ROUND"] = 1000

    recipe_class, options, kind = RECIPES[name]
    answer = sites(world, kind, wreck)
    watched = run(recipe_class, aggregator(monitor=True), answer, rounds=3, **options)
    found, plain = watched.saved(), run(recipe_class, None, answer, rounds=3, **options)
    same_state(watched.sent[1], plain.sent[1])
    torch.testing.assert_close(found, plain.saved(), rtol=0, atol=0, equal_nan=True)
    assert found["3.bias"].isnan().all()


def test_with_nobody_admitted_a_servers_momentum_does_not_move_the_model(world):
    def break_all_later(site, round, result):
        break_site_0("site-0" if round else None, round, result)

    with pytest.warns(RuntimeWarning, match="kept"):
        server = run(FedOptRecipe, aggregator(), sites(world, ParamsType.DIFF, break_all_later), **MOMENTUM)
    same_parameters(server.saved(), server.sent[1])


@pytest.mark.parametrize("kind", [ParamsType.FULL, ParamsType.DIFF])
def test_exclude_vars_and_aggregation_weights_act_as_they_do_in_nvflare(world, kind):
    options = {"exclude_vars": r"^3\.", "aggregation_weights": {"site-1": 4.0, "site-2": 0.5}}
    server = run(FedAvgRecipe, aggregator(), sites(world, kind), **options)
    found, plain = server.saved(), run(FedAvgRecipe, None, sites(world, kind), **options)
    same_parameters(server.sent[1], plain.sent[1])
    same_parameters(found, plain.saved())


def test_layers_that_the_sites_keep_to_themselves_are_not_sent_back_even_if_one_site_sends_them(world):
    def keep_the_head(site, round, result):
        if site != "site-0":
            del result.params["3.weight"], result.params["3.bias"]

    server = run(FedAvgRecipe, aggregator(), sites(world, change=keep_the_head))
    assert server.sent[0].keys() - server.sent[1].keys() == {"3.weight", "3.bias"}
    assert not rejected(server.aggregator.verdicts) - {"site-0"}


def test_the_model_may_be_the_recipes_dict(world):
    server = run(FedAvgRecipe, aggregator(AS_DICT), sites(world, change=break_site_0), rounds=1, model=AS_DICT)
    assert rejected(server.aggregator.verdicts) == {"site-0"}
    with pytest.raises(ValueError, match="class_path"):
        aggregator({"width": 32})


def test_a_model_that_was_frozen_after_its_construction_is_frozen_on_the_server(world):
    def leave_the_first_layer(site, round, result):
        if site != "site-0":
            del result.params["0.weight"], result.params["0.bias"]

    (model := Net())[0].requires_grad_(False)
    server = run(FedAvgRecipe, aggregator(model), sites(world, change=leave_the_first_layer), rounds=1)
    assert server.aggregator.model is not model and rejected(server.aggregator.verdicts) == {"site-0"}
    assert "changes the frozen tensor" in server.aggregator.verdicts["site-0"].reason


def test_a_repair_is_sent_to_the_sites_and_is_refused_under_fedopt(world, monkeypatch):
    monkeypatch.setattr(schedule, "LIGHT", [])
    monkeypatch.setattr(schedule, "WHOLE", [Phase(restarts=True, searches=1, steps=150)])

    server = run(FedAvgRecipe, aggregator(repair=2), sites(world))
    (repaired := Net()).load_state_dict(server.sent[1])
    assert torch.cosine_similarity(repaired[0].weight, world.state["0.weight"]).mean() < 0.5
    assert (repaired.eval()(world.proxy).argmax(1) == world.labels).float().mean() > 0.5
    shutil.rmtree("job")
    options = {"model": Net(), "train_script": "client.py", "min_clients": len(SITES), "num_rounds": 2}
    recipe = FedOptRecipe(aggregator=aggregator(repair=2), **options, **MOMENTUM)
    assert "cannot repair under FedOpt" in Server(recipe.export, SITES, sites(world)).run().panics[0]


def without_a_persistor(world, guard, model):
    job = FedJob("plain")
    job.to_server(FedAvg(num_clients=6, num_rounds=2, persistor_id="", model=model, save_filename="", aggregator=guard))
    job.to_clients("client.py")
    return Server(job.export_job, SITES, sites(world)).run()


def test_a_job_without_a_persistor(world):
    start = {name: tensor.tolist() for name, tensor in world.state.items()}
    server, plain = (without_a_persistor(world, guard, start) for guard in (aggregator(), None))
    assert not server.panics and server.aggregator.verdicts.keys() == set(SITES)
    same_parameters({name: tensor.to(plain.sent[1][name]) for name, tensor in server.sent[1].items()}, plain.sent[1])


def test_a_job_with_no_first_model_ends_before_any_site_trains_unless_fltom_only_watches(world):
    server = without_a_persistor(world, aggregator(), None)
    assert "give the controller a `model` or a persistor" in server.panics[0] and not server.aggregator.verdicts
    server = without_a_persistor(world, aggregator(monitor=True), None)
    assert not server.panics and server.aggregator.verdicts.keys() == set(SITES)
