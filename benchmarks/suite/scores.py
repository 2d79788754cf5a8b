"""From the suite's runs to its two numbers. All figures are in points or percent."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from tables import markdown

from fltom.report.metrics import SCORES

Run = Mapping[str, str]  # a row of a sweep's table


def _percent(run: Run, *columns: str) -> float:
    """From the first of these columns that the run has. A run with none, such as one that diverged, has 0."""
    return next((100 * float(run[column]) for column in columns if run.get(column)), 0.0)


def _loss(run: Run, yardstick: Run) -> float:
    """Points of the task's score; or of a backdoor's success, if that is more."""
    lost = min(100.0, _percent(yardstick, *SCORES) - _percent(run, *SCORES))  # R² has no floor
    if not run.get("attack_success_rate"):
        return lost
    return max(lost, _percent(run, "attack_success_rate") - _percent(yardstick, "attack_success_rate"))


class Result(NamedTuple):
    """One case. The yardstick is `oracle`, or `fedavg` if nobody attacks."""

    federation: str
    attack: str | None
    yardstick: float
    undefended_loss: float
    loss: float
    caught: float
    dropped: float

    @classmethod
    def of(cls, federation: str, attack: str | None, runs: Mapping[str, Run], defense: str) -> "Result":
        yardstick, filtered = runs["oracle" if attack else "fedavg"], runs[defense]
        losses = (_loss(run, yardstick) for run in (runs["fedavg"], filtered))
        rates = (_percent(filtered, rate) for rate in ("true_positive_rate", "false_positive_rate"))
        return cls(federation, attack, _percent(yardstick, *SCORES), *losses, *rates)

    @property
    def harm(self) -> float:
        """Of a clean case: the points lost, plus the percentage of uploads that was dropped. The best is 0."""
        return max(0.0, self.loss) + self.dropped

    @property
    def defense(self) -> float:
        """Of an attacked case: the balanced accuracy of the verdicts, less the points lost. The best is 100."""
        return (self.caught + 100 - self.dropped) / 2 - max(0.0, self.loss)


def _numbers(title: str, results: Sequence[Result]) -> list[str]:
    harm = fmean(result.harm for result in results if not result.attack)
    defenses = [result.defense for result in results if result.attack]
    return [title, f"{harm:.2f}", f"{fmean(defenses):.1f}" if defenses else ""]


def page(results: Sequence[tuple[Result, Result]]) -> str:
    """Each case has its result with the weights, and from beliefs alone."""
    with_weights, from_beliefs = zip(*results, strict=True)
    numbers = [_numbers("With the weights", with_weights), _numbers("From beliefs alone", from_beliefs)]
    titles = ["Federation", "Attack", "Yardstick", "`fedavg` loses", "`fltom` loses", "Caught", "Dropped"]
    titles += ["From beliefs: loses", "Caught", "Dropped"]
    rows = []
    for whole, alone in results:
        figures = [f"{figure:z.1f}" for figure in (*whole[2:], alone.loss, alone.caught, alone.dropped)]
        if not whole.attack:
            figures[1] = figures[3] = figures[6] = ""
        rows.append([whole.federation, whole.attack or "none", *figures])
    return f"{markdown(['FLToM', 'Harm', 'Defense'], numbers)}\n\n{markdown(titles, rows)}\n"
