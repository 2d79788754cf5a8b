"""From a corpus's scenarios to what the reasoner is trained and scored on."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fltom.core.columns import Cohorts, Columns
from fltom.core.seeds import stream
from fltom.core.threads import share_out, worker_count
from fltom.pretraining.corpus import RecordedRun, Scenario
from fltom.reasoner.features import GROUPS, Source
from fltom.reasoner.features.registry import group_of
from fltom.reasoner.network import Reasoner
from fltom.reasoner.windows import Windows, histories

HELD_OUT_EVERY = 4  # runs, as in the paper
WINDOW = 14  # rounds
CLEAN = 5.0  # the weight of a scenario with no attacker. Half of the runs have none, but every scenario on the side has
USUAL_SHARE = 0.2  # of attackers. Where they are fewer, each counts for more, or a lone one would never be worth a risk
MOST_HIDDEN = 0.5  # of a window's single inputs. With all of them, the reasoner learns its runs' clients by heart

OF_WEIGHTS = tuple(group for group, source in GROUPS.items() if source == Source.WEIGHTS)
ANCHORS = ("trusted", "labels")
# How often these groups are missing together. To lean on who was admitted is to keep a mistake.
MISSING: dict[tuple[str, ...], float] = {
    OF_WEIGHTS: 0.25,
    ("triggers",): 0.05,
    ("sizes",): 0.4,
    ("admission",): 0.5,
    ANCHORS: 0.25,
    **{(group,): 0.03 for group in ("outputs", "shares", "camps", "pairs", "belief_trail", "update_trail")},
}


def split_by_run(runs: Sequence[RecordedRun], every: int) -> tuple[list[RecordedRun], list[RecordedRun]]:
    """Those to train on, and one in `every` that is held out. A run stays on its side when the corpus grows.

    A corpus with fewer runs than that holds out its last, if it has at least four.
    """
    every = min(every, max(HELD_OUT_EVERY, len(runs)))
    series = defaultdict[tuple[bool, bool], list[RecordedRun]](list)  # those whose files are numbered on their own
    for run in runs:
        series[run.recipe["setting"] == "detector", run.recipe["setting"] == "own"].append(run)
    training = [run for own in series.values() for number, run in enumerate(own) if (number + 1) % every]
    return training, [run for own in series.values() for run in own[every - 1 :: every]]


def scenarios_of(runs: Sequence[RecordedRun]) -> list[tuple[RecordedRun, Scenario]]:
    return [(run, scenario) for run in runs for scenario in run.scenarios]


def _cohorts(run: RecordedRun, scenario: Scenario) -> list[Cohorts]:
    """Consecutive rounds of one size are read at once."""
    rounds, counts = scenario.rounds.unique_consecutive(return_counts=True)
    sizes, repeats = counts.unique_consecutive(return_counts=True)
    entries = torch.arange(len(scenario.truth)).split((sizes * repeats).tolist())
    found = []
    for own_rounds, own_entries in zip(rounds.split(repeats.tolist()), entries, strict=True):
        rows = own_entries.view(len(own_rounds), -1)
        beliefs = run.beliefs.tables(scenario.verified[rows])
        is_true = torch.equal(scenario.verified[rows], scenario.claimed[rows])
        claims = beliefs if is_true else run.beliefs.tables(scenario.claimed[rows])
        found.append(
            Cohorts(beliefs, claims, run.global_beliefs[own_rounds], scenario.features.rows(rows), run.form.version)
        )
    return found


def whole_scenario(reasoner: Reasoner, run: RecordedRun, scenario: Scenario) -> Windows:
    """Every entry of the scenario once, with the history that it really had."""
    # A fixed weight, and no mean over the batch, gives the same gradient however the windows are dealt out. The root
    # keeps a cohort of 100 from counting for fifty pairs.
    weights = scenario.costs / (50 * scenario.rounds.bincount()[scenario.rounds].sqrt())
    return Windows(reasoner.prepare(_cohorts(run, scenario)), histories(scenario.clients), scenario.truth, weights)


def inputs_of(reasoner: Reasoner, groups: Collection[str]) -> Tensor:
    """Marks the reasoner's inputs that come from these groups of features. Zero there is the same as unknown."""
    return torch.tensor([group_of(name) in groups for name in reasoner.inputs.names])


def _falsified(scenario: Scenario, generator: torch.Generator) -> Scenario:
    """Its attackers claim the steps that would explain their length, and many times their samples."""
    attacks, names = scenario.truth > 0, ("sizes.claimed.samples", "sizes.claimed.steps")
    if attacks.all():
        return scenario
    lengths = 2 * scenario.features.column("outputs.size.particular").float()
    excess = (lengths - lengths[~attacks].median()).nan_to_num(0).clamp(0, 4)
    longer, larger = torch.rand(2, generator=generator)
    lies = torch.stack([larger * (excess / 2 + larger), (0.5 + longer) * excess / 2], 1)
    claimed = Columns(names, scenario.features.pick(names) + lies * attacks[:, None])
    return scenario._replace(features=scenario.features.updated(claimed))


def _weighted(window: Windows) -> Windows:
    attacks = window.truth > 0
    if not attacks.any():
        return window._replace(weights=CLEAN * window.weights)
    attacked_rounds = torch.isin(window.inputs.rounds, window.inputs.rounds[attacks])
    rarity = (USUAL_SHARE * attacked_rounds.sum() / attacks.sum()).clamp_min(1).sqrt()
    return window._replace(weights=torch.where(attacks, rarity, 1) * window.weights)


class _Example(NamedTuple):
    """`needs_anchors`: without them, its majority of attackers would teach the reasoner to doubt every majority."""

    whole: Windows
    needs_anchors: bool


def _examples_of(reasoner: Reasoner, number: int, run: RecordedRun, scenario: Scenario) -> list[_Example]:
    """What really happened comes twice, and so do the few scenarios of detectors."""
    generator = stream("falsified", number)
    lies = torch.rand((), generator=generator) < 0.5
    whole = _weighted(whole_scenario(reasoner, run, _falsified(scenario, generator) if lies else scenario))
    whole = whole._replace(inputs=whole.inputs._replace(clients=whole.inputs.clients.half()))
    copies = 2 if scenario is run.scenarios[0] or run.recipe["setting"] == "detector" else 1
    return [_Example(whole, bool((scenario.truth > 0).double().mean() > 0.45))] * copies


class Examples:
    """An epoch's scenarios, from each of which random windows are cut."""

    def __init__(self, reasoner: Reasoner, runs: Sequence[RecordedRun]) -> None:
        self._groups = {groups: inputs_of(reasoner, groups) for groups in MISSING}
        self._never_hidden = inputs_of(reasoner, ["claims"])
        scenarios = list(enumerate(scenarios_of(runs)))
        workers = worker_count(torch.device("cpu"), len(scenarios))
        copies = share_out(lambda job, _: _examples_of(reasoner, job[0], *job[1]), scenarios, workers)
        self._examples = [example for own in copies for example in own]

    def __len__(self) -> int:
        return len(self._examples)

    def window(self, number: int, generator: torch.Generator) -> Windows:
        """Some rounds and some of the inputs, so that no two windows are alike."""
        whole, needs_anchors = self._examples[number]
        position, hidden, *draws = torch.rand(2 + len(MISSING), generator=generator).tolist()
        if (rounds := int(whole.inputs.rounds[-1]) + 1) > WINDOW:
            first = min(max(0, int(position * (rounds - WINDOW / 2)) - 3), rounds - WINDOW)
            whole = whole.between(first, first + WINDOW)
        hidden *= MOST_HIDDEN
        shown = (torch.rand(len(self._never_hidden), generator=generator) >= hidden) / (1 - hidden)
        shown[self._never_hidden] = 1
        for (groups, share), draw in zip(MISSING.items(), draws, strict=True):
            if draw < share and not (needs_anchors and groups == ANCHORS):
                shown[self._groups[groups]] = 0
        return whole._replace(inputs=whole.inputs._replace(clients=whole.inputs.clients * shown))
