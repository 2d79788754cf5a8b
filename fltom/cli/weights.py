"""`fltom weights`: make a reasoner from nothing."""

from pathlib import Path

from fltom.cli.parser import Parser, find_config, read_yaml, without_data_prefix
from fltom.pretraining.loop import Loop


def weights(
    *,
    out: str = "runs/weights",
    passes: int = 2,
    corpus: str = "corpus.yaml",
    training: str = "pretrain.yaml",
    root: str = "data",
    download: bool = False,
) -> None:
    """Collect and train, in a few passes. Started again, it goes on where it stopped.

    Args:
        out: The folder of the corpus, the passes and the two reasoners.
        passes: From 1 to 3. Each collects about an equal share of the runs.
        corpus: A config of `fltom collect`, which names the number of runs.
        training: A config of `fltom fit`, which names the number of epochs.
        root: The folder that holds the data sets' files. A detector's are in it under the name that the config gives.
        download: Fetch the official files of the built-in data sets, if they are missing.
    """
    corpus_file, training_file = find_config(corpus), find_config(training)
    wanted, epochs = read_yaml(corpus_file), read_yaml(training_file).get("trainer", {}).get("max_epochs")
    if "runs" not in wanted or not epochs:
        raise ValueError(f"{corpus} must name its `runs`, and {training} its `trainer.max_epochs`")
    detection = wanted.get("detection", {})
    collect = [f"--config={corpus_file}", f"--root={root}", f"--download={download}"]
    if "root" in detection:
        collect.append(f"--detection.root={Path(root, Path(detection['root']).name)}")
    loop = Loop(
        out=Path(out).expanduser(),
        collect=collect,
        fit=[f"--config={training_file}"],
        runs=wanted["runs"],
        detection_runs=detection.get("runs", 0),
        epochs=epochs,
        passes=passes,
    )
    print("The reasoners are {} and {}".format(*loop.run()))


def main(args: list[str]) -> None:
    parser = Parser(prog="fltom weights", description="Make a reasoner from nothing.")
    parser.add_function_arguments(weights)
    weights(**parser.parse_args(without_data_prefix(args)).as_dict())
