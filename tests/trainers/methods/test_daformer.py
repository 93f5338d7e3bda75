import math

import numpy as np
import pytest
import torch
from torch import nn

from fairdomain_hf.images import IGNORE
from fairdomain_hf.models import SEGMENTATION
from fairdomain_hf.models.losses import image_losses
from fairdomain_hf.trainers import Sample
from fairdomain_hf.trainers.engine.copies import FrozenCopy
from fairdomain_hf.trainers.methods.daformer.adaptation import class_mix_masks, mix, teacher_keep
from fairdomain_hf.trainers.methods.daformer.source import cell_means, feature_distance, rare_class_chances
from tests.trainers.tiny import differing, prepared, state_of, trained


def sample(pixels, labels=None, group=1):
    return Sample(pixels, torch.full((len(pixels), 1), group), torch.arange(len(pixels)), labels)


def test_the_teacher_starts_as_the_student_and_slows_to_its_momentum():
    assert [teacher_keep(steps, 0.999) for steps in (0, 1, 3, 5000)] == [0, 0.5, 0.75, 0.999]


def test_the_teacher_is_the_mean_of_the_students_and_gets_no_gradient(tmp_path):
    run = prepared(tmp_path, method="daformer", source_only=0, teacher_momentum=0.999, max_steps=3)
    trainer, students = run.trainer, []
    follow = trainer.before_step
    trainer.before_step = lambda: (students.append(trainer.network.head.classifier.weight.clone()), follow())
    run.fit()
    assert not torch.equal(students[0], students[2])
    torch.testing.assert_close(trainer.memory.teacher.copy.head.classifier.weight, torch.stack(students).mean(0))
    assert not any(parameter.requires_grad for parameter in trainer.memory.teacher.parameters())


def test_the_teacher_has_no_dropout_and_uses_the_batchs_statistics():
    teacher = FrozenCopy(nn.Sequential(nn.BatchNorm1d(1, eps=1e-12), nn.Dropout(0.9)), batch_statistics=True).train()
    torch.testing.assert_close(teacher(torch.tensor([[10.0], [14.0]])), torch.tensor([[-1.0], [1.0]]))


def test_a_teachers_running_statistics_follow_the_students():
    student = nn.BatchNorm1d(1, eps=1e-12)
    teacher = FrozenCopy(student)
    student.running_mean.fill_(4)
    teacher.follow(student, keep=0.75)
    assert teacher(torch.tensor([[3.0], [5.0]])).flatten().tolist() == pytest.approx([2, 4])


def test_class_mix_pastes_whole_classes_and_half_of_those_present():
    torch.manual_seed(0)
    masks = torch.tensor([[0, 0, 2, 2, 4, 4, IGNORE]]).expand(60, 1, 7)
    pasted = class_mix_masks(masks, classes=5)[:, 0].int().tolist()
    assert set(map(tuple, pasted)) == {(1, 1, 1, 1, 0, 0, 0), (1, 1, 0, 0, 1, 1, 0), (0, 0, 1, 1, 1, 1, 0)}


def test_a_mix_has_source_labels_on_pasted_pixels_and_weighted_pseudo_labels_elsewhere():
    source = sample(torch.ones(1, 3, 1, 4), torch.tensor([[[0, 0, 1, 1]]]), group=1)
    teacher_logits = torch.zeros(1, 3, 1, 4)
    teacher_logits[0, 2] = torch.tensor([9.0, 0.1, 0.1, 0.1])  # one pixel in four is confident
    mixed, weights = mix(source, sample(torch.zeros(1, 3, 1, 4), group=2), teacher_logits, threshold=0.968)
    pasted = mixed.pixels[:, 0] == 1
    assert pasted.sum() == 2
    assert torch.equal(mixed.labels[pasted], source.labels[pasted])
    assert mixed.labels[~pasted].tolist() == [2, 2]
    assert weights[pasted].tolist() == [1, 1]
    assert weights[~pasted].tolist() == [0.25, 0.25]
    assert mixed.attribute_ids.tolist() == [[2]]


def test_unmixed_images_are_all_target():
    source, target = (
        sample(torch.ones(2, 3, 2, 2), torch.zeros(2, 2, 2, dtype=torch.long)),
        sample(torch.zeros(2, 3, 2, 2)),
    )
    mixed, _ = mix(source, target, torch.randn(2, 3, 2, 2), threshold=0.5, unmixed=1)
    assert mixed.pixels.mean((1, 2, 3)).tolist() == [0, 1]


def test_a_joint_pass_differs_from_separate_ones_only_through_batch_norm(tmp_path):
    trainer = prepared(tmp_path, method="daformer", fia="race").trainer
    batch = trainer.next_batch()
    trainer.model.eval()
    for joint, part in zip(trainer.run_together(batch.source, batch.target), (batch.source, batch.target), strict=True):
        torch.testing.assert_close(dict(joint), dict(trainer.run(part)))


def test_with_a_threshold_above_one_target_pixels_teach_nothing():
    source = sample(torch.ones(2, 3, 4, 4), torch.arange(32).view(2, 4, 4) % 3)
    mixed, weights = mix(source, sample(torch.zeros(2, 3, 4, 4)), 50 * torch.randn(2, 3, 4, 4), threshold=1.01)
    logits = torch.randn(2, 3, 4, 4, requires_grad=True)
    image_losses(SEGMENTATION, logits, mixed.labels, weights=weights).sum().backward()
    assert torch.equal(logits.grad.abs().sum(1) > 0, mixed.pixels[:, 0] == 1)


@pytest.mark.parametrize(("length", "cells"), [(8, 4), (100, 7), (65, 3), (3, 5)])
def test_cell_means_are_adaptive_pooling(length, cells):
    values = torch.rand(1, length)
    torch.testing.assert_close(
        values @ cell_means(length, cells, values.device).T, torch.adaptive_avg_pool1d(values, cells)
    )


def test_feature_distance_is_unsquared_and_counts_only_cells_full_of_one_thing():
    cells = [[1, 1, 1, 0], [1, 1, 2, 2], [0, 0, 0, 0], [2, 2, 2, 2]]
    masks = torch.cat([torch.tensor(cell).view(1, 2, 2) for cell in cells], 2)
    features = torch.tensor([[3.0, 50, 50, 6], [4, 50, 50, 8]]).view(1, 2, 1, 4)
    assert feature_distance(features, torch.zeros_like(features), masks, 3) == (5 + 10) / 2


@pytest.mark.parametrize("label", [0, 1])
def test_feature_distance_is_zero_with_a_finite_gradient_when_nothing_differs_or_is_chosen(label):
    features = torch.ones(1, 2, 1, 1, requires_grad=True)
    distance = feature_distance(features, torch.ones(1, 2, 1, 1) * label, torch.full((1, 2, 2), label), 2)
    distance.backward()
    assert distance == 0
    assert features.grad.isfinite().all()


def test_feature_distance_starts_at_zero_and_grows_as_the_encoder_moves(tmp_path):
    trainer = prepared(tmp_path, method="daformer", feature_distance_weight=1.0).trainer
    source = trainer.next_batch().source
    source.labels.fill_(1)
    trainer.model.eval()
    assert trainer.source_losses(source)["distance"] == 0
    next(trainer.network.encoder.parameters()).data *= 2
    assert trainer.source_losses(source)["distance"] > 0


def test_rare_class_chances_by_hand():
    # The shares are 0.9 and 0.1, which makes the rare class three times as likely. No image holds class 2.
    chances = rare_class_chances(np.array([[100, 0, 0], [80, 20, 0]]), 0.8 / math.log(3), min_pixels=5)
    assert chances == pytest.approx([0.25 / 2, 0.25 / 2 + 0.75])


def test_batches_follow_the_rare_class_chances(tmp_path):
    trainer = prepared(tmp_path, method="daformer").trainer
    trainer.row_chances = np.eye(len(trainer.source))[3]
    assert trainer.next_batch().source.rows.tolist() == [3] * 8


def test_with_its_parts_switched_off_it_is_erm(tmp_path):
    def weights(name, **settings):
        return state_of(trained(tmp_path / name, augment=False, flip=False, **settings).trainer.network)

    plain = weights("erm")
    bare = {"method": "daformer", "rare_class_sampling": False, "restyle": 0, "target_colours": 0, "source_only": 1}
    bare |= {"soft_dice_weight": 0, "match_proportions": 0}
    assert not differing(plain, weights("bare", **bare))
    assert differing(plain, weights("self-trained", **bare | {"source_only": 0.2}))
    assert differing(plain, weights("restyled", **bare | {"restyle_source": True}))
