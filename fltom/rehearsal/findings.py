"""What a rehearsal's runs show, and which settings follow from that."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from fltom.core.intention import Intention, Verdict
from fltom.filter.policy import calibrated_threshold
from fltom.filter.small_cohorts import FEWEST
from fltom.rehearsal.federation import Cell, Defense, Outcome
from fltom.rehearsal.threats import IN_WORDS

HARMLESS = 0.02  # of the clean score, and of the honest uploads
BACKDOORED = 0.1  # of success, above that on the honest sites' own model


def mean(values: Iterable[float | None]) -> float:
    """NaN if a model was wrecked in any of the repeats."""
    return fmean(math.nan if value is None else value for value in values)


@dataclass(frozen=True)
class Finding:
    """One attack by one set of sites, or the clean federation. Each figure is a mean over the repeats.

    Attributes:
        attack: Its name, or `none`.
        scores: Under `fedavg`, under `fltom`, and of the `honest` sites alone. NaN for a model that was wrecked.
        success: Likewise a backdoor's, and otherwise empty.
        caught: The share of the attackers' uploads that FLToM kept from the honest sites' model.
        dropped: That of the honest uploads.
        noise: How far the honest sites' score differs between the repeats.
    """

    attack: str
    attackers: tuple[Hashable, ...]
    scores: dict[Defense, float]
    success: dict[Defense, float]
    caught: float | None
    dropped: float
    noise: float

    @property
    def title(self) -> str:
        if not self.attackers:
            return "Nobody attacks"
        return f"{', '.join(map(str, self.attackers))}: {IN_WORDS.get(self.attack, self.attack)}"

    def is_harmed(self, defense: Defense) -> bool:
        allowed = max(HARMLESS * abs(self.scores["honest"]), self.noise)
        return not self.scores[defense] >= self.scores["honest"] - allowed

    def is_backdoored(self, defense: Defense) -> bool:
        return bool(self.success) and self.success[defense] > self.success["honest"] + BACKDOORED

    def works_on(self, defense: Defense) -> bool:
        return self.is_harmed(defense) or self.is_backdoored(defense)


class Results:
    """Every run's outcome, and the findings, of which the first is the clean federation's."""

    def __init__(self, outcomes: Mapping[Cell, Outcome], sites: Sequence[Hashable], rounds: int) -> None:
        self._outcomes, self.sites, self.rounds = outcomes, sites, rounds
        cases = dict.fromkeys((cell.attack, cell.attackers) for cell in outcomes if cell.defense == "fltom")
        self.findings = [self._finding(*case) for case in cases]

    def runs(self, attack: str, attackers: tuple[Hashable, ...], defense: Defense) -> list[Outcome]:
        if defense == "honest":
            attack, defense = "", "honest" if attackers else "fedavg"
        wanted = "" if attack == "none" else attack, attackers, defense
        return [outcome for cell, outcome in self._outcomes.items() if cell[:3] == wanted]

    def _finding(self, attack: str, attackers: tuple[Hashable, ...]) -> Finding:
        defenses: list[Defense] = ["fedavg", "fltom", "honest"]
        runs = {defense: self.runs(attack, attackers, defense) for defense in defenses}
        dropped = self.dropped_at_sites(runs["fltom"])
        honest = [own.score for own in runs["honest"] if own.score is not None] or [0.0]
        is_backdoor = attack in runs["fltom"][0].success
        return Finding(
            attack=attack or "none",
            attackers=attackers,
            scores={defense: mean(own.score for own in runs[defense]) for defense in runs},
            success={defense: mean(own.success[attack] for own in runs[defense]) for defense in runs if is_backdoor},
            caught=fmean(dropped[site] for site in attackers) if attackers else None,
            dropped=fmean(share for site, share in dropped.items() if site not in attackers),
            noise=max(honest) - min(honest),
        )

    def dropped_at_sites(self, runs: Sequence[Outcome]) -> dict[Hashable, float]:
        return {site: mean(own.dropped[place] for own in runs) / self.rounds for place, site in enumerate(self.sites)}

    def advice(self) -> list[str]:
        """Each is a setting, with what speaks for it. None has been tried."""
        clean, *attacked = self.findings
        through = [finding for finding in attacked if finding.works_on("fltom")]
        found = self._against_harm(clean)
        if any(finding.is_backdoored("fltom") for finding in through):
            found.append(f"repair={self.rounds} and trace=True, since a backdoor got in.")
        if any(finding.is_harmed("fltom") for finding in through) or len(self.sites) < FEWEST:
            found.append("trusted=[...] with a site that you can vouch for, or labels=, since the sites alone do not "
                         "always show who is right.")  # fmt: skip
        if any(outcome.split_rounds > 1 for outcome in self._outcomes.values()):
            found.append("guard.state_for(site, state) for what you send each site, since the cohort split in two.")
        return found or ["The settings that you gave. Nothing here speaks for others."]

    def _against_harm(self, clean: Finding) -> list[str]:
        if clean.dropped <= HARMLESS and not clean.is_harmed("fltom"):
            return []
        runs = self.runs("", (), "fltom")
        found = ["monitor=True at first, since FLToM costs your clean federation something."]
        if odd := [site for site, share in self.dropped_at_sites(runs).items() if share > 10 * HARMLESS]:
            found.append(f"trusted={odd!r}, if you can vouch for that data, since it is often dropped with no attack.")
        elif clean.dropped > HARMLESS and len(self.sites) * self.rounds * len(runs) >= 1 / HARMLESS:
            rounds = [scores for run in runs for scores in run.scores]
            verdicts = [{at: Verdict(True, Intention.BENIGN, score) for at, score in enumerate(own)} for own in rounds]
            threshold = calibrated_threshold(verdicts, HARMLESS)
            found.append(
                f"threshold={threshold:.2f}, at which about {HARMLESS:.0%} of these clean uploads are dropped."
            )
        return found
