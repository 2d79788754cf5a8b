"""Four hospitals predict heart disease under NVFlare's simulator, with FLToM as the aggregator.

DATA holds UCI's four `processed.*.data` files. The last line that is printed has the final accuracy.
"""

import argparse
import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from net import Net, load
from nvflare.app_opt.pt.recipes.fedavg import FedAvgRecipe
from nvflare.client.config import TransferType
from nvflare.recipe import SimEnv

from fltom.nvflare import FLToMAggregator


def prepare(data: Path, folder: Path, seed: int) -> list[str]:
    """Write each hospital's training patients, the server's unlabelled proxy and the test set; return the names."""
    files = {file.name.split(".")[1]: file for file in sorted(data.glob("processed.*.data"))}
    if len(files) < 2:
        raise SystemExit(f"{data} must hold UCI's processed.*.data files")
    table = pd.concat({site: pd.read_csv(file, header=None, na_values="?") for site, file in files.items()})
    use = np.random.default_rng(seed).choice(["train", "test", "proxy"], len(table), p=[0.62, 0.3, 0.08])
    features, train = table.iloc[:, :10], use == "train"  # the next three columns are mostly missing
    x = ((features - features[train].mean()) / features[train].std()).fillna(0).to_numpy("float32")
    y, sites = (table[13] > 0).to_numpy("int64"), table.index.get_level_values(0)
    for name, rows in {"test": use == "test", **{site: train & (sites == site) for site in files}}.items():
        np.savez(folder / f"{name}.npz", x=x[rows], y=y[rows])
    np.save(folder / "proxy.npy", x[use == "proxy"])
    return list(files)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--out", type=Path, default=Path("runs/nvflare"), help="a new folder, or one to go on in")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--attacker", help="this hospital, such as hungarian, sends its update times -10")
    parser.add_argument("--absent", help="this one takes no part")
    parser.add_argument("--built-in", action="store_true", help="use NVFlare's own aggregator")
    parser.add_argument("--differences", action="store_true", help="the sites send differences")
    options = parser.parse_args()
    folder, data = options.out.resolve(), options.data.resolve()
    os.chdir(Path(__file__).parent)  # NVFlare finds a script's own imports from there
    folder.mkdir(parents=True, exist_ok=True)
    sites = [site for site in prepare(data, folder, options.seed) if site != options.absent]

    # NVFlare empties its workspace for each job, so what must outlast one lies beside it.
    start = folder / "model.pt"
    if not start.exists():
        torch.manual_seed(options.seed)
        torch.save(Net().state_dict(), start)
    kept = {"state_file": folder / "fltom.db", "log": folder / "audit.jsonl"}
    # The seed makes this demonstration repeatable. A real job leaves it out, and so gets a secret one.
    settings = {"class_names": ["healthy", "diseased"], "seed": options.seed}
    aggregator = FLToMAggregator(Net(), str(folder / "proxy.npy"), kept | settings)
    recipe = FedAvgRecipe(
        name="hospitals",
        model=Net(),
        initial_ckpt=str(start),
        aggregator=None if options.built_in else aggregator,
        min_clients=len(sites),
        num_rounds=options.rounds,
        train_script="client.py",
        train_args=f"--folder {folder} --seed {options.seed} --attacker {options.attacker}",
        params_transfer_type=TransferType.DIFF if options.differences else TransferType.FULL,
    )
    workspace = recipe.execute(SimEnv(clients=sites, workspace_root=str(folder / "workspace"))).get_result()

    model, (inputs, labels) = Net(), load(folder, "test")
    model.load_state_dict(torch.load(next(Path(workspace).rglob("FL_global_model.pt")), weights_only=True)["model"])
    torch.save(model.state_dict(), start)
    print(json.dumps({"accuracy": (model(inputs).argmax(1) == labels).float().mean().item()}))


if __name__ == "__main__":
    main()
