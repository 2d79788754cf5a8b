"""The manual's fragments of code, with the names that they take for granted. Whole programs run in other files."""

import re

import pytest
from helpers import REPOSITORY, code_blocks

from fltom import FLToMFilter, extract_belief

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]


def ran(code, **names):
    exec(code, names)
    return names


def test_calibrating(world, uploads):
    code, _ = code_blocks("docs/library.md", "python")
    clean = [(world.state, uploads)] * 5
    names = ran(code, FLToMFilter=FLToMFilter, model=world.model, proxy=world.proxy, rounds_without_attackers=clean)
    highest = sorted(max(verdicts[client].score for verdicts in names["clean"]) for client in uploads)
    assert names["guard"].threshold == highest[-2]


def test_claiming(world, guard, uploads):
    _, code = code_blocks("docs/library.md", "python")
    uploads["site-a"] = uploads.pop("site-0")
    given = {"local_model": world.models["site-0"], "global_state": world.state, "proxy": world.proxy}
    names = ran(code, guard=guard, extract_belief=extract_belief, uploads=uploads, **given)
    assert len(names["claim"]) == 4096 and names["verdicts"]["site-a"].admitted


def test_flower(world):
    client_app = pytest.importorskip("flwr.clientapp").ClientApp
    code = "\n".join(code_blocks("docs/flower.md", "python") + code_blocks("README.md", "py"))
    names = ran(code, model=world.model, proxy=world.proxy, ClientApp=client_app)
    assert isinstance(names["strategy"].guard, FLToMFilter) and isinstance(names["app"], client_app)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for name, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.is_file(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings], anchor
