"""Runs the app on a real Flower deployment on this machine: one SuperLink, and a SuperNode for each site.

It prints one JSON line for each round. It needs Linux or macOS.
"""

import argparse
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

ATTACKERS = 2  # the last sites
QUIET = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1", "RAY_USAGE_STATS_ENABLED": "0"}


def write_data(folder: Path, sites: int) -> None:
    """The server gets the test set, everyone the proxy, and each site a share of each class by Dirichlet(1)."""
    random = np.random.default_rng(101)
    x, y = load_digits(return_X_y=True)
    x, (test, proxy, rest) = (x / 16).astype(np.float32), np.split(random.permutation(len(y)), [400, 600])
    np.savez(folder / "test.npz", x=x[test], y=y[test])
    np.savez(folder / "proxy.npz", x=x[proxy])
    shares = random.dirichlet(np.ones(sites), 10)
    owners = np.array([random.choice(sites, p=shares[label]) for label in y[rest]])
    for site in range(sites):
        np.savez(folder / f"{site}.npz", x=x[rest[owners == site]], y=y[rest[owners == site]])


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def kill(process: subprocess.Popen[str]) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def deploy(options: argparse.Namespace, folder: Path, running: ExitStack) -> None:
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | QUIET | {"FLWR_HOME": str(folder), "PATH": path, "OMP_NUM_THREADS": "1"}
    log = running.enter_context((folder / "services.log").open("w"))

    def start(*command: object, output: object = log, home: Path = folder) -> subprocess.Popen[str]:
        process = subprocess.Popen(
            list(map(str, command)),
            env=environment | {"FLWR_HOME": str(home), "PYTHONUNBUFFERED": "1"},
            stdout=output,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        running.callback(kill, process)
        return process

    sites = options.sites - ATTACKERS * (options.attack == "absent")
    port, *ports = free_ports(1 + sites)
    (folder / "config.toml").write_text(f'[superlink.here]\naddress = "127.0.0.1:{port}"\ninsecure = true\n')
    link = start("flower-superlink", "--insecure", "--disable-runtime-dependency-installation", "--port", port)
    while link.poll() is None:
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            break
        time.sleep(0.2)
    nodes = []
    for site, own in enumerate(ports):
        attack = options.attack if site >= options.sites - ATTACKERS else "none"
        if options.secure and attack != "none" and site == options.sites - 1:
            attack = "lie"
        config = f"folder='{folder}' site={site} attack='{attack}'"
        flags = ["--insecure", "--superlink", f"127.0.0.1:{port}", "--port", own, "--node-config", config]
        nodes.append(start("flower-supernode", *flags, home=folder / f"node-{site}"))
    config = f"folder='{folder}' nodes={sites} rounds={options.rounds} timeout={options.timeout}"
    config += f" defend={json.dumps(not options.unwrapped)}"
    app = Path(__file__).parent.with_name("flower_secure" if options.secure else "flower")
    run = start("flwr", "run", app, "here", "--stream", "-c", config, output=subprocess.PIPE)
    # Behind secure aggregation the node dies in mid-round: it has sent its belief, and the sums are about to begin.
    cue = "Secure aggregation commencing" if options.secure else "[ROUND"
    current_round = 0
    for line in run.stdout:
        print(line, end="", file=sys.stderr, flush=True)
        if begun := re.search(r"\[ROUND (\d+)", line):
            current_round = int(begun[1])
        if current_round == options.kill_in and cue in line and nodes[0].poll() is None:
            kill(nodes[0])
            print("The node of site 0 is killed.", file=sys.stderr, flush=True)
    if not (folder / "result.json").exists():
        sys.exit(f"the run failed:\n{(folder / 'services.log').read_text()[-4000:]}")
    for round in json.loads((folder / "result.json").read_text()):
        print(json.dumps(round))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--attack", choices=["none", "shift", "scale", "absent"], default="scale", help="of two sites")
    parser.add_argument("--unwrapped", action="store_true", help="plain FedAvg, without FLToM")
    parser.add_argument("--secure", action="store_true", help="the app of flower_secure, where one attacker lies")
    parser.add_argument("--sites", type=int, default=7)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--timeout", type=int, default=60, help="seconds to wait for a round's replies")
    parser.add_argument("--kill-in", type=int, metavar="ROUND", help="kill an honest node in this round")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))  # so that the services are stopped too
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        write_data(Path(scratch), arguments.sites)
        deploy(arguments, Path(scratch), stack)
