"""The report of an audit log: who was dropped or would have been, how often, why, and with how much of the data."""

from collections import Counter, defaultdict
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from fltom.filter.audit import Entry, entries
from fltom.report import repairs
from fltom.report.charts import COLOURS
from fltom.report.page import Chart, write_page
from fltom.report.tables import Table


class _Line(NamedTuple):
    """What the report keeps of an entry. Its `cause` is the same from round to round, as its reason is not."""

    dropped: bool
    admitted: bool
    score: float
    size: float | None
    weight: float
    cause: str
    reason: str
    override: str | None

    @classmethod
    def of(cls, entry: Entry) -> "_Line":
        first = next((piece["kind"] for piece in entry["evidence"]), None)
        cause = entry["reason"].partition(": ")[0] + (f", by its {first}" if first else "")
        given = (entry[name] for name in ("dropped", "admitted", "score", "size", "weight"))
        return cls(*given, cause, entry["reason"], entry["override"])  # type: ignore[call-arg]


class Audit:
    """A share of a round's data goes by the sizes that its clients claimed, or else by their weights."""

    def __init__(self, path: Path) -> None:
        self.rounds: dict[int, dict[str, _Line]] = defaultdict(dict)
        self.monitored: set[int] = set()
        self.after_repair = repairs.of_log(entries(path))
        for entry in entries(path):
            self.rounds[entry["round"]][entry["client"]] = _Line.of(entry)
            (self.monitored.add if entry["monitor"] else self.monitored.discard)(entry["round"])
        if not self.rounds:
            raise ValueError(f"{path} holds no round yet")
        self.shares = {round: self._shares(lines) for round, lines in sorted(self.rounds.items())}

    @staticmethod
    def _shares(lines: dict[str, _Line]) -> dict[str, float]:
        sized = all(line.size for line in lines.values() if not line.dropped) and any(
            line.size for line in lines.values()
        )
        sizes = {client: (line.size or 0) if sized else line.weight for client, line in lines.items()}
        return {client: size / (sum(sizes.values()) or 1) for client, size in sizes.items()}

    def lost(self, round: int) -> float:
        return sum(share for client, share in self.shares[round].items() if self.rounds[round][client].dropped)

    def summary(self) -> str:
        found = []
        for rounds, how in ((self.monitored, "would have dropped"), (self.rounds.keys() - self.monitored, "dropped")):
            if lines := [line for round in rounds for line in self.rounds[round].values()]:
                found.append(
                    f"In {len(rounds):,} {'enforced' if how == 'dropped' else 'monitored'} rounds FLToM {how} "
                    f"{sum(line.dropped for line in lines):,} of {len(lines):,} uploads, "
                    f"with {fmean(map(self.lost, rounds)):.1%} of the data."
                )
        return " ".join(found)

    def clients(self) -> Table:
        """Those who were dropped most often come first."""
        own: dict[str, dict[int, _Line]] = defaultdict(dict)
        for round in self.shares:
            for client, line in self.rounds[round].items():
                own[client][round] = line
        rows = []
        for client, lines in sorted(
            own.items(), key=lambda pair: (-fmean(line.dropped for line in pair[1].values()), pair[0])
        ):
            dropped = {round: line for round, line in lines.items() if line.dropped}
            causes, overrides = (
                Counter(line.cause for line in dropped.values()),
                Counter(line.override for line in lines.values()),
            )
            rows.append(
                [
                    client,
                    str(len(lines)),
                    f"{len(dropped)} ({len(dropped) / len(lines):.0%})",
                    str(sum(not line.admitted for line in lines.values())),
                    f"{fmean(self.shares[round][client] for round in lines):.1%}",
                    f"{fmean(line.score for line in lines.values()):.2f}",
                    ", ".join(
                        f"{override} ({count})"
                        for override, count in overrides.items()
                        if override not in (None, "monitor")
                    ),
                    "; ".join(f"{cause} ({count})" for cause, count in causes.most_common(2)),
                    f"round {max(dropped)}: {dropped[max(dropped)].reason}" if dropped else "",
                ]
            )
        header = ["Client", "Rounds", "Dropped if enforced", "Left out", "Share of data", "Mean score", "Overrides"]
        return Table("clients", "Clients", [*header, "Commonest causes", "Latest reason"], rows)

    def chart(self) -> Figure:
        figure = Figure(figsize=(9, 2.8), layout="constrained")
        axes = figure.subplots()
        for monitored, label, colour in zip(
            (True, False), ("Would have been dropped", "Dropped"), COLOURS, strict=False
        ):
            if rounds := [round for round in self.shares if (round in self.monitored) == monitored]:
                axes.plot(
                    rounds,
                    list(map(self.lost, rounds)),
                    "o" if monitored else "s",
                    color=colour,
                    label=label,
                    ms=4,
                    clip_on=False,
                )
        axes.set(xlabel="Round", ylabel="Share of the data", ylim=(0, max(0.1, 1.1 * max(map(self.lost, self.shares)))))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        figure.legend(loc="outside upper center", ncols=2, frameon=False)
        return figure

    def write(self, page: Path, clients: Table) -> None:
        """The page, and its parts in a folder of the same name."""
        chart = Chart("dropped", "Data dropped, by round", self.chart())
        parts: list[Table | Chart] = [clients, self.after_repair, chart] if self.after_repair else [clients, chart]
        write_page(page, "audit.html", parts, name=page.stem, summary=self.summary())
