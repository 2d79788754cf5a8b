"""In the simulator, a user's model trains on its logits, however it returns them."""

import pytest
import torch
from torch import nn

from fltom.tasks.classification import Classification


class Net(nn.Module):
    def __init__(self, form):
        super().__init__()
        self.body, self.head, self.form = nn.Sequential(nn.Linear(6, 48), nn.BatchNorm1d(48)), nn.Linear(48, 3), form

    def forward(self, inputs):
        features = self.body(inputs)
        return self.form(features, self.head(features), self.training)


@pytest.fixture
def build(monkeypatch):
    monkeypatch.setattr("helpers.Net", Net, raising=False)

    def build(form, **more):
        return Classification((6,), 3).build({"class_path": "helpers.Net", "init_args": {"form": form}, **more})

    return build


def features_first(features, logits, training):
    return features, logits


def test_features_are_not_trained_as_logits(build):
    with pytest.raises(ValueError, match="`output=1`"):
        build(features_first)


@pytest.mark.parametrize(
    ("form", "more"),
    [
        (features_first, {"output": 1}),
        (lambda features, logits, training: logits.softmax(1), {}),
        (lambda features, logits, training: logits if training else logits.softmax(1), {}),
        (lambda features, logits, training: (features.mean(), logits) if training else logits, {}),
    ],
)
def test_the_loss_is_that_of_the_logits_in_training_and_in_testing(build, form, more):
    model, inputs = build(form, **more), torch.randn(9, 6)
    assert model.body[1].num_batches_tracked == 0
    for training in (True, False):
        found = model.train(training)(inputs)
        torch.testing.assert_close(found.log_softmax(1), model.head(model.body(inputs)).log_softmax(1))
