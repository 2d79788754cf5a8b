import shutil

import pytest
import torch
from helpers import loaded, same_state, simulate

from fltom.simulation.plan import STEPS
from fltom.simulation.quirks import Quirk, assign, attack_order


def dealt(*quirks, **options):
    return loaded("data", clients=10, quirks=[Quirk(**options) for options in quirks], **options)


def marked(data):
    return [client for client, quirk in enumerate(data.quirks) if quirk != Quirk()]


def updates(*quirks, **model):
    usual = {"network": "mlp", "execution": "plain", "steps": STEPS if "epochs" in model else 2}
    run = simulate(rounds=1, model=usual | model, data={"quirks": list(quirks)})
    return run.round.result.uploads.updates, marked(run.module.trainer.datamodule), run.module.layout


def test_each_entry_draws_its_own_clients_and_entries_compose():
    own = assign([Quirk(share=0.5, bits=8, steps=2), Quirk(share=0.5, epochs=3), Quirk(share=0.001, lr=1)], 100, 0)
    assert [sum(bool(getattr(quirk, name)) for quirk in own) for name in ("bits", "epochs", "lr")] == [50, 50, 1]
    both = [quirk for quirk in own if quirk.bits and quirk.epochs]
    assert 10 < len(both) < 40 and not any(quirk.steps for quirk in both)


@pytest.mark.parametrize("alpha", ["iid", 1.0, "sorted"])
def test_sizes_get_a_heavy_tail_and_the_parts_stay_whole(alpha):
    plain, skewed = dealt(alpha=alpha), dealt({"size_spread": 2}, alpha=alpha)
    sizes = sorted(map(len, skewed.shards))
    assert sizes[0] > 0 and sizes[-1] > 4 * sizes[5] and sizes[-1] > 1.5 * max(map(len, plain.shards))
    assert torch.equal(*(torch.cat([shard.ids for shard in data.shards]).sort().values for data in (plain, skewed)))


def test_a_sole_class_lies_with_one_client_who_does_not_attack():
    data = dealt({"share": 0.2, "sole_class": True}, alpha="iid")
    holds = torch.stack([shard.targets.bincount(minlength=10) > 0 for shard in data.shards])
    assert holds[:, holds.sum(0) == 1].any(1).nonzero()[:, 0].tolist() == marked(data)
    assert set(marked(data)) == set(attack_order(10, 0)[-2:])


def test_sybils_leave_all_the_sorted_data_to_the_honest_clients():
    data, sybils = dealt(alpha="sorted", sybils=2), attack_order(10, 0)[:2]
    honest = [shard for client, shard in enumerate(data.shards) if client not in sybils]
    labels = torch.cat([shard.targets for shard in honest])
    assert torch.equal(labels, labels.sort().values) and len(labels) == sum(map(len, dealt().shards))
    assert max(map(len, data.shards)) - min(map(len, data.shards)) <= 1
    assert len(data.shards[sybils[0]].targets.unique()) == 10


def test_a_camera_and_wrong_labels_change_their_own_clients_alone():
    plain, data = dealt(), dealt({"share": 0.3, "input_shift": 1, "label_noise": 0.5})
    for client, (before, after) in enumerate(zip(plain.shards, data.shards, strict=True)):
        wrong, moved = (before.targets != after.targets).float().mean(), (before.inputs - after.inputs).abs().mean()
        assert (0.3 < wrong < 0.6 and moved > 0.02) if client in marked(data) else wrong == moved == 0
        assert 0 <= after.inputs.min() <= after.inputs.max() <= 1
    assert torch.equal(plain.test.inputs, data.test.inputs) and torch.equal(plain.proxy_inputs, data.proxy_inputs)


@pytest.mark.parametrize("own", [{"optimizer": "adam", "lr": 0.001}, {"steps": 4}, {"epochs": 1}])
def test_a_client_trains_in_its_own_way_as_all_would_in_that_way(own):
    (mixed, clients, _), expected = updates(Quirk(share=0.3, **own)), updates()[0]
    expected[clients] = updates(**own)[0][clients]
    assert len(clients) == 2 and torch.equal(mixed, expected)


def test_privacy_and_compression():
    plain, _, layout = updates()
    clipped, noisy = (updates(Quirk(dp_clip=0.01, dp_noise=noise))[0] for noise in (None, 2))
    torch.testing.assert_close(clipped, 0.01 * torch.nn.functional.normalize(plain))
    assert (noisy - clipped).std() == pytest.approx(0.02, rel=0.02) and noisy.corrcoef().triu(1).max() < 0.1
    sparse = updates(Quirk(top_k=0.1))[0]
    assert torch.equal(sparse, plain * (plain.abs() >= plain.abs().topk(897).values[:, -1:]))
    rounded = updates(Quirk(bits=8))[0]
    for place in layout.places().values():
        assert len(rounded[0, place].unique()) <= 255
        assert (rounded - plain)[0, place].abs().max() <= 0.501 * plain[0, place].abs().max() / 127


def test_clients_join_leave_and_drop_out():
    data = dealt({"share": 0.3, "joins": 3, "leaves": 5})
    assert [len(data.cohort(round)) for round in range(1, 7)] == [7, 7, 10, 10, 7, 7]
    flaky = dealt({"dropout": 0.3})
    assert sum(len(flaky.cohort(round)) for round in range(1, 101)) == pytest.approx(700, abs=45)
    assert len(dealt({"dropout": 1}).cohort(1)) == 1


@pytest.mark.parametrize(
    ("quirk", "message"),
    [
        ({"share": 0.5}, "no effect"),
        ({"share": 2, "bits": 8}, "share must be a fraction"),
        ({"bits": 1}, "from 2 to 16"),
        ({"dp_noise": 1}, "dp_clip"),
        ({"epochs": 1, "steps": 1}, "not both"),
        ({"joins": 3, "leaves": 3}, "after its joins"),
        ({"sole_class": True}, "lower the share"),
        ({"leaves": 2}, "no client is left in round 2"),
    ],
)
def test_a_bad_quirk_is_named(quirk, message):
    with pytest.raises(ValueError, match=message):
        simulate(data={"clients": 10, "quirks": [Quirk(**quirk)]})


@pytest.mark.parametrize(("optimizer", "server"), [("sgd", "fedavgm"), ("adamw", "fedadam"), ("sgd", "fedyogi")])
def test_a_restart_changes_nothing(optimizer, server):
    quirks = [Quirk(share=0.3, joins=3), Quirk(share=0.5, dropout=0.3, dp_clip=1, dp_noise=0.001)]
    options = {
        "rounds": 4,
        "model": {"optimizer": optimizer, "lasting_momentum": True, "lr_schedule": "cosine"},
        "data": {"quirks": quirks, "clients_per_round": 6},
        "server": {"optimizer": server},
    }
    whole = simulate("lie", "fltom", **options)
    simulate("lie", "fltom", stop=2, **options)
    resumed = simulate("lie", "fltom", resume=shutil.move("last.ckpt", "half.ckpt"), **options)
    same_state(resumed.state, whole.state)
    assert torch.equal(resumed.records.verdicts, whole.records.verdicts)
    assert all((tensor > 0).all() for name, tensor in whole.state.items() if name.endswith("running_var"))
