"""Asking the reasoner again, with parts of a client's evidence taken away."""

import itertools
import math
from collections.abc import Collection, Sequence

import torch
from torch import Tensor

from fltom.belief.definition import is_forged
from fltom.filter import evidence
from fltom.filter.reading import CohortInputs, stacked
from fltom.filter.record import RoundRecord
from fltom.reasoner.features import GROUPS, Observation, Source, features_of
from fltom.reasoner.features.registry import computable_again, group_of
from fltom.reasoner.features.running import Means
from fltom.reasoner.network import Reasoner, attack_odds

SHOWN = 9  # probes
WEIGHED = 120  # probes, those on which a client is furthest from the cohort
BUNCH = 3  # probes that are weighed together. Each bunch costs a pass of the features
MOST_CLASSES = 10  # whose probes are tried as a set, which costs a pass too
SOURCES = ("claim", "verified", "global", "figures")


class Counterfactual:
    """One client's round, to be scored again. Its cohort and its history stay as they were."""

    def __init__(self, reasoner: Reasoner, record: RoundRecord, client: str) -> None:
        assert record.recorded is not None
        recorded, names = record.recorded, list(record.histories)
        self.reasoner, self.recorded, self.row = reasoner, recorded, names.index(client)
        groups, rows = recorded.members.T
        together = groups == groups[rows == self.row].max()
        self.rows = rows[together]
        self.place = self.rows.tolist().index(self.row)
        self._round, self._names = record.round, [names[row] for row in self.rows]
        pasts = recorded.past_states.split(list(map(len, record.histories.values())))
        self.cohort = CohortInputs(
            beliefs=recorded.beliefs[self.rows],
            claims=recorded.claims[self.rows],
            global_belief=recorded.global_belief,
            features=recorded.features.rows(together),
            belief_version=recorded.form.version,
            pasts=[pasts[row] for row in self.rows],
        )
        self.median = self.cohort.beliefs.median(0).values
        places = torch.cat([recorded.proxy_rows[:, None], recorded.spots], 1)
        self.copies = (places[:, None] == places).all(-1)  # a small proxy is cycled

    def _measured_again(self, cohort: CohortInputs) -> CohortInputs:
        """With the features that its beliefs now give."""
        recorded = self.recorded
        means = Means(recorded.means, self._round, self._names, recorded.classes)
        seen = Observation(*cohort[:3], recorded.form, means, recorded.trusted[self.rows])
        return cohort._replace(features=cohort.features.updated(features_of(seen, computable_again(recorded.form))))

    def _with_probes_replaced(self, replaced: Tensor, *, true_claim: bool = False) -> CohortInputs:
        """The client has the cohort's median on the marked probes."""
        beliefs, claims = self.cohort.beliefs.clone(), self.cohort.claims.clone()
        # A true claim follows the belief. A forged one is evidence of its own, and stays as it was sent.
        follows = true_claim or not is_forged(claims[self.place], beliefs[self.place])
        beliefs[self.place, replaced] = self.median[replaced]
        if follows:
            claims[self.place] = beliefs[self.place]
        return self.cohort._replace(beliefs=beliefs, claims=claims)

    def _without_sources(self, sources: Collection[str]) -> CohortInputs:
        replaced = torch.full((len(self.median),), "verified" in sources)
        cohort = self._with_probes_replaced(replaced, true_claim="claim" in sources)
        if "global" in sources:
            cohort = cohort._replace(global_belief=cohort.global_belief.mean(0).expand_as(cohort.global_belief))
        return self._measured_again(cohort)

    def _without_figures(self, cohort: CohortInputs) -> CohortInputs:
        names, values = cohort.features.names, cohort.features.values.clone()
        of_weights = torch.tensor([GROUPS.get(group_of(name)) == Source.WEIGHTS for name in names])
        values[self.place, of_weights] = values.nanmedian(0).values[of_weights]
        return cohort._replace(features=cohort.features._replace(values=values))

    def _odds(self, variants: Sequence[CohortInputs]) -> Tensor:
        """The reasoner's log odds that the client attacks, in each variant of the round."""
        return attack_odds(self.cohort.read(self.reasoner, variants)[1][self.place :: len(self.rows)])

    def odds(self, replaced: Tensor | None = None) -> Tensor:
        """The log odds as they were; or for each row of `replaced`, which marks probes that get the cohort's median."""
        if replaced is None:
            return self._odds([self.cohort])
        return self._odds([self._measured_again(self._with_probes_replaced(marked)) for marked in replaced])

    def odds_without(self, kinds: Collection[str], standard: Tensor) -> float:
        """The log odds if the client had these kinds of evidence as those of the cohort have who are marked."""
        return float(self._odds([evidence.without(self.cohort, kinds, self.rows == self.row, standard)]))

    def added_by(self, sets: Sequence[Tensor]) -> Tensor:
        """What each set of probes adds to the log odds, beside the cohort's median in its place."""
        replaced = [torch.zeros_like(self.copies[0]), *(self.copies[probes].any(0) for probes in sets)]
        odds = self.odds(torch.stack(replaced))
        return odds[0] - odds[1:]

    def _furthest_first(self) -> Tensor:
        """The distinct probes, by the client's distance from the cohort on each."""
        distinct = (~self.copies.tril(-1).any(1)).nonzero()[:, 0]
        apart = self.cohort.beliefs[self.place] - self.median
        distances = (apart - apart.mean(0)).norm(dim=1)[distinct]
        return distinct[distances.argsort(descending=True, stable=True)]

    def _sets_by_class(self, ranked: Tensor) -> list[Tensor]:
        """For each answer of the broadcast model, the first probes that it gets. Others fill up a set that is short."""
        answers = self.recorded.answers[-1, ranked]
        classes = list(dict.fromkeys(answers.tolist()))[:MOST_CLASSES]
        return [torch.cat([ranked[answers == answer], ranked[answers != answer]])[:SHOWN] for answer in classes]

    def _heaviest(self, sets: Sequence[Tensor], sign: int) -> Tensor:
        return sets[int((sign * self.added_by(sets)).argmax())]

    def _grown(self, probes: Tensor, sign: int) -> Tensor:
        """Forward selection, to one bunch more than is shown. After each step the weaker bunches are given up."""
        by_answer = probes[self.recorded.answers[-1, probes].argsort(stable=True)]
        chosen, bunches = probes[:0], list(by_answer.split(BUNCH))
        while bunches and len(chosen) <= SHOWN:
            weights = sign * self.added_by([torch.cat([chosen, bunch]) for bunch in bunches])
            best, *others = (bunches[place] for place in weights.argsort(descending=True, stable=True))
            chosen = torch.cat([chosen, best])
            bunches = others[: max(SHOWN, len(others) // 2)]
        return chosen

    def _trimmed(self, probes: Tensor, sign: int) -> Tensor:
        """Backward elimination, down to those that are shown."""
        while len(probes) > SHOWN:
            probes = self._heaviest([probes[probes != left_out] for left_out in probes], sign)
        return probes

    def top_probes(self, *, flagged: bool) -> tuple[Tensor, Tensor]:
        """The probes that together speak most for the verdict, and the log odds that each adds to it alone.

        Sets are weighed as a whole, since the probes' weights do not add up: some features average over a class, and
        others jump to another pair of classes. So a set that is selected step by step competes with each class's.
        """
        sign, ranked = (1 if flagged else -1), self._furthest_first()
        selected = self._trimmed(self._grown(ranked[:WEIGHED], sign), sign)
        probes = self._heaviest([selected, *self._sets_by_class(ranked)], sign)
        weights, order = (sign * self.added_by(probes.split(1))).sort(descending=True)
        return probes[order], weights

    def shares(self) -> dict[str, float]:
        """The sizes of the sources' Shapley values."""
        subsets = [
            frozenset(sources) for size in range(len(SOURCES) + 1) for sources in itertools.combinations(SOURCES, size)
        ]
        variants = {without: self._without_sources(without) for without in subsets if "figures" not in without}
        variants |= {without | {"figures"}: self._without_figures(cohort) for without, cohort in variants.items()}
        odds = dict(zip(variants, self._odds(list(variants.values())).tolist(), strict=True))

        def value(source: str) -> float:
            others = [subset for subset in subsets if source not in subset]
            return abs(
                sum(
                    (odds[subset] - odds[subset | {source}]) / math.comb(len(SOURCES) - 1, len(subset))
                    for subset in others
                )
            )

        total = sum(map(value, SOURCES)) or 1
        return {source: value(source) / total for source in SOURCES}

    def neighbors(self) -> list[int]:
        """Their rows, nearest first."""
        nearest = self.reasoner.inputs(stacked([self.cohort])).neighbors[0, self.place]
        return self.rows[nearest[nearest != self.place]].tolist()
