"""What the filter writes into its audit log."""

from collections.abc import Mapping, Sequence
from typing import Any

from fltom.filter.audit import AuditLog, Entry
from fltom.filter.intake import name_of, read_sizes
from fltom.filter.outcomes import Outcome
from fltom.filter.record import RoundRecord


class Journal:
    """Adds a line for each client and round. With no log it does nothing."""

    def __init__(self, log: AuditLog | None, class_names: Sequence[str]) -> None:
        self._log, self._class_names = log, class_names
        self._lines: dict[str, Entry] = {}  # of the last round, by `str` of the id

    def check_ids(self, clients: Mapping[Any, Any]) -> None:
        if self._log and len(set(map(str, clients))) < len(clients):
            raise ValueError("two clients have ids that read alike as text, and the log could not tell them apart")

    def add_round(
        self,
        record: RoundRecord,
        outcomes: Mapping[Any, Outcome],
        *,
        sizes: Mapping[Any, float] | None,
        shares: Mapping[Any, float],
        forgotten: Mapping[str, int],
        settings: Entry,
    ) -> None:
        """`settings` go into every line. Once they say `repaired`, a flagged client's also says what it pushes."""
        if not self._log:
            return
        claimed = read_sizes(list(outcomes), sizes)[:, 0].nan_to_num(0).tolist()
        pushed = record.pushed_classes() if settings.get("repaired") else {}
        self._lines = {}
        for (client, outcome), size in zip(outcomes.items(), claimed, strict=True):
            own: Entry = {"history_from": forgotten.get(str(client)), "size": size or None, "weight": shares[client]}
            if (label := pushed.get(name_of(client))) is not None:
                own["pushes"] = self._class_names[label] if label < len(self._class_names) else str(label)
            self._lines[str(client)] = outcome.plain() | own | settings
        self._log.add(record.round, self._lines)

    def amend(self, round: int, changes: Mapping[str, Entry]) -> None:
        """Add further lines for these clients of the last round, which take the place of their first."""
        if self._log and changes:
            self._log.add(round, {client: self._lines[client] | own for client, own in changes.items()})
