import math

import numpy as np
import pandas as pd
import pytest
import torch
from monai.losses import DiceLoss
from scipy.ndimage import gaussian_filter

from fairdomain_hf.images import IGNORE
from fairdomain_hf.models import SEGMENTATION
from fairdomain_hf.models.losses import dice_loss, image_losses
from fairdomain_hf.trainers import METHODS, FairTrainer
from fairdomain_hf.trainers.engine.augment import colour_jitter, gaussian_blur, random_affine, turn_hue, warp
from fairdomain_hf.trainers.engine.environments import Environments
from tests.trainers.tiny import prepared


@pytest.mark.parametrize("seed", range(5))
def test_images_and_masks_move_together(seed):
    torch.manual_seed(seed)
    masks = torch.zeros(4, 64, 64, dtype=torch.long)
    masks[:, 10:40, 5:25] = 1
    pixels = masks[:, None].expand(-1, 3, -1, -1).float()
    moved, moved_masks = warp(pixels, masks, random_affine(pixels, flip=True, zoom=0.3, degrees=30, shift=0.1))
    known = moved_masks != IGNORE
    assert not torch.equal(moved_masks, masks)
    assert ((moved[:, 0] > 0.5) != moved_masks)[known].float().mean() < 0.002


def test_a_flip_alone_mirrors_some_images_exactly():
    torch.manual_seed(0)
    pixels = torch.rand(1, 3, 8, 8).expand(20, -1, -1, -1)
    moved, _ = warp(pixels, None, random_affine(pixels, flip=True))
    kinds = {(image.allclose(pixels[0], atol=1e-5), image.allclose(pixels[0].flip(2), atol=1e-5)) for image in moved}
    assert kinds == {(True, False), (False, True)}


def test_blur_equals_scipys():
    pixels = torch.rand(2, 3, 12, 12)
    expected = gaussian_filter(pixels.numpy(), (0, 0, 1, 1), mode="nearest", truncate=3)
    np.testing.assert_allclose(gaussian_blur(pixels, 1, 1), expected, atol=1e-6)


def test_a_third_of_a_turn_takes_red_to_green_and_jitter_keeps_grey_grey():
    red = torch.tensor([1.0, 0, 0]).view(1, 3, 1, 1)
    assert turn_hue(red, torch.tensor(1 / 3)).flatten().tolist() == pytest.approx([0, 1, 0], abs=1e-6)
    grey = torch.rand(4, 1, 8, 8).expand(-1, 3, -1, -1)
    jittered = colour_jitter(grey, 0.2)
    assert not jittered.allclose(grey)
    torch.testing.assert_close(jittered[:, 0], jittered[:, 2])


def test_cross_entropy_is_each_images_mean_over_its_labelled_pixels():
    masks = torch.tensor([[[0, IGNORE]], [[IGNORE, IGNORE]]])
    assert image_losses(SEGMENTATION, torch.zeros(2, 3, 1, 2), masks).tolist() == pytest.approx([math.log(3), 0])


def test_dice_loss_equals_monais():
    logits, masks = torch.randn(2, 3, 8, 8), torch.randint(3, (2, 8, 8))
    expected = DiceLoss(softmax=True, to_onehot_y=True, squared_pred=True, batch=True)(logits, masks[:, None])
    torch.testing.assert_close(dice_loss(logits, masks), expected)


def test_patients_of_no_known_group_form_an_environment():
    environments = Environments.build("race", pd.DataFrame({"race": ["White", "", "white ", "Black"]}))
    assert environments.names == ["black", "unknown", "white"]
    assert [members.tolist() for members in environments.members] == [[3], [1], [0, 2]]


def test_appearance_environments_differ_in_look_only():
    pixels = torch.rand(1, 3, 64, 64).expand(6, -1, -1, -1)
    restyled = Environments.build("appearance", pd.DataFrame({"domain": ["a"]})).restyle(pixels)
    assert torch.equal(restyled[0], pixels[0])
    assert torch.equal(restyled[1], restyled[4])
    assert restyled[1].mean() < 0.8 * pixels.mean()
    assert restyled[2].std() < 0.8 * pixels.std()


@pytest.mark.parametrize(
    ("settings", "rule", "column"),
    [
        ({}, "styles", None),
        ({"source": "en-face,slo"}, "domains", "domain"),
        ({"environments": "Race"}, "race", "race"),
    ],
)
def test_every_batch_holds_every_environment_equally(tmp_path, monkeypatch, settings, rule, column):
    monkeypatch.setitem(METHODS, "custom", type("Custom", (FairTrainer,), {"min_environments": 2}))
    run = prepared(tmp_path, method="custom", **settings)
    source, names = run.trainer.next_batch().source, run.resolved["record"]["environments"]
    assert run.resolved["environments"] == rule
    assert source.environments.bincount().tolist() == [len(source) // len(names)] * len(names)
    if column:
        groups = run.trainer.source.frame[column][source.rows.tolist()]
        assert groups.str.lower().tolist() == [names[environment] for environment in source.environments]
