import math

import pytest
import torch
import torch.nn.functional as F

from fairdomain_hf.errors import InputError
from fairdomain_hf.models import CLASSIFICATION
from fairdomain_hf.models.losses import image_losses
from fairdomain_hf.trainers.methods.irm import risk_slopes
from tests.trainers.methods.gradients import gradient
from tests.trainers.tiny import prepared


def slopes_of(logits, labels, environments):
    return risk_slopes(
        logits, lambda scaled: image_losses(CLASSIFICATION, scaled, labels), environments, max(environments) + 1
    )


def test_the_slope_of_a_hand_worked_batch():
    # Both logits are ln 3, so the chance is 3/4: (3/4 - 1) ln 3 for the positive case and 3/4 ln 3 for the other.
    logits = torch.tensor([[0, math.log(3)]] * 2)
    slopes = slopes_of(logits, torch.tensor([1, 0]), torch.tensor([0, 1]))
    assert slopes.tolist() == pytest.approx([-math.log(3) / 4, 3 * math.log(3) / 4])


@pytest.mark.parametrize("seed", range(3))
def test_the_penalty_and_its_gradient_match_the_binary_closed_form(seed):
    torch.manual_seed(seed)
    logits, labels = torch.randn(12, 2, requires_grad=True), torch.randint(2, (12,))
    z = logits[:, 1] - logits[:, 0]
    expected = ((z.sigmoid() - labels) * z).view(4, 3).mean(0).square()
    penalties = slopes_of(logits, labels, torch.arange(12) % 3).square()
    torch.testing.assert_close(penalties, expected)
    torch.testing.assert_close(gradient(penalties.sum(), [logits]), gradient(expected.sum(), [logits]))


def test_zero_logits_have_no_penalty():
    assert not slopes_of(torch.zeros(4, 3), torch.tensor([0, 1, 2, 0]), torch.tensor([0, 1, 0, 1])).any()


def test_a_segmenters_slope_is_the_finite_difference_of_its_risk():
    torch.manual_seed(0)
    logits, masks = torch.randn(4, 3, 5, 5), torch.randint(3, (4, 5, 5))
    above, below = (F.cross_entropy(scale * logits[1::2].double(), masks[1::2]) for scale in (1.001, 0.999))
    slope = slopes_of(logits, masks, torch.arange(4) % 2)[1]
    assert slope.item() == pytest.approx((above - below).item() / 0.002, rel=1e-4)


def test_the_loss_is_the_mean_risk_plus_the_penalty_on_its_schedule(tmp_path):
    trainer = prepared(tmp_path, "classifier", "irm", penalty_weight=100, max_steps=10).trainer
    batch = trainer.next_batch()
    logits, labels = trainer.run(batch.source).logits, batch.source.labels
    z = logits[:, 1] - logits[:, 0]
    risk = torch.stack([F.cross_entropy(logits[k::3], labels[k::3]) for k in range(3)]).mean()
    penalty = ((z.sigmoid() - labels) * z).view(-1, 3).mean(0).square().mean()

    torch.testing.assert_close(trainer.losses(batch, "main"), {"source": risk, "penalty": penalty})
    trainer.state.global_step = 2
    losses, weights = trainer.losses(batch, "main"), list(trainer.network.parameters())
    torch.testing.assert_close(losses, {"source": risk / 100, "penalty": penalty})
    assert gradient(penalty, weights).any()
    torch.testing.assert_close(gradient(losses["penalty"], weights), gradient(penalty, weights))
    trainer.settings.penalty_weight = 0
    torch.testing.assert_close(sum(trainer.losses(batch, "main").values()), risk)


def test_one_environment_must_be_asked_for_by_name(tmp_path):
    assert len(prepared(tmp_path, "classifier", "irm", environments="single").trainer.environments) == 1
    with pytest.raises(InputError, match="gives one environment"):
        prepared(tmp_path, "classifier", "irm", environments="domains")
