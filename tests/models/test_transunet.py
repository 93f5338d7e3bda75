import json

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModel, AutoModelForImageClassification, BitModel, ViTConfig

from fairdomain_hf.errors import InputError
from fairdomain_hf.models import TransUNet, TransUNetConfig
from fairdomain_hf.models.architectures.transunet_encoder import bit_config
from fairdomain_hf.models.losses import dice_loss
from tests.trainers.tiny import RESNET, VIT, differing, prepared

BIT = {"model_type": "bit", "embedding_size": 8, "hidden_sizes": [8, 16, 24, 32], "depths": [1] * 4, "num_groups": 2}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def tiny(**settings):
    return TransUNet.from_backbone(backbone_config=VIT, num_labels=3, **settings).eval()


def disturbed(model):
    """No weight keeps its initial value, so one that is not loaded shows."""
    for weight in model.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    return model.eval()


def checkpoint(folder, config):
    model = disturbed(AutoModelForImageClassification.from_config(AutoConfig.for_model(**config)))
    model.save_pretrained(folder)
    return str(folder), model.base_model


@pytest.mark.parametrize("hybrid", [True, False])
@pytest.mark.parametrize("size", [(64, 64), (32, 80), (50, 37)])
def test_logits_match_any_input_size_and_heed_its_far_corner(hybrid, size):
    pixels = torch.randn(2, 3, *size, requires_grad=True)
    outputs = tiny(hybrid=hybrid)(pixels)
    assert outputs.logits.shape == (2, 3, *size)
    assert outputs.pooled.shape == (2, 16)
    assert torch.autograd.grad(outputs.logits.square().sum(), pixels)[0][:, :, -1, -1].all()


def test_at_full_size_it_is_the_papers_r50_vit_b16():
    with torch.device("meta"):
        model = TransUNet(TransUNetConfig(backbone_config=ViTConfig(), image_size=224, num_labels=3))
    assert [len(stage.layers) for stage in model.encoder.cnn.encoder.stages] == [3, 4, 9]
    assert model.encoder.cnn.embedder.norm.num_groups == 32
    assert model.encoder.backbone.embeddings.patch_embeddings.projection.weight.shape == (768, 1024, 1, 1)
    assert model.encoder.backbone.embeddings.position_embeddings.shape == (1, 1 + 196, 768)
    assert [block[0][0].in_channels for block in model.head.blocks] == [512 + 512, 256 + 256, 128 + 64, 64]
    assert model.head.classifier.weight.shape == (3, 16, 3, 3)
    assert model.encoder.backbone.embeddings.dropout.p == 0.1


def test_the_hybrid_decodes_three_skips_and_the_plain_vit_none():
    pixels, model = torch.randn(1, 3, 64, 64), tiny()
    outputs = model(pixels)
    assert [features.shape[-1] for features in outputs.feature_maps] == [32, 16, 8, 4]
    for level in range(4):
        without = [features * (index != level) for index, features in enumerate(outputs.feature_maps)]
        assert not torch.equal(model.decode(without), model.decode(outputs.feature_maps))
    assert [features.shape[-1] for features in tiny(hybrid=False)(pixels).feature_maps] == [4]


def test_a_vit_checkpoint_gives_the_plain_model_with_its_own_tokens(tmp_path):
    folder, vit = checkpoint(tmp_path, VIT)
    pixels = torch.randn(1, 3, 96, 96)
    (features,) = TransUNet.from_backbone(folder).eval().encode(pixels)
    expected = vit(pixels, interpolate_pos_encoding=True).last_hidden_state[:, 1:]
    torch.testing.assert_close(features.flatten(2).mT, expected)


@pytest.mark.parametrize("config", [BIT, RESNET | {"hidden_sizes": [8, 16, 24, 32]}], ids=["bit", "resnet"])
def test_the_hybrid_starts_from_a_pretrained_cnn_and_vit_and_is_saved_without_their_paths(tmp_path, config):
    (vit_folder, vit), (cnn_folder, cnn) = checkpoint(tmp_path / "vit", VIT), checkpoint(tmp_path / "cnn", config)
    model = TransUNet.from_backbone(vit_folder, cnn=cnn_folder, fia_groups={"sex": ["f", "m"]}).eval()
    pixels, read = torch.randn(1, 3, 64, 64), []
    model.encoder.backbone.register_forward_pre_hook(lambda _, inputs: read.append(inputs[0]))
    stages = cnn(pixels, output_hidden_states=True).hidden_states[1:]
    torch.testing.assert_close(model.encode(pixels)[1:3], list(stages[:2]))
    torch.testing.assert_close(
        read[0], cnn.encoder.stages[3].layers[0].norm1(stages[2]) if config is BIT else stages[2]
    )
    assert differing(model.encoder.backbone.layers.state_dict(), vit.layers.state_dict()) == []
    assert torch.equal(model.encoder.backbone.embeddings.position_embeddings, vit.embeddings.position_embeddings)
    disturbed(model).save_pretrained(tmp_path / "model")
    assert str(tmp_path) not in (tmp_path / "model" / "config.json").read_text()
    torch.testing.assert_close(AutoModel.from_pretrained(tmp_path / "model")(pixels).logits, model(pixels).logits)


def test_a_vit_hybrid_checkpoint_fills_both_halves(tmp_path):
    """The files are laid out as transformers 4's ViTHybridForImageClassification saved them."""
    cnn = disturbed(BitModel(bit_config(8, [1, 2, 1])))
    _, vit = checkpoint(tmp_path, VIT | {"image_size": 4, "patch_size": 1, "num_channels": 128})
    inside = {f"vit.embeddings.patch_embeddings.backbone.bit.{key}": value for key, value in cnn.state_dict().items()}
    save_file(load_file(tmp_path / "model.safetensors") | inside, tmp_path / "model.safetensors", {"format": "pt"})
    config = VIT | {"model_type": "vit-hybrid", "patch_size": 1, "layer_norm_eps": 1e-12}
    (tmp_path / "config.json").write_text(json.dumps(config | {"backbone_config": cnn.config.to_dict()}))
    pixels = torch.randn(1, 3, 64, 64)
    features = TransUNet.from_backbone(str(tmp_path)).eval().encode(pixels)[-1]
    expected = vit(cnn(pixels).last_hidden_state).last_hidden_state[:, 1:]
    torch.testing.assert_close(features.flatten(2).mT, expected, atol=1e-4, rtol=0)
    with pytest.raises(InputError, match="a CNN of its own"):
        TransUNet.from_backbone(str(tmp_path), cnn="another")


@pytest.mark.parametrize("hybrid", [True, False])
def test_fia_joins_without_harm_and_then_acts_on_its_own_image_only(hybrid):
    plain, pixels = tiny(hybrid=hybrid), torch.randn(2, 3, 32, 32)
    model = plain.with_fia({"sex": ["f", "m"]})
    torch.testing.assert_close(model(pixels, torch.tensor([[1], [2]])).logits, plain(pixels).logits)
    disturbed(model)
    first, second = (model(pixels, torch.tensor([[1], [group]])).logits for group in (1, 2))
    assert torch.equal(first[0], second[0])
    assert not torch.equal(first[1], second[1])


def test_the_papers_loss_is_a_setting(tmp_path):
    trainer = prepared(tmp_path, "transunet", dice_weight=0.5, augment=False, per_device_train_batch_size=2).trainer
    source = trainer.next_batch().source
    outputs = trainer.run(source)
    expected = 0.5 * F.cross_entropy(outputs.logits, source.labels) + 0.5 * dice_loss(outputs.logits, source.labels)
    torch.testing.assert_close(trainer.supervised_loss(outputs, source), expected)
    assert dice_loss(100.0 * F.one_hot(source.labels, 3).permute(0, 3, 1, 2), source.labels) < 1e-6


def test_parts_that_do_not_fit_are_refused(tmp_path):
    (vit, _), (resnet, _) = checkpoint(tmp_path / "vit", VIT), checkpoint(tmp_path / "cnn", RESNET)
    for settings, message in [
        ({"backbone": resnet}, "backbone is a ViT"),
        ({"backbone": str(tmp_path)}, "Cannot load the backbone"),
        ({"cnn": vit}, "must be a ResNet or a BiT"),
        ({"cnn": resnet, "hybrid": False}, "hybrid is false"),
        ({"decoder_widths": [8, 8]}, "five numbers"),
        ({"decoder_widths": 8}, "five numbers"),
    ]:
        with pytest.raises(InputError, match=message):
            TransUNet.from_backbone(**settings)
