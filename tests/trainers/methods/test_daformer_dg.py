import pytest
import torch

from fairdomain_hf.trainers.methods.daformer.generalisation import photometric_distortion
from tests.trainers.tiny import prepared


def test_grey_gets_an_offset_and_a_gain_within_their_limits():
    torch.manual_seed(0)
    levels = photometric_distortion(torch.full((4000, 3, 1, 1), 0.4))[:, 0].flatten()
    assert levels.min().item() == pytest.approx((0.4 - 32 / 255) * 0.5, abs=0.02)
    assert levels.max().item() == pytest.approx((0.4 + 32 / 255) * 1.5, abs=0.03)
    assert ((levels - 0.4).abs() < 1e-5).float().mean().item() == pytest.approx(1 / 4, abs=0.03)


def test_a_colour_escapes_all_four_changes_once_in_sixteen_times():
    torch.manual_seed(0)
    pixels = torch.tensor([0.6, 0.4, 0.3]).view(1, 3, 1, 1).repeat(4000, 1, 1, 1)
    unchanged = (photometric_distortion(pixels) - pixels).abs().amax(1) < 1e-5
    assert unchanged.float().mean().item() == pytest.approx(1 / 16, abs=0.015)
    torch.testing.assert_close(photometric_distortion(pixels, strength=0), pixels)


def test_it_trains_on_distorted_source_images_with_the_feature_distance_and_has_no_target(tmp_path):
    trainer = prepared(tmp_path, method="daformer-dg", target="slo", feature_distance_weight=0.005).trainer
    batch, seen = trainer.next_batch(), []
    trainer.network.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    assert trainer.losses(batch, "main").keys() == {"source", "distance"}
    (shown,) = seen
    assert (shown - trainer.processor.normalise(batch.source.pixels)).abs().mean() > 0.05
    assert trainer.target is None
    assert batch.target is None
    assert set(trainer.source.frame["domain"]) == {"en-face"}
    assert [name for name, _ in trainer.memory.named_children()] == ["reference"]
