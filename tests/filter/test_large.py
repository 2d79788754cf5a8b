"""Uploads that are streamed, cohorts that are read in groups, and frozen bases that are shared."""

import copy
from pathlib import Path

import pytest
import torch
from helpers import local_step, rejected, same_state, scaled
from safetensors.torch import save_file
from torch import nn

from fltom import FLToMFilter, extract_belief
from fltom.filter.counterfactual import Counterfactual
from fltom.filter.measures import measure
from fltom.filter.uploads import UploadReader


def test_streamed_files_give_the_verdicts_and_model_of_uploads_that_are_held(world, uploads, guard, monkeypatch):
    uploads |= {"site-0": scaled(world, uploads["site-0"], -10), "twin": copy.deepcopy(uploads["site-4"])}
    streaming, files = copy.deepcopy(guard), {site: Path(f"{site}.safetensors") for site in uploads}
    for site, path in files.items():
        save_file(uploads[site], path)
    held = guard.screen(world.state, uploads)
    expected = guard.aggregate(world.state, uploads, held), guard.sanitize(world.state, uploads, held)["site-1"]
    monkeypatch.setattr("fltom.filter.uploads.MOST_HELD", 0)
    found = streaming.screen(world.state, files)
    assert rejected(found) == rejected(held) == {"site-0", "twin"}
    assert [verdict.score for verdict in found.values()] == pytest.approx(
        [verdict.score for verdict in held.values()], rel=1e-3
    )
    same_state(streaming.aggregate(world.state, files, found), expected[0], atol=1e-6)
    same_state(streaming.sanitize(world.state, files, found)["site-1"], expected[1], atol=1e-6)


def test_a_bad_file_rejects_its_client_and_a_string_opens_none(world, uploads, guard):
    save_file(uploads["site-0"], "whole")
    Path("cut").write_bytes(Path("whole").read_bytes()[:-10])
    torch.save(uploads["site-1"], "pickled")
    odd = {"cut": Path("cut"), "pickled": Path("pickled"), "absent": Path("absent"), "text": "whole"}
    verdicts = guard.screen(world.state, uploads | odd | {"site-0": Path("whole")})
    assert rejected(verdicts) == odd.keys() and "is a str" in verdicts["text"].reason


@pytest.mark.parametrize("trusted", [(), (7,)])
def test_a_large_cohort_is_read_in_groups(world, monkeypatch, trusted):
    monkeypatch.setattr("fltom.filter.reading.MOST_TOGETHER", 12)
    inputs, targets = map(torch.cat, zip(*world.shards, strict=True))
    parts = enumerate(zip(inputs.chunk(20), targets.chunk(20), strict=True))
    uploads = {client: local_step(world.model, x, (y + (client < 2)) % 10).state_dict() for client, (x, y) in parts}
    guard = FLToMFilter.pretrained(world.model, world.proxy, trusted=trusted, on_error="raise")
    verdicts = [guard.screen(world.state, uploads) for _ in range(2)][-1]
    assert rejected(verdicts) == {0, 1} and guard.record.recorded.members[:, 0].bincount().tolist() in (
        [10, 10],
        [11, 10],
    )
    assert guard.means.state_dict()["means/1/rows/count"].tolist() == [2] * 20
    odds = Counterfactual(guard.reasoner, guard.record, "13").odds(torch.zeros(1, 256).bool())
    assert odds.sigmoid().item() == pytest.approx(verdicts[13].score, rel=1e-3)


class Adapted(nn.Module):
    def __init__(self, dtype=torch.float32):
        super().__init__()
        self.weight, self.scaling = nn.Parameter(torch.randn(10, 64).to(dtype) / 8, requires_grad=False), 2.0
        self.lora_A, self.lora_B = nn.Parameter(torch.randn(3, 64) / 8), nn.Parameter(torch.randn(10, 3) / 8)

    def forward(self, inputs):
        return (inputs.to(self.weight.dtype) @ self.weight.T) + self.scaling * inputs @ self.lora_A.T @ self.lora_B.T


def adapter(model):
    return {name: parameter.detach().clone() for name, parameter in model.named_parameters() if parameter.requires_grad}


def test_an_adapter_is_measured_by_its_product_whatever_its_factors(world):
    model = Adapted()
    sent = adapter(local_step(model, *world.shards[0]))
    regauged = {"lora_A": sent["lora_A"].flip(0) * 4, "lora_B": sent["lora_B"].flip(1) / 4}
    found, _ = measure(UploadReader(model, adapter(model)).flatten([sent, regauged]), model, None)
    before, after = (2 * factors["lora_B"] @ factors["lora_A"] for factors in (adapter(model), sent))
    torch.testing.assert_close(found.samples, (after - before).flatten().expand(2, -1))
    expected = (after - before).norm() / sum(factor.square().sum() for factor in adapter(model).values())
    assert (
        found.relative.tolist() == pytest.approx([float(expected)] * 2, rel=1e-4)
        and found.lengths[1] > 3 * found.lengths[0]
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_frozen_base_is_held_once_and_never_written_to(world, dtype):
    model = Adapted(dtype)
    uploads = {at: adapter(local_step(model, *shard)) for at, shard in enumerate(world.shards[:5])}
    torch.set_num_threads(2)
    guard, base = FLToMFilter.pretrained(model, world.proxy, on_error="raise"), model.weight.clone()
    wide = copy.deepcopy(model).float()
    assert guard.screen(adapter(model), uploads) == FLToMFilter.pretrained(wide, world.proxy).screen(
        adapter(model), uploads
    )
    replica = guard._features.replica
    assert [twin.model.weight.data_ptr() for twin in (replica, *replica._twins)] == [model.weight.data_ptr()] * 2
    other = adapter(model) | {"weight": base * 2}
    guard.screen(other, uploads)
    extract_belief(model, other, world.proxy, 1)
    assert torch.equal(model.weight, base) and torch.equal(replica.model.weight, other["weight"])


def test_a_layer_that_rewrites_its_frozen_weight_is_copied():
    model = nn.Sequential(nn.Embedding(9, 4, max_norm=0.1).requires_grad_(False), nn.Flatten(), nn.Linear(8, 3))
    before = copy.deepcopy(model.state_dict())
    FLToMFilter.pretrained(model, torch.randint(9, (20, 2)))
    same_state(model.state_dict(), before)
