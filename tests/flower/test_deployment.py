import json
import subprocess
import sys

from helpers import REPOSITORY, isolated


def test_a_real_deployment_trains_under_attack_and_outlives_a_node():
    flags = ["--sites", "6", "--attack", "scale", "--rounds", "2", "--kill-in", "2", "--timeout", "100"]
    command = [*isolated(), sys.executable, REPOSITORY / "examples/flower/deploy.py", *flags]
    result = subprocess.run(["timeout", "400", *command], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    start, first, second = map(json.loads, result.stdout.splitlines())
    assert [(metrics["fltom-admitted"], metrics["fltom-rejected"]) for metrics in (first, second)] == [(4, 2), (3, 2)]
    assert second["accuracy"] > start["accuracy"] + 0.4
