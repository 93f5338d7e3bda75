import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image, ImageEnhance, ImageOps
from scipy.optimize import linear_sum_assignment
from transformers import TrainerCallback

from fairdomain_hf.errors import InputError
from fairdomain_hf.trainers import FairTrainer
from fairdomain_hf.trainers.methods.aadg import operations
from fairdomain_hf.trainers.methods.aadg.controller import (
    Controller,
    advantages,
    diversity,
    ppo_loss,
    sinkhorn_divergence,
)
from fairdomain_hf.trainers.methods.aadg.trainer import softened_loss
from tests.trainers.tiny import differing, prepared, state_of

INVERT, BRIGHTNESS, CUTOUT = (
    operations.OPERATIONS.index(operation)
    for operation in (operations.invert, operations.brightness, operations.cutout)
)
PILLOW = {
    "auto_contrast": lambda image, _: ImageOps.autocontrast(image),
    "invert": lambda image, _: ImageOps.invert(image),
    "equalise": lambda image, _: ImageOps.equalize(image),
    "solarise": lambda image, level: ImageOps.solarize(image, 256 * level),
    "posterise": lambda image, level: ImageOps.posterize(image, int(4 + 4 * level)),
    "contrast": lambda image, level: ImageEnhance.Contrast(image).enhance(0.1 + 1.8 * level),
    "colour": lambda image, level: ImageEnhance.Color(image).enhance(0.1 + 1.8 * level),
    "brightness": lambda image, level: ImageEnhance.Brightness(image).enhance(0.1 + 1.8 * level),
    "sharpness": lambda image, level: ImageEnhance.Sharpness(image).enhance(0.1 + 1.8 * level),
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("name", PILLOW)
def test_operations_match_pillow(name):
    stored = np.random.default_rng(0).integers(40, 200, (256, 256, 3), dtype=np.uint8)
    pixels = torch.from_numpy(stored).permute(2, 0, 1)[None] / 255
    for level in (0, 4 / 9, 1):
        ours = 255 * getattr(operations, name)(pixels, torch.full((1, 1, 1, 1), level))[0].permute(1, 2, 0)
        expected = np.asarray(PILLOW[name](Image.fromarray(stored), level))
        np.testing.assert_allclose(ours[1:-1, 1:-1], expected[1:-1, 1:-1], atol=3)  # Pillow rounds at each stage


@pytest.mark.parametrize("value", [0.0, 0.3, 1.0])
def test_a_flat_image_stays_in_range(value):
    for operation in operations.OPERATIONS:
        changed = operation(torch.full((2, 3, 4, 4), value), torch.tensor([0.0, 1]).view(2, 1, 1, 1))
        assert ((changed >= 0) & (changed <= 1)).all()


def test_cutout_greys_a_square_of_up_to_a_fifth_of_the_side():
    cut = operations.cutout(torch.zeros(20, 3, 50, 50), torch.ones(20, 1, 1, 1))
    assert (cut[:, 0] == 0.5).sum((1, 2)).max() == 10 * 10


def test_each_image_gets_its_own_operations_in_order():
    darken, invert = [BRIGHTNESS, 2], [INVERT, 0]  # magnitude 2 of 0 to 9 halves the brightness
    sub_policies = torch.tensor([[darken, invert], [invert, darken]])
    changed = operations.apply_sub_policies(torch.full((2, 3, 2, 2), 0.2), sub_policies)
    assert changed[:, 0, 0, 0].tolist() == pytest.approx([0.9, 0.4])


def test_the_controller_scores_its_own_draws_and_starts_near_uniform():
    controller = Controller()
    policies, log_chances = controller(6)
    assert policies.shape == (6, 5, 2, 2)
    assert policies.unique().tolist() == list(range(10))
    torch.testing.assert_close(controller(6, policies)[1], log_chances)
    assert log_chances.tolist() == pytest.approx([20 * math.log(0.1)] * 6, abs=1.5)


def test_rewarding_one_policy_raises_its_probability():
    controller = Controller()
    with torch.no_grad():
        policies, before = controller(6)
    optimiser = torch.optim.Adam(controller.parameters(), 3.5e-4)
    for _ in range(5):
        optimiser.zero_grad()
        ppo_loss(controller(6, policies)[1], before, advantages(torch.eye(6)[4])).backward()
        optimiser.step()
    gains = controller(6, policies)[1] - before
    assert gains.argmax() == 4
    assert gains[4] > 0.05


def test_ppo_clips_gains_and_not_losses():
    ratios, advantage = torch.tensor([1.5, 0.5, 1.5, 0.5]), torch.tensor([1.0, 1, -2, -2])
    assert ppo_loss(ratios.log(), torch.zeros(4), advantage).item() == pytest.approx(-(1.2 + 0.5 - 3 - 1.6) / 4)


def test_advantages_are_standardised_and_zero_for_equal_rewards():
    assert advantages(torch.tensor([2.0, 4, 6])).tolist() == pytest.approx([-1, 0, 1], abs=1e-4)
    assert advantages(torch.full((6,), 0.3)).tolist() == [0] * 6


def test_the_divergence_is_zero_for_equal_sets_and_else_near_the_best_matching():
    first, second = torch.randn(2, 10, 8, 16)
    assert sinkhorn_divergence(first, 3 * first.flip(1)).abs().max() < 1e-4
    costs = 1 - F.cosine_similarity(first[:, :, None], second[:, None], dim=-1).numpy()
    exact = [cost[linear_sum_assignment(cost)].mean() for cost in costs]
    assert sinkhorn_divergence(first, second).tolist() == pytest.approx(exact, abs=0.005)


def test_the_reward_sums_over_pairs_of_environments():
    apart, together = [[[1.0, 0]], [[0, 1]], [[-1, 0]]], [[[1.0, 0]]] * 3
    assert diversity(torch.tensor([apart, together])).tolist() == pytest.approx([1 + 2 + 1, 0], abs=1e-4)


def test_softened_labels_give_the_true_environment_nine_tenths_on_average():
    logits = torch.tensor([0.25, 0.5, 0.25]).log().repeat(2000, 1)
    loss = softened_loss(logits, torch.ones(2000, dtype=torch.long))
    assert loss.item() == pytest.approx(-0.9 * math.log(0.5) - 0.1 * math.log(0.25), abs=0.005)


def with_policies_that_show(trainer):
    """Under policy k an image's brightness is multiplied by 0.1 + 0.2 k, and nothing else is done."""
    trainer.memory.policies[:] = torch.tensor([[BRIGHTNESS, 0], [CUTOUT, 0]])
    trainer.memory.policies[:, :, 0, 1] = torch.arange(6)[:, None].clamp(max=4)
    return trainer


def batches_at(trainer, step):
    """The step's images without policies and with them."""
    trainer.state.global_step = trainer.draw = step
    batches = []
    for method in (FairTrainer, type(trainer)):
        torch.manual_seed(0)
        batches.append(method.next_batch(trainer).source)
    return batches


def test_policies_take_turns_after_the_warm_up_and_their_embeddings_are_kept_apart(tmp_path):
    trainer = with_policies_that_show(prepared(tmp_path, method="aadg", max_steps=300).trainer)
    assert trainer.batch_size == 9
    assert trainer.refresh_steps() == list(range(60, 300, 16))  # 16 steps show each policy 8 images of an environment
    plain, shown = batches_at(trainer, 59)
    assert torch.equal(plain.pixels, shown.pixels)
    for step, factors in ((60, [0.1, 0.3, 0.5]), (61, [0.7, 0.9, 0.9]), (62, [0.1, 0.3, 0.5])):
        plain, shown = batches_at(trainer, step)
        expected = torch.tensor(factors).repeat_interleave(3).view(9, 1, 1, 1) * plain.pixels
        torch.testing.assert_close(shown.pixels, expected)
        assert torch.equal(shown.labels, plain.labels)
    features = torch.randn(9, 16)
    trainer.keep_embeddings(features)
    assert trainer.memory.embeddings.flatten(1).any(1).nonzero().flatten().tolist() == [6, 7, 8]
    torch.testing.assert_close(trainer.memory.embeddings[7, 2], trainer.memory.slow_embedder(features)[5])

    trainer.memory.embeddings[:] = torch.eye(128)[0]
    trainer.memory.embeddings[4::6] = torch.eye(128)[:3]  # only policy 4 keeps the environments apart
    trainer.state.global_step = trainer.draw = 75
    trainer.before_step()
    assert trainer.memory.rewards.tolist() == pytest.approx([0, 0, 0, 0, 3, 0], abs=1e-3)
    assert [phase.name for phase in trainer.phases()] == ["controller"] * 5 + ["main"]

    losses = trainer.losses(trainer.next_batch(), "main")
    losses["domain"].backward()
    assert all(weight.grad is None for weight in trainer.network.parameters())
    assert all(weight.grad.any() for weight in trainer.memory.embedder.parameters())


def test_a_batch_can_be_copied_for_every_policy(tmp_path):
    settings = {"copy_per_policy": True, "source_only": 0, "per_device_train_batch_size": 6}
    plain, shown = batches_at(with_policies_that_show(prepared(tmp_path, method="aadg", **settings).trainer), 0)
    factors = torch.tensor([0.1, 0.3, 0.5, 0.7, 0.9, 0.9]).view(6, 1, 1, 1, 1)
    torch.testing.assert_close(shown.pixels.view(2, 6, 3, 3, 64, 64), factors * plain.pixels.view(2, 1, 3, 3, 64, 64))
    assert shown.environments.tolist() == [0, 1, 2] * 12


class Watch(TrainerCallback):
    def __init__(self, memory):
        self.memory, self.states = memory, []

    def on_step_end(self, *_, **__):
        self.states.append(state_of(self.memory))


@pytest.mark.parametrize("bf16", [False, True])
def test_a_run_draws_policies_rewards_them_and_draws_again(tmp_path, bf16):
    run = prepared(tmp_path, method="aadg", max_steps=8, image_size=32, domain_momentum=0.75, bf16=bf16)
    run.trainer.add_callback(watch := Watch(run.trainer.memory))
    run.fit()
    states = watch.states

    def steps_that_change(part):
        return [step for step in range(1, 8) if any(part in name for name in differing(*states[step - 1 : step + 1]))]

    assert steps_that_change("policies") == steps_that_change("slow_embedder") == [2, 5]
    assert steps_that_change("controller") == steps_that_change("rewards") == [4]
    slow, fast = ([state[name] for state in states] for name in ("slow_embedder.copy.0.weight", "embedder.0.weight"))
    torch.testing.assert_close(slow[2], fast[1])
    torch.testing.assert_close(slow[5], 0.75 * slow[4] + 0.25 * fast[4])
    gains = run.trainer.memory.controller(6, states[4]["policies"])[1] - states[4]["log_chances"]
    assert (gains * advantages(states[4]["rewards"])).sum() > 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"environments": "single"}, "needs 2 to"), ({"gradient_accumulation_steps": 2}, "cannot accumulate")],
)
def test_what_cannot_work_is_refused_before_training(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        prepared(tmp_path, method="aadg", **settings)
