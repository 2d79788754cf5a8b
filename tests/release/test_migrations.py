"""What is migrated and what is not, and that nothing else knows of the old forms."""

import re
from pathlib import Path

import pytest
import yaml
from helpers import REPOSITORY
from releases import RELEASES, folder_of

from fltom.cli import run
from fltom.cli.parser import read_config
from fltom.migrations.checkpoints import comparable_settings

FOOLSGOLD = {"class_path": "fltom.defenses.reputation.FoolsGold"}
MAY_KNOW_THE_PAST = ("fltom/migrations/", "fltom/reasoner/store.py")
SIGNS_OF_THE_PAST = [
    *RELEASES,
    r"\bversion[ _]\d",  # as in a comment on version 1, or a function for it
    r"version[\"'\])]* *(==|!=|<|>|<=|>=) *\d",
    r"version[\"'\])]* *(<|<=) *[A-Z]",
    r"(earlier|older|last|previous) release",
]


def read(config):
    Path("given.yaml").write_text(yaml.safe_dump(config))
    return read_config(Path("given.yaml"))


def stored_config():
    return yaml.safe_load((folder_of("7aee0fa") / "foolsgold/version_0/config.yaml").read_text())


def test_a_users_own_config_is_left_as_it_is():
    trainer = {"max_epochs": 3, "log_every_n_steps": 5, "detect_anomaly": True}
    own = {"seed_everything": 1, "trainer": trainer, "model": {"lr": 0.1}, "data": {"clients": 5}, "defense": FOOLSGOLD}
    assert read(own) == own


def test_a_stored_config_that_says_its_version_is_left_as_it_is():
    assert read(stored_config() | {"format_version": 2}) == stored_config()


def test_each_stage_of_a_stored_chain_is_migrated_and_keeps_the_options_that_it_has():
    stages = [{"class_path": "fltom.defenses.outliers.AlignIns"}, FOOLSGOLD | {"init_args": {"layers": "last"}}]
    chain = {"class_path": "fltom.defenses.chain.Chain", "init_args": {"stages": stages}}
    migrated = read(stored_config() | {"defense": chain})["defense"]["init_args"]["stages"]
    assert [stage["init_args"] for stage in migrated] == [{"weighted": False}, {"layers": "last", "divide": "weights"}]


def test_a_config_of_a_later_release_is_refused_by_name():
    with pytest.raises(ValueError, match=r"given\.yaml has format version 3"):
        read(stored_config() | {"format_version": 3})


@pytest.mark.parametrize("command", ["federate", "fit"])
def test_a_printed_config_says_its_version(command, capsys):
    with pytest.raises(SystemExit):
        run(command, ["--print_config"])
    assert yaml.safe_load(capsys.readouterr().out)["format_version"] == 2


def test_an_option_that_a_checkpoint_lacks_counts_as_its_default():
    stored = {"data.columns.count": 1, "data.columns.0": "id"}
    given = stored | {"data.encoding": "cp1252"}
    defaults = {"data.columns": None, "data.encoding": None, "trainer.max_epochs": 100}
    assert comparable_settings(stored, given, defaults, {}) == stored | {"data.encoding": None}
    as_a_list = stored | {"data.encoding.count": 1, "data.encoding.0": "cp1252"}
    assert comparable_settings(stored, as_a_list, defaults, {}) == stored | {"data.encoding": None}


@pytest.mark.parametrize(
    ("stored", "migrated"),
    [
        ({"root": "elsewhere"}, {"root": "data", "task": None}),
        ({"root": "sites.csv", "label_column": "code"}, {"root": "sites.csv", "task": "classification"}),
        ({"root": "codes.npz"}, {"root": "codes.npz", "task": "classification"}),
    ],
)
def test_a_stored_config_says_of_its_data_what_was_taken_for_granted(stored, migrated):
    Path("data.json").write_text('{"classes": [10, 20, 30]}')
    config = stored_config()
    config["data"] |= {"dataset": "digits"} | stored
    assert migrated.items() <= read(config)["data"].items()
    named = {"data.task": "classification"}
    assert comparable_settings({"data.task": None}, named, {}, {}) == named


def test_no_other_source_line_names_a_release_or_branches_on_an_old_version():
    sign = re.compile("|".join(SIGNS_OF_THE_PAST), re.IGNORECASE)
    rooms = ("fltom", "callbacks", "configs", "datamodules", "lightning_modules")
    paths = {path.resolve() for room in rooms for path in (REPOSITORY / room).rglob("*")}
    sources = [path.relative_to(REPOSITORY.resolve()) for path in paths if path.suffix in (".py", ".yaml")]
    found = [
        f"{source}: {line.strip()}"
        for source in sources
        if not source.as_posix().startswith(MAY_KNOW_THE_PAST)
        for line in (REPOSITORY / source).read_text("utf-8").splitlines()
        if sign.search(line)
    ]
    assert len(sources) > 200 and found == []
