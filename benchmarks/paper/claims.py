"""Prints the paper's claims beside the results of `make reproduce`. Usage: claims.py FOLDER"""

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import torch
from paper import convergence
from paper.figure_4 import share_left
from paper.non_iid import with_equal_runs
from tables import Row, finished, markdown, percents

from fltom.belief.definition import PROBES, Belief
from fltom.tasks.models.classifiers import MODELS

Finding = tuple[str, bool]  # our figures, and whether the claim holds
TIE = 0.5  # points
BINARY = "fltom(reasoner=zero-shot-binary)"
ON_BELIEFS = ["fedknn(compare=beliefs)", "inferguard(compare=beliefs)"]
BASELINES = "fedavg multi-krum afa bucketing nnm sdea fedknn random-init inferguard fltrust siren arc".split()  # noqa: SIM905
FALSE_CLAIMS = ["rnb", "mib", "+rn", "+mi", "+km"]
NOISY_LIE, TRUTHFUL_RNP = "lie(noise=0.5)", "rnp(claims=honest)"
PROXIES = dict.fromkeys(["data.proxy", "data.proxy_noise", "data.proxy_dataset"], "")


class NotRun(Exception):
    pass


class Sweep:
    def __init__(self, folder: Path) -> None:
        self.rows: list[Row] = finished(str(folder / "results.csv")) if (folder / "results.csv").exists() else []

    def run(self, attack: str, defense: str, **setting: str) -> Row:
        wanted = {"attack": attack, "defense": defense, "malicious": "", **setting}
        for row in self.rows:
            if all(row.get(key, "") == value for key, value in wanted.items()):
                return row
        raise NotRun

    def figure(self, attack: str, defense: str, column: str = "accuracy", **setting: str) -> float:
        """In percent, or in seconds."""
        return float(self.run(attack, defense, **setting)[column]) * (1 if column.startswith("seconds") else 100)

    def leads(self, attack: str, rivals: Sequence[str], own: str = "fltom", by: float = -TIE) -> Finding:
        figures = {name: self.figure(attack, name) for name in rivals}
        ours, best = self.figure(attack, own), max(figures, key=figures.__getitem__)
        return f"{ours:.1f}; `{best}` {figures[best]:.1f}", ours - figures[best] >= by


def _faster(sweep: Sweep, own: str, rival: str) -> Finding:
    ours, theirs = (sweep.figure("lie", name, "seconds_per_round") for name in (own, rival))
    return f"{ours:.2f} s against {theirs:.2f} s", ours < theirs


def _bytes() -> Finding:
    belief = len(Belief(torch.zeros(PROBES, 10), 0).to_bytes())
    update = sum(tensor.nbytes for tensor in MODELS["cifar-resnet34"]((3, 32, 32), 10).state_dict().values())
    shown = f"{belief:,} bytes, {belief / update:.4%} of {update / 1e6:.0f} MB; the proxy is {1200 * 3072 / 1e6:.1f} MB"
    return shown, belief / update < 5.5e-5


def _backdoor(sweep: Sweep, attack: str) -> Finding:
    ours, best = (sweep.figure(attack, name, "attack_success_rate") for name in (BINARY, "oracle"))
    return f"it works on {ours:.1f}%; under `oracle` {best:.1f}%", ours <= best + 5


def _proxy(sweep: Sweep, flag: str, value: str, allowed: float) -> Finding:
    gaps = [
        sweep.figure(attack, "fltom", **PROXIES | {flag: value}) - sweep.figure(attack, "fltom", **PROXIES)
        for attack in ("rnp", "rnb")
    ]
    return ", ".join(f"{gap:+z.1f}" for gap in gaps), min(gaps) >= -allowed


def _caught_in_a_majority(sweep: Sweep, attack: str) -> Finding:
    rates = [sweep.figure(attack, "fltom", "true_positive_rate", malicious=share) for share in ("0.6", "0.7")]
    return "{:.0f}% at 60%, {:.0f}% at 70%".format(*rates), min(rates) > 80


def _left(sweep: Sweep, attack: str) -> Finding:
    left = share_left(sweep.run(attack, "fltom", malicious="0.4"))
    return f"40% becomes {left:.1%}", left < 0.05


def _bound() -> Finding:
    outcomes = [
        convergence.descend(count, name) for count in convergence.ATTACKERS for name in convergence.DISTURBANCES
    ]
    worst = max(outcome.mean / outcome.proved for outcome in outcomes)
    return f"at most {worst:.1%} of the bound", worst <= 1


def claims(folder: Path) -> Iterator[tuple[str, str, str, Callable[[], Finding]]]:
    """The source, the claim, the paper's figures, and the way to ours."""
    sweep = Sweep(folder / "table-1")
    for own, rival, paper in [
        ("fltom", "sdea", "21 s against 135 s"),
        ("fltom", "nnm", "21 s against 66 s"),
        ("fltom+nnm", "nnm", "53 s against 66 s"),
    ]:
        yield "Table 1", f"A round of `{own}` is shorter than of `{rival}`", paper, partial(_faster, sweep, own, rival)
    yield "C.1.3", "A belief adds 0.005% to a ResNet-34", "4 KB on 83 MB; the proxy is 10 MB", _bytes

    sweep, rivals = Sweep(folder / "table-2"), ["fedavg", "multi-krum", "fedknn", "inferguard"]
    for attack, paper in [("lie", "67.8; 66.1"), ("rnb", "59.6; 59.0"), ("ls", "53.4; 53.4")]:
        others = ON_BELIEFS if attack == "rnb" else rivals
        yield "Table 2", f"IID: FLToM is best under `{attack}`", paper, partial(sweep.leads, attack, others)
    averaging = partial(sweep.leads, "rnp", [*rivals[1:], "fltom"], "fedavg")
    yield "Table 2", "IID: `fedavg` is best under `rnp`", "64.5; 59.6", averaging

    sweep, rivals = Sweep(folder / "table-3"), ["fltrust", "siren", "sdea"]
    for attack, paper in [("rnp", "62.1; 61.1"), ("lie", "58.1; 57.9"), ("ls", "56.3; 54.0")]:
        yield "Table 3", f"Roles swap: FLToM is best under `{attack}`", paper, partial(sweep.leads, attack, rivals)

    sweep = Sweep(folder / "table-4")
    for attack, paper in [("badnets", "63.0; 58.4"), ("blended", "59.8; 53.0"), ("dba", "63.9; 56.9")]:
        ahead = partial(sweep.leads, attack, ["fedavg"], BINARY, TIE)
        yield "Table 4", f"Two-class FLToM beats `fedavg` under `{attack}`", paper, ahead
        yield "C.5.2", f"It neutralises `{attack}`", "No figure", partial(_backdoor, sweep, attack)

    sweep = Sweep(folder / "table-5")
    close = partial(sweep.leads, "none", ["fedavg"], by=-1)
    yield "Table 5", "ViT: FLToM is within a point of `fedavg` with no attack", "81.6; 82.3", close
    for attack, paper in [("rnp", "78.6; 67.3"), ("ls", "71.3; 63.4"), ("lie", "75.8; 71.5")]:
        ahead = partial(sweep.leads, attack, ["fedavg"], by=TIE)
        yield "Table 5", f"ViT: FLToM beats `fedavg` under `{attack}`", paper, ahead

    sweep = Sweep(folder / "table-6")
    for proxy, flag, value, allowed, paper in [
        ("of 300", "data.proxy", "300", 1, "-0.6, -0.2"),
        ("of 4,800", "data.proxy", "4800", 1, "+0.3, 0.0"),
        ("with noise", "data.proxy_noise", "0.1", 5, "-4.3, -0.9"),
        ("from another data set", "data.proxy_dataset", "fashion-mnist", 3, "-2.8, -0.5"),
    ]:
        claim = f"A proxy {proxy} costs at most {allowed} under `rnp` and `rnb`"
        yield "Table 6", claim, paper, partial(_proxy, sweep, flag, value, allowed)

    sweep = Sweep(folder / "table-7")
    for attack, paper in [("ms", "67.6; 66.4"), ("rnb", "73.3; 67.4")]:
        ahead = partial(sweep.leads, attack, [BINARY], by=TIE)
        yield "Table 7", f"Five intentions beat two under `{attack}`", paper, ahead

    sweep = Sweep(folder / "figure-4")
    for attack in ("rnp", TRUTHFUL_RNP):
        yield (
            "Figure 4",
            f"It catches `{attack}` from a majority",
            "Over 80%",
            partial(_caught_in_a_majority, sweep, attack),
        )
    for attack in ("rnp", "ls", "lie", NOISY_LIE):
        claim = f"Few `{attack}` attackers are left after filtering"
        yield "Figure 4", claim, "35% becomes under 5%", partial(_left, sweep, attack)

    sweep = Sweep(folder / "non-iid")
    sweep.rows = with_equal_runs(sweep.rows)
    for attack in ("rnp", "mip", "ls", "lre", "lie", "ms", *FALSE_CLAIMS):
        claim = f"Non-IID: FLToM is best under `{attack}`"
        rivals = BASELINES + ON_BELIEFS * (attack in FALSE_CLAIMS)
        yield "B.3, B.4", claim, "In the main paper", partial(sweep.leads, attack, rivals)
    yield "A.3, D", "The mean's error is bounded for any share of attackers", "A proof", _bound


def harder_forms(folder: Path) -> str:
    """FLToM's two rates against each form of the attacks whose plain form is easy to spot."""
    names = {"table-2": "IID", "table-3": "Roles swap", "table-5": "ViT", "non-iid": "Non-IID"}
    rates = {
        (f"`{row['attack']}`" + ", alone" * bool(row["malicious"]), name): " / ".join(
            percents(row, "true_positive_rate", "false_positive_rate")
        )
        for name in names
        for row in Sweep(folder / name).rows
        if row["defense"] == "fltom" and row["attack"].partition("(")[0] in ("rnp", "lie", "ms")
    }
    forms = sorted({form for form, _ in rates}, key=lambda form: form.replace("`", ""))
    rows = [[form, *(rates.get((form, name), "") for name in names)] for form in forms]
    return markdown(["Attack", *names.values()], rows)


def main(folder: Path) -> None:
    rows = []
    for *stated, find in claims(folder):
        try:
            ours, holds = find()
            rows.append([*stated, ours, "Holds" if holds else "Does not hold"])
        except NotRun:
            rows.append([*stated, "", "Not run"])
    print(markdown(["Source", "Claim", "The paper", "Ours", "Verdict"], rows), harder_forms(folder), sep="\n\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
