import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.interpolate import BSpline

from fairdomain_hf.models.losses import dice_loss
from fairdomain_hf.trainers.methods.gin_ipa import consistency, gin, ipa, random_network, smooth_maps, spline_basis
from tests.trainers.tiny import prepared


@pytest.fixture
def images():
    torch.manual_seed(0)
    return torch.randn(4, 3, 12, 16)


@pytest.mark.parametrize("kernels", [(1, 1, 1, 1), (3, 1, 3, 3), (3,)])
def test_gin_changes_the_look_and_keeps_the_shape_and_each_norm(images, kernels):
    images *= torch.tensor([0.1, 1, 2, 5]).view(4, 1, 1, 1)
    changed = gin(images, torch.full((4, 1, 1, 1), 0.7), kernels)
    assert changed.shape == images.shape
    torch.testing.assert_close(changed.flatten(1).norm(dim=1), images.flatten(1).norm(dim=1))
    assert (F.cosine_similarity(changed.flatten(1), images.flatten(1)) < 0.99).all()


def test_gin_at_alpha_zero_returns_its_input(images):
    torch.testing.assert_close(gin(images, torch.zeros(4, 1, 1, 1), (3, 1, 3, 1)), images)


def test_each_image_has_a_network_of_its_own_that_sees_no_other_image(images):
    def through(batch):
        torch.manual_seed(1)
        return random_network(batch, (3, 1, 3, 1), 2)

    alike = images[:1].repeat(4, 1, 1, 1)
    assert not torch.allclose(through(alike)[0], through(alike)[1])
    torch.testing.assert_close(through(alike)[0], through(images)[0])


def test_the_random_network_is_not_affine(images):
    def through(batch):
        torch.manual_seed(1)
        return random_network(batch, (1, 1, 1, 1), 2)

    assert not torch.allclose(through(images) + through(-images), 2 * through(0 * images), atol=0.01)


def test_the_basis_is_scipys_quadratic_b_spline():
    positions = (np.arange(20) + 0.5) / 5
    expected = BSpline.design_matrix(positions, np.arange(-2.0, 7), 2).toarray()
    np.testing.assert_allclose(spline_basis(20, 4, torch.device("cpu")), expected, atol=1e-6)


def test_maps_are_smooth_span_zero_to_one_and_differ():
    torch.manual_seed(0)
    maps = smooth_maps(torch.empty(5, 3, 64, 96), 4)
    assert maps.shape == (5, 1, 64, 96)
    assert maps.amin((1, 2, 3)).tolist() == [0] * 5
    assert maps.amax((1, 2, 3)).tolist() == [1] * 5
    assert max(maps.diff(dim=2).abs().max(), maps.diff(dim=3).abs().max()) < 0.1
    assert not torch.allclose(maps[0], maps[1])


def test_the_two_blends_are_opposite(images):
    first, second = ipa(torch.full((1,), 2.0), torch.full((1,), 10.0), torch.tensor([0, 0.25, 1]))
    assert (first.tolist(), second.tolist()) == ([10, 8, 2], [2, 4, 10])
    torch.testing.assert_close(sum(ipa(images, images.flip(0), smooth_maps(images, 4))), images + images.flip(0))


def test_consistency_by_hand(images):
    views = [torch.tensor([share, 1 - share]).log().view(1, 2, 1, 1) for share in (0.2, 0.5, 0.8)]
    # The mean is (0.5, 0.5). Two of three views diverge from it by ln(1.25), which is spread over two classes.
    assert consistency(views).item() == pytest.approx(2 / 3 * math.log(1.25) / 2)
    assert consistency([images] * 3).item() == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("views", [2, 3])
def test_a_step_supervises_the_first_blend_and_ties_all_the_views(tmp_path, monkeypatch, views):
    trainer = prepared(tmp_path, method="gin-ipa", per_device_train_batch_size=2, views=views).trainer
    looks = iter([-1.0, 1.0, 0.5])
    monkeypatch.setattr(
        "fairdomain_hf.trainers.methods.gin_ipa.gin", lambda images, *_: torch.full_like(images, next(looks))
    )
    seen = []
    trainer.network.register_forward_hook(lambda _, inputs, outputs: seen.append((inputs[0], outputs.logits)))
    batch = trainer.next_batch()
    losses = trainer.losses(batch, "main")
    (first, second, *third), logits = zip(*seen, strict=True)
    assert (first.min().item(), first.max().item()) == pytest.approx((-1, 1), abs=1e-5)
    torch.testing.assert_close(first, -second)
    torch.testing.assert_close(third, [torch.full_like(first, 0.5)] * (views - 2))
    masks = batch.source.labels
    by_image = [F.cross_entropy(logits[0][[row]], masks[[row]], ignore_index=255) for row in range(2)]
    torch.testing.assert_close(losses["source"], sum(by_image) / 2 + dice_loss(logits[0], masks))
    torch.testing.assert_close(losses["consistency"], 10 * consistency(logits))
    assert losses["consistency"] > 0
    assert losses["consistency"].requires_grad
