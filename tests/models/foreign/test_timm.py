"""timm's checkpoints. All but the first test are skipped without timm, on which the package does not depend."""

import json
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from transformers import AutoModel, AutoModelForImageClassification
from transformers.models.auto.image_processing_auto import AutoImageProcessor

import fairdomain_hf
from fairdomain_hf import InputError
from fairdomain_hf.models import FPN, Classifier, present, task_of
from fairdomain_hf.models.adapters import load_adapter, save_adapter
from fairdomain_hf.models.parts.encoders import normalisation_of
from fairdomain_hf.models.parts.lora import add_lora
from tests.models.foreign.stock import GROUPS, IMAGE, shaken, stock_processor

TOKENS = {"img_size": 64, "embed_dim": 16, "depth": 2, "num_heads": 2}
NETWORKS = {
    "test_resnet": {},
    "test_convnext": {"ls_init_value": 1.0},
    "test_nfnet": {},  # its convolutions standardise their weights
    "tf_mobilenetv3_small_minimal_100": {},  # its convolutions pad by themselves
    "deit_tiny_distilled_patch16_224": TOKENS,  # two last layers
    "beit_base_patch16_224": TOKENS,  # its attention reads the weights of `qkv`
    "swin_tiny_patch4_window7_224": {"img_size": 64, "embed_dim": 8, "depths": [2, 1], "num_heads": [1, 2]},
}
PICTURE = Image.fromarray(IMAGE)


def checkpoint(folder, name="test_resnet", classes=("normal", "ill"), described=None, **arguments):
    """As timm publishes it. Returns what timm's own network and transform make of a picture."""
    timm = pytest.importorskip("timm")
    torch.manual_seed(0)
    arguments = NETWORKS[name] | arguments
    network = shaken(timm.create_model(name, num_classes=len(classes), **arguments)).eval()
    network.pretrained_cfg |= {"input_size": (3, 64, 64), "mean": (0.4, 0.5, 0.6), "std": (0.2, 0.3, 0.4)}
    network.pretrained_cfg |= described or {}
    names = {"label_names": list(classes)} if classes else {}
    timm.models._hub.save_for_hf(network, folder, names, arguments, safe_serialization=True)
    transform = timm.data.create_transform(**timm.data.resolve_data_config(network.pretrained_cfg))
    return lambda picture: network(transform(picture)[None])


def transformers_logits(folder):
    return AutoModelForImageClassification.from_pretrained(folder)(
        **AutoImageProcessor.from_pretrained(folder)(PICTURE)
    ).logits


def assert_close(found, expected):
    torch.testing.assert_close(found, expected, atol=1e-3 * expected.abs().max().item(), rtol=0)


@pytest.mark.parametrize("route", [present, task_of, FPN.from_backbone, Classifier.from_backbone])
def test_without_timm_the_message_says_to_install_it(route, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    (tmp_path / "config.json").write_text(json.dumps({"architecture": "resnet18", "pretrained_cfg": {}}))
    with pytest.raises(InputError, match=r"^\S+ needs timm.*pip install timm"):
        route(str(tmp_path))


@pytest.mark.parametrize("name", NETWORKS)
def test_it_predicts_as_in_timm_and_is_saved_for_transformers_after_lora(name, tmp_path):
    expected = checkpoint(start := tmp_path / "start", name)(PICTURE)
    model, processor = present(start)
    assert model.config.class_names == ["normal", "ill"]
    assert_close(model(**processor(IMAGE)).logits, expected)

    model, processor = present(start, training=True, classes=["normal", "ill", "worse"])
    assert_close(model(**processor(IMAGE)).logits[:, :2], expected)
    add_lora(model, 2)
    trained = shaken(model)(**processor(IMAGE)).logits
    trained.square().sum().backward()
    assert all(weights.grad is not None for weights in model.parameters() if weights.requires_grad)
    assert 0 < len(list(model.head_parameters())) <= 6
    model.save_pretrained(saved := tmp_path / "model")
    processor.replace(grey_scaling="window:40,400").save_pretrained(saved)
    assert_close(transformers_logits(saved), trained)
    again, remembered = present(saved)
    assert (again.config.class_names, remembered.grey_scaling) == (["normal", "ill", "worse"], "window:40,400")
    assert_close(again(**remembered(IMAGE)).logits, trained)
    save_adapter(model, tmp_path, {})
    assert_close(load_adapter(tmp_path, model=start)(**processor(IMAGE)).logits, trained)


@pytest.mark.parametrize(
    "described",
    [
        {"crop_mode": "squash", "crop_pct": 1.0},
        {"crop_mode": "border", "crop_pct": 0.9},
        {"input_size": (3, 48, 80), "interpolation": "bilinear"},
        {"input_size": (1, 64, 64), "mean": (0.5,), "std": (0.25,)},
    ],
)
def test_its_images_are_prepared_as_its_config_says_also_for_an_object(described, tmp_path):
    channels = described.get("input_size", [3])[0]
    expected = checkpoint(tmp_path, described=described, in_chans=channels)(
        PICTURE.convert("L" if channels == 1 else "RGB")
    )
    network = AutoModelForImageClassification.from_pretrained(tmp_path, model_args={"in_chans": channels})
    for model, processor in (present(network), present(network, AutoImageProcessor.from_pretrained(tmp_path))):
        assert_close(model(**processor(IMAGE)).logits, expected)


def test_another_image_size_is_saved_where_transformers_reads_it(tmp_path):
    checkpoint(tmp_path / "start")
    model, processor = present(tmp_path / "start", training=True, image_size=96)
    model.save_pretrained(tmp_path)
    assert processor.shape == (96, 96)
    assert_close(transformers_logits(tmp_path), model(**processor(IMAGE)).logits)


@pytest.mark.parametrize("name", ["test_resnet", "swin_tiny_patch4_window7_224"])
def test_with_dafn_it_comes_back_from_a_folder(name, tmp_path):
    checkpoint(tmp_path / "start", name, classes=("a", "b", "c"))
    model, processor = present(tmp_path / "start")
    model, processor = shaken(model.with_dafn(GROUPS)).eval(), processor.replace(attribute_groups=GROUPS)
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    again, remembered = present(tmp_path)
    assert_close(again(**remembered(IMAGE, {"sex": "F"})).logits, model(**processor(IMAGE, {"sex": "F"})).logits)


def test_a_checkpoint_without_a_head_gets_one_only_for_training(tmp_path):
    checkpoint(tmp_path, classes=())
    with pytest.raises(InputError, match="has no head"):
        present(tmp_path)
    model, processor = present(tmp_path, training=True, task="classification", classes=["a", "b", "c"])
    assert model(**processor(IMAGE)).logits.shape == (1, 3)


@pytest.mark.parametrize("architecture", [FPN, Classifier])
@pytest.mark.parametrize("name", NETWORKS)
def test_it_serves_as_a_backbone_at_any_size(name, architecture, tmp_path, caplog):
    checkpoint(start := tmp_path / "start", name)
    model = architecture.from_backbone(str(start), image_size=96, num_labels=3, fia_groups=GROUPS).eval()
    assert "head is dropped" in caplog.text
    assert normalisation_of(str(start)) == {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4]}
    torch.testing.assert_close(
        model.encoder.backbone.state_dict(), AutoModel.from_pretrained(start, model_args=NETWORKS[name]).state_dict()
    )
    pixels = torch.randn(2, 3, 96, 96)
    outputs = model(pixels)
    assert outputs.logits.shape == ((2, 3, 96, 96) if architecture is FPN else (2, 3))
    assert all(features.shape[2] == features.shape[3] for features in outputs.feature_maps)
    model.save_pretrained(tmp_path)
    assert_close(AutoModel.from_pretrained(tmp_path)(pixels).logits, outputs.logits)


def test_the_commands_take_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    in_timm = checkpoint(tmp_path / "start")
    PICTURE.save("scan.png")
    (score,) = fairdomain_hf.predict("start", "scan.png", "new").table.filter(like="score").to_numpy()[0]
    assert score == pytest.approx(in_timm(PICTURE).softmax(1)[0, 1].item(), abs=1e-4)
    fairdomain_hf.train(data="simulated:patients=40,size=64", model="start", max_steps=2, output_dir="run")
    (score,) = fairdomain_hf.predict("run", "scan.png", "newer").table.filter(like="score").to_numpy()[0]
    assert score == pytest.approx(transformers_logits("run/model").softmax(1)[0, 1].item(), abs=1e-4)

    onnxruntime = pytest.importorskip("onnxruntime")
    session = onnxruntime.InferenceSession(fairdomain_hf.export_model("run", "onnx"))
    (chances,) = session.run(["probabilities"], {"image": np.stack([present("run")[1].shrink(IMAGE)])})
    assert chances[0, 1] == pytest.approx(score, abs=1e-4)


def test_classes_may_be_named_by_their_numbers(tmp_path):
    checkpoint(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text()) | {"label_names": {"1": "normal", "0": "abnormal"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert present(tmp_path)[0].network.config.id2label == {0: "abnormal", 1: "normal"}


def test_another_processor_that_it_was_trained_with_comes_back(tmp_path):
    checkpoint(tmp_path / "start")
    model, processor = present(tmp_path / "start", stock_processor(), training=True)
    for part in (model, processor):
        part.save_pretrained(tmp_path)
    assert torch.equal(present(tmp_path)[1](IMAGE).pixel_values, processor(IMAGE).pixel_values)
