import pytest
import torch
import torch.nn.functional as F
from transformers import AutoConfig, AutoModel

from fairdomain_hf.errors import InputError
from fairdomain_hf.models import CDTrans
from fairdomain_hf.models.architectures.cdtrans import attend, drop_branch
from tests.trainers.tiny import RESNET, VIT

GROUPS = {"sex": ["female", "male"]}


@pytest.fixture
def model():
    """With weights as if trained, FIA's included."""
    torch.manual_seed(0)
    model = CDTrans.from_backbone(backbone_config=VIT | {"num_hidden_layers": 1}, image_size=64, fia_groups=GROUPS)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return model.eval()


@pytest.fixture
def images():
    return torch.randn(4, 3, 64, 64, generator=torch.Generator().manual_seed(1))


def ids(*groups):
    return torch.tensor(groups)[:, None]


def test_the_three_streams_agree_on_identical_inputs(model, images):
    alone = model(images, ids(1, 2, 0, 1)).logits
    for stream in model.streams(images.repeat(2, 1, 1, 1), ids(1, 2, 0, 1).repeat(2, 1)):
        torch.testing.assert_close(stream.logits, alone)


def test_only_the_fusion_stream_sees_both_images(model, images):
    source, target, fusion = model.streams(images, ids(1, 2, 2, 1))
    torch.testing.assert_close(torch.cat([source.logits, target.logits]), model(images, ids(1, 2, 2, 1)).logits)
    for other in (images[[1, 0, 2, 3]], images[[0, 1, 3, 2]]):
        assert not torch.allclose(model.streams(other, ids(1, 2, 2, 1))[2].logits, fusion.logits)


def test_cross_attention_takes_source_queries_and_target_keys_and_ignores_the_fusion_tokens(model):
    layer, tokens = model.encoder.backbone.layers[0], torch.randn(3, 5, 16)
    source, target, _ = layer.layernorm_before(tokens)
    part = layer.attention
    reference = torch.nn.MultiheadAttention(16, 2)
    reference.out_proj = part.o_proj
    reference.in_proj_weight.data = torch.cat([part.q_proj.weight, part.k_proj.weight, part.v_proj.weight])
    reference.in_proj_bias.data = torch.cat([part.q_proj.bias, part.k_proj.bias, part.v_proj.bias])
    torch.testing.assert_close(attend(layer, tokens, paired=True)[2], reference(source, target, target)[0])


def test_the_sources_attribute_reaches_the_fusion_through_the_queries_and_not_the_target(model, images):
    (_, target, fusion), (_, other_target, other_fusion) = (
        model.streams(images[:2], ids(group, 1)) for group in (1, 2)
    )
    assert torch.equal(target.logits, other_target.logits)
    assert not torch.allclose(fusion.logits, other_fusion.logits)


def test_the_fusion_stream_has_the_targets_attribute(model, images):
    seen = []
    model.fia[0].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[1].flatten().tolist()))
    model.streams(images, ids(1, 1, 2, 0))
    assert seen == [[1, 1, 2, 0, 2, 0]]


def test_fia_acts_at_inference_on_each_patient_alone(model, images):
    first, second = (model(images[:2], ids(group, 1)).logits for group in (1, 2))
    assert not torch.allclose(first[0], second[0])
    assert torch.equal(first[1], second[1])


@pytest.mark.parametrize("kind", ["vit", "deit"])
def test_it_computes_what_its_backbone_does_at_any_size_and_survives_saving(kind, tmp_path):
    backbone = AutoModel.from_config(AutoConfig.for_model(**VIT | {"model_type": kind, "initializer_range": 0.3}))
    backbone.eval().save_pretrained(tmp_path / "backbone")
    model = CDTrans.from_backbone(str(tmp_path / "backbone"), image_size=96, fia_groups=GROUPS, num_labels=3).eval()
    images = torch.randn(2, 3, 96, 96)
    tokens, outputs = backbone(images, interpolate_pos_encoding=True).last_hidden_state, model(images, ids(1, 2))
    torch.testing.assert_close(outputs.pooled, tokens[:, 0])
    torch.testing.assert_close(outputs.feature_maps[0].flatten(2).transpose(1, 2), tokens[:, -36:])
    model.save_pretrained(tmp_path / "model")
    assert torch.equal(AutoModel.from_pretrained(tmp_path / "model")(images, ids(1, 2)).logits, outputs.logits)


def test_stochastic_depth_drops_whole_images_and_keeps_the_mean():
    torch.manual_seed(0)
    kept = drop_branch(torch.ones(4000, 2, 2), 0.2).flatten(1)
    assert {tuple(row) for row in kept.tolist()} == {(0.0,) * 4, (1.25,) * 4}
    assert kept.mean().item() == pytest.approx(1, abs=0.03)


def test_gradient_checkpointing_recomputes_the_blocks_to_the_same_gradients(model, images):
    calls, gradients = [], []
    model.train().fia[0].register_forward_pre_hook(lambda *_: calls.append(1))
    for _ in range(2):
        torch.manual_seed(0)
        loss = F.cross_entropy(model.streams(images, ids(1, 2, 2, 1))[2].logits, torch.tensor([0, 1]))
        gradients.append(torch.autograd.grad(loss, list(model.parameters())))
        model.gradient_checkpointing_enable({"use_reentrant": False})
    assert len(calls) == 3
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("size", [32, 100, 224])
def test_the_small_encoder_fits_any_image_size_and_trains_on_a_lone_image(size):
    assert CDTrans.from_backbone(image_size=size).train()(torch.randn(1, 3, size, size)).logits.shape == (1, 2)


def test_other_backbones_are_refused_before_their_weights_are_read(tmp_path):
    AutoConfig.for_model(**RESNET).save_pretrained(tmp_path)
    with pytest.raises(InputError, match="needs a ViT or DeiT"):
        CDTrans.from_backbone(str(tmp_path))
