import math

import pytest
import torch

from fairdomain_hf.errors import InputError
from fairdomain_hf.models import FairOutput
from fairdomain_hf.models.losses import soft_dice
from fairdomain_hf.trainers.objectives.fcl import FCL, FCLSettings, fairness_penalty, size_weights
from tests.trainers.tiny import prepared

SIZES = [919, 1473, 7608]


def penalty_and_slopes(scores, form, seen=(True, True, True)):
    scores = torch.tensor(scores, requires_grad=True)
    penalty = fairness_penalty(scores, size_weights(SIZES), torch.tensor(seen), form)
    return penalty.item(), torch.autograd.grad(penalty, scores)[0].tolist()


def step(objective, chances, groups, labels=None):
    """The penalty for a classifier that gives the true class these chances, and its slope in each."""
    chances = torch.tensor(chances, requires_grad=True)
    labels = torch.tensor(labels or [0] * len(chances))
    logits = torch.where(labels[:, None] == torch.arange(2), chances[:, None], 1 - chances[:, None]).log()
    penalty = objective(FairOutput(logits=logits), labels, torch.zeros(len(labels)), torch.tensor(groups))
    return penalty.item(), torch.autograd.grad(penalty, chances)[0].tolist()


def test_the_weights_tilt_mildly_to_rare_groups():
    assert size_weights(SIZES).tolist() == pytest.approx([0.3523, 0.3410, 0.3068], abs=1e-4)
    assert size_weights(SIZES, "inverse-log").tolist() == pytest.approx([0.3705, 0.3466, 0.2829], abs=1e-4)


def test_no_smaller_group_has_a_smaller_weight():
    weights = size_weights([0, 1, 2, 14, 15, 16, 100])
    assert (weights > 0).all()
    assert (weights.diff() <= 0).all()


@pytest.mark.parametrize(
    ("form", "value", "slopes"), [("printed", 0.18909, [-0.913, 0.010, 0.924]), ("shortfall", 0.24704, [-1.503, 0, 0])]
)
def test_hand_worked_values(form, value, slopes):
    # In float32 the mean of these three is a hair above 0.8 or below it, where the shortfall has its kink.
    found, found_slopes = penalty_and_slopes([0.7, 0.800001, 0.9], form)
    assert found == pytest.approx(value, abs=2e-5)
    assert found_slopes == pytest.approx(slopes, abs=1e-3)


def test_the_shortfall_never_rewards_lowering_a_group_and_is_zero_at_parity():
    torch.manual_seed(0)
    for _ in range(200):
        value, slopes = penalty_and_slopes(torch.rand(3).tolist(), "shortfall", (torch.rand(3) < 0.8).tolist())
        assert value >= 0
        assert max(slopes) <= 0
    assert penalty_and_slopes([0.75] * 3, "shortfall")[0] == 0


@pytest.mark.parametrize("form", ["shortfall", "printed"])
def test_one_seen_group_gives_nothing(form):
    assert penalty_and_slopes([0.5, 0.0, 0.0], form, (True, False, False)) == (0, [0, 0, 0])


def test_an_unseen_group_is_left_out_and_the_weights_are_renormalised():
    share = 0.3523 / (0.3523 + 0.3068)
    value, _ = penalty_and_slopes([0.6, 0.0, 0.8], "shortfall", (True, False, True))
    assert value == pytest.approx(share * math.log(0.7 / 0.6) + 0.2, abs=1e-4)


@pytest.mark.parametrize(("straight_through", "share"), [(True, 1), (False, 0.3)])
def test_the_scores_are_moving_averages_and_an_absent_group_keeps_its_own(straight_through, share):
    objective = FCL([50, 50], settings=FCLSettings(fcl_straight_through=straight_through), classes=2)
    step(objective, [0.4, 0.6, 0.9], [0, 0, 1])
    assert objective.scores[:, 0].tolist() == pytest.approx([0.5, 0.9])
    value, slopes = step(objective, [0.8, 0.1], [0, -1])
    assert objective.scores[:, 0].tolist() == pytest.approx([0.59, 0.9])
    assert value == pytest.approx(0.5 * math.log(0.745 / 0.59) + 0.31, abs=1e-5)
    assert slopes == pytest.approx([-share * (0.5 / 0.59 + 1), 0], abs=1e-4)


def test_a_group_with_more_of_the_harder_class_is_not_behind():
    chances, labels = [0.9, 0.9, 0.9, 0.5, 0.9, 0.5, 0.5, 0.5], [0, 0, 0, 1, 0, 1, 1, 1]
    assert step(FCL([4, 4], classes=2), chances, [0] * 4 + [1] * 4, labels)[0] == pytest.approx(0, abs=1e-6)


def test_all_attributes_form_one_list():
    objective = FCL([9] * 4, classes=2)
    step(objective, [0.2, 0.4, 0.9], [[0, 2], [0, 3], [1, 3]])
    assert objective.scores[:, 0].tolist() == pytest.approx([0.3, 0.9, 0.2, 0.65])


def test_evaluation_changes_no_state():
    objective = FCL([5, 5], classes=2).eval()
    step(objective, [0.4, 0.9], [0, 1])
    assert not objective.seen.any()


def test_soft_dice_is_per_image_and_of_the_foreground_alone():
    masks = torch.tensor([[[0, 1, 2, 255]], [[0, 0, 1, 1]]])
    # Every chance is a third. First image: 2 (1/3) / (1 + 1) for each class. Second: 2 (2/3) / (4/3 + 2), and 0.
    assert soft_dice(torch.zeros(2, 3, 1, 4), masks).tolist() == pytest.approx([1 / 3, 0.2], abs=1e-5)


def test_the_network_gets_a_gradient_from_the_penalty_alone(tmp_path):
    trainer = prepared(tmp_path, objective="fcl", attributes="gender").trainer
    source = trainer.next_batch().source
    penalty = trainer.memory.objective(trainer.run(source), source.labels, torch.zeros(len(source)), source.groups)
    assert all(slope.any() for slope in torch.autograd.grad(penalty, list(trainer.network.head.fuse.parameters())))


def test_users_own_weights(tmp_path):
    given = {"objective": "fcl", "attributes": "gender"}
    run = prepared(tmp_path, fcl_group_weights="gender=Male:1, gender = female:3", **given)
    assert run.trainer.memory.objective.group_weights.tolist() == [0.75, 0.25]
    with pytest.raises(InputError, match="gender=female:1,gender=male:1"):
        prepared(tmp_path, fcl_group_weights="gender=male:2", **given)
