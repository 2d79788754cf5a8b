import copy
import json
from pathlib import Path

import pytest
from helpers import local_step, logged, scaled, table

from fltom import FLToMFilter
from fltom.cli import run
from fltom.filter import state_file
from fltom.filter.audit import AuditLog

ODD = '=1+1 <script>alert("x")</script>\n\u2028ü'


class Killed(BaseException):
    pass


def serve(world, folder, saved, rounds=4, **options):
    """A server that goes on from `saved`, its own checkpoint of the model."""
    files = {"log": f"{folder}/audit.jsonl", "state_file": f"{folder}/state"}
    guard, model, found = (
        FLToMFilter.pretrained(world.model, world.proxy, **files, **options),
        copy.deepcopy(world.model),
        {},
    )
    while (round := guard.next_round(state := saved.get("state", world.state))) <= rounds:
        model.load_state_dict(state)
        uploads = {
            site: local_step(model, inputs, (targets + (site == ODD)) % 10, steps=2).state_dict()
            for site, (inputs, targets) in zip([ODD, 1, "b", "c", "d"], world.shards, strict=False)
        }
        found[round] = guard.screen(state, uploads, round=round, sizes=dict.fromkeys(uploads, 100) | {ODD: 200})
        saved["state"] = guard.aggregate(state, uploads, found[round])
    return guard, found


@pytest.fixture(scope="module")
def unbroken(world, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    return folder, serve(world, folder, {})[1]


@pytest.mark.parametrize(("owner", "name"), [(AuditLog, "flush"), (state_file, "update"), (FLToMFilter, "aggregate")])
def test_a_server_killed_in_mid_round_gives_the_verdicts_and_log_of_an_unbroken_one(
    world, unbroken, monkeypatch, owner, name
):
    usual, calls, saved = getattr(owner, name), [], {}

    def dying(*args):
        if name != "flush" or args[0]._pending:
            calls.append(args)
        if len(calls) < 3:
            return usual(*args)
        if name == "flush":
            first, second, third, *_ = args[0]._pending
            args[0]._pending = [first, second, third[:70]]
            usual(*args)
        raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(owner, name, dying)
        serve(world, "broken", saved)
    assert serve(world, "broken", saved)[1] == {round: unbroken[1][round] for round in (3, 4)}
    assert logged("broken/audit.jsonl") == logged(unbroken[0] / "audit.jsonl")


def test_a_line_holds_the_verdict_and_the_versions_and_little_else(unbroken, guard):
    lines, verdict = logged(unbroken[0] / "audit.jsonl"), unbroken[1][2][ODD]
    (line,) = (line for line in lines if (line["round"], line["client"]) == (2, ODD))
    assert len(lines) == 20 and max(len(json.dumps(line)) for line in lines) < 1600
    assert (line["score"], line["reason"], line["dropped"], line["size"]) == (verdict.score, verdict.reason, True, 200)
    assert (line["reasoner"], line["belief_version"], line["evidence"][0]["text"]) == (
        guard.fingerprint,
        2,
        verdict.evidence[0].text,
    )


def test_an_earlier_round_is_explained_after_a_restart(world, unbroken):
    guard = FLToMFilter.pretrained(world.model, world.proxy, log=unbroken[0] / "audit.jsonl")
    found, verdicts = guard.explain(ODD, round=3), unbroken[1]
    assert found.verdict == verdicts[3][ODD] and found.history == {
        round: verdicts[round][ODD].score for round in (1, 2)
    }
    assert guard.explain(1).summary.startswith("In round 4, client '1' looked benign")
    with pytest.raises(ValueError, match="in round 9; it has 4 from 1 to 4"):
        guard.explain(1, round=9)
    with pytest.raises(ValueError, match="only from an audit log"):
        FLToMFilter.pretrained(world.model, world.proxy).explain(1, round=2)


def test_the_log_says_what_overruled_the_filter(world, uploads):
    uploads |= {site: scaled(world, uploads[site], -10) for site in ("site-0", "site-1", "site-2")}
    guard = FLToMFilter.pretrained(world.model, world.proxy, log="log", monitor=True, max_dropped=0.12)
    guard.screen(world.state, uploads)
    guard.override("site-0", "admit")
    guard.override("site-9", "reject")
    guard.forget("site-8")
    guard.screen(world.state, uploads)
    lines = logged("log")[10:]
    assert (lines[0]["override"], lines[9]["override"], lines[8]["history_from"]) == ("admit", "reject", 2)
    assert {(line["override"], line["dropped"], line["admitted"]) for line in lines[1:3]} == {
        ("monitor", True, True),
        ("max_dropped", False, True),
    }
    assert "admitted all the same, by" in guard.explain("site-0", round=1).summary


@pytest.mark.parametrize(
    "content", ["a,b\n1,2\n", "my notes", '{"format_version": 1}\r{}', '{"round": 1}\n', '{"format_version": 2}\n']
)
def test_another_file_is_refused_and_left_alone(world, content):
    Path("log").write_text(content)
    with pytest.raises(ValueError, match=r"audit log|format version 2"):
        FLToMFilter.pretrained(world.model, world.proxy, log="log")
    assert Path("log").read_bytes() == content.encode()


def test_a_log_that_an_editor_saved_goes_on(world, uploads, unbroken):
    Path("log").write_text((unbroken[0] / "audit.jsonl").read_text().strip(), "utf-8-sig", newline="\r\n")
    guard = FLToMFilter.pretrained(world.model, world.proxy, log="log")
    guard.screen(world.state, uploads, round=5)
    assert (
        guard.explain("d", round=4).verdict == unbroken[1][4]["d"] and guard.explain("site-9", round=5).verdict.admitted
    )


def test_the_report_of_a_monitored_federation_keeps_names_as_text(world, capsys):
    verdicts = serve(world, ".", {}, rounds=3, monitor=True)[1]
    assert all(by_client[ODD].flagged and by_client[ODD].admitted for by_client in verdicts.values())
    run("report", ["audit.jsonl"])
    assert (
        "In 3 monitored rounds FLToM would have dropped 3 of 15 uploads, with 33.3% of the data"
        in capsys.readouterr().out
    )
    first, page = table(Path("audit-report/clients.csv"))[0], Path("audit-report.html").read_text("utf-8")
    assert list(first.values())[:5] == [f"'{ODD}", "3", "3 (100%)", "0", "33.3%"]
    strongest = {round[ODD].evidence[0].kind for round in verdicts.values()}
    assert any(f"by its {kind}" in first["Commonest causes"] for kind in strongest)
    assert "<script>" not in page and "&lt;script&gt;" in page
    run("explain", ["audit.jsonl", "--client", ODD, "--round", "2", "--out", "why.svg"])
    assert "by monitor mode" in capsys.readouterr().out and "threshold" in Path("why.svg").read_text("utf-8")
