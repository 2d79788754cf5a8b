"""The state file and the audit log: private, whole, cheap, and with one writer."""

import errno
import os
import sqlite3
import stat
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch
from helpers import logged

from fltom import FLToMFilter
from fltom.core.seeds import derive, secret_seed
from fltom.core.storage import read_csv, write_csv
from fltom.filter import state_file
from fltom.filter.audit import AuditLog

FILES = {"log": "audit.jsonl", "state_file": "state"}


def new(world, **options):
    return FLToMFilter.pretrained(world.model, world.proxy, **options)


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def rounds_in(log):
    return sorted({line["round"] for line in logged(log)})


def assert_same_filter_state(first, second):
    for state in (first, second):  # a file may hold the clients in another order
        counts = state.pop("clients")
        for name in ("rounds", "scores", "lengths", "states"):
            rows = dict(zip(counts, state[name].split(list(counts.values())), strict=True))
            state[name] = torch.cat([rows[client] for client in sorted(rows)])
    assert first.keys() == second.keys()
    for name, value in first.items():
        if isinstance(value, torch.Tensor):
            torch.testing.assert_close(value, second[name], atol=0, rtol=0, equal_nan=True)
        else:
            assert value == second[name]


@pytest.fixture
def secrets(monkeypatch):
    monkeypatch.setattr("fltom.filter.clock.secret_seed", secret_seed)


@pytest.mark.usefixtures("secrets")
def test_each_filter_draws_a_secret_seed_and_saves_it_before_the_first_round(world):
    challenge = new(world, state_file="state").challenge()
    assert len({challenge, new(world).challenge(), new(world).challenge(), derive(0, "challenge", 1)}) == 4
    assert new(world, state_file="state").challenge() == challenge


def test_the_public_seed_of_an_earlier_state_gives_way_after_the_challenges_that_may_be_out(world):
    state = torch.load(Path(__file__).parents[1] / "release/7186f06/filter.pt") | {"seed": 0, "options": {}}
    guard, public = new(world), new(world, seed=0)
    guard.load_state_dict(state)
    guard.save("saved")
    guard.load("saved")
    assert [guard.challenge(round) == public.challenge(round) for round in (3, 4, 5)] == [True, True, False]


@pytest.mark.parametrize("older_state", [False, True])
def test_a_restart_goes_on_after_the_last_round_of_the_log(world, uploads, older_state):
    new(world, **FILES).screen(world.state, uploads)
    new(world, log="audit.jsonl").screen(world.state, uploads)
    guard = new(world, **FILES) if older_state else new(world, log="audit.jsonl")
    assert guard.next_round(world.state) == 3
    guard.screen(world.state, uploads)
    assert rounds_in("audit.jsonl") == [1, 2, 3]


@pytest.mark.parametrize("option", FILES)
def test_a_second_process_is_refused_until_the_first_ends_and_a_reader_is_not(world, uploads, option):
    new(world, **FILES).screen(world.state, uploads)
    Path("link").symlink_to(FILES[option])
    hold = "from fltom.core.locks import Path, SoleWriter; held = SoleWriter(Path('link')); print(); input()"
    with subprocess.Popen([sys.executable, "-c", hold], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        assert server.stdout.readline()
        with pytest.raises(ValueError, match=f"another process is writing .*{FILES[option]}"):
            new(world, **{option: FILES[option]})
        new(world).load("state")
        assert rounds_in("audit.jsonl") == [1]
        server.kill()
    assert new(world, **FILES).next_round({}) == 2


@pytest.mark.parametrize("option", FILES)
def test_of_two_filters_in_one_process_the_one_that_fell_behind_is_refused(world, uploads, option):
    first, second = (new(world, **{option: FILES[option]}) for _ in range(2))
    second.screen(world.state, uploads)
    with pytest.raises(ValueError, match="another filter has written"):
        first.screen(world.state, uploads)


def test_new_files_are_private_and_a_mode_that_the_user_set_stays(world, uploads):
    guard, paths = new(world, **FILES), ["audit.jsonl", "state", "saved"]
    guard.save("saved")
    assert list(map(mode, paths)) == [0o600] * 3
    for path in paths:
        Path(path).chmod(0o640)
    guard.save("state")  # the next round makes a database of it again
    guard.screen(world.state, uploads)
    guard.save("saved")
    assert list(map(mode, paths)) == [0o640] * 3
    Path("audit.jsonl").rename("rotated.jsonl")
    guard.screen(world.state, uploads)
    assert mode("audit.jsonl") == 0o600 and rounds_in("audit.jsonl") == [2]


def fill_the_disk(patch, what):
    def full(*_):
        if what == "state_file":
            raise sqlite3.OperationalError("database or disk is full")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    patch.setattr(*((state_file, "_put") if what == "state_file" else (AuditLog, "_create")), full)


@pytest.mark.parametrize("what", FILES)
def test_a_full_disk_stops_no_monitored_round_and_loses_nothing(world, uploads, monkeypatch, caplog, what):
    guard = new(world, monitor=True, **FILES)
    with monkeypatch.context() as patch:
        fill_the_disk(patch, what)
        assert all(verdict.admitted for verdict in guard.screen(world.state, uploads).values())
    assert "monitoring goes on" in caplog.text
    del uploads["site-0"]
    guard.screen(world.state, uploads)
    assert len(logged("audit.jsonl")) == 19 and rounds_in("audit.jsonl") == [1, 2]
    assert_same_filter_state(new(world, monitor=True, **FILES).state_dict(), guard.state_dict())


@pytest.mark.parametrize("what", FILES)
def test_a_round_that_fails_while_enforcing_keeps_its_number(world, uploads, monkeypatch, what):
    guard = new(world, **FILES)
    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"full|No space"):
        fill_the_disk(patch, what)
        guard.screen(world.state, uploads)
    assert guard.next_round(world.state) == 1
    guard.screen(world.state, uploads)
    assert len(logged("audit.jsonl")) == 10 and rounds_in("audit.jsonl") == [1]


@pytest.mark.skipif(not hasattr(psutil.Process, "io_counters"), reason="this system does not count written bytes")
def test_a_round_writes_what_its_cohort_changed_however_many_clients_are_remembered(world, uploads):
    guard, crowd = new(world), 5000
    for visit in range(10):  # a hundred whose running means are kept while they are away
        guard.screen(world.state, {f"{visit} {site}": upload for site, upload in uploads.items()})
    state = guard.state_dict()
    state["clients"] |= {f"'away {number}'": 10 for number in range(crowd)}
    for name in ("rounds", "scores", "lengths", "states"):
        state[name] = torch.cat([state[name], state[name][:10].repeat_interleave(crowd, 0)])
    new(world, state_file="state").load_state_dict(state)
    guard, process = new(world, state_file="state"), psutil.Process()
    before = process.io_counters().write_chars
    guard.screen(world.state, uploads)
    guard.forget("away 7")
    assert process.io_counters().write_chars - before < 2e6 < Path("state").stat().st_size / 10
    assert_same_filter_state(new(world, state_file="state").state_dict(), guard.state_dict())


def test_what_a_killed_process_left_half_written_goes_with_the_next_write(guard):
    dead = next(pid for pid in range(2**22, 0, -1) if not psutil.pid_exists(pid))
    abandoned, in_use = (Path(f".saved[1].{pid}.partial") for pid in (dead, os.getppid()))
    abandoned.touch()
    in_use.touch()
    guard.save("saved[1]")
    assert list(Path().glob("*.partial")) == [in_use]


def test_a_state_file_that_is_cut_off_is_refused_and_left_alone(world, uploads):
    new(world, state_file="state").screen(world.state, uploads)
    Path("state").write_bytes(content := Path("state").read_bytes()[:5000])
    with pytest.raises(OSError, match=r"the state file .* cannot be used"):
        new(world, state_file="state")
    assert Path("state").read_bytes() == content


@pytest.mark.parametrize("name", [" =2+2", "\n=2+2", "\xa0@SUM(A1)", "\uff1d2+2", "\t1"])
def test_a_formula_after_white_space_stays_text(name):
    write_csv(Path("classes.csv"), ["class"], [{"class": name}])
    assert f"'{name}" in Path("classes.csv").read_text("utf-8")
    assert read_csv(Path("classes.csv")) == [{"class": name}]
