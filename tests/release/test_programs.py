"""The programs in each release's manual, as they stood there."""

import copy
import json
import re
import shlex
import sys
from pathlib import Path

import pytest
import yaml
from flower_helpers import flower_round
from flwr.clientapp import ClientApp
from helpers import federate, local_step, logged, rejected, summary
from releases import RELEASES, folder_of

from fltom import FLToMFilter, extract_belief
from fltom.cli import arguments, run

MANUALS = {release: json.loads((folder_of(release) / "programs.json").read_text("utf-8")) for release in RELEASES}
each_release = pytest.mark.parametrize("release", RELEASES)


def ran(code, **names):
    exec(code, names)
    return names


def command_lines(script):
    """The arguments of each `fltom` in a shell script, also where a launcher starts it."""
    lines = re.findall(r"(?:^|[ /])fltom[ .](\w+ .*)", script.replace("\\\n", " "), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def all_command_lines():
    """But those of `evaluate`, which has no way to stop after parsing, and is run on the stored files."""
    scripts = [script for manual in MANUALS.values() for page in manual.values() for script in page.get("sh", [])]
    lines = [line for script in scripts for line in command_lines(script)]
    return sorted({shlex.join(line) for line in lines if line[0] != "evaluate"})


@pytest.fixture
def own_classes():
    """Writes a release's example classes as the module `mine`."""
    sys.modules.pop("mine", None)
    yield lambda release: Path("mine.py").write_text("\n".join(MANUALS[release]["docs/extending.md"]["python"]))
    sys.modules.pop("mine", None)


@each_release
def test_the_readmes_loop(release):
    names = ran(*MANUALS[release]["README.md"]["python"])
    names["model"].load_state_dict(names["global_state"])
    assert rejected(names["verdicts"]) == {"site-0"}
    assert (names["model"](names["x"][:300]).argmax(1) == names["y"][:300]).float().mean() > 0.8


@each_release
def test_calibrating_and_claiming(release, world, guard, uploads):
    calibrating, claiming = MANUALS[release]["docs/library.md"]["python"]
    given = {"model": world.model, "proxy": world.proxy, "FLToMFilter": FLToMFilter, "extract_belief": extract_belief}
    assert 0 < ran(calibrating, rounds_without_attackers=[(world.state, uploads)] * 5, **given)["guard"].threshold < 0.5
    uploads["site-a"] = uploads.pop("site-0")
    given |= {"local_model": world.models["site-0"], "global_state": world.state, "guard": guard, "uploads": uploads}
    assert ran(claiming, **given)["verdicts"]["site-a"].admitted


@each_release
@pytest.mark.usefixtures("flower_identity")
def test_the_flower_strategy_and_mod(release, world):
    manual = MANUALS[release]
    code = "\n".join(manual["docs/flower.md"]["python"] + manual["README.md"]["py"])
    names = ran(code, model=world.model, proxy=world.proxy, ClientApp=ClientApp)
    result = flower_round(world, names["strategy"], app=names["app"])
    assert result.train_metrics_clientapp[1]["fltom-admitted"] == 9 and rejected(names["strategy"].verdicts) == {0}


@each_release
def test_an_own_attack_and_defense(release, own_classes):
    page = MANUALS[release]["docs/extending.md"]
    own_classes(release)
    Path("mine.yaml").write_text(*page["yaml"])
    by_flags = next(line[1:] for line in command_lines(*page["sh"]) if "--defense" in line)
    for number, args in enumerate([by_flags, ["--config", "quickstart.yaml", "--config", "mine.yaml"]]):
        run("federate", [*args, "--trainer.max_epochs=2"])
        rates = summary(Path(f"runs/quickstart/version_{number}"))
        assert 3 * rates["true_positive_rate"] + 12 * rates["false_positive_rate"] == pytest.approx(2)


def test_from_monitor_mode_to_enforcing(world, capsys):
    def train_sites(state):
        model = copy.deepcopy(world.model)
        model.load_state_dict(state)
        shards = enumerate(world.shards[:6])
        return {f"site-{i}": local_step(model, x, (y + (i == 0)) % 10).state_dict() for i, (x, y) in shards}

    page = MANUALS["7186f06"]["docs/operating.md"]
    watch, enforce, overrule = page["python"]
    given = {"model": world.model, "proxy": world.proxy, "state": world.state, "names": list("abcdefghij")}
    names = ran(watch, train_sites=train_sites, sizes={f"site-{i}": 100 for i in range(6)}, **given)
    for command, *args in command_lines(*page["sh"]):
        run(command, args)
    assert Path("why.png").is_file() and Path("fltom/audit-report.html").is_file()
    exec(f"{enforce}\n{overrule}", names)
    assert "In round 3, client 'site-0' was flagged" in capsys.readouterr().out
    left_out = [(line["round"], line["client"]) for line in logged("fltom/audit.jsonl") if not line["admitted"]]
    assert left_out == [(6, "site-0"), (7, "site-1")]
    Path("overrides.yaml").write_text(*page["yaml"])
    guard = FLToMFilter.pretrained(world.model, world.proxy, overrides_file="overrides.yaml")
    assert guard.overrides == {"site-0": "admit", "site-1": "reject"}


def test_the_nvflare_aggregator(world):
    aggregator = ran(*MANUALS["7186f06"]["docs/nvflare.md"]["python"], model=world.model)["aggregator"]
    assert aggregator.options["monitor"] and aggregator.model is world.model


def test_quirks_and_several_attacks_of_one_kind():
    Path("quirks.yaml").write_text(*MANUALS["7186f06"]["docs/clients.md"]["yaml"])
    Path("attacks.yaml").write_text(*MANUALS["7aee0fa"]["docs/catalogue.md"]["yaml"])
    small = ["--defense", "median", "--model.network", "linear", "--malicious", 0.45, "--trainer.max_epochs", 10]
    folder = federate("--config", "quirks.yaml", "--config", "attacks.yaml", *small)
    config = yaml.safe_load((folder / "config.yaml").read_text())
    assert len(config["quirks"]) == len(config["attack"]["init_args"]["attacks"]) == 3
    assert summary(folder)["rounds"] == 10


@pytest.mark.parametrize(("release", "block"), [("7aee0fa", 0), ("7186f06", 0), ("7186f06", 1)])
def test_a_sweeps_file_gives_its_cells(release, block, capsys):
    Path("grid.yaml").write_text(MANUALS[release]["docs/commands.md"]["yaml"][block])
    run("sweep", ["grid.yaml", "--dry-run"])
    printed = capsys.readouterr().out
    assert "24 cells, 24 to run" in printed and "will fail" not in printed


@pytest.mark.parametrize("line", all_command_lines())
def test_a_command_line_is_understood(line, own_classes, capsys):
    """Most need a download, a cluster or hours, so they go as far as the parser."""
    command, *args = shlex.split(line)
    own_classes("7aee0fa")
    Path("mine.yaml").write_text(*MANUALS["7aee0fa"]["docs/extending.md"]["yaml"])
    if command in arguments.PARSERS:
        assert Path(args[0]) in map(Path, map(str, vars(arguments.PARSERS[command]().parse_args(args)).values()))
        return
    with pytest.raises(SystemExit) as ended:
        run(command, [*args, "--print_config"])
    printed = capsys.readouterr()
    assert ended.value.code == 0, printed.err
    assert isinstance(yaml.safe_load(printed.out), dict)
