import os
import re
import shutil
import zipfile
from pathlib import Path

from helpers import REPOSITORY, TINY, code_blocks, python, summary

from fltom.attacks import ATTACKS
from fltom.cli import demo
from fltom.cli.names import options_of
from fltom.defenses.catalogue import DEFENSES

ROOMS = ("callbacks", "configs", "datamodules", "lightning_modules")


def test_the_readmes_library_example_never_loads_lightning():
    (example,) = code_blocks("README.md", "python")
    checks = """
import sys
assert not [name for name in sys.modules if name.split(".")[0] in ("lightning", "pytorch_lightning", "cv2")]
assert [client for client, verdict in verdicts.items() if not verdict.admitted] == ["site-0"]
model.load_state_dict(global_state)
assert (model(x[:300]).argmax(1) == y[:300]).float().mean() > 0.8
"""
    result = python("-c", example + checks)
    assert result.returncode == 0, result.stderr


def test_a_wheel_built_without_links_is_whole_and_runs_beside_a_users_own_folders(corpus, tmp_path):
    for name in ("fltom", *ROOMS):
        shutil.copytree(REPOSITORY / name, Path("source", name), ignore=shutil.ignore_patterns("__pycache__", *ROOMS))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(REPOSITORY / name, "source")
    expected = {
        path.relative_to("source").as_posix() if name == "fltom" else f"fltom/{path.relative_to('source').as_posix()}"
        for name in ("fltom", *ROOMS)
        for path in Path("source", name).rglob("*.*")
    }
    assert python("-m", "build", "--wheel", "--no-isolation", "--outdir", ".", "source").returncode == 0
    (wheel,) = Path().glob("*.whl")
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name} == expected
    assert python("-m", "pip", "install", "--no-deps", "--no-index", "--target", "site", wheel).returncode == 0

    for name in ("callbacks", "configs"):
        Path("work", name).mkdir(parents=True)
        Path("work", name, "__init__.py").write_text("raise SystemExit('this package belongs to the user')")
    options = {"cwd": "work", "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}
    assert str(tmp_path) in python("-c", "import fltom.configs as it; print(it.__file__)", **options).stdout
    result = python(tmp_path / "site/bin/fltom", "federate", *TINY, **options)
    assert result.returncode == 0, result.stderr
    assert summary(Path("work/runs/quickstart/version_0"))["true_positive_rate"] == 1
    result = python(
        "-m", "fltom.fit", "-c", "pretrain.yaml", "--data.corpus", corpus, "--trainer.max_epochs", 1, **options
    )
    assert Path("work/runs/pretrain/version_0/reasoner.safetensors").is_file(), result.stderr


def test_the_demo_shows_fltom_twenty_points_ahead(capsys):
    demo.main()
    shown = capsys.readouterr().out
    fedavg, fltom = map(float, re.search(r"accuracy +([\d.]+)% +([\d.]+)%", shown).groups())
    assert fltom >= fedavg + 20 and "tensorboard --logdir runs/demo" in shown


def test_the_catalogue_lists_every_name_with_its_options_and_defaults():
    rows = dict(re.findall(r"^\| `([^`]+)` \|(.*)$", (REPOSITORY / "docs/catalogue.md").read_text("utf-8"), re.M))
    assert rows.keys() == ATTACKS.keys() | DEFENSES.keys()
    for name, cls in (ATTACKS | DEFENSES).items():
        listed = [
            option if parameter.default is None else f"{option}={str(parameter.default).lower().removesuffix('.0')}"
            for option, parameter in options_of(cls).items()
        ]
        assert re.findall(r"`([^`]+)`", rows[name].split("|")[-2]) == listed, name
