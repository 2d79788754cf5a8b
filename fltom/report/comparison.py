"""The figures that compare runs: over seeds, and against `oracle`. All are in percent, or in points."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean, stdev

from fltom.core.intention import Intention
from fltom.report.records import PHASES
from fltom.report.runs import Run, grouped
from fltom.report.tables import Table

SCORES = {"accuracy": "Accuracy", "map50": "mAP@0.5", "f1": "Macro F1", "r2": "R²", "miou": "Mean IoU"}
RATES = {
    "attack_success_rate": "Backdoor success",
    "true_positive_rate": "Attackers caught",
    "false_positive_rate": "Honest dropped",
}
GAP = "gap"


class Comparison:
    """`cells` holds the runs by scenario and defense, one for each seed."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self.runs = runs
        self.cells = grouped(runs, lambda run: (run.scenario, run.defense))
        self.scenarios = list(dict.fromkeys(run.scenario for run in runs))
        self.defenses = list(dict.fromkeys(run.defense for run in runs))
        self._alike = grouped(runs, lambda run: (run.setting, run.seed, run.attack.lower() == "none"))

    def _yardstick(self, run: Run) -> Run | None:
        """`oracle` averages the same clients under every attack, and with no attacker it is `fedavg`."""
        clean = run.attack.lower() == "none"
        names = ("oracle", "fedavg") if clean else ("oracle",)
        alike = self._alike[run.setting, run.seed, clean]
        found = [it for it in alike if it.defense.lower() in names and it.status == "done"]
        return max(found, key=lambda it: it.attack == run.attack, default=None)

    def _value(self, run: Run, name: str) -> float | None:
        if name != GAP:
            return run.summary.get(name)
        yardstick = self._yardstick(run)
        shared = [score for score in SCORES if yardstick and score in run.summary and score in yardstick.summary]
        return run.summary[shared[0]] - yardstick.summary[shared[0]] if yardstick and shared else None

    def values(self, scenario: str, defense: str, name: str) -> list[float]:
        found = (self._value(run, name) for run in self.cells.get((scenario, defense), []))
        return [100 * value for value in found if value is not None]

    def shown(self, scenario: str, defense: str, name: str) -> str:
        """The mean and the standard deviation over seeds, or what is missing."""
        runs, values = self.cells.get((scenario, defense), []), self.values(scenario, defense, name)
        missing = [run.status for run in runs if run.status != "done"]
        if not values:
            return missing[0] if missing else "no oracle" if runs and name == GAP else ""
        text = f"{fmean(values):z.1f}" + (f" ± {stdev(values):.1f}" if len(values) > 1 else "")
        return text + (f" ({len(values)} of {len(runs)})" if len(values) < len(runs) else "")

    def has(self, name: str) -> bool:
        runs = (run for run in self.runs if name != GAP or self._yardstick(run) is not run)
        return any(self._value(run, name) is not None for run in runs)

    def table(self, name: str, title: str) -> Table:
        rows = [[it, *(self.shown(it, defense, name) for defense in self.defenses)] for it in self.scenarios]
        return Table(name.replace("_", "-"), title, ["Attack", *self.defenses], rows)

    def worst_cases(self) -> Table:
        found = []
        for defense in self.defenses:
            gaps = {it: fmean(values) for it in self.scenarios if (values := self.values(it, defense, GAP))}
            if gaps and defense.lower() != "oracle":
                worst = min(gaps, key=gaps.__getitem__)
                met = f"{len(gaps)} of {len(self.scenarios)}"
                found.append((-gaps[worst], [defense, self.shown(worst, defense, GAP), worst, met]))
        header = ["Defense", "Points from oracle", "Under", "Attacks compared"]
        return Table("worst-case", "Each defense's worst case", header, [row for _, row in sorted(found)])

    def gaps(self) -> Table:
        rows = [[it.scenario, it.defense, it.seed, it.status, it.error] for it in self.runs if it.status != "done"]
        return Table("missing", "Runs that are missing", ["Attack", "Defense", "Seed", "Status", "Error"], rows)

    def seconds(self) -> dict[str, list[float]]:
        """By defense, the mean seconds of a round in each phase."""
        found = {}
        for defense, runs in grouped(self.runs, lambda run: run.defense).items():
            if rounds := [row for run in runs for row in run.rounds]:
                found[defense] = [fmean(row[f"seconds_{phase}"] for row in rounds) for phase in PHASES]
        return found

    def confusions(self) -> dict[str, Table]:
        """By defense, for those that name intentions. An entry is one client in one round."""
        found: dict[str, Table] = {}
        for defense, runs in grouped(self.runs, lambda run: run.defense).items():
            counts = Counter((row["truth"], row["intention"]) for run in runs for row in run.verdicts())
            truths, verdicts = ([it for it in Intention if any(pair[at] == it for pair in counts)] for at in (0, 1))
            names_them = set(verdicts) - {Intention.BENIGN, Intention.MALICIOUS} and defense.lower() != "oracle"
            if names_them or (counts and len(self.defenses) == 1):
                rows = [[truth, *(str(counts[truth, verdict]) for verdict in verdicts)] for truth in truths]
                title = f"Intentions as {defense} saw them, in clients x rounds"
                found[defense] = Table(f"intentions-{len(found) + 1}", title, ["Truth / verdict", *verdicts], rows)
        return found
