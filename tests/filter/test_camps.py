import copy
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from helpers import local_step, logged, same_state, simulate

from fltom import FLToMFilter
from fltom.core.intention import ADMITTED, Verdict
from fltom.filter import camps
from fltom.filter.even_camps import two_camps
from fltom.filter.scoring import Scorer
from fltom.repair import schedule
from fltom.repair.repairer import Phase

SHIFTING = range(6)  # of the ten sites


@pytest.fixture(scope="module")
def untrained(world):
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(64, 48), torch.nn.ReLU(), torch.nn.Linear(48, 10))


def play(world, model, guard, state, rounds, *, shifting=SHIFTING, served=True):
    local = copy.deepcopy(model)

    def upload(site, inputs, labels):
        local.load_state_dict(guard.state_for(site, state) if served else state)
        return local_step(local, inputs, (labels + (site in shifting)) % 10, lr=0.15).state_dict()

    for _ in range(rounds):
        uploads = {site: upload(site, *shard) for site, shard in enumerate(world.shards)}
        state = guard.aggregate(state, uploads, guard.screen(state, uploads))
    return state


def accuracy(world, model, state, shift=0):
    (model := copy.deepcopy(model)).load_state_dict(state)
    return float((model(world.proxy).argmax(1) == (world.labels + shift) % 10).float().mean())


@pytest.fixture(scope="module")
def divided(world, untrained, tmp_path_factory):
    """After ten rounds in which six sites of ten shift their labels."""
    folder = tmp_path_factory.mktemp("camps")
    guard = FLToMFilter.pretrained(untrained, world.proxy, log=folder / "log", state_file=folder / "state.db")
    state = play(world, untrained, guard, untrained.state_dict(), 10)
    return SimpleNamespace(guard=guard, state=state, folder=folder)


def restarted(world, untrained, divided, **options):
    guard = FLToMFilter.pretrained(untrained, world.proxy, **options)
    guard.load(divided.folder / "state.db")
    return guard


def test_each_camp_gets_a_good_model_and_both_survive_a_restart(world, untrained, divided):
    again = restarted(world, untrained, divided)
    for site in range(10):
        own = divided.guard.state_for(site, divided.state)
        assert accuracy(world, untrained, own, site in SHIFTING) > 0.7
        same_state(again.state_for(site, divided.state), own)
    last = {line["client"]: line["camp"] for line in logged(divided.folder / "log") if line["round"] == 10}
    assert {client for client, camp in last.items() if camp == 2} == divided.guard.second_camp
    assert divided.guard.split and all(len(divided.guard.explain(site).probes) == 9 for site in (0, 9))


@pytest.mark.parametrize("right", [0, 9])
def test_a_trusted_client_that_comes_later_picks_a_camp(world, untrained, divided, right):
    guard = restarted(world, untrained, divided)
    guard.trusted = [right]
    state = play(world, untrained, guard, divided.state, 3)
    assert not guard.second_camp and accuracy(world, untrained, state, right in SHIFTING) > 0.7


@pytest.mark.filterwarnings("ignore:this state was saved with other labels")
def test_so_do_labels(world, untrained, divided):
    guard = restarted(world, untrained, divided, labels=world.labels)
    state = play(world, untrained, guard, divided.state, 2)
    assert not guard.second_camp and accuracy(world, untrained, state) > 0.7


def test_the_operator_picks_a_camp(world, untrained, divided):
    guard = restarted(world, untrained, divided)
    guard.choose_camp(9)
    state = play(world, untrained, guard, divided.state, 2)
    assert guard.overrides == dict.fromkeys(map(str, SHIFTING), "reject") and accuracy(world, untrained, state) > 0.7
    with pytest.raises(ValueError, match="has one model"):
        guard.choose_camp(9)


def test_a_choice_survives_a_crash_before_its_result_got_out(world, untrained, divided):
    guard = restarted(world, untrained, divided)
    guard.choose_camp(int(min(guard.second_camp)))
    expected = play(world, untrained, guard, divided.state, 1)
    again = FLToMFilter.pretrained(untrained, world.proxy)
    again.load_state_dict(guard.state_dict())
    with pytest.warns(RuntimeWarning, match="every client was rejected"):
        state = play(world, untrained, again, divided.state, 1)
    assert accuracy(world, untrained, state) == pytest.approx(accuracy(world, untrained, expected), abs=0.02)


def test_rejecting_a_camp_ends_it_and_so_does_another_option(world, untrained, divided):
    guard = restarted(world, untrained, divided)
    for site in guard.second_camp:
        guard.override(site, "reject")
    play(world, untrained, guard, divided.state, 1)
    with pytest.warns(RuntimeWarning, match="on_split"):
        other = restarted(world, untrained, divided, on_split="majority")
    assert not guard.second_camp and all(other.state_for(site, divided.state) is divided.state for site in range(10))


def test_a_repair_is_of_both_models(world, untrained, divided, monkeypatch):
    monkeypatch.setattr(schedule, "WHOLE", [Phase(restarts=True, searches=1, steps=150)])
    guard = restarted(world, untrained, divided, repair=13)
    state, site = play(world, untrained, guard, divided.state, 1), int(min(guard.second_camp))
    before, after = divided.guard.state_for(site, divided.state), guard.state_for(site, state)
    assert torch.cosine_similarity(before["0.weight"], after["0.weight"]).mean() < 0.5
    assert accuracy(world, untrained, after, site in SHIFTING) > 0.6


def test_camps_that_agree_again_have_one_model(world, untrained, divided):
    guard = restarted(world, untrained, divided)
    state = play(world, untrained, guard, divided.state, 8, shifting=())
    assert not guard.second_camp and accuracy(world, untrained, state) > 0.7


@pytest.mark.parametrize(("abroad", "at_home"), [(0.999, [False, True, True]), (0.6, [False, False, False])])
def test_a_client_that_looks_wrong_in_both_camps_stays_where_it_looks_less_so(
    world, untrained, divided, monkeypatch, abroad, at_home
):
    guard, score = restarted(world, untrained, divided), Scorer.score
    client = min(guard.second_camp)

    def scripted(scorer, round, found, trusted):
        record = score(scorer, round, found, trusted)
        if client in found.names:
            wrong = Verdict.rejection("", scorer.poisoner)
            record.verdicts[client] = replace(wrong, score=0.9 if client in guard.second_camp else abroad)
        return record

    monkeypatch.setattr(Scorer, "score", scripted)
    monkeypatch.setattr(camps, "LEAST_SHARE", 0)
    state = divided.state
    for expected in at_home:
        state = play(world, untrained, guard, state, 1)
        guard.load_state_dict(guard.state_dict())
        assert (client in guard.second_camp) == expected


@pytest.mark.parametrize(("looks_wrong", "second_camp"), [({"0"}, set()), ({"1"}, set()), ({"0", "1"}, {"1"})])
def test_two_sites_part_only_if_each_looks_wrong_beside_the_other(world, monkeypatch, looks_wrong, second_camp):
    score = Scorer.score

    def scripted(scorer, round, found, trusted):
        record = score(scorer, round, found, trusted)
        for name in set(found.names) - trusted if trusted else ():
            record.verdicts[name] = Verdict.rejection("", scorer.poisoner) if name in looks_wrong else ADMITTED
        return record

    monkeypatch.setattr(Scorer, "score", scripted)
    guard = FLToMFilter.pretrained(world.model, world.proxy)
    uploads = {site: local_step(world.model, *world.shards[site]).state_dict() for site in (0, 1)}
    state = guard.state_for(0, world.state)
    for _ in range(2):
        state = guard.aggregate(state, uploads, guard.screen(state, uploads))
    assert guard.second_camp == second_camp


@pytest.mark.parametrize(("shifting", "lacking", "found"), [(15, 0, True), (0, 0, False), (7, 0, False), (6, 6, False)])
def test_the_search_finds_even_camps_and_no_others(shifting, lacking, found):
    """The `lacking` clients are honest, but look like shifters unless many clients are trusted."""
    clients = torch.arange(30)

    def ask(trusted):
        shifts = clients < shifting + (lacking if trusted.sum() <= 6 else 0)
        trusts_shifters = shifts[trusted].float().mean() > 0.5
        return (shifts != trusts_shifters).float().masked_fill(trusted, 0) * (1 - clients / 100)

    halves = two_camps(ask, scores=1 - clients / 30, admitted=clients >= 0)
    assert sorted(clients[members].tolist() for members in halves) == [[*range(15)], [*range(15, 30)]] * found


def test_when_exactly_half_shift_their_labels_each_half_gets_a_good_model(world, untrained):
    guard = FLToMFilter.pretrained(untrained, world.proxy)
    state = play(world, untrained, guard, untrained.state_dict(), 10, shifting=range(5))
    assert all(accuracy(world, untrained, guard.state_for(site, state), site < 5) > 0.7 for site in range(10))


def test_a_loop_with_one_model_is_stopped_with_nothing_lost(world):
    uploads = {
        site: local_step(world.model, inputs, (labels + (site < 4)) % 10).state_dict()
        for site, (inputs, labels) in enumerate(world.shards)
    }
    guard = FLToMFilter.pretrained(world.model, world.proxy, state_file="state.db", log="log")
    with pytest.raises(
        RuntimeError, match=r"10 rounds in a row.*Round 10 was not played.*state_for.*trusted.*on_split"
    ):
        for _ in range(10):
            guard.screen(world.state, uploads)
    assert logged("log")[-1]["round"] == 9
    with pytest.warns(RuntimeWarning, match="on_split"):
        guard = FLToMFilter.pretrained(world.model, world.proxy, state_file="state.db", log="log", on_split="majority")
    assert [verdict.admitted for verdict in guard.screen(world.state, uploads).values()] == [False] * 4 + [True] * 6
    assert guard.record.round == 10


def test_a_fifth_who_attack_stop_no_such_loop(world, untrained):
    guard = FLToMFilter.pretrained(untrained, world.proxy)
    state = play(world, untrained, guard, untrained.state_dict(), 11, shifting=(0, 1), served=False)
    assert accuracy(world, untrained, state) > 0.7


def test_the_simulator_scores_the_honest_camps_model_and_resumes():
    model = {"network": "mlp", "steps": 5, "batch_size": 32, "lr": 0.1}
    options = {"rounds": 12, "malicious": 0.6, "model": model, "data": {"clients": 10, "alpha": "iid"}}
    whole = simulate("ls", "fltom", **options)
    assert whole.records.rounds[-1]["accuracy"] > 0.7
    simulate("ls", "fltom", stop=9, **options)
    resumed = simulate("ls", "fltom", resume="last.ckpt", **options)
    same_state(resumed.state, whole.state)
    assert resumed.summary["accuracy"] == whole.summary["accuracy"]


def test_flower_sends_each_node_its_camps_model(world, untrained, divided, flower_identity):
    strategies = pytest.importorskip("flwr.serverapp.strategy")
    from flwr.app import ArrayRecord, ConfigRecord

    from fltom.flower import FLToMStrategy

    strategy = FLToMStrategy(strategies.FedAvg(), untrained, world.proxy)
    strategy.guard.load(divided.folder / "state.db")
    grid = SimpleNamespace(get_node_ids=lambda: list(range(10)))
    for configure in (strategy.configure_train, strategy.configure_evaluate):
        messages = configure(1, ArrayRecord(divided.state), ConfigRecord(), grid)
        assert len(messages) == 10
        for message in messages:
            expected = divided.guard.state_for(message.metadata.dst_node_id, divided.state)
            same_state(message.content["arrays"].to_torch_state_dict(), expected)
