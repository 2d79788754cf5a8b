"""The checksums of the user's files that decide a run's result, for a resume and for a sweep's reuse of runs."""

import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from fltom.cli.names import DEFENSE
from fltom.datamodules.federated import DETECTION
from fltom.datamodules.own.formats import digest, is_own
from fltom.reasoner.store import reasoner_path, successors
from fltom.tasks.detection import require_extra


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def reasoner_names(defense: dict[str, Any]) -> Iterator[str | None]:
    """Each reasoner that a resolved defense uses."""
    options = defense.get("init_args", {})
    for stage in options.get("stages", []):
        yield from reasoner_names(stage)
    if defense["class_path"] == DEFENSE.resolve("fltom")["class_path"]:
        yield options.get("reasoner")


def reasoner_digests(defense: dict[str, Any]) -> Iterator[str]:
    return (_digest(reasoner_path(name)) for name in reasoner_names(defense))


def succeeding_digests() -> dict[str, str]:
    """A run under a shipped reasoner that has since been replaced goes on under its successor."""
    return {_digest(old): _digest(new) for old, new in successors().items()}


def start_digests(settings: Mapping[str, Any]) -> list[str]:
    """Of those among `model.network` and `model.weights` that are files."""
    names = [settings.get("model.network"), settings.get("model.weights")]
    paths = [Path(name).expanduser() for name in names if isinstance(name, str)]
    return [_digest(path) for path in paths if path.is_file()]


def data_digests(dataset: str | None, root: str, proxy_root: str | None, task: Any, has_columns: bool) -> list[str]:
    own = is_own(dataset, root, task, has_columns or None)
    found = [digest(Path(root).expanduser(), has_columns)] if own else []
    found += [digest(Path(proxy_root).expanduser())] if proxy_root else []
    if dataset == DETECTION:
        require_extra()
        from fltom.datamodules.detection.folders import read_collection

        found.append(read_collection(Path(root).expanduser()).digest)
    return found
