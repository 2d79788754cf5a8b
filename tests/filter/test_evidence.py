import copy

import pytest
import torch
from helpers import local_step, scaled

from fltom import FLToMFilter, Verdict
from fltom.filter.counterfactual import Counterfactual

NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


@pytest.fixture
def shifted(world, uploads):
    inputs, targets = world.shards[0]
    return uploads | {"site-0": local_step(world.model, inputs, (targets + 1) % 10).state_dict()}


def test_a_label_shift_is_named_by_its_classes_and_never_as_a_fact(world, shifted):
    verdicts = FLToMFilter.pretrained(world.model, world.proxy, class_names=NAMES).screen(world.state, shifted)
    reason, (first, *others) = verdicts["site-0"].reason, verdicts["site-0"].evidence
    old, new = first.classes
    assert (
        first.kind == "labels" and new == (old + 1) % 10 and first.value > 0.05 > first.cohort and 1 <= len(others) <= 2
    )
    assert reason.startswith(
        f"it looks like data poisoning: on class `{NAMES[old]}` it moves predictions to `{NAMES[new]}`"
    )
    assert all(piece.text in reason for piece in others) and verdicts["site-1"].evidence == ()
    assert Verdict.from_plain(verdicts["site-0"].plain()) == verdicts["site-0"]


def test_taking_the_named_evidence_away_lowers_the_score(world, shifted, guard):
    verdicts = guard.screen(world.state, shifted)
    counterfactual = Counterfactual(guard.reasoner, guard.record, "'site-0'")
    standard, named = torch.arange(10) > 0, [piece.kind for piece in verdicts["site-0"].evidence]
    whole, without = (counterfactual.odds_without(kinds, standard) for kinds in ([], named))
    assert torch.tensor(whole).sigmoid() == pytest.approx(verdicts["site-0"].score, rel=1e-4) and without < whole - 2


@pytest.mark.parametrize("factor", [-10, 500])
def test_a_site_can_check_the_length_that_is_named(world, uploads, guard, factor):
    uploads["site-0"] = scaled(world, uploads["site-0"], factor)
    lengths = torch.stack(
        [
            torch.cat([(upload[name] - own).flatten() for name, own in world.model.named_parameters()]).norm()
            for upload in uploads.values()
        ]
    ).detach()
    (length,) = (piece for piece in guard.screen(world.state, uploads)["site-0"].evidence if piece.kind == "length")
    assert length.value == pytest.approx(float(lengths[0] / lengths[1:].median()), rel=0.05)


def test_a_copy_has_the_evidence_of_what_it_copied(world, shifted, guard):
    verdicts = guard.screen(world.state, shifted | {"twin": copy.deepcopy(shifted["site-0"])})
    assert verdicts["twin"].evidence == verdicts["site-0"].evidence != () and "duplicate" in verdicts["twin"].reason


def test_class_names_are_a_list(world):
    with pytest.raises(ValueError, match="class_names must be a list"):
        FLToMFilter.pretrained(world.model, world.proxy, class_names=dict(enumerate(NAMES)))
