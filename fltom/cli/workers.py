"""Jobs in parallel processes, of which any may fail or be killed without harm to the rest."""

import atexit
import multiprocessing
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, TypeVar

import psutil
import torch

from fltom.cli.errors import describe, quiet_libraries

Job = TypeVar("Job")


def cores() -> int:
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count() or 1


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _wind_up(failed: bool) -> None:
    """Trackers write out their runs in exit hooks, which a forked process would skip."""
    if wandb := sys.modules.get("wandb"):  # its hook could not tell that the job failed
        wandb.teardown(exit_code=int(failed))
    atexit._run_exitfuncs()


def _attempt(work: Callable[[Any, int], None], job: Any, slot: int, threads: int, folder: Path, answer: Any) -> None:
    threading.Thread(target=_die_with_parent, daemon=True).start()
    os.chdir(folder)
    quiet_libraries()
    torch.set_num_threads(threads)
    atexit._clear()  # those hooks are the fork server's
    failure = None
    try:
        work(job, slot)
    except Exception as error:
        failure = describe(error)
    _wind_up(failed=failure is not None)
    answer.send(failure)


def in_parallel(
    work: Callable[[Job, int], None], jobs: Sequence[Job], workers: int, threads: int = 1
) -> Iterator[tuple[Job, str | None]]:
    """Call `work(job, slot)` for each job in a process of its own. Yield each job as it ends, with its error if any."""
    # A fork server imports torch and Lightning once for all jobs. That wakes CUDA, which does not survive a fork.
    forks = "forkserver" in multiprocessing.get_all_start_methods() and not torch.cuda.is_available()
    context: Any = multiprocessing.get_context("forkserver" if forks else "spawn")
    context.set_forkserver_preload(["fltom.cli.preload"])
    waiting, free = deque(jobs), deque(range(workers))
    running: dict[Any, tuple[Job, int, Any]] = {}
    try:
        while waiting or running:
            while waiting and free:
                job, slot = waiting.popleft(), free.popleft()
                receiver, sender = context.Pipe(duplex=False)
                process = context.Process(target=_attempt, args=(work, job, slot, threads, Path.cwd(), sender))
                process.start()
                sender.close()
                running[receiver] = (job, slot, process)
            for ready in wait(list(running)):
                job, slot, process = running.pop(ready)
                free.append(slot)
                yield job, _outcome(ready, process)
    finally:
        for _, _, process in running.values():
            process.kill()


def _outcome(receiver: Connection | Any, process: Any) -> str | None:
    with receiver:
        try:
            return receiver.recv()
        except EOFError:
            process.join()
            return f"its process died with status {process.exitcode}"
        finally:
            process.join()
