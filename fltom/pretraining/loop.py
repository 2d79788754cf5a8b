"""The closed loop that makes a reasoner from nothing.

Each pass adds runs to one corpus, under the reasoner of the pass before, and trains a new reasoner on all of it. The
first pass plays under an oracle. Every step is a command that can be run alone, and one that is done is skipped.
"""

import math
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from fltom.core.storage import write_whole

MOST_PASSES = 3
EARLY_RUNS = 0.75  # of an equal share. The last pass, whose runs are played under the best reasoner, collects the rest
EARLY_EPOCHS = 0.2  # of the last pass's. An earlier reasoner only has to make the kind of mistakes that the last will
EARLY = ["--model.undetectable=0"]  # its training is too short to learn anything by heart
BINARY = ["--model.classes=2", "--model.lr=0.0005", "--trainer.max_epochs=1", "--trainer.check_val_every_n_epoch=1"]


def _run(module: str, *args: str, **variables: str) -> None:
    print(f"python -m {module} {' '.join(args)}", flush=True)
    if status := subprocess.run([sys.executable, "-m", module, *args], env=os.environ | variables).returncode:
        raise ValueError(f"that step ended with status {status}; the same command goes on from it")


@dataclass(frozen=True, kw_only=True)
class Loop:
    """
    Attributes:
        out: The folder of the corpus, the passes and the results.
        collect: The arguments of `fltom collect`, and `fit` those of `python -m fltom.fit`.
        runs: How many the corpus is to have in the end, and likewise `detection_runs`.
        epochs: Those of the last pass.
    """

    out: Path
    collect: list[str]
    fit: list[str]
    runs: int
    detection_runs: int
    epochs: int
    passes: int

    def run(self) -> list[Path]:
        """The files of the reasoner with five intentions, and of the one with two."""
        if not 1 <= self.passes <= MOST_PASSES:
            raise ValueError(f"passes must be from 1 to {MOST_PASSES}, not {self.passes}")
        reasoner = None
        for number in range(1, self.passes + 1):
            is_last = number == self.passes
            self._collect(1 if is_last else EARLY_RUNS * number / self.passes, reasoner)
            epochs = self.epochs if is_last else math.ceil(EARLY_EPOCHS * self.epochs)
            length = [f"--trainer.max_epochs={epochs}", f"--trainer.check_val_every_n_epoch={epochs}"]
            reasoner = self._fitted("zero-shot", length) if is_last else self._fitted(f"pass-{number}", length + EARLY)
        assert reasoner is not None
        return [reasoner, self._fitted("zero-shot-binary", [f"--model.weights={reasoner}", *BINARY])]

    def _collect(self, share: float, reasoner: Path | None) -> None:
        sizes = [f"--runs={round(share * self.runs)}", f"--detection.runs={round(share * self.detection_runs)}"]
        places = [f"--out={self.out / 'corpus'}", f"--reasoner={reasoner or 'null'}"]
        # It needs no GPU, and with one in sight each of its processes would have to import torch again.
        _run("fltom", "collect", *self.collect, *sizes, *places, CUDA_VISIBLE_DEVICES="")

    def _fitted(self, name: str, args: list[str]) -> Path:
        result, folder = self.out / f"{name}.safetensors", self.out / name

        def newest(file: str) -> Path | None:
            return max(folder.glob(f"version_*/{file}"), key=lambda path: path.stat().st_mtime, default=None)

        if not result.exists():
            resume = [f"--ckpt_path={checkpoint}"] if (checkpoint := newest("last.ckpt")) else []
            places = [f"--data.corpus={self.out / 'corpus'}", f"--trainer.default_root_dir={folder}"]
            _run("fltom.fit", *self.fit, *args, *places, *resume)
            write_whole(result, Path(newest("reasoner.safetensors") or "").read_bytes())
        return result
