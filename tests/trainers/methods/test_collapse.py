import numpy as np
import pytest
import torch
from datasets import Dataset
from PIL import Image
from transformers import AutoConfig, AutoModel, TrainingArguments

from fairdomain_hf.errors import InputError
from fairdomain_hf.models import FPN
from fairdomain_hf.trainers import METHODS
from fairdomain_hf.trainers.methods.collapse import lost_classes
from tests.trainers.tiny import RESNET

SIDE = 32
OTHER_MODALITY = {"greyness": 1, "noise": 0.02}
UNCHANGED_SOURCE = {"roughen": False, "restyle": 0, "target_colours": 0}


def scans(count, seed, greyness=0, noise=0, gain=1):
    """Simulated discs with a paler cup. The noise has stripes."""
    rng, rows = np.random.default_rng(seed), []
    for _ in range(count):
        distance = np.hypot(*(np.indices((SIDE, SIDE)) - rng.uniform(12, 20, (2, 1, 1))))
        radius = rng.uniform(9, 12)
        mask = (distance < radius).astype(np.uint8) + (distance < radius * rng.uniform(0.45, 0.7))
        pixels = np.array([[0.5, 0.15, 0.05], [0.8, 0.35, 0.15], [0.9, 0.7, 0.3]])[mask] * rng.uniform(0.85, 1.1) * gain
        pixels += greyness * (0.3 + 0.5 * pixels.mean(2, keepdims=True) - pixels)
        pixels += rng.normal(0, noise, (SIDE, 1, 1)) + rng.normal(0, noise, (SIDE, SIDE, 1))
        rows.append({"image": Image.fromarray(np.uint8(255 * pixels.clip(0, 1))), "mask": Image.fromarray(mask)})
    return Dataset.from_list(rows)


def trainer_for(folder, method="daformer", steps=100, look=OTHER_MODALITY, **settings):
    """Its encoder counts as pretrained, so that its statistics are held."""
    torch.manual_seed(0)
    AutoModel.from_config(AutoConfig.for_model(**RESNET, layer_type="basic")).save_pretrained(folder / "encoder")
    names = dict(enumerate(["background", "rim", "cup"]))
    model = FPN.from_backbone(str(folder / "encoder"), id2label=names, image_size=SIDE, head_width=8)
    quiet = {"save_strategy": "no", "logging_strategy": "no", "disable_tqdm": True, "use_cpu": True}
    args = TrainingArguments(folder, max_steps=steps, learning_rate=2e-3, **quiet)
    return METHODS[method](
        model, args, train_dataset=scans(24, 0), target_dataset=scans(24, 1, **look), settings=settings
    )


@pytest.mark.parametrize(
    ("method", "look", "roughens"),
    [
        ("daformer", {"greyness": 1}, True),
        ("robust", {"noise": 0.1}, True),
        ("robust", {"greyness": 0.4, "noise": 0.001}, False),
        ("daformer-dg", OTHER_MODALITY, False),  # it may not look at the target
    ],
)
def test_the_source_is_roughened_only_for_a_far_greyer_or_noisier_target(method, look, roughens, tmp_path):
    assert trainer_for(tmp_path, method, look=look).settings.roughen is roughens


def test_daformer_survives_a_simulated_change_of_modality(tmp_path):
    trainer = trainer_for(tmp_path)
    trainer.train()
    assert trainer.held_norms
    assert trainer.evaluate(scans(12, 2, **OTHER_MODALITY))["eval_score"] > 0.6  # one lost class would halve it


def test_daformer_collapses_and_stops_halfway_if_the_source_keeps_its_look(tmp_path):
    with pytest.raises(InputError, match="collapsed: after 60 steps the model draws 'rim'"):
        trainer_for(tmp_path, **UNCHANGED_SOURCE).train()


@pytest.mark.parametrize("method", ["pixmatch", "cbst"])
def test_the_last_model_is_looked_at_too_unless_the_class_may_be_absent(method, tmp_path):
    settings = UNCHANGED_SOURCE | {"steps": 60, "source_only": 1, "look": {"gain": 0.3}}  # too dark to find anything in
    with pytest.raises(InputError, match="collapsed: after 60 steps"):
        trainer_for(tmp_path, method, **settings).train()
    assert trainer_for(tmp_path, method, min_drawn=0, **settings).train().global_step == 60


@pytest.mark.parametrize(
    ("holders", "overlap", "on_target", "expected"),
    [
        (20, 90, [995, 5], {1: 0.05}),
        (20, 90, [985, 15], {}),
        (20, 90, [9, 991], {0: 0.01}),
        (20, 40, [1000, 0], {}),  # a Dice of 0.4: not learned
        (20, 40, [0, 1000], {}),
        (4, 90, [1000, 0], {}),  # the target would hold it in only four images
    ],
)
def test_only_a_learned_and_common_class_counts_as_lost(holders, overlap, on_target, expected):
    source = np.zeros((20, 3, 2))
    source[:, :, 0], source[:holders, :, 1] = [900, 900, 800], [100, 100, overlap]
    assert lost_classes(source, np.tile(on_target, (20, 1, 1)), 0.1) == pytest.approx(expected)
