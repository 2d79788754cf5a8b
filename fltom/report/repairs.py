"""Who was flagged only after the model was repaired. A backdoor's authors look honest for as long as it is in."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from fltom.core.storage import read_json
from fltom.filter.audit import Entry
from fltom.filter.record import RoundRecord, record_path
from fltom.report.runs import Run
from fltom.report.tables import Table

BEFORE = 10  # of a client's rounds before the repair, which are compared with those after it
_NOTE = (
    "The model was repaired after round {round}. These clients were flagged in most of their rounds since, and in "
    "under half of their last {before} before. A backdoor's authors look so, as they try to plant it again; and so may "
    "an honest site with data that the repair forgot. This does not show that the model is clean."
)


class Flag(NamedTuple):
    """One client in one round. `pushes` is the class to which it most often changes the model's answers, if known."""

    round: int
    client: str
    flagged: bool
    pushes: str | None


def flagged_after(repaired: int, flags: Iterable[Flag]) -> Table:
    by_client = defaultdict[str, list[Flag]](list)
    for flag in sorted(flags, key=lambda flag: flag.round):
        by_client[flag.client].append(flag)
    rows = []
    for client, own in by_client.items():
        before = [flag.flagged for flag in own if flag.round <= repaired][-BEFORE:]
        after = [flag.flagged for flag in own if flag.round > repaired]
        if before and after and fmean(before) < 0.5 < fmean(after):
            pushed = Counter(flag.pushes for flag in own if flag.round > repaired and flag.pushes).most_common(1)
            counts = (f"{sum(rounds)} of {len(rounds)}" for rounds in (before, after))
            rows.append([client, *counts, pushed[0][0] if pushed else ""])
    header = ["Client", "Flagged before", "Flagged after", "The class that it pushes"]
    note = _NOTE.format(round=repaired, before=BEFORE)
    return Table("after-repair", "Flagged only after the repair", header, rows or [["Nobody", "", "", ""]], note)


def of_log(lines: Iterable[Entry]) -> Table | None:
    """Of the log's first repair, if it has any."""
    flags, repairs = dict[tuple[int, str], Flag](), set[int]()
    for line in lines:
        key = line["round"], line["client"]
        flags[key] = Flag(*key, line["intention"] != "benign", line.get("pushes"))
        repairs.add(line.get("repaired", 0))
    return flagged_after(min(repairs - {0}), flags.values()) if repairs - {0} else None


def of_run(run: Run) -> Table | None:
    """Of the run's first repair, if rounds followed it under a filter."""
    repaired = next((int(row["round"]) for row in run.rounds[:-1] if row.get("repaired")), None)
    if repaired is None or run.folder is None or not run.screens:
        return None
    about = read_json(run.folder / "data.json") if (run.folder / "data.json").exists() else {}
    clients, classes = (dict(enumerate(map(str, about.get(key, [])))) for key in ("clients", "classes"))
    pushed = {round: _pushed(run.folder, round) for round in range(repaired + 1, len(run.rounds) + 1)}

    def flag(row: dict[str, str]) -> Flag:
        label = pushed.get(int(row["round"]), {}).get(row["client"])
        pushes = None if label is None else classes.get(label, str(label))
        return Flag(
            int(row["round"]), clients.get(int(row["client"]), row["client"]), row["intention"] != "benign", pushes
        )

    return flagged_after(repaired, map(flag, run.verdicts()))


def _pushed(folder: Path, round: int) -> dict[str, int]:
    path = record_path(folder, round)
    return RoundRecord.load(path, RoundRecord.scored_by(path)).pushed_classes() if path.exists() else {}
