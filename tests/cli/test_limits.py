"""Small inputs that stand for huge ones are refused before anything is built."""

from pathlib import Path

import pytest
import yaml

from fltom.cli import run
from fltom.core.yaml_text import MOST_BYTES, MOST_LEVELS, parse_yaml, read_yaml_file


def repeating(template, first, count):
    """A list in which each entry is the template, filled with an alias of the entry before it."""
    entries = [f"&a{number} {template.replace('ALIAS', f'*a{number - 1}')}" for number in range(1, count)]
    return f"[&a0 {first}, {', '.join(entries)}]"


NINE_ALIASES = ", ".join(9 * ["ALIAS"])
TOO_DEEP, TOO_OFTEN = "nested over 32 levels deep", "repeat over 100,000 characters"
PAST_A_LIMIT = {
    "lists": (600 * "[" + 600 * "]", TOO_DEEP),
    "mappings": (600 * "{a: " + 600 * "}", TOO_DEEP),
    "deep by aliases": (repeating("[[[[ALIAS]]]]", "x", 150), TOO_DEEP),
    "alias bomb": (repeating(f"[{NINE_ALIASES}]", "x", 10), TOO_OFTEN),
    "merge bomb": (repeating(f"{{<<: [{NINE_ALIASES}]}}", "{a: 1}", 10), TOO_OFTEN),
    "a long string, often": (repeating("[ALIAS, ALIAS]", 1000 * "x", 9), TOO_OFTEN),
    "loop": ("&loop [*loop]", "inside the value that it stands for"),
}


def refusal(capsys, command, *args):
    with pytest.raises(SystemExit):
        run(command, list(args))
    message = capsys.readouterr().err
    assert len(message) < 200 and not Path("runs").exists()
    return message


@pytest.mark.parametrize(("text", "cause"), PAST_A_LIMIT.values(), ids=PAST_A_LIMIT)
def test_yaml_past_a_limit_is_refused_by_name(text, cause):
    with pytest.raises(ValueError, match=f"given.yaml .*{cause}"):
        parse_yaml(text, "given.yaml")


def test_yaml_within_the_limits_is_read_as_usual():
    for text in (MOST_LEVELS * "[" + MOST_LEVELS * "]", "{usual: &usual {lr: 0.1}, own: {<<: *usual, steps: 2}}"):
        assert parse_yaml(text, "given.yaml") == yaml.safe_load(text)


def test_a_huge_file_is_not_read():
    Path("huge.yaml").write_bytes(b"#" * (MOST_BYTES + 1))
    with pytest.raises(ValueError, match="over 5,000,000 bytes"):
        read_yaml_file(Path("huge.yaml"))


@pytest.mark.parametrize("kind", ["lists", "alias bomb"])
@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("federate --config given.yaml", "quirks: TEXT"),
        ("federate --config given.yaml", "quirks: 'TEXT'"),
        ("federate --model given.yaml", "network: TEXT"),
        ("federate --quirks TEXT", ""),
        ("federate --attack.z TEXT", ""),
        ("fit --trainer.logger TEXT", ""),
        ("collect --config given.yaml", "attacks: TEXT"),
        ("sweep given.yaml", "grid: {attack: TEXT}"),
    ],
)
def test_every_way_in_has_the_limits(line, file, kind, capsys):
    text, cause = PAST_A_LIMIT[kind]
    Path("given.yaml").write_text(file.replace("TEXT", text))
    assert cause in refusal(capsys, *(word.replace("TEXT", text) for word in line.split()))


def test_too_many_cells_devices_or_runs(capsys):
    flags = ["seed_everything", "data.clients", "model.steps", "model.batch_size"]
    Path("huge.yaml").write_text(yaml.safe_dump({"grid": {flag: list(range(1, 101)) for flag in flags}}))
    assert "at most 100,000 cells, and this grid has 100,000,000" in refusal(capsys, "sweep", "huge.yaml")
    Path("small.yaml").write_text("grid: {attack: ls}")
    assert "below 1,024" in refusal(capsys, "sweep", "small.yaml", "--devices", "0-9999999999")
    assert "at most 100,000 runs" in refusal(capsys, "collect", "--runs", "1000000000")
