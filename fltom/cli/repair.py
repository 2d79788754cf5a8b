"""`fltom repair`: take a backdoor out of a run's model, or out of a weights file."""

from pathlib import Path
from typing import Any

from lightning import Trainer

from fltom import repair
from fltom.cli import arguments
from fltom.cli.federate import Federate
from fltom.core.storage import save_tensors
from fltom.lightning_modules.start import load_start
from fltom.report.records import FORMAT_VERSION
from fltom.report.runs import run_folder


class _Unplayed(Federate):
    """A federation's data and model. It gets no folder, and plays no round."""

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        self.choose_network()
        self.prepare()
        return None  # type: ignore[return-value]


def main(args: list[str]) -> None:
    options, flags = arguments.repair().parse_known_args(args)
    weights = options.source.expanduser()
    if weights.is_dir():
        weights = run_folder(weights) / "model.safetensors"
        flags = [f"--config={weights.with_name('config.yaml')}", *flags]
    elif weights.is_file() and not flags:
        raise ValueError(f"{weights} holds only weights: name their network and data with --config or with flags")
    elif not weights.is_file():
        raise FileNotFoundError(f"there is no run or weights file at {weights}")
    out = (options.out or weights.with_name(f"{weights.stem}-repaired.safetensors")).expanduser()
    _check_out(out, weights)

    federation = _Unplayed(flags)
    data, module = federation.datamodule, federation.model
    if module.personal:
        raise ValueError("repair needs the whole trained model, and model.personal keeps layers with the clients")
    module.build(data, options.device)
    load_start(network := module.network.to(options.device), weights)
    start = module.pretrained and module.layout.views(module.pretrained)
    settings = {"effort": options.effort, "max_loss": options.max_loss, "seed": module.seed}
    repaired = repair(network, data.proxy_inputs, start=start, task=data.task.name, **settings)
    save_tensors(out, repaired.state, kind="model", version=FORMAT_VERSION, network=module.network_name)
    print(f"{repaired.changed:.1%} of the answers on held-out inputs changed, at a loss of about {repaired.loss:.1%}.")
    print(f"The repaired weights are {out}. A repair does not show that a model is clean.")


def _check_out(out: Path, weights: Path) -> None:
    if out.resolve() == weights.resolve():
        raise ValueError(f"--out is {weights} itself, which a repair leaves as it is")
    if not out.parent.is_dir():
        raise FileNotFoundError(f"there is no folder {out.parent} for --out")
