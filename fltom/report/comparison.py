"""The figures that compare runs: over seeds, and against `oracle`."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean, stdev

from fltom.core.intention import Intention
from fltom.report.layout import Layout
from fltom.report.metrics import GAP, SCORES, USUAL, VERDICT_RATES, Metric
from fltom.report.records import PHASES
from fltom.report.runs import Run, grouped
from fltom.report.tables import DASH, Table

_WORST = Metric.named("worst gap")


def _is_oracle(run: Run) -> bool:
    return run.defense.lower() == "oracle"


class Comparison:
    """`cells` holds the runs by row and column, one for each seed."""

    def __init__(self, runs: Sequence[Run], layout: Layout) -> None:
        self.runs, self.layout = runs, layout
        self._alike = grouped(runs, lambda run: (run.setting, run.seed, run.attack.lower() == "none"))
        held = [GAP, *dict.fromkeys(name for run in runs for name in run.summary)]
        held = [name for name in held if name not in ("format_version", "rounds") and self.has(name)]
        if unknown := [name for name in layout.metrics if name not in held]:
            hint = "; gap needs runs of the defense oracle" * (unknown[0] == GAP)
            raise ValueError(f"no run has the metric {unknown[0]!r}; they have {', '.join(held) or 'none'}{hint}")
        layout.check(runs, held)
        self.metrics = [self.metric(name) for name in layout.metrics or USUAL]
        self._down, across = layout.keys(runs)
        self.rows, self.columns = (layout.labels(runs, keys) for keys in (self._down, across))
        self.cells = grouped(runs, lambda run: (layout.label(run, self._down), layout.label(run, across)))
        self.defenses, self.scenarios = self._by(["defense"]), self._by(self._others([*self._down, *across]))
        self._rejecting = {
            run.defense for run in runs if run.screens or any(run.summary.get(name) for name in VERDICT_RATES)
        }

    @staticmethod
    def _others(keys: Sequence[str]) -> list[str]:
        return sorted((key for key in keys if key != "defense"), key=lambda key: key != "attack")

    def _by(self, keys: Sequence[str]) -> dict[str, list[Run]]:
        found = grouped(self.runs, lambda run: self.layout.label(run, keys))
        return {label: found[label] for label in self.layout.labels(self.runs, keys)}

    def metric(self, name: str) -> Metric:
        return Metric.named(name, self.layout.names.get(name))

    def _yardstick(self, run: Run) -> Run | None:
        """`oracle` averages the same clients under every attack, and with no attacker it is `fedavg`."""
        clean = run.attack.lower() == "none"
        names = ("oracle", "fedavg") if clean else ("oracle",)
        alike = self._alike[run.setting, run.seed, clean]
        found = [other for other in alike if other.defense.lower() in names and other.status == "done"]
        return max(found, key=lambda other: other.attack == run.attack, default=None)

    def value(self, run: Run, name: str) -> float | None:
        """As it is stored: a share, and no percentage."""
        if name == _WORST.name:
            return self._worst_gap(run)
        if name != GAP:
            return run.summary.get(name)
        yardstick = self._yardstick(run)
        best = yardstick.summary_beside(run) if yardstick else {}
        shared = [score for score in SCORES if score in run.summary and score in best]
        return run.summary[shared[0]] - best[shared[0]] if shared else None

    def values(self, runs: Sequence[Run], metric: Metric) -> list[float]:
        if metric.name in VERDICT_RATES and not any(map(self.rejects, runs)):
            return []
        return [metric.scale * value for run in runs if (value := self.value(run, metric.name)) is not None]

    def rejects(self, run: Run) -> bool:
        """Whether its defense is a filter, or rejected anyone in any run."""
        return run.defense in self._rejecting

    def shown(self, runs: Sequence[Run], metric: Metric) -> str:
        """The mean and the standard deviation over seeds, or what is missing."""
        values, missing = self.values(runs, metric), [run.status for run in runs if run.status != "done"]
        if not values:
            never = runs and metric.name in VERDICT_RATES and not self.rejects(runs[0])
            return missing[0] if missing else "no oracle" if runs and metric.name == GAP else DASH if never else ""
        text = metric.text(fmean(values)) + (f" ± {metric.text(stdev(values))}" if len(values) > 1 else "")
        return text + (f" ({len(values)} of {len(runs)})" if len(values) < len(runs) else "")

    def has(self, name: str) -> bool:
        runs = (run for run in self.runs if name != GAP or self._yardstick(run) is not run)
        return any(self.value(run, name) is not None for run in runs)

    def seeds(self) -> str:
        """How many there are in a cell, in words."""
        counts = [count for runs in self.cells.values() if (count := sum(run.status == "done" for run in runs))] or [0]
        fewest, most = min(counts), max(counts)
        return "one seed" if most == 1 else f"{most} seeds" if fewest == most else f"{fewest} to {most} seeds"

    def over_seeds(self) -> str:
        seeds = self.seeds()
        return "From one seed." if seeds == "one seed" else f"Mean ± standard deviation over {seeds}."

    def rows_with(self, metric: Metric) -> list[str]:
        """Without those that would be blank, such as of runs that were never scored."""
        filled = {row for (row, _), runs in self.cells.items() if self.shown(runs, metric)}
        return [row for row in self.rows if row in filled]

    def _best(self, rows: Sequence[str], metric: Metric) -> set[tuple[int, int]]:
        """The row and column of each scenario's best defense, and of those that read the same. `oracle` is none."""
        means = {
            (down, across): metric.sign * float(metric.text(fmean(values)))
            for down, row in enumerate(rows)
            for across, column in enumerate(self.columns, 1)
            if (values := self.values(runs := self.cells.get((row, column), []), metric)) and not _is_oracle(runs[0])
        }
        rivals: dict[tuple[str, str], dict[tuple[int, int], float]] = {}
        for (down, across), mean in means.items():
            run = self.cells[rows[down], self.columns[across - 1]][0]
            rivals.setdefault((run.attack, run.setting), {})[down, across] = mean
        return {at for own in rivals.values() if len(own) > 1 for at, mean in own.items() if mean == max(own.values())}

    def table(self, metric: Metric) -> Table:
        labels = self.rows_with(metric)
        rows = [
            [row, *(self.shown(self.cells.get((row, column), []), metric) for column in self.columns)] for row in labels
        ]
        first = self._down[0] if self._down else ""
        corner = self.layout.names.get(first, first.capitalize() if first in ("attack", "defense") else "Setting")
        best, notes = self._best(labels, metric), [self.over_seeds()]
        notes += ["The best defense is in bold, the oracle aside."] * bool(best)
        notes += ["A dash marks a rule that rejects nobody."] * any(DASH in row[1:] for row in rows)
        return Table(metric.stem, metric.title, [corner, *self.columns], rows, " ".join(notes), best)

    def _worst_gap(self, run: Run) -> float | None:
        """The gap; or minus what a backdoor gained on its success under `oracle`, if that is worse."""
        gap, yardstick = self.value(run, GAP), self._yardstick(run)
        if gap is None or yardstick is None or (success := run.summary.get("attack_success_rate")) is None:
            return gap
        has_this_trigger = yardstick.attack == run.attack
        least = yardstick.summary_beside(run).get("attack_success_rate", 0.0) if has_this_trigger else 0.0
        return min(gap, least - success)

    def worst_cases(self) -> Table:
        found = []
        for defense, runs in self.defenses.items():
            own = {
                name: [run for run in alike if run.defense == runs[0].defense] for name, alike in self.scenarios.items()
            }
            gaps = {name: fmean(values) for name, alike in own.items() if (values := self.values(alike, _WORST))}
            if gaps and not _is_oracle(runs[0]):
                worst, met = min(gaps, key=gaps.__getitem__), f"{len(gaps)} of {len(own)}"
                found.append((-gaps[worst], [defense, self.shown(own[worst], _WORST), worst, met]))
        header = ["Defense", "Points from oracle", "Under", "Attacks compared"]
        note = f"{self.over_seeds()} What a backdoor gains in success counts as a loss, if that is more."
        return Table("worst-case", "Each defense's worst case", header, [row for _, row in sorted(found)], note)

    def missing(self) -> Table:
        rows = [
            [run.scenario, run.defense, run.seed, run.status, run.error] for run in self.runs if run.status != "done"
        ]
        return Table("missing", "Runs that are missing", ["Attack", "Defense", "Seed", "Status", "Error"], rows)

    def seconds(self) -> dict[str, list[float]]:
        """By defense, the mean seconds of a round in each phase."""
        found = {}
        for defense, runs in self.defenses.items():
            if rounds := [row for run in runs for row in run.rounds]:
                found[defense] = [fmean(row[f"seconds_{phase}"] for row in rounds) for phase in PHASES]
        return found

    def confusions(self) -> dict[str, Table]:
        """By defense, for those that name intentions. An entry is one client in one round."""
        found: dict[str, Table] = {}
        for defense, runs in self.defenses.items():
            counts = Counter((row["truth"], row["intention"]) for run in runs for row in run.verdicts())
            truths, verdicts = (
                [intention for intention in Intention if any(pair[at] == intention for pair in counts)] for at in (0, 1)
            )
            names_them = set(verdicts) - {Intention.BENIGN, Intention.MALICIOUS} and not _is_oracle(runs[0])
            if names_them or (counts and len(self.defenses) == 1):
                rows = [[truth, *(str(counts[truth, verdict]) for verdict in verdicts)] for truth in truths]
                title = f"Intentions as {defense} saw them, in clients x rounds"
                found[defense] = Table(f"intentions-{len(found) + 1}", title, ["Truth / verdict", *verdicts], rows)
        return found
