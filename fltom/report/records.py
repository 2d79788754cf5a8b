"""A run's verdicts and metrics, round by round, and their summary."""

import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import takewhile
from statistics import fmean
from typing import Any

import torch

from fltom.core.intention import Intention
from fltom.filter.duplicates import duplicate_groups
from fltom.simulation.rounds import SCORED_ROUNDS, RoundResult

FORMAT_VERSION = 1
VERDICT_COLUMNS = ("round", "client", "score", "intention", "admitted", "truth")
PHASES = ("training", "beliefs", "attack", "defense", "evaluation")
_INTENTIONS = list(Intention)


def _share(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def has_repair(rounds: Iterable[Mapping[str, Any]]) -> bool:
    return any(row.get("repaired") for row in rounds)


def _counted_honest(result: RoundResult) -> list[bool]:
    """Who counts as honest in the rates. If one copy of a mimic's victim was kept, it stands for the victim."""
    honest = [intention == Intention.BENIGN for intention in result.truth]
    if not all(honest):
        for group in duplicate_groups(result.uploads.updates, range(len(honest))):
            kept = [row for row in group if result.verdicts[row].admitted]
            victims = [row for row in group if honest[row]]
            if len(kept) == 1 and victims and not honest[kept[0]]:
                honest[victims[0]], honest[kept[0]] = False, True
    return honest


class Records:
    """Everything that a run's folder says about its rounds."""

    def __init__(self) -> None:
        self.start: dict[str, float] = {}  # the scores before the first round, if they were taken
        self.rounds: list[dict[str, Any]] = []
        self.verdicts = torch.empty(0, len(VERDICT_COLUMNS), dtype=torch.float64)

    def add(self, result: RoundResult, scores: dict[str, float], seconds: dict[str, float]) -> dict[str, Any]:
        """Record a round, and return its row."""
        pairs = list(zip(_counted_honest(result), (verdict.admitted for verdict in result.verdicts), strict=True))
        caught, missed = pairs.count((False, False)), pairs.count((False, True))
        dropped, kept = pairs.count((True, False)), pairs.count((True, True))
        row = {
            "round": result.round,
            **{name: value if math.isfinite(value) else None for name, value in scores.items()},
            "clients": len(pairs),
            "attackers": caught + missed,
            "attackers_caught": caught,
            "honest_dropped": dropped,
            "filtered_share": _share(caught + dropped, len(pairs)),
            "true_positive_rate": _share(caught, caught + missed),
            "false_positive_rate": _share(dropped, dropped + kept),
            "attacker_share_after": _share(missed, missed + kept),
            **{
                f"verdicts_{intention}": sum(verdict.intention == intention for verdict in result.verdicts)
                for intention in Intention
            },
            **{f"seconds_{phase}": seconds.get(phase, 0.0) for phase in PHASES},
            **({"repaired": 1} if result.repaired else {}),
        }
        self.rounds.append(row)
        verdicts = [
            [
                result.round,
                client,
                verdict.score,
                _INTENTIONS.index(verdict.intention),
                verdict.admitted,
                _INTENTIONS.index(truth),
            ]
            for client, verdict, truth in zip(
                result.uploads.clients.tolist(), result.verdicts, result.truth, strict=True
            )
        ]
        self.verdicts = torch.cat([self.verdicts, torch.tensor(verdicts, dtype=torch.float64)])
        return row

    def verdict_rows(self) -> Iterator[dict[str, Any]]:
        for round_, client, score, intention, admitted, truth in self.verdicts.tolist():
            named = (_INTENTIONS[int(intention)], bool(admitted), _INTENTIONS[int(truth)])
            yield dict(zip(VERDICT_COLUMNS, (int(round_), int(client), round(score, 6), *named), strict=True))

    def lasting(self, stop: int | None) -> dict[str, Any]:
        """A backdoor's success in the attack's last round, and for how many more it kept over half of that."""
        rates: list[Any] = [row.get("attack_success_rate") for row in self.rounds[stop - 1 :]] if stop else []
        if not rates or rates[0] is None:
            return {}
        kept = len(list(takewhile(lambda rate: rate is not None and rate > rates[0] / 2, rates[1:])))
        return {"attack_success_rate_at_stop": rates[0], "backdoor_lifespan": kept}

    def summary(self, score: str, *others: str) -> dict[str, Any]:
        def total(name: str) -> float:
            return sum(row[name] for row in self.rounds)

        scored = self.rounds[-SCORED_ROUNDS:]
        if has_repair(self.rounds):  # earlier rounds had another model than the run ends with
            scored = scored[-1:]

        def final(name: str) -> float | None:
            values = [row[name] for row in scored if row.get(name) is not None]
            return fmean(values) if values else None

        working = sum(total(f"seconds_{phase}") for phase in PHASES if phase != "evaluation")
        return {
            "format_version": FORMAT_VERSION,
            "rounds": len(self.rounds),
            "seconds_per_round": _share(working, len(self.rounds)),
            score: final(score),
            **{name: final(name) for name in others},
            **({f"{score}_at_start": self.start[score]} if self.start else {}),
            "loss": final("loss"),
            "true_positive_rate": _share(total("attackers_caught"), total("attackers")),
            "false_positive_rate": _share(total("honest_dropped"), total("clients") - total("attackers")),
            "attack_success_rate": final("attack_success_rate"),
            **{
                name: final(name) for row in self.rounds[-1:] for name in row if name.startswith("attack_success_rate_")
            },
        }
