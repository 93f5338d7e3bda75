import math
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from fairdomain_hf.trainers import FairTrainer, Sample
from fairdomain_hf.trainers.methods.pixmatch import cut_mix, pseudo_labels, random_crop, recolour, swap_amplitudes
from tests.trainers.tiny import differing, prepared, state_of


def painted(labels):
    """Images whose brightness is their label."""
    return Sample(labels[:, None].repeat(1, 3, 1, 1).float(), None, None, labels)


@pytest.fixture(scope="module")
def shared_trainer(tmp_path_factory):
    settings = {"max_steps": 10, "fia": "race", "per_device_train_batch_size": 2}
    return prepared(tmp_path_factory.mktemp("run"), method="pixmatch", **settings).trainer


@pytest.fixture
def trainer(shared_trainer, monkeypatch):
    """At the first step of self-training."""
    torch.manual_seed(0)
    monkeypatch.setattr(shared_trainer, "settings", replace(shared_trainer.settings))
    shared_trainer.state.global_step = 3
    return shared_trainer


def gradient(trainer, loss):
    return torch.autograd.grad(loss, trainer.network.head.classifier.weight)[0]


def test_unsure_pixels_are_ignored():
    probabilities = torch.tensor([[0.9, 0.4], [0.1, 0.6]]).view(1, 2, 1, 2)
    assert pseudo_labels(probabilities, 0).flatten().tolist() == [0, 1]
    assert pseudo_labels(probabilities, 0.7).flatten().tolist() == [0, 255]


def test_image_and_pseudo_label_stay_aligned_under_the_crop():
    torch.manual_seed(0)
    squares = torch.randint(2, (32, 8, 8)).repeat_interleave(4, 1).repeat_interleave(4, 2)
    cropped = random_crop(painted(squares), 0.2)
    clear = (cropped.pixels[:, 0] - 0.5).abs() > 0.3  # bilinear and nearest sampling may differ at corners
    assert torch.equal(cropped.pixels[:, 0].round()[clear], cropped.labels.float()[clear])
    assert (cropped.labels != squares).float().mean() > 0.2
    assert cropped.labels.max() == 1  # no crop reaches beyond the image


def test_crops_keep_a_fifth_to_all_of_the_area():
    torch.manual_seed(0)
    cropped = random_crop(painted(torch.arange(32 * 32).view(1, 32, 32).repeat(200, 1, 1)), 0.2)
    areas = [len(labels.unique()) / 32**2 for labels in cropped.labels]
    assert (min(areas), max(areas)) == pytest.approx((0.2, 1), abs=0.04)


def test_a_fifth_of_recoloured_images_are_grey():
    torch.manual_seed(0)
    pixels = recolour(torch.tensor([0.6, 0.4, 0.2]).view(1, 3, 1, 1).repeat(1000, 1, 2, 2))
    assert (pixels.std(1).amax((1, 2)) < 1e-5).float().mean().item() == pytest.approx(0.2, abs=0.04)


def test_only_low_amplitudes_come_from_the_source_and_no_phase():
    angles = (2 * math.pi * torch.arange(16) / 16).expand(1, 3, 16, 16)
    target = 0.3 + 0.1 * angles.sin() + 0.05 * (2 * angles).cos()
    source = 0.6 + 0.2 * angles.cos() + 0.15 * (2 * angles).cos()
    expected = 0.6 + 0.2 * angles.sin() + 0.05 * (2 * angles).cos()
    torch.testing.assert_close(swap_amplitudes(target, source, window=0.1), expected)


def test_cutmix_pastes_pixels_and_labels_alike_over_half_the_area_on_average():
    torch.manual_seed(0)
    zeros = torch.zeros(400, 12, 16, dtype=torch.long)
    mixed = cut_mix(painted(zeros), painted(zeros + 1))
    assert torch.equal(mixed.pixels[:, 0], mixed.labels.float())
    assert mixed.pixels.mean().item() == pytest.approx(0.5, abs=0.05)


def test_the_run_begins_on_the_source_alone(trainer):
    batch = trainer.next_batch()
    assert trainer.losses(batch, "main").keys() == {"source", "consistency"}
    trainer.state.global_step = 2
    assert trainer.losses(batch, "main").keys() == {"source"}


def test_weight_zero_gives_the_source_only_gradient(trainer):
    batch, gradients = trainer.next_batch(), []
    trainer.settings.consistency_weight = 0
    for method in (type(trainer), FairTrainer):
        torch.manual_seed(0)
        gradients.append(gradient(trainer, sum(method.losses(trainer, batch, "main").values())))
    assert torch.equal(*gradients)


def test_each_view_is_scored_against_the_clean_images_labels_under_its_own_patient(trainer, monkeypatch):
    trainer.settings.fourier_weight, trainer.settings.cutmix_weight = 0.2, 0.3
    batch, calls, views = trainer.next_batch(), [], []
    batch.source.attribute_ids[:], batch.target.attribute_ids[:] = 1, 2
    perturbed = trainer.perturbed
    monkeypatch.setattr(trainer, "perturbed", lambda *given: views.append(perturbed(*given)) or views[-1])
    with trainer.network.register_forward_hook(lambda _, inputs, outputs: calls.append((*inputs, outputs.logits))):
        losses = trainer.losses(batch, "main")
    (clean, clean_ids, labelling), (shown, ids, logits) = calls
    torch.testing.assert_close(clean, trainer.processor.normalise(batch.target.pixels))
    assert not labelling.requires_grad
    assert torch.equal(views[1].labels, labelling.argmax(1))
    assert (clean_ids.flatten().tolist(), ids.flatten().tolist()) == ([2, 2], [1, 1, 2, 2, 2, 2, 2, 2])
    assert not any(torch.allclose(pixels, clean) for pixels in shown.split(2))
    for name, weight, view, scores in zip(
        ("consistency", "fourier"), (0.1, 0.2), views, logits.split(2)[1:], strict=False
    ):
        torch.testing.assert_close(losses[name], weight * F.cross_entropy(scores, view.labels))
    assert gradient(trainer, losses["cutmix"]).any()


def test_under_running_statistics_an_images_labels_do_not_depend_on_its_batch(trainer):
    trainer.settings.teacher_statistics = "running"
    target = trainer.next_batch().target
    torch.testing.assert_close(trainer.target_probabilities(target)[:1], trainer.target_probabilities(target[:1]))


def test_labelling_under_batch_statistics_draws_nothing_and_leaves_no_trace(trainer):
    target, before = trainer.next_batch().target, state_of(trainer.network)
    first = trainer.target_probabilities(target)
    assert differing(before, state_of(trainer.network)) == []
    assert all(module.training for module in trainer.network.modules())
    trainer.run(target)  # this moves the running statistics, on which the labels must not depend
    assert differing(before, state_of(trainer.network))
    assert torch.equal(first, trainer.target_probabilities(target))


def test_every_weight_gets_a_gradient_under_bf16(trainer):
    trainer.network.zero_grad()
    batch = trainer.next_batch()
    trainer.settings.fourier_weight = 0.1
    with torch.autocast("cpu", torch.bfloat16):
        loss = sum(trainer.losses(batch, "main").values())
    loss.backward()
    assert loss.dtype == torch.float32
    assert [name for name, weight in trainer.network.named_parameters() if weight.grad is None] == []
