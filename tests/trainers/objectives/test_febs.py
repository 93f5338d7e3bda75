import math

import pytest
import torch

from fairdomain_hf.models import FairOutput
from fairdomain_hf.trainers.objectives.febs import FEBS, FEBSSettings, error_bound_weights


def test_hand_worked_weights():
    bounds, present = torch.tensor([0.1, 0.2, 0.4, 0.0, 0.9]), torch.tensor([True, True, True, False, False])
    official = [0.7616, 0.4621, 0.2449]
    assert error_bound_weights(bounds, present, "official")[:3].tolist() == pytest.approx(official, abs=1e-4)
    assert error_bound_weights(bounds, present)[:3].tolist() == pytest.approx(official[::-1], abs=1e-4)


def test_a_hand_worked_loss():
    # One pixel each, all of class 1. The third patient is unknown.
    chances = torch.tensor([0.8, 0.5, 0.6])
    logits = torch.stack([1 - chances, chances], 1).log()[:, :, None, None]
    loss = FEBS([1, 1])(FairOutput(logits=logits), torch.ones(3, 1, 1).long(), torch.ones(3), torch.tensor([0, 1, -1]))
    better, worse = 1 - 1.6 / (0.64 + 0.04 + 1), 1 - 1.0 / (0.25 + 0.25 + 1)
    scaled = [0.8 * math.tanh(better / worse), 0.5 * math.tanh(1), 0.6]
    foreground = 2 * sum(scaled) / (sum(value**2 for value in scaled) + 3)
    assert loss.item() == pytest.approx(0.2 * 1 + 0.8 * (1 - (0 + foreground) / 2), abs=1e-4)


@pytest.mark.parametrize("form", ["upweight", "official"])
@pytest.mark.parametrize("groups", [[0, 0, 2], [-1, -1, -1]])
def test_a_batch_that_lacks_a_group_still_has_a_dice_gradient(form, groups):
    torch.manual_seed(0)
    logits, objective = (
        torch.randn(3, 2, 4, 4, requires_grad=True),
        FEBS([1] * 3, settings=FEBSSettings(febs_form=form)),
    )
    loss = objective(FairOutput(logits=logits), torch.randint(2, (3, 4, 4)), torch.zeros(3), torch.tensor(groups))
    assert (torch.autograd.grad(loss, logits)[0].flatten(1).abs().sum(1) > 1e-3).all()
