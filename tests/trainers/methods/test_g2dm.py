import math

import pytest
import torch

from fairdomain_hf.trainers.methods.g2dm import DISCRIMINATORS, TASK, hypervolume_loss, one_versus_rest_losses
from tests.trainers.methods.gradients import changed_by_each_phase, gradient
from tests.trainers.tiny import prepared


def test_each_discriminator_says_yes_to_its_own_environment_alone():
    # The first is right with chance 3/4 on both images, and the second guesses.
    logits, environments = torch.tensor([[math.log(3), 0], [-math.log(3), 0]]), torch.tensor([0, 1])
    assert one_versus_rest_losses(logits, environments).tolist() == pytest.approx([math.log(4 / 3), math.log(2)])
    assert one_versus_rest_losses(logits, environments, flipped=True).tolist() == pytest.approx(
        [math.log(4), math.log(2)]
    )


def test_the_hypervolume_rises_with_every_loss_and_most_with_the_largest():
    losses = torch.tensor([1.0, 2.0], requires_grad=True)
    loss = hypervolume_loss(losses, 2.5)  # the nadir is 5
    assert loss.item() == pytest.approx(-(math.log(4) + math.log(3)) / 2)
    assert gradient(loss, [losses]).tolist() == pytest.approx([1 / 8, 1 / 6])
    assert hypervolume_loss(torch.zeros(2), 2.5).isfinite()


def test_each_phase_changes_only_its_own_weights_and_neither_the_projections(tmp_path):
    run = prepared(tmp_path, "classifier", "g2dm", max_steps=1)
    projections = [discriminator.projection.clone() for discriminator in run.trainer.memory.discriminators]
    names = [name for name, _ in run.trainer.model.named_parameters()]
    assert changed_by_each_phase(run) == [
        (DISCRIMINATORS, {name for name in names if name.startswith("memory.")}),
        (TASK, {name for name in names if name.startswith("network.")}),
    ]
    assert not torch.equal(projections[0], projections[1])
    for before, discriminator in zip(projections, run.trainer.memory.discriminators, strict=True):
        assert torch.equal(before, discriminator.projection)
        assert before.norm().item() == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("aggregation", ["hypervolume", "average"])
def test_the_encoder_works_against_the_discriminators(aggregation, tmp_path):
    trainer = prepared(tmp_path, "classifier", "g2dm", aggregation=aggregation).trainer
    trainer.memory.eval()
    batch, encoder = trainer.next_batch(), list(trainer.network.encoder_parameters())
    pooled = trainer.run(batch.source).pooled
    logits = torch.cat([discriminator(pooled) for discriminator in trainer.memory.discriminators], 1)
    fooling = one_versus_rest_losses(logits, batch.source.environments, flipped=True).mean()
    towards_fooling = gradient(trainer.losses(batch, TASK)["adversarial"], encoder)
    assert torch.cosine_similarity(towards_fooling, gradient(fooling, encoder), 0, 1e-20) > 0.99
    torch.testing.assert_close(
        trainer.losses(batch, DISCRIMINATORS)["discriminator"],
        one_versus_rest_losses(logits, batch.source.environments).sum(),
    )


def test_a_task_share_of_one_is_plain_training(tmp_path):
    trainer = prepared(tmp_path, "classifier", "g2dm", task_share=1).trainer
    batch, weights = trainer.next_batch(), list(trainer.network.parameters())
    plain = torch.nn.functional.cross_entropy(trainer.run(batch.source).logits, batch.source.labels)
    torch.testing.assert_close(gradient(sum(trainer.losses(batch, TASK).values()), weights), gradient(plain, weights))
