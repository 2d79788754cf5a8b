import copy
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import blamed, rejected, same_state, scaled
from torch import nn

from fltom import FLToMFilter
from fltom.core.intention import ADMITTED


@pytest.fixture
def attacked(world, uploads):
    return uploads | {site: scaled(world, uploads[site], -10) for site in ("site-0", "site-1")}


def new(world, **options):
    return FLToMFilter.pretrained(world.model, world.proxy, **options)


def test_an_admitted_client_keeps_its_flag_and_is_still_clipped(world, attacked, guard):
    guard.override("site-0", "admit")
    verdicts = guard.screen(world.state, attacked)
    assert rejected(verdicts) == {"site-1"} and blamed(verdicts) == {"site-0", "site-1"}
    assert "admitted all the same, by an override" in guard.explain("site-0").summary
    sent, passed = (sent["site-0"]["0.weight"] for sent in (attacked, guard.sanitize(world.state, attacked, verdicts)))
    assert (passed - world.state["0.weight"]).norm() < 0.3 * (sent - world.state["0.weight"]).norm()
    guard.override("site-0", None)
    assert rejected(guard.screen(world.state, attacked)) == {"site-0", "site-1"}


def test_no_control_admits_what_cannot_be_averaged(world, uploads):
    guard = new(world, max_dropped=0)
    guard.override("site-0", "admit")
    uploads["site-0"]["0.bias"][0] = torch.nan
    assert rejected(guard.screen(world.state, uploads | {"site-1": {}})) == {"site-0", "site-1"}


@pytest.mark.parametrize("options", [{}, {"monitor": True}, {"max_dropped": 0}])
def test_a_rejected_client_is_not_blamed_and_is_no_standard_for_the_others(world, uploads, options):
    guard = new(world, **options)
    guard.override("site-3", "reject")
    verdicts = guard.screen(world.state, uploads)
    assert rejected(verdicts) == {"site-3"} and not verdicts.pop("site-3").flagged
    del uploads["site-3"]
    assert verdicts == new(world, **options).screen(world.state, uploads)


def test_the_cap_drops_the_likeliest_attackers_that_fit_and_no_claimed_size_counts(world, attacked):
    verdicts = new(world, max_dropped=0.1).screen(
        world.state, attacked, sizes=dict.fromkeys(attacked, 100) | {"site-0": 1e9}
    )
    assert rejected(verdicts) == {max(verdicts, key=lambda client: verdicts[client].score)}
    weights = dict.fromkeys(attacked, 1) | {"site-0": 9}
    assert rejected(new(world, max_dropped=0.4).screen(world.state, attacked, weights=weights)) == {"site-1"}
    assert len(rejected(new(world, max_dropped=0.2).screen(world.state, attacked | {"junk": {}}))) == 3


def test_a_forgotten_client_is_judged_as_a_newcomer(world, uploads, attacked, guard):
    for _ in range(2):
        guard.screen(world.state, attacked)
    twin = copy.deepcopy(guard)
    guard.forget("site-0")
    renamed = {"site-00" if site == "site-0" else site: upload for site, upload in uploads.items()}
    assert guard.screen(world.state, uploads)["site-0"] == twin.screen(world.state, renamed)["site-00"]
    assert guard.explain("site-0").history == {} and list(guard.explain("site-1").history) == [1, 2]
    with pytest.raises(ValueError, match="no history of client 'site0'"):
        guard.forget("site0")


def test_controls_are_on_disk_at_once(world, attacked):
    guard = new(world, state_file="kept/state.safetensors")
    guard.screen(world.state, attacked)
    guard.override("site-5", "reject")
    guard.forget("site-1")
    guard.max_dropped, guard.threshold = 0.3, 0.7
    again = new(world, state_file="kept/state.safetensors")
    assert (again.overrides, again.max_dropped, again.threshold) == ({"site-5": "reject"}, 0.3, 0.7)
    twin = new(world)
    twin.load_state_dict(guard.state_dict())
    assert again.screen(world.state, attacked) == twin.screen(world.state, attacked)


def test_a_file_overrules_from_the_next_round_and_a_slip_in_it_changes_nothing(world, uploads, caplog):
    uploads, file = dict(zip(["no", "007", 7, "Zürich"], uploads.values(), strict=False)), Path("overrides.yaml")
    file.write_text("# nobody yet\n")
    guard = new(world, overrides_file=file, monitor=True)
    assert not rejected(guard.screen(world.state, uploads))
    file.write_text("no: reject  # a comment\r\n007: reject\r\nZürich: reject\r\n", "utf-8-sig")
    assert rejected(guard.screen(world.state, uploads)) == {"no", "007", "Zürich"}
    file.write_text("7: rejected\n")
    assert (
        rejected(guard.screen(world.state, uploads)) == {"no", "007", "Zürich"}
        and "must be admit or reject" in caplog.text
    )
    with pytest.raises(ValueError, match="change it there"):
        guard.override("no", "admit")
    with pytest.raises(ValueError, match=r"overrides\.yaml cannot be read"):
        new(world, overrides_file=file)


@pytest.mark.parametrize("how", ["state_file", "load"])
def test_what_is_given_wins_over_what_was_saved_even_if_it_is_the_default(world, attacked, how):
    new(world, state_file="state", threshold=0.99, max_dropped=0, seed=1)
    given = {"threshold": 0.5, "max_dropped": None, "seed": 0}
    guard = new(world, **given, state_file="state" if how == "state_file" else None)
    if how == "load":
        guard.load("state")
    assert (guard.threshold, guard.max_dropped, guard.challenge()) == (0.5, None, new(world, seed=0).challenge())
    assert rejected(guard.screen(world.state, attacked)) >= {"site-0", "site-1"}


@pytest.mark.parametrize(
    ("slip", "warning", "barred"),
    [
        ("site-3: reject\nsite-3: admit\n", "`site-3:` is in line 1, and again in line 2", True),
        ("site-3: " + "[" * 600, "nested over 32 levels", True),
        ("site-3 reject", "each line must be", True),
        ("site3: reject\n", "names 'site3', but no client has had that id", False),
        ("", "no longer lists client 'site-3', so its `reject` is lifted", False),
    ],
    ids=["twice", "nested", "no colon", "mistyped", "emptied"],
)
def test_no_ban_is_lifted_in_silence(world, uploads, caplog, slip, warning, barred):
    file = Path("overrides.yaml")
    file.write_text("site-3: reject\n")
    guard = new(world, overrides_file=file, monitor=True)
    file.write_text(slip)
    assert rejected(guard.screen(world.state, uploads)) == ({"site-3"} if barred else set())
    assert warning in caplog.text


def test_an_id_that_is_only_absent_is_warned_of_once_and_only_beside_a_newcomer(world, uploads, caplog):
    guard = new(world, trusted=["site-3"])
    guard.screen(world.state, uploads)
    renamed = {"restarted": uploads.pop("site-3")}
    guard.screen(world.state, uploads)
    assert "site-3" not in caplog.text
    for _ in range(2):
        guard.screen(world.state, uploads | renamed)
    assert caplog.text.count("`trusted` names 'site-3', but that client is absent while a new one is here") == 1


@pytest.mark.parametrize(("id", "typed"), [(7, "7"), ("100", 100), (np.int64(7), 7)])
def test_every_control_knows_an_id_by_its_text(world, uploads, caplog, id, typed):
    uploads[id] = scaled(world, uploads.pop("site-0"), -10)
    guard = new(world, trusted=[typed, "nobody"])
    assert guard.screen(world.state, uploads)[id] == ADMITTED
    assert "`trusted` names 'nobody'" in caplog.text and f"names '{typed}'" not in caplog.text
    guard.forget(typed)
    with pytest.raises(ValueError, match="two clients have ids that read so"):
        guard.screen(world.state, {int(id): uploads["site-1"], str(id): uploads["site-2"]})


def test_a_load_names_what_was_otherwise(world, uploads):
    guard = new(world, monitor=True)
    guard.screen(world.state, uploads)
    guard.save("state")
    with warnings.catch_warnings(action="error"):
        FLToMFilter.pretrained(world.models["site-0"], world.proxy, monitor=True).load("state")
    with pytest.warns(RuntimeWarning, match=r"monitor=True \(now False\), clip=2.0 \(now 3.0\);"):
        new(world, clip=3).load("state")
    with pytest.warns(RuntimeWarning, match="with another model, another proxy;"):
        FLToMFilter.pretrained(nn.Linear(64, 10), world.proxy.flip(0), monitor=True).load("state")


def test_monitor_mode_can_be_left_without_a_restart(world, attacked):
    guard = new(world, monitor=True)
    assert not rejected(guard.screen(world.state, attacked))
    guard.monitor = False
    verdicts = guard.screen(world.state, attacked)
    assert rejected(verdicts) == {"site-0", "site-1"}
    same_state(guard.aggregate(world.state, attacked, verdicts), new(world).aggregate(world.state, attacked, verdicts))


@pytest.mark.parametrize(
    "bad", [lambda guard: guard.override("a", True), lambda guard: setattr(guard, "max_dropped", 30)]
)
def test_a_bad_control_is_refused(guard, bad):
    with pytest.raises(ValueError, match="must be"):
        bad(guard)
