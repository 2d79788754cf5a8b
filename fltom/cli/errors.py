"""What a user sees when something goes wrong."""

import logging
import os
import sys
import sysconfig
import threading
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# Lightning's advice on loaders and logging is about ordinary training, and the rest is between libraries.
_NOT_FOR_USERS = (
    ".*does not have many workers",
    "GPU available but not used",  # `collect` always simulates on the CPU, and the other commands only if told to
    ".*is smaller than the logging interval",
    ".*args parameter is intended to run from within Python",
    ".*Checkpoint directory .* exists and is not empty",
    ".*The dirpath has changed from",
    ".*but have no `?val_dataloader",
    ".*`torch.jit.script` is deprecated",
    ".*isinstance.treespec, LeafSpec",
)


def quiet_libraries() -> None:
    for message in _NOT_FOR_USERS:
        warnings.filterwarnings("ignore", message)
    logging.disable(logging.INFO)
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"


def _is_users(file: str) -> bool:
    package, path = Path(__file__).resolve().parent.parent, Path(file).resolve()
    # In a checkout, the Lightning folders lie beside the package, which links to them.
    ours = [package, *(path.resolve() for path in package.iterdir() if path.is_symlink())]
    installed = [Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")]
    return path.is_file() and "site-packages" not in path.parts and not any(map(path.is_relative_to, ours + installed))


def _users_line(error: BaseException | None) -> list[str]:
    """Where the user's own code last ran, on the way to the error or to its causes."""
    found: list[str] = []
    while error is not None:
        own = [frame for frame in traceback.extract_tb(error.__traceback__) if _is_users(frame.filename)]
        found = [f"{frame.filename}, line {frame.lineno}, in {frame.name}: {frame.line}" for frame in own[-1:]] or found
        error = error.__cause__
    return found


def describe(error: BaseException) -> str:
    """The cause in at most four lines, and the user's own line if one led to it. Otherwise, an error that is not about
    the input says how to see its source.
    """
    lines, place = [line.strip() for line in str(error).splitlines() if line.strip()], _users_line(error)
    if isinstance(error, ValueError | OSError):
        return "\n".join((lines if len(lines) <= 4 else lines[:2] + lines[-2:]) + place)
    return "\n".join([f"{type(error).__name__}: {' '.join(lines[:2])}", *place, "Set FLTOM_TRACEBACK=1 to see where."])


@contextmanager
def plain_errors() -> Iterator[None]:
    """End with the cause and status 1, not with a traceback."""
    quiet_libraries()
    usual = threading.excepthook
    # TensorBoard's writer thread hands a full disk over to the main thread, which reports it.
    threading.excepthook = lambda failure: None if isinstance(failure.exc_value, OSError) else usual(failure)
    try:
        yield
    except Exception as error:
        if os.environ.get("FLTOM_TRACEBACK"):
            raise
        print(f"error: {describe(error)}", file=sys.stderr)
        raise SystemExit(1) from error
