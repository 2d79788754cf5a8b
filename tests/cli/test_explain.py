from pathlib import Path

import numpy as np
import pytest
from helpers import federate, table
from PIL import Image

from fltom.callbacks import record_files
from fltom.cli import run


def explain(folder, client, round, *flags):
    run("explain", [str(folder), "--client", str(client), "--round", str(round), *flags])


def test_a_verdict_from_before_a_resume_is_drawn(capsys):
    first = federate("--attack", "rnp", "--defense", "fltom+nnm")
    folder = federate(
        "--attack", "rnp", "--defense", "fltom+nnm", "--ckpt_path", first / "last.ckpt", "--trainer.max_epochs", 3
    )
    client = next(row["client"] for row in table(folder / "verdicts.csv") if row["truth"] != "benign")
    explain(folder.parent, client, 2)
    assert f"In round 2, client {client} was flagged" in capsys.readouterr().out
    assert Image.open(folder / f"client-{client}-round-2.png").size == (1100, 890)


@pytest.mark.parametrize("shape", [(5,), (8, 8, 4)])
def test_own_data_gives_names_and_must_be_the_runs_own(shape, capsys):
    x, rows = np.random.default_rng(0).random((240, *shape), "float32"), np.arange(240)
    labels = {"y": rows % 2, "clients": np.array(["St Mary", "Ankara", "Lyon"])[rows % 3]}
    np.savez("own.npz", x=x, **labels)
    np.savez("edited.npz", x=x[::-1], **labels)
    own = ["--data.dataset", "classification", "--data.root", "own.npz", "--data.clients", 3, "--data.proxy", 20]
    folder = federate(*own, "--model.network", "mlp", "--defense", "fltom")
    explain(folder, "St Mary", 2, "--out", "why.pdf")
    assert "client 2 (St Mary) " in capsys.readouterr().out and Path("why.pdf").read_bytes().startswith(b"%PDF")
    with pytest.raises(SystemExit):
        explain(folder, 2, 2, "--data.root", "edited.npz")
    assert "no longer gives the proxy" in capsys.readouterr().err and not list(folder.glob("*.png"))


def test_the_oldest_rounds_make_way(monkeypatch, capsys):
    size = (federate("--defense", "fltom", root="measured") / "cases/2.safetensors").stat().st_size
    monkeypatch.setattr(record_files, "MOST_BYTES", 2.5 * size)
    folder = federate("--defense", "fltom", "--trainer.max_epochs", 4)
    for client, round, message in ((0, 1, "rounds 3 to 4"), (99, 4, "did not screen client 99")):
        with pytest.raises(SystemExit):
            explain(folder, client, round)
        assert message in capsys.readouterr().err


def test_another_defense_keeps_nothing(capsys):
    with pytest.raises(SystemExit):
        explain(federate("--defense", "median"), 0, 1)
    assert "only the defense fltom" in capsys.readouterr().err
