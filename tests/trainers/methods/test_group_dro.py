import math

import pytest
import torch

from fairdomain_hf.errors import InputError
from fairdomain_hf.trainers.objectives import GroupDRO
from tests.trainers.tiny import prepared


def loss_of(objective, losses, groups):
    return objective(None, None, torch.as_tensor(losses), torch.as_tensor(groups))


def test_a_hand_worked_step_uses_the_updated_weights():
    # The groups' losses are 1 and 2, so exp(η · loss) is 3 and 9.
    objective, losses = GroupDRO([2, 1], step_size=math.log(3)), torch.tensor([0.5, 1.5, 2.0], requires_grad=True)
    loss = loss_of(objective, losses, [0, 0, 1])
    assert objective.weights.tolist() == pytest.approx([0.25, 0.75])
    assert loss.item() == pytest.approx(0.25 * 1 + 0.75 * 2)
    assert torch.autograd.grad(loss, losses)[0].tolist() == pytest.approx([0.125, 0.125, 0.75])


def test_a_step_size_of_zero_gives_the_mean_of_the_group_means():
    assert loss_of(GroupDRO([3, 1], step_size=0), [1.0, 1.0, 1.0, 5.0], [0, 0, 0, 1]).item() == pytest.approx(3)


def test_an_absent_group_keeps_its_weight():
    objective = GroupDRO([1, 1, 1], step_size=math.log(3))
    assert loss_of(objective, [1.0, 2.0], [0, 2]).item() == pytest.approx(1.75)
    assert objective.weights.tolist() == pytest.approx([1 / 6, 1 / 3, 1 / 2])


def test_unknown_samples_count_as_in_a_plain_mean_and_in_no_group():
    objective = GroupDRO([1, 1], step_size=math.log(3))
    assert loss_of(objective, [4.0, 8.0], [-1, -1]).item() == pytest.approx(6)
    assert objective.weights.tolist() == [0.5, 0.5]
    assert loss_of(objective, [1.0, 2.0, 4.0, 8.0], [0, 1, -1, -1]).item() == pytest.approx((1.75 + 6) / 2)


def test_the_size_adjustment_favours_the_small_group():
    objective = GroupDRO([4, 1], step_size=math.log(3), size_adjustment=2)  # 2/√4 and 2/√1
    loss_of(objective, [1.0, 1.0], [0, 1])
    assert objective.weights.tolist() == pytest.approx([0.25, 0.75])


def test_the_weights_stay_a_distribution_and_can_recover_from_huge_losses():
    torch.manual_seed(0)
    objective = GroupDRO([1] * 4, step_size=1)
    for _ in range(100):
        assert loss_of(objective, 300 * torch.rand(5), torch.randint(-1, 4, (5,))).isfinite()
        assert objective.weights.sum().item() == pytest.approx(1, abs=1e-5)
    loss_of(objective, [0.0, 0.0, 100.0, 0.0], [0, 1, 2, 3])
    assert objective.weights.argmax() == 2


def test_two_ranks_that_each_lack_a_group_give_the_loss_of_one_batch():
    totals = torch.tensor([[2.0, 4.0, 6.0], [2.0, 2.0, 4.0]])  # both ranks' sums and counts
    ranks = [GroupDRO([2, 2], lambda _: totals, step_size=math.log(3)) for _ in range(2)]
    losses = [loss_of(ranks[0], [0.5, 1.5], [0, 0]), loss_of(ranks[1], [1.0, 3.0], [1, 1])]
    assert (sum(losses) / 2).item() == pytest.approx(1.75)
    assert ranks[0].weights.tolist() == ranks[1].weights.tolist() == pytest.approx([0.25, 0.75])


@pytest.mark.parametrize("model", ["classifier", "daformer"])
def test_the_method_weighs_its_environments_and_checkpoints_the_weights(model, tmp_path):
    trainer = prepared(tmp_path, model, "group-dro", environments="gender", group_step_size=20).trainer
    source = trainer.next_batch().source
    outputs = trainer.run(source)
    risks = trainer.sample_losses(outputs, source).view(-1, 2).mean(0)
    expected = (20 * risks).softmax(0)
    torch.testing.assert_close(trainer.supervised_loss(outputs, source), expected @ risks)
    torch.testing.assert_close(trainer.model.state_dict()["memory.group_dro.weights"], expected)


def test_one_environment_is_refused(tmp_path):
    with pytest.raises(InputError, match="needs 2 to"):
        prepared(tmp_path, "classifier", "group-dro", environments="single")
