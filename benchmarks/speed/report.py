"""The benchmark's results as tables."""

from pathlib import Path
from statistics import median

from tables import markdown


def _table(titles: list[str], *rows: list[str]) -> str:
    return markdown(titles, rows)


def write_report(results: dict[str, list[float]], page: Path) -> None:
    typical = {name: median(values) for name, values in results.items()}

    def against_bare(name: str, network: str) -> str:
        seconds = typical.get(name)
        return f"{seconds:.3f} s ({seconds / typical[f'{network}/bare']:.2f} x)" if seconds else "not run"

    def fedavg(network: str) -> list[str]:
        return [against_bare(f"{network}/{who}", network) for who in ("bare", "ours", "ByzFL", "Flower")]

    def rule(name: str) -> list[str]:
        times = [typical.get(f"{name}/{who}") for who in ("ours", "ByzFL", "Flower")]
        lead = min(filter(None, times[1:])) / times[0]
        shown = [f"{seconds:.2f} s" if seconds else "" for seconds in times]
        return [name, *shown, f"{lead:.1f} x", f"{typical[f'{name}/ours/memory']:.1%}"]

    def screening(case: str, uploads: str) -> list[str]:
        seconds, *sizes = (
            typical[f"screening/{case}/{measure}"] for measure in ("seconds", "extra", "peak", "with aggregate")
        )
        return [uploads, f"{seconds:.2f} s", *(f"{size / 1e9:.2f} GB" for size in sizes)]

    few, many, resident = typical["verdicts/30"], typical["verdicts/300"], results["crowd/resident"]
    share, bare_share = (few / typical[f"small-cnn/{who}"] for who in ("ours", "bare"))
    crowd = ", ".join(f"{median(resident[round - 10 : round]) / 1e9:.2f}" for round in (20, 60, 100))
    tables = [
        _table(
            ["A round", "Bare loop", "Ours", "ByzFL", "Flower"],
            ["FedAvg, small CNN", *fedavg("small-cnn")],
            ["FedAvg, MLP", *fedavg("mlp")],
            [
                "FLToM, small CNN; the peers with Multi-Krum",
                "",
                *(against_bare(contender, "small-cnn") for contender in ("fltom", "robust/ByzFL", "robust/Flower")),
            ],
        ),
        _table(
            ["Rule on 30 x 5M floats", "Ours", "ByzFL", "Flower", "Our lead", "Our extra memory, of the input"],
            ["A plain mean", f"{typical['mean/ours']:.2f} s", "", "", "", ""],
            *map(rule, ("Multi-Krum", "NNM", "median", "trimmed mean")),
        ),
        _table(
            ["`screen` in the library", "Time", "Memory beyond the uploads", "The process's peak", "With `aggregate`"],
            screening("memory", "20 x 25M parameters"),
            screening("files", "The same, from files"),
            *(screening(str(clients), f"{clients:,} x 34,000") for clients in (30, 300, 3000)),
        ),
        _table(
            ["Work", "Cost"],
            [
                "Verdicts for 30 clients",
                f"{few * 1e3:.1f} ms: {share:.1%} of our FedAvg round, {bare_share:.1%} of the bare",
            ],
            ["Verdicts for 300 clients", f"{many * 1e3:.0f} ms: {many / few:.1f} x that"],
            ["One client's claim", f"{typical['claim'] * 1e3:.0f} ms"],
            ["1,000 clients, 100 a round, 100 rounds", f"{typical['crowd/peak'] / 1e9:.2f} GB at the peak"],
            ["The same, in the ten rounds up to 20, 60 and 100", f"{crowd} GB"],
            *(
                [f"1,000 clients in groups of four: `{call}`", f"{typical[f'groups/{call}']:.2f} s"]
                for call in ("screen_beliefs", "aggregate_groups")
            ),
            ["ResNet-34, 30 clients", f"{typical['resnet34/peak'] / 1e9:.2f} GB at the peak"],
            *(
                [f"`{key.removeprefix('start/')}`", f"{typical[key]:.2f} s"]
                for key in typical
                if key.startswith("start/")
            ),
        ),
    ]
    page.write_text("\n\n".join(tables) + "\n", "utf-8")
    print(*tables, sep="\n\n")
