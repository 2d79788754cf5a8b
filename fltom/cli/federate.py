"""`fltom federate`: one federated run."""

import json
from dataclasses import fields
from typing import Any

import yaml
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.cli import LightningArgumentParser

from fltom.attacks import ATTACKS, Attack, Schedule
from fltom.callbacks.federated_round import FederatedRound
from fltom.callbacks.progress import RoundProgress
from fltom.callbacks.record_files import RecordFiles
from fltom.callbacks.run_records import RunRecords
from fltom.callbacks.site_scores import SiteScores
from fltom.cli.base import Command, with_resumed_config
from fltom.cli.checksums import data_digests, reasoner_digests, start_digests
from fltom.cli.names import ATTACK, DEFENSE, name_and_options
from fltom.cli.parser import CONFIG_FLAGS, as_argument, find_config, flags, flat_settings, read_config
from fltom.cli.trainer_flags import check_trainer_flags
from fltom.core.yaml_text import parse_yaml
from fltom.datamodules.federated import DETECTION, FederatedData
from fltom.defenses import Defense
from fltom.defenses.catalogue import DEFENSES
from fltom.lightning_modules.federated import FederatedModule
from fltom.simulation.quirks import Quirk
from fltom.simulation.server_optimizer import ServerOptimizer

KINDS = {"attack": ATTACK, "defense": DEFENSE}


def split_names(args: list[str]) -> tuple[list[str], dict[str, dict[str, Any]]]:
    """Take the attack and the defense out of the flags and config files: the rest, and those two, resolved."""
    names = {"attack": "none", "defense": "fltom"}
    from_files: dict[str, dict[str, Any]] = {key: {} for key in KINDS}
    from_flags: dict[str, dict[str, Any]] = {key: {} for key in KINDS}

    def take(key: str, value: Any, options: dict[str, dict[str, Any]]) -> None:
        noun, _, option = key.partition(".")
        option = option.removeprefix("init_args.")
        name, given = name_and_options({option: value} if option else value)
        if name is not None and not KINDS[noun].same(name, names[noun]):
            names[noun], from_files[noun] = name, {}  # a file's options were for the one that it named
        options[noun] |= given

    rest = []
    for flag, value in flags(args):
        noun, _, option = flag.removeprefix("--").partition(".")
        if flag in CONFIG_FLAGS and value:
            config = read_config(find_config(value))
            for key in [key for key in config if str(key).partition(".")[0] in KINDS]:
                if config[key] is None and key in KINDS:
                    raise ValueError(f"{value} has an empty `{key}:`; name one, or remove the line")
                take(key, config.pop(key), from_files)
            rest += [f"--config={yaml.safe_dump(config)}"] if config else []
        elif noun in KINDS and option == "help":
            rest += as_argument(flag, value and KINDS[noun].resolve(value)["class_path"])
        elif noun in KINDS:
            if value is None:
                raise ValueError(f"{flag} needs a value")
            take(flag[2:], parse_yaml(value, flag) if option or value.startswith("{") else value, from_flags)
        else:
            rest += as_argument(flag, value)
    return rest, {key: KINDS[key].resolve({"name": names[key]} | from_files[key] | from_flags[key]) for key in KINDS}


class Federate(Command):
    """Run federated learning under an attack and a defense. One epoch is one round."""

    name = "federate"

    def __init__(self, args: list[str]) -> None:
        rest, self._resolved = split_names(with_resumed_config(args))
        named = [f"--{key}={json.dumps(value)}" for key, value in self._resolved.items()]
        self._names_network = any(key.startswith("model.network") for key in flat_settings(rest))
        super().__init__(FederatedModule, FederatedData, named + rest, max_epochs=100, devices=1)

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        super().add_arguments_to_parser(parser)
        parser.link_arguments("seed_everything", "model.seed", compute_fn=int)
        for key, base, names, more in (
            ("attack", Attack, ATTACKS, "ls,lie"),
            ("defense", Defense, DEFENSES, "fltom+nnm"),
        ):
            hint = f"One of {', '.join(names)}; several, as in {more}; or a class path. Options are --{key}.NAME."
            parser.add_argument(f"--{key}", type=base, help=hint)
        parser.add_argument("--malicious", type=float, default=0.2, help="The share of the clients who attack.")
        hint = "The clients who attack, in the place of that share: by the names in your files, or else by number."
        parser.add_argument("--attackers", type=list[int | str], default=[], help=hint)
        parser.add_class_arguments(Schedule, "schedule")
        parser.add_class_arguments(ServerOptimizer, "server")
        hint = (
            "How honest clients differ, as in '[{share: 0.2, epochs: 5}, {share: 0.5, bits: 8}]'. See docs/clients.md."
        )
        parser.add_argument("--quirks", type=list[Quirk], default=[], help=hint)
        parser.link_arguments("quirks", "data.quirks")

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        self.choose_network()
        return super().instantiate_trainer(**kwargs)

    def choose_network(self) -> None:
        if own := self.datamodule.own:  # the run's config says what was really used
            self.config.data.dataset = "own" if self.config.data.dataset == "digits" else self.config.data.dataset
            if not self._names_network and self.model.network_name == "small-cnn":
                self.config.model.network = self.model.network_name = own.task.usual_network

    def settings(self) -> dict[str, Any]:
        settings = super().settings()
        settings["the reasoner's checksum"] = list(reasoner_digests(settings["defense"]))
        settings["the start's checksum"] = start_digests(self.config)
        data = self.config.data
        has_columns = data.label_column is not None
        settings["the data's checksum"] = data_digests(data.dataset, data.root, data.proxy_root, data.task, has_columns)
        return settings

    def defaults(self) -> dict[str, Any]:
        defaults = super().defaults()
        defaults |= {key: kind.defaults(self._resolved[key]) for key, kind in KINDS.items()}
        defaults["quirks"] = [{field.name: field.default for field in fields(Quirk)} for _ in self.config.quirks]
        return defaults

    def prepare(self) -> None:
        made = self.config_init
        check_trainer_flags(made.trainer)
        self.round = FederatedRound(
            attack=made.attack,
            defense=made.defense,
            malicious=made.malicious,
            schedule=made.schedule,
            optimizer=made.server,
            seed=made.seed_everything,
            attackers=made.attackers,
        )
        self.datamodule.clients_named(made.attackers)  # a wrong name is refused before the run gets a folder
        super().prepare()

    def own_callbacks(self) -> list[Callback]:
        self.records = RunRecords(self.round, self.folder)
        has_bar = any(isinstance(callback, ProgressBar) for callback in self.users_callbacks())
        wants_bar = self.config.trainer.enable_progress_bar is not False and not has_bar
        return [
            self.round,
            SiteScores(self.folder),
            self.records,
            RecordFiles(self.round, self.folder),
            *([RoundProgress()] if wants_bar else []),
        ]

    def summary(self) -> dict[str, Any]:
        records = self.records.records
        return records.summary(*self.model.task.scores) | records.lasting(self.round.schedule.stop)


def percent(rate: float | None) -> str:
    return "-" if rate is None else f"{rate:.1%}"


def main(args: list[str]) -> None:
    command = Federate(args)
    if command.trainer.is_global_zero and command.datamodule.dataset == DETECTION:
        print(command.datamodule.tileset)
    command.start()
    if command.trainer.is_global_zero:
        score = command.model.task.score
        summary = command.summary()
        shown = {score: score, "attackers caught": "true_positive_rate", "honest dropped": "false_positive_rate"}
        if summary["attack_success_rate"] is not None:
            shown["backdoor success"] = "attack_success_rate"
        parts = [f"{label} {percent(summary[key])}" for label, key in shown.items()]
        parts[1:1] = [f"{name} {summary[name]:.4g}" for name in ("rmse", "perplexity", "auroc") if summary.get(name)]
        print(", ".join(parts))
        print(f"The run is in {command.folder}")
