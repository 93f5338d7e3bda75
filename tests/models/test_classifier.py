import runpy
import sys
from pathlib import Path

import pytest
import torch
from transformers import AutoConfig, AutoModel

from fairdomain_hf.errors import InputError
from fairdomain_hf.models import Classifier
from tests.trainers.tiny import DATA, RESNET, VIT

GROUPS = {"sex": ["female", "male"]}
BACKBONES = {
    "resnet": RESNET,
    "vit": VIT,
    "swin": {"model_type": "swin", "embed_dim": 8, "depths": [2, 2], "num_heads": [1, 2], "window_size": 4},
    "convnext": {"model_type": "convnext", "hidden_sizes": [8, 8, 8, 16], "depths": [1, 1, 1, 1]},
}


def as_if_trained(model):
    torch.manual_seed(0)
    for parameter in model.fia.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return model.eval()


@pytest.mark.parametrize("kind", BACKBONES)
def test_a_backbone_keeps_its_features_and_the_saved_model_its_predictions(kind, tmp_path):
    backbone = AutoModel.from_config(AutoConfig.for_model(**BACKBONES[kind])).eval()
    backbone.save_pretrained(tmp_path / "backbone")
    model = Classifier.from_backbone(str(tmp_path / "backbone"), image_size=64, fia_groups=GROUPS, num_labels=3).eval()
    images, ids = torch.randn(2, 3, 64, 64), torch.tensor([[1], [2]])
    features = backbone(images).last_hidden_state
    expected = features.mean((2, 3)) if features.ndim == 4 else features[:, kind == "vit" :].mean(1)
    torch.testing.assert_close(model(images, ids).pooled, expected)

    logits = as_if_trained(model)(images, ids).logits
    assert logits.shape == (2, 3)
    model.save_pretrained(tmp_path / "model")
    assert torch.equal(AutoModel.from_pretrained(tmp_path / "model")(images, ids).logits, logits)


@pytest.mark.parametrize(("size", "side"), [(16, 2), (24, 3), (25, 4), (40, 5)])
def test_swin_takes_images_whose_last_map_is_smaller_than_its_window(size, side):
    model = Classifier.from_backbone(backbone_config=BACKBONES["swin"], image_size=size)
    assert model(torch.randn(2, 3, size, size)).feature_maps[-1].shape == (2, 16, side, side)


def test_fia_changes_the_prediction_of_that_patient_alone():
    model, images = as_if_trained(Classifier.from_backbone(image_size=64, fia_groups=GROUPS)), torch.randn(2, 3, 64, 64)
    first, second = (model(images, torch.tensor([[group], [1]])).logits for group in (1, 2))
    assert not torch.equal(first[0], second[0])
    assert torch.equal(first[1], second[1])


def test_a_saved_model_with_two_heads_predicts_from_both(tmp_path):
    model, images = Classifier.from_backbone(image_size=64, head_count=2), torch.randn(2, 3, 64, 64)
    model(images)  # moves the heads' running statistics
    model.eval().save_pretrained(tmp_path)
    first, second = (head(model(images).pooled) for head in model.head)
    assert not torch.allclose(first, second)
    torch.testing.assert_close(AutoModel.from_pretrained(tmp_path)(images).logits, (first + second) / 2)


@pytest.mark.parametrize("settings", [{"head_count": 3}, {"head_width": 0}, {"head_dropout": 1}, {"head_dropout": "a"}])
def test_impossible_heads_are_refused(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        Classifier.from_backbone(**settings)


def test_the_example_script_trains_and_audits_a_classifier(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["train_cls.py", "--data", DATA, "--max-steps", "2"])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "train_cls.py"), run_name="__main__")
    assert AutoModel.from_pretrained("runs/classification/model").config.class_names == ["normal", "glaucoma"]
    assert Path("runs/classification/audit/audit.json").is_file()
