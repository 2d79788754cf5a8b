"""The running means of each client's measurements."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

FRESH = 0.2  # a round's share of a running mean, once it is of five rounds
LASTING = 0.04  # its share of a mean that is to outlast a change
MOST_ABSENT = 256  # clients whose means are kept while they are away; each takes up to 70 KB
MOST = 30.0  # that one round can give a running mean of features, so that it does not outweigh the next ten
_WEIGHTS = "weights: "  # begins the name of each mean that is measured on the weights


@dataclass
class MeansTable:
    """`rows` have a row for each of `clients`, the most recent first; `shared` is about the federation."""

    round: int = 0
    age: int = 0
    clients: list[str] = field(default_factory=list)
    rows: dict[str, Tensor] = field(default_factory=dict)
    shared: dict[str, Tensor] = field(default_factory=dict)

    @property
    def head(self) -> list[Any]:
        """All that is no tensor."""
        return [self.round, self.age, list(self.clients)]

    def tensors(self, prefix: str) -> dict[str, Tensor]:
        rows = {f"{prefix}/rows/{name}": values for name, values in self.rows.items()}
        return rows | {f"{prefix}/shared/{name}": value for name, value in self.shared.items()}

    @classmethod
    def restored(cls, head: list[Any], prefix: str, stored: Mapping[str, Any]) -> "MeansTable":
        def under(start: str) -> dict[str, Tensor]:
            return {key.removeprefix(start): values.cpu() for key, values in stored.items() if key.startswith(start)}

        round, age, clients = head
        return cls(round, age, list(clients), under(f"{prefix}/rows/"), under(f"{prefix}/shared/"))

    def of_beliefs(self, clients: Container[str]) -> "MeansTable":
        """All that the features of these clients' beliefs need."""
        places = [place for place, client in enumerate(self.clients) if client in clients]
        rows = {name: values[places] for name, values in self.rows.items() if places and not name.startswith(_WEIGHTS)}
        shared = {name: value for name, value in self.shared.items() if not name.startswith(_WEIGHTS)}
        return MeansTable(self.round, self.age, [self.clients[place] for place in places], rows, shared)


class Means:
    """One round's clients, with what is kept of them. A value whose shape has changed starts again.

    Attributes:
        earlier: The means before this round.
        age: How many rounds came before.
        same_classes: The beliefs have the last round's classes, as those of a large vocabulary seldom do.
        counts: How many rounds each has been seen in, this one included.
        absences: How many it has just missed.
        admitted: `(clients, 2)`: whether it was admitted last time, and the running mean of that; NaN if it is new.
    """

    def __init__(self, earlier: MeansTable, round: int, clients: list[str], classes: Tensor) -> None:
        self.earlier, self.age = earlier, earlier.age
        places = {client: place for place, client in enumerate(earlier.clients)}
        self._new = MeansTable(round, earlier.age + 1, clients, shared={"classes": classes})
        self._places = torch.tensor([places.get(client, -1) for client in clients])
        self._newcomers = self._places < 0
        self.same_classes = torch.equal(earlier.shared.get("classes", classes), classes)
        ones = torch.ones(len(clients))
        self.counts = self._new.rows["count"] = self.before("count", 0 * ones) + 1
        self.absences = (self.age - self.last("age", self.age * ones) - 1).clamp_min(0)
        self.admitted = self._new.rows["admitted"] = self.before("admitted", torch.full((len(clients), 2), torch.nan))

    def before(self, name: str, default: Tensor) -> Tensor:
        """Each client's value before this round, or its row of `default`."""
        held = self.earlier.rows.get(name)
        if held is None or held.shape[1:] != default.shape[1:]:
            return default
        padded = held[self._places]
        padded[self._newcomers] = torch.nan
        return torch.where(padded.isnan(), default, padded)

    def now(self, name: str, values: Tensor) -> Tensor:
        """Keep the values, and return them."""
        self._new.rows[name] = values
        return values

    def last(self, name: str, values: Tensor) -> Tensor:
        """Keep the values, and return the ones before."""
        return self.before(name, self.now(name, values))

    def add(self, name: str, values: Tensor, *, about_classes: bool = False) -> Tensor:
        """The running means, with these values. Those `about_classes` start again when the classes change."""
        earlier = values if about_classes and not self.same_classes else self.before(name, values)
        shares = (1 / self.counts).clamp_min(FRESH).view(-1, *[1] * (values.ndim - 1))
        return self.now(name, earlier.lerp(values, shares))

    def with_running(self, name: str, parts: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """A feature's parts, and the running mean of each."""
        running = self.add(name, torch.stack(list(parts.values()), 1).clamp(-MOST, MOST))
        return {**parts, **{f"running_{part}": mean for part, mean in zip(parts, running.T, strict=True)}}

    def lasting(self, name: str, values: Tensor) -> Tensor:
        """Add values about classes to a mean of many more rounds, and return that mean as it was before."""
        earlier = self.before(name, values) if self.same_classes else values
        self.now(name, earlier.lerp(values, (1 / self.counts).clamp_min(LASTING)[:, None]))
        return earlier

    def shared(self, name: str, value: Tensor, share: float) -> Tensor:
        """Add a value of the whole federation to its running mean, and return the mean before."""
        held = self.earlier.shared.get(name, value)
        held = held if held.shape == value.shape else value
        self._new.shared[name] = held.lerp(value, share)
        return held

    def table(self, *others: "Means") -> MeansTable:
        """This round's clients, with those of its other groups; and the latest of those who are away."""
        tables = [group._new for group in (*reversed(others), self)] + [self.earlier]
        new, clients, taken = self._new, dict[str, None](), []
        for table in tables:
            rows = [at for at, client in enumerate(table.clients) if client not in clients]
            rows = rows[:MOST_ABSENT] if table is self.earlier else rows
            clients |= dict.fromkeys(table.clients[at] for at in rows)
            taken += [(table, rows)] if rows else []

        def joined(name: str, like: Tensor) -> Tensor:
            parts = (
                held[rows]
                if (held := table.rows.get(name)) is not None and held.shape[1:] == like.shape[1:]
                else torch.full((len(rows), *like.shape[1:]), torch.nan)
                for table, rows in taken
            )
            return torch.cat(list(parts)) if len(taken) > 1 else like

        by_name = {name: joined(name, values) for name, values in new.rows.items()}
        return MeansTable(new.round, new.age, list(clients), by_name, new.shared)


class RunningMeans:
    """Keeps the means before and after the latest round, so that it can be screened again."""

    def __init__(self) -> None:
        self._before, self._after = MeansTable(), MeansTable()

    def begin(self, round: int, clients: list[str], classes: Tensor) -> Means:
        """A round that is older than the latest has no past. `classes` are those whose logits are kept."""
        latest = self._after.round if self._after.age else round - 1
        earlier = self._after if round > latest else self._before if round == latest else MeansTable()
        return Means(earlier, round, clients, classes)

    def keep(self, means: Means, *others: Means) -> None:
        table = means.table(*others)
        if not self._after.age or table.round > self._after.round:
            self._before, self._after = self._after, table
        elif table.round == self._after.round:
            self._after = table

    def admit(self, round: int, admitted: Mapping[str, bool]) -> None:
        """Note who reached the model in a round that was kept. A later call replaces an earlier one."""
        after = self._after
        if not after.clients or after.round != round:
            return
        before = Means(self._before, round, after.clients, after.shared["classes"]).admitted
        now = torch.tensor([float(admitted.get(client, torch.nan)) for client in after.clients])[:, None]
        noted = torch.where(before.isnan(), now, before).lerp(now, torch.tensor([1, FRESH]))
        after.rows = after.rows | {"admitted": torch.where(now.isnan(), before, noted)}

    def forget(self, client: str) -> None:
        for table in (self._before, self._after):
            kept = [at for at, name in enumerate(table.clients) if name != client]
            table.clients = [table.clients[at] for at in kept]
            table.rows = {name: values[kept] for name, values in table.rows.items()} if kept else {}

    def state_dict(self) -> dict[str, Any]:
        heads: dict[str, Any] = {"means": [self._before.head, self._after.head]}
        return heads | self._before.tensors("means/0") | self._after.tensors("means/1")

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        before, after = state["means"]
        self._before = MeansTable.restored(before, "means/0", state)
        self._after = MeansTable.restored(after, "means/1", state)
