import copy
import shutil
from pathlib import Path

import pytest
import torch
from helpers import code_blocks, exported, federate, local_step, logged, same_state, simulate, summary, table
from safetensors.torch import load_file

import fltom
from fltom import FLToMFilter
from fltom.cli import run
from fltom.repair import repairer, schedule, unlearning
from fltom.report.repairs import Flag, flagged_after


@pytest.fixture(autouse=True)
def _brief(monkeypatch):
    monkeypatch.setattr(unlearning, "SEEKING_STEPS", 2)
    monkeypatch.setattr(schedule, "LIGHT", [repairer.Phase(restarts=False, searches=1, steps=5)])
    for module in (repairer, schedule):
        monkeypatch.setattr(module, "WHOLE", [repairer.Phase(restarts=True, searches=1, steps=150)])
    monkeypatch.setattr(schedule, "FINAL_LOSS", 0.2)


def uploads_from(world, state, shifting=()):
    (model := copy.deepcopy(world.model)).load_state_dict(state)
    shards = enumerate(world.shards[:6])
    return {f"site-{at}": local_step(model, x, (y + (at in shifting)) % 10).state_dict() for at, (x, y) in shards}


@pytest.mark.parametrize("defense", ["median+repair", "fltom+repair"])
def test_it_follows_any_defense_and_survives_a_restart(defense):
    options = {"rounds": 5, "data": {"proxy": 100}}
    whole = simulate("ls", defense, **options)
    assert [row["round"] for row in whole.records.rounds if row.get("repaired")] == [3, 5]
    assert whole.summary["accuracy"] == whole.records.rounds[-1]["accuracy"]
    simulate("ls", defense, stop=3, **options)
    same_state(simulate("ls", defense, resume=shutil.move("last.ckpt", "half.ckpt"), **options).state, whole.state)


def test_a_proxy_that_is_too_small_is_refused_before_the_first_round(world):
    with pytest.raises(ValueError, match="too small for a repair"):
        simulate("none", "fltom+repair", data={"proxy": 20})
    with pytest.raises(ValueError, match="too small for a repair"):
        FLToMFilter.pretrained(world.model, world.proxy[:20], repair=10)
    with pytest.raises(ValueError, match="number of the federation's last round"):
        FLToMFilter.pretrained(world.model, world.proxy, repair=True)


def test_layers_that_stay_with_the_clients_are_refused_in_the_first_round(world, uploads):
    with pytest.raises(ValueError, match="needs the whole trained model"):
        simulate("none", "fltom+repair", model={"personal": ["head"]})
    guard, body = FLToMFilter.pretrained(world.model, world.proxy, repair=10), ["0.weight", "0.bias"]
    state, uploads = (
        {name: world.state[name] for name in body},
        {site: {name: own[name] for name in body} for site, own in uploads.items()},
    )
    with pytest.raises(ValueError, match=r"the global state lacks '1\.weight'"):
        guard.aggregate(state, uploads, guard.screen(state, uploads))


def test_a_repair_that_would_cost_too_much_is_left_out_with_a_warning(world, uploads, monkeypatch):
    monkeypatch.setattr(schedule, "WON_BACK", -1)
    plain, guard = (FLToMFilter.pretrained(world.model, world.proxy, repair=rounds) for rounds in (None, 2))
    with pytest.warns(RuntimeWarning, match="not repaired after round 1"):
        state = guard.aggregate(world.state, uploads, guard.screen(world.state, uploads))
    same_state(state, plain.aggregate(world.state, uploads, plain.screen(world.state, uploads)))


def test_the_log_of_an_own_loop_shows_who_was_flagged_only_after_the_repair(world, capsys):
    options, state = (
        {"repair": 10, "log": "audit.jsonl", "state_file": "state.db", "class_names": [*"abcdefghij"]},
        world.state,
    )
    for round in range(6, 11):
        guard = FLToMFilter.pretrained(world.model, world.proxy, **options)  # it is restarted in every round
        uploads, before = uploads_from(world, state, shifting=[0] * (round > 7)), state
        state = guard.aggregate(state, uploads, guard.screen(state, uploads, round=round))
        assert (torch.cosine_similarity(state["0.weight"], before["0.weight"]).mean() < 0.5) == (round == 7)
    assert {(line["round"], line.get("repaired")) for line in logged("audit.jsonl")} == {
        (6, None),
        (7, None),
        (8, 7),
        (9, 7),
        (10, 7),
    }
    run("report", ["audit.jsonl"])
    assert "Flagged only after the repair: site-0 (pushes " in capsys.readouterr().out
    assert "does not show that the model is clean" in Path("audit-report.html").read_text("utf-8")


def test_who_counts_as_flagged_only_after():
    flagged = {"new": [0, 0, 1, 1], "always": [1, 1, 1, 1], "once": [0, 0, 1, 0]}
    flags = [Flag(at + 1, client, bool(own), "cat") for client in flagged for at, own in enumerate(flagged[client])]
    assert flagged_after(2, flags).rows == [["new", "0 of 2", "2 of 2", "cat"]]


def test_the_commands(capsys):
    options = ["--data.proxy", 200, "--defense", "fltom+repair", "--defense.recovery", 2, "--trainer.max_epochs", 4]
    folder = federate(*options, "--attack", "scale", "--schedule.start", 3)
    assert summary(folder)["rounds"] == 4 and [row["repaired"] for row in table(folder / "rounds.csv")] == [
        "",
        "1",
        "",
        "1",
    ]
    run("report", [str(folder)])
    attackers = {row["client"] for row in table(folder / "verdicts.csv") if row["truth"] != "benign"}
    rows = (folder / "report/after-repair.csv").read_text("utf-8-sig").splitlines()[1:]
    assert attackers <= {row.partition(",")[0] for row in rows}

    run("repair", ["runs", "--max_loss", "0.5"])
    assert "does not show that a model is clean" in capsys.readouterr().out
    repaired = load_file(folder / "model-repaired.safetensors")
    assert repaired.keys() == exported(folder).keys() and len(list(Path("runs").iterdir())) == 1
    torch.save(exported(folder), "weights.pt")
    run("repair", ["weights.pt", "--config", str(folder / "config.yaml"), "--max_loss", "0.5"])
    same_state(load_file("weights-repaired.safetensors"), repaired)
    for args, cause in {("weights.pt",): "holds only weights", ("absent",): "no run or weights file"}.items():
        with pytest.raises(SystemExit):
            run("repair", list(args))
        assert cause in capsys.readouterr().err


def test_flower_repairs_the_result_and_a_strategy_with_its_own_copy_goes_on_from_it(world, flower_identity):
    pytest.importorskip("flwr")
    from flower_helpers import flower_round
    from flwr.serverapp.strategy import FedAvgM

    from fltom.flower import FLToMStrategy

    strategy = FLToMStrategy(FedAvgM(server_momentum=0.5), world.model, world.proxy, repair=2)
    state = flower_round(world, strategy).arrays.to_torch_state_dict()
    same_state(strategy.strategy.current_arrays.to_torch_state_dict(), state)
    (model := copy.deepcopy(world.model)).load_state_dict(state)
    assert torch.cosine_similarity(state["0.weight"], world.state["0.weight"]).mean() < 0.5
    assert (model.eval()(world.proxy).argmax(1) == world.labels).float().mean() > 0.5


def stamped(inputs):
    return inputs.index_fill(1, torch.tensor([0, 8, 16]), 1)


def test_trace_puts_the_site_that_taught_a_wrong_answer_first(world):
    firsts = []
    for attacker in range(4):
        shards = dict(enumerate(world.shards[:4]))
        inputs, labels = shards[attacker]
        shards[attacker] = torch.cat([stamped(inputs[:40]), inputs[40:]]), labels.index_fill(0, torch.arange(40), 3)
        options = {"trace": True, "monitor": True, "state_file": f"{attacker}.db"}
        guard, model = FLToMFilter.pretrained(world.model, world.proxy, **options), copy.deepcopy(world.model)
        for _ in range(6):
            state = copy.deepcopy(model.state_dict())
            uploads = {site: local_step(model, *shard).state_dict() for site, shard in shards.items()}
            model.load_state_dict(guard.aggregate(state, uploads, guard.screen(state, uploads)))
        suspects = stamped(world.proxy[world.labels != 3])
        wrong = suspects[model.eval()(suspects)[:, 3].topk(5).indices]
        ranking = guard.trace(wrong, model.state_dict())
        firsts.append(next(iter(ranking)) == attacker)
    assert sum(firsts) >= 3 and sorted(guard.trace(wrong)) == [0, 1, 2, 3]
    restarted = FLToMFilter.pretrained(world.model, world.proxy, **options)
    assert restarted.trace(wrong, model.state_dict()) == {str(site): score for site, score in ranking.items()}
    with pytest.raises(ValueError, match="give `trace` the global state"):
        restarted.trace(wrong)
    with pytest.raises(ValueError, match="trace=True"):
        FLToMFilter.pretrained(world.model, world.proxy).trace(wrong)


def test_the_manual(world):
    model = copy.deepcopy(world.model)
    names = {"fltom": fltom, "model": model, "proxy": world.proxy, "state": world.state, "rounds": 3}
    names |= {"train_sites": lambda state: uploads_from(world, state), "wrong_inputs": world.proxy[:3]}
    alone, in_a_loop, tracing = code_blocks("docs/repair.md", "python")
    exec(f"{alone}\n{in_a_loop}".replace("(model, proxy)", "(model, proxy, max_loss=0.2)"), names)
    assert not torch.equal(model[0].weight, world.model[0].weight) and names["guard"].next_round(names["state"]) == 4
    exec(tracing, names)
    assert len(names["ranking"]) == 6


def test_the_patient_attacker_begins_after_the_repair_with_a_variation_of_the_proxy():
    played = simulate({"name": "patient-backdoor", "component": 1, "size": 0.5}, "fedavg", rounds=5)
    assert [row["attackers"] for row in played.records.rounds] == [0, 0, 0, 2, 2]
    proxy = played.round.server.proxy
    pattern = (played.round.attack.stamp(torch.full_like(proxy[:1], 0.5), None) - 0.5).flatten()
    along = proxy.flatten(1) @ pattern / pattern.norm()
    assert float(along.var()) == pytest.approx(float(torch.linalg.eigvalsh(proxy.flatten(1).T.cov())[-1]), rel=1e-3)
