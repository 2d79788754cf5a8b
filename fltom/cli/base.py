"""What `federate` and `fit` share: a LightningCLI with a folder of its own for each run, and a checked resume."""

import itertools
import json
from pathlib import Path
from typing import Any

import torch
import yaml
from lightning import Callback, LightningDataModule, LightningModule, Trainer
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.utilities import rank_zero_only

from fltom.callbacks.checkpoints import LastCheckpoint, WholeCheckpoints
from fltom.callbacks.provenance import Provenance
from fltom.callbacks.tracking import Tracking, flat
from fltom.cli.checksums import succeeding_digests
from fltom.cli.parser import CONFIG_FLAGS, Parser, flags, import_from_working_folder
from fltom.core import checks
from fltom.core.storage import write_whole
from fltom.migrations import configs

# These say where things are and how fast they go, and may differ when a run is resumed.
_FREE: tuple[str, ...] = ("format_version", "trainer", "ckpt_path", "model.execution")
_FREE += tuple(f"data.{key}" for key in ("root", "proxy_root", "download", "corpus", "workers"))


def new_folder(root: Path) -> Path:
    """Make the next `version_N` under the root. Runs that start at the same moment get one each."""
    root.mkdir(parents=True, exist_ok=True)
    numbers = [path.name.removeprefix("version_") for path in root.glob("version_*")]
    for number in itertools.count(max((int(text) + 1 for text in numbers if text.isdigit()), default=0)):
        try:
            (root / f"version_{number}").mkdir()
        except FileExistsError:
            continue
        break
    return root / f"version_{number}"


def with_resumed_config(args: list[str]) -> list[str]:
    """With a checkpoint and no config, start from the config that lies beside the checkpoint."""
    given = dict(flags(args))
    if (checkpoint := given.get("--ckpt_path")) and not given.keys() & CONFIG_FLAGS:
        config = Path(checkpoint).with_name("config.yaml")
        return [f"--config={config}", *args] if config.is_file() else args
    return args


class Command(LightningCLI):
    """Parses and instantiates when it is made; `start` runs it."""

    name: str

    def __init__(
        self, module: type[LightningModule], data: type[LightningDataModule], args: list[str], **defaults: Any
    ) -> None:
        import_from_working_folder()
        super().__init__(
            module,
            data,
            args=args,
            run=False,
            parser_class=Parser,
            parser_kwargs={"prog": f"fltom {self.name}", "description": self.__doc__},
            trainer_defaults={
                "default_root_dir": f"runs/{self.name}",
                "accelerator": "cuda" if torch.cuda.is_available() else "cpu",  # Apple's GPUs lack float64
                "use_distributed_sampler": False,
                "num_sanity_val_steps": 0,
                "enable_model_summary": False,
                **defaults,
            },
            seed_everything_default=0,
            save_config_callback=None,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--ckpt_path", type=str | None, help="Resume from this checkpoint, into a new folder.")
        hint = "Of the config's format. Every config that a command writes has it, and your own needs none."
        parser.add_argument("--format_version", type=int, choices=[configs.VERSION], default=configs.VERSION, help=hint)
        parser.link_arguments("seed_everything", "data.seed", compute_fn=int)

    def before_instantiate_classes(self) -> None:
        # `true` has become a number only now, after the links were made.
        self.config.seed_everything = int(self.config.seed_everything)
        for group in (self.config.data, self.config.model):
            if "seed" in group:
                group.seed = self.config.seed_everything

    def _without(self, *keys: str) -> dict[str, Any]:
        config = self.config.clone()
        for key in (*keys, "config"):
            config.pop(key, None)
        # By way of JSON, which can write the string enums that some of Lightning's callbacks have as defaults.
        return json.loads(self.parser.dump(config, format="json", skip_unset=False, skip_validation=True))

    def settings(self) -> dict[str, Any]:
        """The settings that decide the result."""
        return self._without(*_FREE)

    def defaults(self) -> dict[str, Any]:
        """The default of each option that this run has, in the shape of its settings."""
        return self.parser.get_defaults().as_dict()

    def prepare(self) -> None:
        """Load the data and check what can be checked."""
        if getattr(rank_zero_only, "rank", 0) == 0:
            self.datamodule.prepare_data()
            self.datamodule.setup("fit")

    def own_callbacks(self) -> list[Callback]:
        """The callbacks that are there whatever `--trainer.callbacks` says."""
        raise NotImplementedError

    def summary(self) -> dict[str, Any]:
        """The final metrics."""
        raise NotImplementedError

    def users_callbacks(self) -> list[Callback]:
        given = self.config_init.trainer.callbacks or []
        return given if isinstance(given, list) else [given]

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        options, provenance = self.config_init.trainer, Provenance(self.name, self.settings())
        if options.use_distributed_sampler:
            raise ValueError("trainer.use_distributed_sampler must be false: the data module deals out the work")
        resumed = self.config.ckpt_path
        done = provenance.check(Path(resumed), self.defaults(), succeeding_digests()) if resumed else 0
        if options.max_epochs is not None and options.max_epochs != -1:
            checks.at_least("trainer.max_epochs", max(1, done), options.max_epochs)
        self.prepare()
        # Bad input has been refused by now, and has left no folder behind. Only rank 0 writes into this one.
        self.folder = root = Path(options.default_root_dir or ".").expanduser()
        if getattr(rank_zero_only, "rank", 0) == 0:
            config = yaml.safe_dump(self._without("ckpt_path"), sort_keys=False)
            self.folder = new_folder(root)
            write_whole(self.folder / "config.yaml", config)
        if options.logger in (None, True):
            kwargs["logger"] = TensorBoardLogger(root, name="", version=self.folder.name, default_hp_metric=False)
        last = [] if options.enable_checkpointing is False else [LastCheckpoint(self.folder)]
        tracked = self._without("format_version", "trainer", "ckpt_path")
        tracked["trainer"] = {"max_epochs": options.max_epochs}
        tracking = Tracking(flat(tracked), self.summary)
        kwargs["callbacks"] = [*self.own_callbacks(), provenance, tracking, *last, *self.users_callbacks()]
        kwargs["plugins"] = options.plugins or [WholeCheckpoints()]
        return super().instantiate_trainer(**kwargs)

    def start(self) -> None:
        self.trainer.fit(self.model, self.datamodule, ckpt_path=self.config.ckpt_path, weights_only=True)
