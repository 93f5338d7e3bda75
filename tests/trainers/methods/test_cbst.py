import math

import numpy as np
import pytest
import torch

from fairdomain_hf.trainers.methods.cbst import balanced_labels, class_thresholds, labelled_pixel_loss
from tests.trainers.tiny import prepared


@pytest.fixture(scope="module")
def trainer(tmp_path_factory):
    settings = {"max_steps": 100, "source_only": 0.2, "portion_step": 0.15, "augment": False, "flip": False}
    return prepared(tmp_path_factory.mktemp("run"), method="cbst", **settings).trainer


def sure_of_dark_and_unsure_of_bright(target):
    """Class 0 at 0.9 to 1 in the darker three quarters of each image, class 1 at 0.6 to 0.7 elsewhere, no class 2."""
    ranks = target.pixels[:, 0].flatten(1).argsort(stable=True).argsort().view_as(target.pixels[:, 0])
    shares = ranks / ranks.max()
    first = torch.where(shares < 0.75, 1 - 0.1 * shares / 0.75, 0.4 - 0.4 * (shares - 0.75))
    return torch.stack([first, 1 - first, 0 * first], 1)


def test_thresholds_by_hand():
    confidences = torch.tensor([0.99, 0.9, 0.95, 0.8, 0.85, 0.5, 0.6, 0.4, 0.7])
    predicted = torch.tensor([0, 0, 0, 0, 0, 1, 1, 1, 2])
    # The ranks are 2 of 5, 1 of 3, 0 of 1 and 0 of none.
    assert class_thresholds(confidences, predicted, 4, 0.4).tolist() == pytest.approx([0.95, 0.6, 1, 1])


def test_a_class_wins_by_its_ratio_to_its_threshold():
    probabilities = torch.tensor([[0.95, 0.7, 0.55, 0.9], [0.05, 0.3, 0.45, 0.1]]).view(1, 2, 1, 4)
    assert balanced_labels(probabilities, torch.tensor([0.9, 0.4])).flatten().tolist() == [0, 255, 1, 0]


def test_the_loss_pools_labelled_pixels_and_is_zero_without_any():
    logits = torch.tensor([0.75, 0.25]).log().view(1, 2, 1, 1).repeat(3, 1, 1, 2).requires_grad_()
    labels = torch.tensor([[[0, 0]], [[1, 255]], [[255, 255]]])
    assert labelled_pixel_loss(logits, labels).item() == pytest.approx(-(2 * math.log(0.75) + math.log(0.25)) / 3)
    nothing = labelled_pixel_loss(logits, torch.full_like(labels, 255))
    assert nothing == 0
    assert not torch.autograd.grad(nothing, logits)[0].any()


def test_rounds_share_what_the_source_only_stage_leaves(trainer):
    assert trainer.refresh_steps() == [20, 40, 60, 80]
    trainer.state.global_step = 19
    assert trainer.losses(trainer.next_batch(), "main").keys() == {"source"}


@pytest.mark.parametrize(("step", "portion"), [(20, 0.2), (40, 0.35), (80, 0.5)])
def test_a_round_keeps_its_portion_of_every_class_however_unsure(trainer, monkeypatch, step, portion):
    torch.manual_seed(0)
    monkeypatch.setattr(trainer, "target_probabilities", sure_of_dark_and_unsure_of_bright)
    trainer.state.global_step = step
    trainer.refresh()
    shares = np.bincount(trainer.pseudo_labels.ravel(), minlength=3)[:3] / trainer.pseudo_labels.size
    assert shares.tolist() == pytest.approx([0.75 * portion, 0.25 * portion, 0], rel=0.1)
    target = trainer.next_batch().target
    kept = target.labels != 255
    assert torch.equal(target.labels[kept], sure_of_dark_and_unsure_of_bright(target).argmax(1)[kept])


def test_a_step_learns_the_rounds_stored_labels(trainer):
    trainer.state.global_step, trainer.pseudo_labels[:] = 21, 2
    losses = trainer.losses(trainer.next_batch(), "main")
    pulls = torch.autograd.grad(losses["target"], trainer.network.head.classifier.bias)[0]
    assert pulls.sign().tolist() == [1, 1, -1]
    assert (trainer.pseudo_labels == 2).all()
