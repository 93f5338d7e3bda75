import json
import shutil

import pytest
import torch
from transformers import AutoConfig, AutoModel, AutoModelForImageClassification

from fairdomain_hf import InputError
from fairdomain_hf.models import DAFormer, DAFormerConfig
from fairdomain_hf.models.architectures.daformer import default_head_width

WIDTHS = {"hidden_sizes": [8, 16, 16, 32], "depths": [1, 1, 1, 1]}
BACKBONES = {
    "segformer": WIDTHS | {"num_attention_heads": [1, 1, 2, 2]},
    "resnet": WIDTHS | {"embedding_size": 8},
    "convnext": WIDTHS,
    "swin": {"embed_dim": 8, "depths": [1, 1, 1, 1], "num_heads": [1, 1, 2, 2], "window_size": 2, "image_size": 64},
    "dinov2": {"hidden_size": 16, "num_hidden_layers": 6, "num_attention_heads": 2, "image_size": 56},
}
GROUPS = {"sex": ["female", "male"], "race": ["asian", "black", "white"]}


def saved_backbone(folder, model_type):
    """A checkpoint as the Hub holds them: an ImageNet classifier, like nvidia/mit-b5."""
    classifier = AutoModelForImageClassification.from_config(AutoConfig.for_model(model_type, **BACKBONES[model_type]))
    for parameter in classifier.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    classifier.save_pretrained(folder)
    return classifier.eval()


def awaken_fia(model):
    for parameter in model.fia.parameters():
        parameter.data.normal_(std=0.2)
    return model.eval()


@pytest.mark.parametrize("model_type", BACKBONES)
def test_a_saved_model_predicts_the_same_without_its_backbones_files(tmp_path, model_type):
    saved_backbone(tmp_path / "private-backbone", model_type)
    model = awaken_fia(DAFormer.from_backbone(str(tmp_path / "private-backbone"), fia_groups=GROUPS, num_labels=3))
    model.save_pretrained(tmp_path / "model")
    shutil.rmtree(tmp_path / "private-backbone")
    images, ids = torch.randn(2, 3, 64, 96), torch.tensor([[3, 1], [0, 2]])
    outputs = model(images, ids)
    assert outputs.logits.shape == (2, 3, 64, 96)
    assert len(outputs.feature_maps) == len(model.fia) == 4
    torch.testing.assert_close(AutoModel.from_pretrained(tmp_path / "model")(images, ids).logits, outputs.logits)
    assert "private-backbone" not in (tmp_path / "model" / "config.json").read_text()


@pytest.mark.parametrize("model_type", ["segformer", "resnet"])
def test_pretrained_features_survive_building_the_model_with_fia(tmp_path, model_type):
    original = saved_backbone(tmp_path, model_type)
    model, images = DAFormer.from_backbone(str(tmp_path), fia_groups=GROUPS).eval(), torch.randn(1, 3, 64, 64)
    expected = original.base_model(images, output_hidden_states=True).hidden_states[-2]
    torch.testing.assert_close(model(images).feature_maps[-2], expected)


def test_fia_feeds_the_next_stage():
    model = awaken_fia(DAFormer(DAFormerConfig(fia_groups={"sex": ["f", "m"]}, fia_stages=[2])))
    images = torch.randn(1, 3, 64, 64)
    first, second = (model(images, torch.tensor([[group]])).feature_maps for group in (1, 2))
    assert [torch.equal(*pair) for pair in zip(first, second, strict=True)] == [True, False, False, False]


def test_a_very_narrow_resnet_gets_the_gradients_that_float64_gives():
    narrow = {"model_type": "resnet", "embedding_size": 4, "hidden_sizes": [4, 8], "depths": [1, 1]}
    torch.manual_seed(0)
    model, images = DAFormer.from_backbone(backbone_config=narrow).eval(), torch.randn(8, 3, 32, 32)
    shortcut = model.encoder.backbone.encoder.stages[1].layers[0].shortcut.convolution
    single, double = (
        torch.autograd.grad(model.to(dtype)(images.to(dtype)).pooled.sum(), shortcut.weight)[0].float()
        for dtype in (torch.float32, torch.float64)
    )
    torch.testing.assert_close(single, double, atol=1e-4, rtol=1e-3)


def test_adding_fia_to_a_model_changes_no_prediction():
    model, images = DAFormer(DAFormerConfig()).eval(), torch.randn(1, 3, 64, 64)
    extended = model.with_fia(GROUPS)
    assert len(extended.fia) == 4
    torch.testing.assert_close(extended(images, torch.tensor([[1, 2]])).logits, model(images).logits)


def test_the_head_is_as_wide_as_the_encoder_and_images_warrant():
    assert default_head_width([64, 128, 256, 512], 128) == 64
    assert default_head_width([64, 128, 320, 512], 512) == 256


def test_every_parameter_belongs_to_the_encoder_or_the_head():
    model = DAFormer(DAFormerConfig(fia_groups=GROUPS))
    encoder, head = set(model.encoder_parameters()), set(model.head_parameters())
    assert encoder | head == set(model.parameters())
    assert not encoder & head
    assert set(model.fia.parameters()) <= encoder


def test_loading_never_invents_weights(tmp_path):
    DAFormer(DAFormerConfig()).save_pretrained(tmp_path)
    with pytest.raises(InputError, match="with_fia"):
        AutoModel.from_pretrained(tmp_path, fia_groups=GROUPS)


def test_a_newer_format_is_refused(tmp_path):
    DAFormer(DAFormerConfig()).save_pretrained(tmp_path)
    config = tmp_path / "config.json"
    assert json.loads(config.read_text())["format_version"] == 4
    config.write_text(json.dumps(json.loads(config.read_text()) | {"format_version": 5}))
    with pytest.raises(InputError, match="Upgrade"):
        AutoModel.from_pretrained(tmp_path)


def test_a_backbone_without_a_pyramid_is_refused(tmp_path):
    AutoConfig.for_model("bert").save_pretrained(tmp_path)
    with pytest.raises(InputError, match="no feature pyramid"):
        DAFormer.from_backbone(str(tmp_path))
