import math

import pytest
import torch

from fairdomain_hf.models import FairOutput
from fairdomain_hf.trainers.objectives import Adversarial

GROUPS = torch.tensor([[0, 2], [1, 3], [1, -1], [-1, -1]])


def slope_of_features(objective, features):
    loss = objective(FairOutput(logits=features, pooled=features), None, torch.zeros(4), GROUPS)
    return torch.autograd.grad(loss, features)[0]


def test_each_group_weighs_the_same_and_unknown_patients_nothing():
    objective = Adversarial([[10, 30], [20, 20]], channels=3)
    torch.nn.init.zeros_(objective.head[2].weight), torch.nn.init.zeros_(objective.head[2].bias)
    loss = objective(FairOutput(logits=torch.ones(4), pooled=torch.ones(4, 3)), None, torch.full((4,), 5.0), GROUPS)
    # Every guess costs ln 2, at the weights 2, 2/3 and 2/3 under the first attribute, and 1 and 1 under the second.
    assert loss.item() == pytest.approx(5 + math.log(2) * (10 / 3 + 2) / (4 * 2))


@pytest.mark.parametrize(("progress", "factor"), [(0, 0), (0.1, 0.1 * math.tanh(0.5)), (1, 0.1 * math.tanh(5))])
def test_the_encoder_gets_the_adversarys_gradient_reversed_and_ramped(progress, factor):
    torch.manual_seed(0)
    objective, features = Adversarial([[20, 20], [20, 20]], channels=3), torch.randn(4, 3, requires_grad=True)
    objective.progress = progress
    first, second = objective.head(features).chunk(2, 1)
    plain = sum(
        torch.nn.functional.cross_entropy(logits, torch.tensor(groups), ignore_index=-1, reduction="sum")
        for logits, groups in ((first, [0, 1, 1, -1]), (second, [0, 1, -1, -1]))
    )
    (expected,) = torch.autograd.grad(plain / 8, features)
    assert expected.any()
    torch.testing.assert_close(slope_of_features(objective, features), -factor * expected, atol=1e-8, rtol=1e-4)
