import copy

import torch

from fltom.lightning_modules.muon import Muon


def test_it_steps_as_torchs_muon_and_adamw_do_also_after_a_resume():
    ours = torch.nn.Linear(48, 24)
    start, theirs, inputs = ours.weight.detach().clone(), copy.deepcopy(ours), torch.randn(4, 64, 48)
    optimizer = Muon(ours.parameters(), lr=0.01, weight_decay=0.1)
    torchs = [
        torch.optim.Muon([theirs.weight], lr=0.01, weight_decay=0.1, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW([theirs.bias], lr=0.01, weight_decay=0.1),
    ]
    for batch in inputs:
        state, optimizer = optimizer.state_dict(), Muon(ours.parameters(), lr=1, weight_decay=0)
        optimizer.load_state_dict(state)
        for model, optimizers in ((ours, [optimizer]), (theirs, torchs)):
            model.zero_grad()
            (model(batch) - 1).square().mean().backward()
            for own in optimizers:
                own.step()
    assert (ours.weight - theirs.weight).norm() < 0.05 * (theirs.weight - start).norm()  # torch's rounds to bfloat16
    torch.testing.assert_close(ours.bias, theirs.bias, atol=1e-3, rtol=0)
