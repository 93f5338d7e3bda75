import math

import pytest
import torch

from fairdomain_hf.errors import InputError
from fairdomain_hf.models import Classifier
from fairdomain_hf.trainers.engine.augment import borrow_colours, borrow_modality, restyle, roughen
from fairdomain_hf.trainers.engine.batches import Sample
from fairdomain_hf.trainers.engine.copies import batch_norms
from fairdomain_hf.trainers.methods.robust import swollen
from tests.trainers.lineup import saved_backbone
from tests.trainers.tiny import RESNET, differing, prepared, state_of, trained

BARE = {"restyle": 0, "target_colours": 0, "swell": 0, "match_proportions": 0, "soft_dice_weight": 0, "roughen": 0}
BARE |= {"average_weights": 0}
HOLDERS = ("robust", "daformer", "daformer-dg", "pixmatch", "cbst", "gin-ipa", "aadg", "irm", "group-dro", "g2dm")


def rings(*radii, side=200):
    distance = torch.hypot(*torch.meshgrid(torch.arange(side) - 89.5, torch.arange(side) - 109.5, indexing="ij"))
    labels = sum((distance <= radius).long() for radius in radii)[None]
    return Sample(labels[:, None].repeat(1, 3, 1, 1).float(), None, None, labels)


def radius(mask):
    return math.sqrt(mask.sum() / math.pi)


# A border at r moves to the x with x * exp(-amount * exp(-x^2 / 2r^2)) = r. By hand, x / r is 1.297 and 0.604.
@pytest.mark.parametrize(("amount", "ratio"), [(0.6, 1.297), (-0.6, 0.604)])
def test_swelling_resizes_the_smallest_structure_and_leaves_its_surroundings(amount, ratio):
    found = swollen(rings(80, 20), 3, torch.full((1, 1, 1, 1), amount))
    assert radius(found.labels == 2) == pytest.approx(20 * ratio, abs=0.4)
    assert radius(found.labels > 0) == pytest.approx(80, abs=0.4)
    assert (found.pixels[:, 0].round() == found.labels).float().mean() > 0.995


def test_an_image_without_a_structure_does_not_swell():
    sample = rings(-1).showing(torch.rand(1, 3, 200, 200))
    torch.testing.assert_close(swollen(sample, 2, torch.ones(1, 1, 1, 1)).pixels, sample.pixels, atol=1e-4, rtol=0)


def test_borrowed_colours_have_the_lenders_mean_and_the_images_own_pattern():
    torch.manual_seed(0)
    own, lenders = 0.2 + 0.1 * torch.rand(50, 3, 16, 16), 0.4 + 0.3 * torch.rand(50, 3, 16, 16)
    found = borrow_colours(own, lenders)
    torch.testing.assert_close(found.mean((2, 3)), lenders.mean((2, 3)))
    assert torch.equal(found.flatten(2).argmax(2), own.flatten(2).argmax(2))
    growth = found.std((2, 3)) / own.std((2, 3))
    assert 0.99 < growth.min() < 1.2 and 2.4 < growth.max() < 3.5


def test_roughening_greys_a_fifth_of_the_images_and_adds_noise_to_half():
    torch.manual_seed(0)
    found = roughen(torch.tensor([0.7, 0.5, 0.3])[:, None, None].expand(2000, 3, 16, 16))
    deviations = found[:, 1].std((1, 2))
    assert (found[:, 0] == found[:, 2]).all(2).all(1).float().mean() == pytest.approx(0.2, abs=0.03)
    assert (deviations > 1e-5).float().mean() == pytest.approx(0.5, abs=0.03)
    assert deviations[deviations > 1e-5].mean() == pytest.approx(0.03, abs=0.002)


def test_a_grey_and_striped_target_lends_its_greyness_and_its_stripes():
    ramp = torch.linspace(-0.2, 0.2, 16).expand(16, 16)
    own = 0.5 + torch.stack([ramp, ramp, -ramp])[None]
    lender = (0.5 + 0.05 * (-1) ** torch.arange(16.0))[:, None].expand(1, 3, 16, 16)
    (found,) = borrow_modality(own, lender)
    torch.testing.assert_close(found[0], found[2])
    assert (found[0, 8] - found[0, 9]).mean() == pytest.approx(0.1, abs=0.002)


@pytest.mark.parametrize("flip", [True, False])
def test_a_saved_classifier_answers_with_the_mean_over_mirror_images_if_it_was_trained_on_them(flip, tmp_path):
    trained(tmp_path, "classifier", "robust", flip=flip)
    model, pixels = Classifier.from_pretrained(tmp_path / "model"), torch.randn(2, 3, 64, 64)
    found, model.config.mirror_average = model(pixels).logits, False
    plain, mirrored = model(pixels).logits, model(pixels.flip(3)).logits
    assert not torch.allclose(plain, mirrored, atol=1e-4)
    torch.testing.assert_close(found, (plain + mirrored) / 2 if flip else plain)


@pytest.mark.parametrize("view", [{"mirror_average": True}, {"enlarge": 2}])
def test_only_our_classifier_can_take_other_views(view, tmp_path):
    with pytest.raises(InputError, match="is for --model classifier"):
        prepared(tmp_path, "fpn", "robust", **view)


@pytest.mark.parametrize(
    ("side", "is_pretrained", "enlarged"), [(64, True, 96), (192, True, 224), (256, True, None), (64, False, None)]
)
def test_a_pretrained_classifier_enlarges_small_images(side, is_pretrained, enlarged, tmp_path):
    backbone = saved_backbone(tmp_path / "encoder", RESNET) if is_pretrained else {}
    prepared(tmp_path / "run", "classifier", "robust", image_size=side, **backbone).trainer.save_model(
        tmp_path / "model"
    )
    model, sides = Classifier.from_pretrained(tmp_path / "model"), []
    model.encoder.register_forward_pre_hook(lambda _, inputs: sides.append(inputs[0].shape[2:]))
    model(torch.zeros(1, 3, side, side))
    assert set(sides) == {(enlarged or side,) * 2}


@pytest.mark.parametrize(("model", "looks"), [("fpn", [1, 0.5]), ("classifier", [0, 0])])
def test_only_a_segmenter_sees_other_looks_by_default(model, looks, tmp_path):
    run = prepared(tmp_path, model, "robust", target="slo")
    assert [run.resolved[name] for name in ("restyle", "target_colours", "average_weights")] == [*looks, 0.5]
    assert (run.trainer.target is None) == (model == "classifier")


def test_a_classifier_keeps_its_scale_in_further_training_and_shrinks_no_image(tmp_path):
    first = trained(tmp_path / "first", "classifier", "robust", data="simulated:patients=60,size=64", max_steps=1)
    assert prepared(tmp_path / "second", first.folder, "robust").trainer.network.config.encoder_size is None
    model, pixels = first.trainer.network.eval(), torch.randn(1, 3, 64, 64)
    plain, model.config.encoder_size = model(pixels).logits, 32
    assert torch.equal(model(pixels).logits, plain)


def test_restyling_goes_both_ways_and_vanishes_with_its_strength():
    torch.manual_seed(0)
    pixels = (0.3 + 0.3 * torch.rand(1, 3, 16, 16)).expand(400, -1, -1, -1)
    styled = restyle(pixels)
    for before, after in ((pixels.mean(), styled.mean((1, 2, 3))), (pixels.std(), styled.std((2, 3)).mean(1))):
        assert (after < 0.8 * before).float().mean() > 0.1 and (after > 1.2 * before).float().mean() > 0.1
    assert 0 <= styled.min() <= styled.max() <= 1
    torch.testing.assert_close(restyle(pixels, 0), pixels)


def test_each_part_changes_the_weights_and_without_them_it_is_erm(tmp_path):
    def weights(name, **settings):
        run = trained(tmp_path / name, "fpn", augment=False, flip=False, max_steps=2, target="slo", **settings)
        return state_of(run.trainer.network)

    plain = weights("erm")
    assert not differing(plain, weights("bare", method="robust", **BARE))
    for part in BARE:
        assert differing(plain, weights(part, method="robust", **BARE | {part: 1})), part


@pytest.mark.parametrize(
    ("model", "method", "settings", "holds"),
    [
        *(("fpn", method, {}, True) for method in HOLDERS),
        ("fpn", "pixmatch", {"teacher_statistics": "batch"}, True),
        ("fpn", "robust", {"hold_statistics": False}, False),
        ("fpn", "erm", {}, False),
        ("fpn", "erm", {"hold_statistics": True}, True),
        ("classifier", "robust", {}, False),
        ("classifier", "irm", {}, False),
    ],
)
def test_a_pretrained_encoders_statistics_are_held_and_the_heads_are_not(model, method, settings, holds, tmp_path):
    backbone = saved_backbone(tmp_path / "encoder", RESNET)
    network = trained(tmp_path / "run", model, method, target="slo", **settings, **backbone).trainer.network
    assert {bool(norm.running_mean.any()) for norm in batch_norms(network.encoder)} == {not holds}
    assert all(norm.running_mean.any() for norm in batch_norms(network.head))


@pytest.mark.parametrize("method", ["daformer", "pixmatch", "cbst"])
def test_a_teacher_takes_the_running_statistics_only_where_they_are_held(method, tmp_path):
    backbone = saved_backbone(tmp_path / "encoder", RESNET)
    starts = (backbone, backbone | {"hold_statistics": False}, {})
    chosen = [prepared(tmp_path / "run", "fpn", method, **start).resolved["teacher_statistics"] for start in starts]
    assert chosen == ["running", "batch", "batch"]


@pytest.mark.parametrize(
    ("model", "settings", "rate"),
    [("classifier", {"hold_statistics": True}, 5e-5), ("classifier", {}, 2e-4), ("fpn", {}, 2e-4)],
)
def test_only_a_held_classifiers_encoder_learns_at_a_quarter_of_the_rate(model, settings, rate, tmp_path):
    backbone = saved_backbone(tmp_path / "encoder", RESNET)
    trainer = prepared(tmp_path / "run", model, "robust", **settings, **backbone).trainer
    rates = {each: group["lr"] for group in trainer.create_optimizer().param_groups for each in group["params"]}
    assert {rates[each] for each in trainer.network.encoder.parameters()} == {rate}
    assert {rates[each] for each in trainer.network.head_parameters()} == {2e-3}


def test_the_styles_environments_leave_the_first_alone_and_change_the_last_most(tmp_path):
    torch.manual_seed(0)
    environments = prepared(tmp_path, "classifier", "irm", environments="styles").trainer.environments
    pixels = torch.full((600, 3, 8, 8), 0.5)
    none, mild, wide = (environments.restyle(pixels) - pixels).abs().view(200, 3, -1).mean((0, 2))
    assert none == 0 and 0.02 < mild < wide / 1.5
