"""The federation's data: each client's share, the server's proxy, and the test set."""

import math
import warnings
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

import torch
from lightning import LightningDataModule

from fltom.core import checks
from fltom.core.limits import check_memory
from fltom.core.seeds import stream
from fltom.datamodules.clients import deal_samples, with_quirks
from fltom.datamodules.detection.division import Skew, deal, set_aside, split_rows
from fltom.datamodules.detection.tiling import Tiling
from fltom.datamodules.loaders import Batches, sample_cohort, scored_batches
from fltom.datamodules.own.dataset import OwnData
from fltom.datamodules.own.formats import OWN, is_own
from fltom.datamodules.own.listing import Column, Mark, Reading, TaskName
from fltom.datamodules.partition import Split, load_splits, only
from fltom.datamodules.proxies import borrowed_proxy, read_foreign_proxy
from fltom.datamodules.sources import SOURCES
from fltom.simulation.quirks import Quirk, assign
from fltom.simulation.rounds import Client
from fltom.tasks.base import Task
from fltom.tasks.classification import Classification
from fltom.tasks.detection import require_extra
from fltom.tasks.samples import Samples

if TYPE_CHECKING:
    from fltom.datamodules.detection.tileset import TileSet

DETECTION = "detection"
MOST_CLIENTS = 1_000_000  # in all; a round has a lower limit
_USUAL_ROOT = "data"
_ALPHAS: dict[float | str, float] = {"iid": math.inf, math.inf: math.inf, "sorted": 0.0}


class FederatedData(LightningDataModule):
    """A data set divided among clients. One batch is one round: this rank's share of the sampled clients."""

    task: Task
    shards: list[Samples]
    proxy_inputs: torch.Tensor
    trusted_samples: Samples
    test: Samples
    shares_root = False  # with other data sets, as the tasks of a corpus do

    def __init__(
        self,
        *,
        dataset: str = "digits",
        root: str = _USUAL_ROOT,
        download: bool = False,
        official_split: bool = False,
        task: TaskName | None = None,
        inputs: Literal["auto", "raw"] = "auto",
        label_column: Column | list[Column] | None = None,
        label_threshold: float | None = None,
        client_column: Column | None = None,
        ignore_columns: Column | list[Column] | None = None,
        header: bool | None = None,
        encoding: str | None = None,
        separator: str | None = None,
        decimal: Mark | None = None,
        sheet: int | str | None = None,
        sequence_length: int | None = None,
        min_samples: int | None = None,
        clients: int | None = None,
        alpha: float | Literal["iid", "sorted"] = 0.5,
        sybils: int = 0,
        clients_per_round: int | None = None,
        proxy: int | None = None,
        proxy_root: str | None = None,
        proxy_dataset: str | None = None,
        proxy_noise: float = 0.0,
        trusted: int | None = None,
        shape: tuple[int, int, int] = (3, 32, 32),
        tiles: Tiling = Tiling(),  # noqa: B008 (it is frozen)
        classes: Literal["vdzs"] | list[str] | None = None,
        skew: Skew = "class",
        quirks: list[Quirk] | None = None,
        seed: int = 0,
    ) -> None:
        """
        Args:
            dataset: digits, mnist, fashion-mnist or cifar10; detection, for your own boxes; or own, for other files.
            root: The folder that holds the data set's files, or your table, text or .npz file. Digits needs none.
            download: Fetch the official files if they are missing.
            official_split: Train and test on the makers' own splits, as published figures do, in the place of 5:1:1.
            task: What is learned from your own files, if not one class for each sample. Text and masks settle it.
            inputs: With raw, those of an .npz file reach the model as they are, as token ids and time series must.
            label_column: A table's column to predict, by name or by position from 1; or several.
            label_threshold: A label above this number becomes 1, and any other 0.
            client_column: The column that names each row's client.
            ignore_columns: Columns that are no inputs, such as an id.
            header: Whether a table's first full row names its columns. By default it does, unless it holds data.
            encoding: That of text files which are not UTF-8 or UTF-16: by default cp1252, as on Western Windows.
            separator: The character between a table's cells, or tab. By default it is found for each file.
            decimal: The decimal mark of a table's numbers. The other mark then sets thousands apart.
            sheet: A workbook's sheet, by name or by position from 1: by default the one with the label's column.
            sequence_length: The characters in a sample of text: by default 64.
            min_samples: Leave out the clients whom your files give fewer samples.
            clients: How many clients there are: by default 30; for your own files 10, or as many as the files name.
            alpha: The Dirichlet parameter of the label skew, smaller for more skew; iid; or sorted, for equal parts of
                the samples in the order of their labels.
            sybils: This many of the clients, the first to be made attackers, only copy random samples of the others'.
            clients_per_round: Sample this many clients each round. By default all take part.
            proxy: How many unlabelled inputs the server has: by default 1,200, or 5% of a smaller split; 120 tiles.
            proxy_root: Take them from this folder of images or .npz file, and not from the training split.
            proxy_dataset: Take them from this other built-in data set, under the same root.
            proxy_noise: Add Gaussian noise of this spread to them. Pixels go from 0 to 1.
            trusted: How many labelled samples it has, for rules that need them: by default up to 100 of the proxy.
            shape: For classification, the channels (1 or 3), height and width that image files are brought to.
            tiles: For detection, how images are cut.
            classes: The classes to keep, of a built-in data set or of boxes, where the others become ignored regions;
                or vdzs for the paper's 16.
            skew: For detection, clients differ by their mix of classes, as alpha says, or each holds whole scenes.
            quirks: How the clients differ.
            seed: Decides the proxy, the partition and the sampling.
        """
        super().__init__()
        if dataset not in (*SOURCES, *OWN, DETECTION):
            hint = f"; for your own files, give --data.task {dataset}" if dataset in get_args(TaskName) else ""
            raise ValueError(f"unknown data set {dataset!r}; choose from {', '.join(SOURCES)}, own, {DETECTION}{hint}")
        reading = Reading(
            task=task,
            inputs=inputs,
            label_column=label_column,
            label_threshold=label_threshold,
            client_column=client_column,
            ignore_columns=ignore_columns,
            header=header,
            encoding=encoding,
            separator=separator,
            decimal=decimal,
            sheet=sheet,
            sequence_length=sequence_length,
            min_samples=min_samples,
        )
        if is_own(dataset, root, task, label_column):
            dataset = OWN[0]
        else:
            reading.allow(f"{dataset}; it is for your own files")
        if dataset != DETECTION and (skew != "class" or tiles != Tiling()):
            raise ValueError(f"data.tiles and data.skew are for detection, and not for {dataset}")
        if dataset in OWN and classes is not None:
            raise ValueError(f"data.classes is for detection and the built-in data sets, and not for {dataset}")
        if official_split and not (dataset in SOURCES and SOURCES[dataset].official_test):
            offered = ", ".join(name for name, source in SOURCES.items() if source.official_test)
            raise ValueError(f"data.official_split is for {offered}, and not for {dataset}")
        self.official_split = official_split
        self._labels = SOURCES[dataset].labels_of(classes) if dataset in SOURCES else []
        self.tiling, self.kept_classes, self.skew = tiles, classes, skew
        self.dataset, self.root, self.download, self.seed = dataset, Path(root).expanduser(), download, seed
        if shape[0] not in (1, 3) or min(shape[1:]) < 8:
            raise ValueError(f"data.shape is 1 or 3 channels, then a height and a width of at least 8, not {shape}")
        if dataset == DETECTION and (proxy_root or proxy_noise):
            raise ValueError("data.proxy_root and proxy_noise are for classifiers: a detector's proxy is data.root's")
        if proxy_dataset and (proxy_root or proxy_dataset == dataset or not {dataset, proxy_dataset} <= set(SOURCES)):
            raise ValueError(
                f"data.dataset and data.proxy_dataset must be two of {', '.join(SOURCES)}, with no data.proxy_root"
            )
        self.proxy_dataset, self.proxy_noise = proxy_dataset, checks.finite("data.proxy_noise", proxy_noise, lowest=0)
        self.proxy_root = Path(proxy_root).expanduser() if proxy_root else None
        self.own = OwnData(self.root, tuple(shape), reading) if dataset in OWN else None
        named = len(self.own.clients) if self.own else 0
        if named and clients not in (None, named):
            raise ValueError(f"{root} is divided among {named} clients, so data.clients cannot be {clients}")
        clients = (named or (10 if self.own else 30)) if clients is None else clients
        self.clients = checks.at_least("data.clients", 1, clients)
        if clients > MOST_CLIENTS:
            raise ValueError(f"data.clients can be at most {MOST_CLIENTS:,}, not {clients:,}")
        self.alpha = _ALPHAS[alpha] if alpha in _ALPHAS else checks.positive("data.alpha", float(alpha))
        self.quirks, self.sybils = assign(quirks or [], clients, seed), checks.at_least("data.sybils", 0, sybils)
        if sybils >= clients:
            raise ValueError(f"data.sybils must be fewer than the {clients} clients, not {sybils}")
        dealt = sybils or any(quirk.size_spread or quirk.sole_class for quirk in self.quirks)
        if dealt and (named or dataset == DETECTION):
            raise ValueError(f"sybils, size_spread and sole_class deal out single samples, and {root} comes in groups")
        if named and alpha != 0.5:
            warnings.warn(f"data.alpha has no effect, as {root} is divided among clients", stacklevel=1)
        self.clients_per_round = clients if clients_per_round is None else clients_per_round
        if not 1 <= self.clients_per_round <= clients:
            raise ValueError(f"data.clients_per_round must be from 1 to {clients}, not {clients_per_round}")
        self._proxy = None if proxy is None else checks.at_least("data.proxy", 1, proxy)
        self._trusted = None if trusted is None else checks.at_least("data.trusted", 0, trusted)

    def prepare_data(self) -> None:
        if self.download and self.dataset not in SOURCES:
            raise ValueError(f"FLToM downloads no {self.dataset} data: point --data.root at your own")
        for name in filter(None, (self.dataset, self.proxy_dataset)):
            if self.download and SOURCES[name].find(self.root) is None:
                SOURCES[name].download(self.root)

    def load(self) -> tuple[Task, Samples, Samples]:
        """The task, the training split and the test split."""
        train, test = self._splits("train", "test")
        return (
            self.own.task if self.own else Classification(tuple(train.inputs.shape[1:]), len(self._labels)),
            train,
            test,
        )

    def _splits(self, *names: Split) -> list[Samples]:
        if self.own:
            return [self.own.splits[name] for name in names]
        splits = load_splits(self.dataset, self.root, *names, official=self.official_split)
        return [only(split, self._labels) for split in splits] if self.kept_classes else splits

    def description(self) -> dict[str, Any] | None:
        """The names that a run's numbers stand for, where the user gave any."""
        if self.dataset == DETECTION:
            return {"classes": self.tileset.collection.names}
        return self.own.description() if self.own else None

    @property
    def client_names(self) -> list[str]:
        """Those that the user's files give, if any."""
        return list(map(str, self.own.clients)) if self.own else []

    def clients_named(self, given: Iterable[int | str]) -> list[int]:
        """The ids of the clients with these names; or with these numbers, where the files name none."""
        names = self.client_names or list(map(str, range(self.clients)))
        if unknown := [name for name in map(str, given) if name not in names]:
            known = ", ".join(names) if len(names) <= 10 else f"{names[0]} to {names[-1]}"
            raise ValueError(f"there is no client {unknown[0]!r}; there are {known}")
        return list(dict.fromkeys(names.index(str(name)) for name in given))

    def class_names(self) -> list[str]:
        """Those of the probes' classes, if they have any. A regression has two for each output."""
        source = SOURCES.get(self.dataset)
        built_in = [source.classes[label] for label in self._labels] if source else []
        names = list(map(str, (self.description() or {}).get("classes") or built_in))
        return (
            [f"{side} {name}" for name in names for side in ("low", "high")]
            if self.task.name == "regression"
            else names
        )

    @cached_property
    def tileset(self) -> "TileSet":
        require_extra()
        from fltom.datamodules.detection.tileset import TileSet

        return TileSet(self.root, self.tiling, self.kept_classes)

    def pretraining_samples(self) -> Samples:
        if self.official_split:
            raise ValueError("data.official_split leaves no samples for model.head_start")
        if self.dataset == DETECTION:
            return self.tileset.samples[split_rows(self.tileset.scenes)["pretrain"]]
        return self._splits("pretrain")[0]

    def setup(self, stage: str) -> None:
        if hasattr(self, "shards"):
            return
        if self.dataset == DETECTION:
            rows = split_rows(self.tileset.scenes)
            self.divide_tiles(rows["train"])
            self.test = self.tileset.samples[rows["test"]]
            return
        root_is_unread = self.dataset == "digits" and not (self.proxy_dataset or self.shares_root)
        if root_is_unread and self.root != Path(_USUAL_ROOT):
            raise ValueError(
                f"data.root is {self.root}, and digits reads no files: give --data.dataset own, detection, or the "
                "name of the data set that is there"
            )
        self.task, train, self.test = self.load()
        self._divide(train)

    def _divide(self, train: Samples) -> None:
        proxy, trusted = self._servers_share(max(1, min(1200, len(train) // 20)))
        taken, anchors = trusted if self.proxy_root else max(proxy, trusted), len(self.own.anchors) if self.own else 0
        if taken + anchors >= len(train):
            raise ValueError(f"data.proxy and data.trusted must be below the {len(train) - anchors} training samples")
        drawn = anchors + torch.randperm(len(train) - anchors, generator=stream(self.seed, "proxy"))
        self.proxy_inputs, self.trusted_samples = self._proxy_or(train.inputs[drawn[:proxy]]), train[drawn[:trusted]]
        if self.proxy_noise and self.task.vocabulary:
            raise ValueError("data.proxy_noise cannot be added to token ids")
        if self.proxy_noise:
            noise = torch.randn(self.proxy_inputs.shape, generator=stream(self.seed, "proxy noise"))
            self.proxy_inputs = self.proxy_inputs + self.proxy_noise * noise
        rest = torch.cat([drawn[taken:], torch.arange(anchors)])
        if self.own and self.own.clients:
            owned = [self.own.owners[train.ids[rest]] == client for client in range(self.clients)]
        else:
            copies = self.sybils / (self.clients - self.sybils)
            needed = copies * (train.inputs.nbytes + train.targets.nbytes)
            check_memory(f"the samples of {self.sybils:,} sybils", needed, torch.device("cpu"), "lower data.sybils")
            labels = self.task.main_classes(train.targets[rest])
            owned = deal_samples(labels, self.quirks, self.alpha, self.sybils, self.seed)
        self._hand_out(train[rest[own]] for own in owned)

    def _hand_out(self, shards: Iterable[Samples]) -> None:
        self.shards = [
            with_quirks(shard, self.quirks[client], self.task, stream(self.seed, "quirks", client))
            for client, shard in enumerate(shards)
        ]

    def _proxy_or(self, usual: torch.Tensor) -> torch.Tensor:
        """The inputs of `proxy_root` or `proxy_dataset`, if either is given."""
        if self.proxy_root and self.own:
            return self.own.foreign_proxy(self.proxy_root, self._proxy or 1200, self.seed)
        if self.proxy_root:
            return read_foreign_proxy(self.proxy_root, self.task.shape, self._proxy or 1200, self.seed)
        if self.proxy_dataset:
            return borrowed_proxy(self.proxy_dataset, self.root, self.task.shape, len(usual), self.seed)
        return usual

    def _servers_share(self, usual: int) -> tuple[int, int]:
        proxy = self._proxy or usual
        return proxy, min(100, proxy) if self._trusted is None else self._trusted

    def divide_tiles(self, rows: torch.Tensor) -> None:
        """Give these tiles to the server and the clients."""
        tiles = self.tileset
        from fltom.tasks.detection.task import Detection

        self.task = Detection(self.tiling.size, tiles.collection.names)
        proxy, trusted = self._servers_share(max(1, min(120, len(rows) // 8)))
        servers, rest = (rows[part] for part in set_aside(tiles.images[rows], max(proxy, trusted), self.seed))
        groups, targets = (
            (tiles.scenes[rest], None) if self.skew == "scene" else (tiles.images[rest], tiles.targets[rest])
        )
        owned = deal(groups, targets, self.clients, self.alpha, self.seed)
        held = tiles.samples[servers].decoded()
        self.proxy_inputs, self.trusted_samples = held.inputs[:proxy], held[:trusted]
        self._hand_out(tiles.samples[rest[own]] for own in owned)

    def cohort(self, round: int) -> list[int]:
        """The ids of the clients who take part in a round."""
        return sample_cohort(self.quirks, self.clients_per_round, round, self.seed)

    def train_dataloader(self) -> Batches:
        trainer = self.trainer
        assert trainer is not None
        if trainer.world_size > self.clients_per_round:
            raise ValueError(
                f"{trainer.world_size} processes are too many for {self.clients_per_round} clients a round"
            )
        for round in {
            1,
            *(quirk.leaves for quirk in self.quirks if quirk.leaves and quirk.leaves <= (trainer.max_epochs or 0)),
        }:
            self.cohort(round)  # one without clients is refused before the first
        self.shards = [shard.to(trainer.strategy.root_device) for shard in self.shards]

        def own_clients(_: int) -> list[Client]:
            blocks = torch.tensor(self.cohort(trainer.current_epoch + 1)).tensor_split(trainer.world_size)
            return [Client(id, self.shards[id]) for id in blocks[trainer.global_rank].tolist()]

        return Batches(1, own_clients)

    def val_dataloader(self) -> Batches:
        trainer = self.trainer
        assert trainer is not None
        return scored_batches(self.test, self.task, trainer)

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch  # it is there already
