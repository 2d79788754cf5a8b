import copy
import warnings
from pathlib import Path

import pytest
import torch
from helpers import blamed, rejected, same_state, scaled
from torch import nn

from fltom import FLToMFilter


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
    sent, passed = (it["site-0"]["0.weight"] for it in (attacked, guard.sanitize(world.state, attacked, verdicts)))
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
    assert rejected(verdicts) == {max(verdicts, key=lambda it: verdicts[it].score)}
    weights = dict.fromkeys(attacked, 1) | {"site-0": 9}
    assert rejected(new(world, max_dropped=0.4).screen(world.state, attacked, weights=weights)) == {"site-1"}
    assert len(rejected(new(world, max_dropped=0.2).screen(world.state, attacked | {"junk": {}}))) == 3


def test_a_forgotten_client_is_judged_as_a_newcomer(world, uploads, attacked, guard):
    for _ in range(2):
        guard.screen(world.state, attacked)
    twin = copy.deepcopy(guard)
    guard.forget("site-0")
    renamed = {"site-00" if site == "site-0" else site: it for site, it in uploads.items()}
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
    assert again.screen(world.state, attacked) == guard.screen(world.state, attacked)
    given = new(world, state_file="kept/state.safetensors", max_dropped=1, threshold=0.6)
    assert (given.max_dropped, given.threshold) == (1, 0.6)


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


def test_a_load_names_what_was_otherwise(world, uploads):
    guard = new(world, monitor=True)
    guard.screen(world.state, uploads)
    guard.save("state")
    with warnings.catch_warnings(action="error"):
        FLToMFilter.pretrained(world.models["site-0"], world.proxy, monitor=True).load("state")
    with pytest.warns(RuntimeWarning, match=r"monitor=True \(now False\), clip=2.0 \(now 3.0\);"):
        new(world, clip=3).load("state")
    with pytest.warns(RuntimeWarning, match="the saved threshold replaces"):
        new(world, monitor=True, threshold=0.8).load("state")
    with pytest.warns(RuntimeWarning, match="with another model, another proxy;"):
        FLToMFilter.pretrained(nn.Linear(64, 10), world.proxy.flip(0), monitor=True).load("state")


def test_monitor_mode_can_be_left_without_a_restart(world, attacked):
    guard = new(world, monitor=True)
    assert not rejected(guard.screen(world.state, attacked))
    guard.monitor = False
    verdicts = guard.screen(world.state, attacked)
    assert rejected(verdicts) == {"site-0", "site-1"}
    same_state(guard.aggregate(world.state, attacked, verdicts), new(world).aggregate(world.state, attacked, verdicts))


@pytest.mark.parametrize("bad", [lambda it: it.override("a", True), lambda it: setattr(it, "max_dropped", 30)])
def test_a_bad_control_is_refused(guard, bad):
    with pytest.raises(ValueError, match="must be"):
        bad(guard)
