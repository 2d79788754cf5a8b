"""Seven clients with BatchNorm, which two processes cannot share evenly."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import TINY, exported, federate, python, same_state, summary, table

ARGS = ["--attack", "ls", "--model.network", "batchnorm-cnn", "--trainer.accelerator", "cpu"]
TWO = ["-m", "fltom.federate", *TINY, *ARGS, "--trainer.default_root_dir", "two"]


STATEFUL = ["--model.lasting_momentum", "true", "--server.optimizer", "fedavgm", "--trainer.max_epochs", 4]
# Six join late, so that clients change ranks, and in the first round one rank has none.
STATEFUL += ["--quirks", "[{share: 0.86, joins: 2}, {share: 0.3, dropout: 0.5, top_k: 0.5}]"]


def assert_agrees_with_one_process(*more):
    one, (two,) = federate(*ARGS, *more), Path("two").iterdir()
    same_state(exported(two), exported(one), atol=1e-6)
    assert table(two / "verdicts.csv") == table(one / "verdicts.csv")
    assert summary(two)["accuracy"] == pytest.approx(summary(one)["accuracy"])


def test_two_processes_agree_with_one():
    result = python(*TWO, "--trainer.devices", 2, *STATEFUL)
    assert result.returncode == 0, result.stderr
    assert_agrees_with_one_process(*STATEFUL)


@pytest.mark.parametrize("launcher", [pytest.param("torchrun", marks=pytest.mark.exhaustive), "slurm"])
def test_two_nodes_on_loopback_agree_with_one_process(launcher):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])

    def node(rank):
        environment, start = os.environ | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}, []
        if launcher == "torchrun":
            start = ["-m", "torch.distributed.run", "--nnodes=2", f"--node-rank={rank}", "--master-addr=127.0.0.1"]
            start += [f"--master-port={port}"]
        else:  # what srun sets
            slurm = {"NTASKS": 2, "NNODES": 2, "PROCID": rank, "NODEID": rank, "LOCALID": 0, "JOB_NAME": "test"}
            slurm |= {"NTASKS_PER_NODE": 1}
            environment |= {f"SLURM_{name}": str(value) for name, value in slurm.items()}
        command = [sys.executable, *start, *TWO, "--trainer.num_nodes", "2"]
        return subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)

    nodes = [node(0), node(1)]
    try:
        for process in nodes:
            errors = process.communicate(timeout=200)[1]
            assert process.returncode == 0, errors
    finally:
        for process in nodes:
            process.kill()
    assert_agrees_with_one_process()


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="there are not two GPUs")
def test_two_gpus_agree_with_the_cpu():
    result = python(*TWO, "--trainer.devices", 2, "--trainer.accelerator", "gpu")
    assert result.returncode == 0, result.stderr
    same_state(exported(next(Path("two").iterdir())), exported(federate(*ARGS)), atol=1e-2)
