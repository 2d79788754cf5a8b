"""`fltom sweep`: a grid of federated runs in parallel processes, and one table."""

import hashlib
import json
import math
import re
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from tqdm import tqdm

from fltom.cli import arguments
from fltom.cli.checksums import data_digests, reasoner_digests, start_digests
from fltom.cli.errors import describe
from fltom.cli.federate import KINDS, Federate, split_names
from fltom.cli.parser import find_config, flat_settings, import_from_working_folder, read_yaml
from fltom.cli.workers import cores, in_parallel
from fltom.core import checks
from fltom.core.storage import write_whole
from fltom.datamodules.federated import DETECTION
from fltom.sweep.code import own_code, users_code
from fltom.sweep.grid import Cell, cells, device_numbers, label, shard
from fltom.sweep.table import Job, set_other_table_aside, write_table
from fltom.tasks.models import hub
from fltom.tasks.models.own import find

TABLE_UPDATES = 100  # in a sweep, at most. Each reads every cell's folder
_SET_BY_SWEEP = ("trainer.default_root_dir", "trainer.devices", "ckpt_path")


def _users_files(args: list[str], data: Callable[..., list[str]]) -> list[Any]:
    given = flat_settings(args)
    network = given.get("model.network.class_path") or given.get("model.network") or ""
    own = given.get("data.dataset") != DETECTION and "." in network and not network.startswith(hub.PREFIX)
    places = given.get("data.dataset"), given.get("data.root", "data"), given.get("data.proxy_root")
    found = data(*places, given.get("data.task"), given.get("data.label_column") is not None)
    return [*start_digests(given), *found, users_code(find(network)) if own else None]


def _identity(args: list[str], data: Callable[..., list[str]]) -> Any:
    """All that decides a run's result: its settings, the code, the reasoner's weights and the user's files."""
    try:
        rest, named = split_names(args)
        members = [
            KINDS[key].find(member["class_path"])
            for key, spec in named.items()
            for member in spec["init_args"].get(KINDS[key].members, [spec])
        ]
        weights = list(reasoner_digests(named["defense"]))
        return [sorted(rest), named, own_code(), list(map(users_code, members)), weights, _users_files(rest, data)]
    except Exception:
        return args  # the run itself will fail, and say why


def _job(cell: Cell, config: Path | None, out: Path, data: Callable[..., list[str]]) -> Job:
    args = [f"--config={config}"] if config else []
    flags = sorted(cell.items(), key=lambda pair: pair[0] != "config")  # a config would overrule the flags before it
    args += [f"--{flag}={value if isinstance(value, str) else json.dumps(value)}" for flag, value in flags]
    digest = hashlib.sha256(json.dumps(_identity(args, data), sort_keys=True).encode()).hexdigest()[:12]
    words = " ".join(str(label(cell[key])) for key in KINDS if key in cell)[:60]
    seed = f"seed {cell['seed_everything']}" if "seed_everything" in cell else ""  # TensorBoard shows this name
    name = re.sub(r"[^\w.+]+", "-", f"{words} {seed} {digest}", flags=re.ASCII)
    return Job(cell, args, out / "runs" / name.lstrip("-."))


def _run(job: Job, slot: int, gpus: list[int]) -> None:
    job.folder.mkdir(parents=True, exist_ok=True)
    with FileLock(job.folder / ".lock"):  # another sweep may have the same cell
        if job.status == "done":
            return
        job.error_file.unlink(missing_ok=True)
        args = [*job.args, f"--trainer.default_root_dir={job.folder}", "--trainer.enable_progress_bar=false"]
        args += ["--trainer.accelerator=gpu", f"--trainer.devices=[{gpus[slot]}]"] if gpus else ["--trainer.devices=1"]
        checkpoint = job.newest("last.ckpt")
        Federate([*args, f"--ckpt_path={checkpoint}"] if checkpoint else args).start()


def _dry_run(jobs: list[Job]) -> None:
    for job in jobs:
        print(f"{job.status:8}{job}")
        try:
            split_names(job.args)
        except ValueError as error:
            print(f"{'':8}will fail: {describe(error)}")
    print(f"{len(jobs)} cells, {sum(job.status != 'done' for job in jobs)} to run")


def _jobs(grid: Sequence[Cell], config: Path | None, out: Path) -> list[Job]:
    if taken := [flag for cell in grid for flag in cell if flag in _SET_BY_SWEEP]:
        raise ValueError(f"{taken[0]} cannot be in a grid: the sweep sets it, from --out and --devices")
    import_from_working_folder()
    read_once = cache(data_digests)
    return [_job(cell, config, out, read_once) for cell in grid]


def _shard_of(jobs: Sequence[Job], part: str) -> list[Job]:
    distinct = list({job.folder: job for job in jobs}.values())
    return [distinct[position] for position in shard(part, len(distinct))]


def play(
    grid: Sequence[Cell],
    out: Path,
    *,
    config: Path | None = None,
    part: str = "0/1",
    workers: int | None = None,
    devices: str | None = None,
) -> list[Job]:
    """Run the cells of a shard that are not done, write `out/results.csv`, and return that shard's jobs."""
    jobs = _jobs(grid, config, out)
    own = _shard_of(jobs, part)
    gpus = device_numbers(devices) if devices else []
    workers = len(gpus) or (cores() if workers is None else checks.at_least("--workers", 1, workers))
    if gpus and max(gpus) >= torch.cuda.device_count():
        raise ValueError(f"--devices names GPU {max(gpus)}, and this machine has {torch.cuda.device_count()}")

    out.mkdir(parents=True, exist_ok=True)
    if other_table := set_other_table_aside(out, jobs):
        print(f"{out} holds results of other settings or code. Their table is now {other_table}")
    write_table(out, jobs)
    waiting = [job for job in own if job.status != "done"]
    print(f"{len(own)} cells, {len(waiting)} to run")
    threads = max(1, torch.get_num_threads() // workers)
    with tqdm(total=len(own), initial=len(own) - len(waiting), unit="cell", desc="Sweep", smoothing=0) as progress:
        for ended, (job, error) in enumerate(in_parallel(partial(_run, gpus=gpus), waiting, workers, threads), 1):
            if error:
                job.folder.mkdir(parents=True, exist_ok=True)
                write_whole(job.error_file, error)
            if ended % math.ceil(len(jobs) / TABLE_UPDATES) == 0 or ended == len(waiting):
                write_table(out, jobs)
            progress.update()
    print(f"The table is in {out / 'results.csv'}")
    for job in own:
        if job.status == "failed":
            print(f"failed: {job}: {job.outcome(out)['error']}")
    return own


def main(args: list[str]) -> None:
    options = arguments.sweep().parse_args(args)
    file, out = find_config(options.file), options.out.expanduser()
    sweep = read_yaml(file)
    config = find_config(str(sweep["config"]), beside=file) if sweep.get("config") else None
    if options.dry_run:
        return _dry_run(_shard_of(_jobs(cells(sweep), config, out), options.shard))
    own = play(cells(sweep), out, config=config, part=options.shard, workers=options.workers, devices=options.devices)
    if failed := sum(job.status == "failed" for job in own):
        raise ValueError(f"{failed} of {len(own)} cells failed; the same command tries them again")
