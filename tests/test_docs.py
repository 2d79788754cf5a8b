"""The manual's fragments of code, with the names that they take for granted. Whole programs run in other files."""

import copy
import re
from pathlib import Path

import pytest
from helpers import REPOSITORY, code_blocks, local_step, logged

from fltom import FLToMFilter, extract_belief
from fltom.cli import run

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md")), REPOSITORY / "CHANGELOG.md"]
PAGES += sorted(REPOSITORY.glob("benchmarks/**/README.md"))


def ran(code, **names):
    exec(code, names)
    return names


def test_calibrating(world, uploads):
    code, *_ = code_blocks("docs/library.md", "python")
    clean = [(world.state, uploads)] * 5
    names = ran(code, FLToMFilter=FLToMFilter, model=world.model, proxy=world.proxy, rounds_without_attackers=clean)
    highest = sorted(max(verdicts[client].score for verdicts in names["clean"]) for client in uploads)
    assert names["guard"].threshold == highest[-2]


def test_claiming(world, guard, uploads):
    _, code, _ = code_blocks("docs/library.md", "python")
    uploads["site-a"] = uploads.pop("site-0")
    given = {"local_model": world.models["site-0"], "global_state": world.state, "proxy": world.proxy}
    names = ran(code, guard=guard, extract_belief=extract_belief, uploads=uploads, **given)
    assert len(names["claim"]) == 4096 and names["verdicts"]["site-a"].admitted


def test_screening_from_beliefs(world, guard):
    *_, code = code_blocks("docs/library.md", "python")
    given = {"local_models": world.models, "global_state": world.state, "proxy": world.proxy}
    names = ran(code, guard=guard, extract_belief=extract_belief, **given)
    assert names["verdicts"].keys() == world.models.keys() and len(names["admitted"]) >= 9


def test_secure_aggregation(world, guard, uploads):
    def secure_mean(group, sizes):
        return {name: sum(uploads[site][name] for site in group) / len(group) for name in world.state}

    own_loop, flower = code_blocks("docs/secure.md", "python")
    given = {"local_models": world.models, "global_state": world.state, "proxy": world.proxy}
    given |= {"secure_mean": secure_mean, "sizes": dict.fromkeys(uploads, 100)}
    ran(own_loop, guard=guard, extract_belief=extract_belief, **given)
    assert [verdict.admitted for verdict in guard.group_verdicts.values()] == [True, True]
    client_app = pytest.importorskip("flwr.clientapp").ClientApp
    names = ran(flower, model=world.model, proxy=world.proxy, ClientApp=client_app, client_fn=lambda context: None)
    assert isinstance(names["workflow"].fit_workflow.guard, FLToMFilter)


def test_flower(world):
    client_app = pytest.importorskip("flwr.clientapp").ClientApp
    code = "\n".join(code_blocks("docs/flower.md", "python") + code_blocks("README.md", "py"))
    names = ran(code, model=world.model, proxy=world.proxy, ClientApp=client_app)
    assert isinstance(names["strategy"].guard, FLToMFilter) and isinstance(names["app"], client_app)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_links_lead_to_files_and_headings(page):
    for name, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.is_file(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], anchor


def test_from_monitor_mode_to_enforcing(world, capsys):
    def train_sites(state):
        (model := copy.deepcopy(world.model)).load_state_dict(state)
        shards = enumerate(world.shards[:6])
        return {f"site-{i}": local_step(model, x, (y + (i == 0)) % 10).state_dict() for i, (x, y) in shards}

    watch, enforce, overrule = code_blocks("docs/operating.md", "python")
    given = {"model": world.model, "proxy": world.proxy, "state": world.state, "names": list("abcdefghij")}
    names = ran(watch, train_sites=train_sites, sizes={f"site-{i}": 100 for i in range(6)}, **given)
    for _, command, *args in map(str.split, code_blocks("docs/operating.md", "sh")[0].splitlines()):
        run(command, args)
    assert "'site-0', with 16.7% of the data: 5 (100%) of 5 rounds" in capsys.readouterr().out
    assert Path("why.png").is_file() and Path("fltom/audit-report.html").is_file()
    with pytest.warns(RuntimeWarning, match="monitor=True"):
        exec(f"{enforce}\n{overrule}", names)
    assert "In round 3, client 'site-0' was flagged" in capsys.readouterr().out
    lines = logged("fltom/audit.jsonl")
    assert [(line["round"], line["client"]) for line in lines if not line["admitted"]] == [(6, "site-0"), (7, "site-1")]
    Path("overrides.yaml").write_text(*code_blocks("docs/operating.md", "yaml"))
    guard = FLToMFilter.pretrained(world.model, world.proxy, overrides_file="overrides.yaml")
    assert guard.overrides == {"site-0": "admit", "site-1": "reject"}


def test_nvflare(world):
    aggregator = ran(*code_blocks("docs/nvflare.md", "python"), model=world.model)["aggregator"]
    assert aggregator.options["monitor"] and aggregator.model is world.model
