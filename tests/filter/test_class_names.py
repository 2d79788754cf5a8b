import pytest
import torch
from helpers import simulate
from torch import nn

from fltom import FLToMFilter
from fltom.filter.features import FeatureExtractor

TABLE, IMAGES, IDS = torch.ones(9, 5), torch.ones(9, 2, 4, 4), torch.ones(9, 4).long()


@pytest.mark.parametrize(
    ("model", "proxy", "task", "given", "expected"),
    [
        (nn.Linear(5, 3), TABLE, None, "abc", "abc"),
        (nn.Linear(5, 1), TABLE, None, "ab", "ab"),
        (nn.Linear(5, 1), TABLE, None, ["ill"], ["not ill", "ill"]),
        (nn.Linear(5, 1), TABLE, "multi-label", "a", "a"),
        (nn.Linear(5, 1), TABLE, "regression", ["age"], ["low age", "high age"]),
        (nn.Linear(5, 2), TABLE, "regression", "abcd", "abcd"),
        (nn.Conv2d(2, 3, 1), IMAGES, None, "abc", "abc"),
        (nn.Embedding(7, 8), IDS, None, "abcdefg", "abcdefg"),
    ],
)
def test_a_right_count_names_each_class(model, proxy, task, given, expected):
    assert FeatureExtractor(model, proxy, None, task, True, class_names=list(given)).class_names == list(expected)


@pytest.mark.parametrize(
    ("model", "proxy", "task"),
    [
        (nn.Linear(5, 48), TABLE, None),
        (nn.Linear(5, 9), TABLE, "multi-label"),
        (nn.Linear(5, 3), TABLE, "regression"),
        (nn.Conv2d(2, 3, 1), IMAGES, None),
        (nn.Embedding(7, 48), IDS, None),
    ],
)
def test_a_wrong_count_is_refused(model, proxy, task):
    with pytest.raises(ValueError, match="there are 10 class_names"):
        FLToMFilter.pretrained(model, proxy, task=task, class_names=list("0123456789"))


def test_the_simulator_names_the_kept_classes_and_numbers_spare_logits(monkeypatch):
    monkeypatch.setattr("helpers.Wide", lambda: nn.Sequential(nn.Flatten(), nn.LazyLinear(4)), raising=False)
    done = simulate("none", "fltom", rounds=1, data={"classes": ["7", "5"]}, model={"network": "helpers.Wide"})
    assert done.round.server.class_names == ["7", "5", "spare 2", "spare 3"]
