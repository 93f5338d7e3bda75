"""Training and adapting 3-D networks."""

import nibabel
import numpy as np
import pandas as pd
import pytest
import torch
from transformers import AutoModel, AutoProcessor, TrainingArguments

from fairdomain_hf import adapt, load_dataset, predict, train, wrap
from fairdomain_hf.errors import InputError
from fairdomain_hf.images.voxels import VoxelRule
from fairdomain_hf.models import UNet3D, VolumeProcessor
from fairdomain_hf.models.architectures.unet3d import stages_for
from fairdomain_hf.trainers.engine.augment import warp
from fairdomain_hf.trainers.engine.base import FairTrainer
from fairdomain_hf.trainers.engine.patches import VolumePool, bent, random_motion, restyle_patches
from fairdomain_hf.trainers.methods.registry import METHODS
from fairdomain_hf.trainers.runs.recipe import recipe_options
from fairdomain_hf.trainers.runs.run import Run
from fairdomain_hf.trainers.runs.voxel_plan import patch_for, usual_spacing

pytest.importorskip("monai")

QUICK = {"model": "unet3d", "model_config": {"width": 4}, "bf16": False, "disable_tqdm": True}
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """A box that only the second channel shows, by less than one of 256 grey levels. Every other file is turned."""
    folder, rng, rows = tmp_path_factory.mktemp("cohort"), np.random.default_rng(0), []
    for number in range(16):
        mask = np.zeros((16, 14, 6), np.uint8)
        x, y, z = rng.integers([10, 8, 3])
        mask[x : x + 6, y : y + 6, z : z + 3] = 1
        channels = [rng.normal(size=mask.shape), 1000 + mask / 10 + rng.normal(0, 0.01, mask.shape)]
        for name, values in zip(["0000", "0001", "mask"], [*channels, mask], strict=True):
            image = nibabel.Nifti1Image(values.astype(np.float32), np.diag([1, 1, 3, 1]))
            image = image.as_reoriented([[2, -1], [0, 1], [1, -1]]) if number % 2 else image
            image.to_filename(folder / f"{number}_{name}.nii")
        files = {"file_name": f"{number}_0000.nii", "mask_file_name": f"{number}_mask.nii"}
        split, domain = "train" if number < 12 else "test", "new" if number in (10, 11, 15) else "old"
        rows.append(files | {"patient_id": number, "sex": "FM"[number % 2], "split": split, "domain": domain})
    pd.DataFrame(rows).to_csv(folder / "metadata.csv", index=False)
    return folder


def test_a_new_network_follows_the_data_learns_and_loads(cohort, tmp_path):
    options = {"data": cohort, "output_dir": tmp_path / "run", "max_steps": 50, "learning_rate": 0.02, **QUICK}
    run = train(**options)
    for again in (options, recipe_options(tmp_path / "run" / "recipe.yaml") | {"output_dir": tmp_path / "again"}):
        assert Run.prepare(**again).resolved["model_config"] == run.resolved["model_config"]
    assert run.audit.cases.filter(like="dice:").to_numpy().min() > 0.9
    model, processor = (auto.from_pretrained(tmp_path / "run" / "model") for auto in (AutoModel, AutoProcessor))
    assert isinstance(model, UNet3D)
    assert processor.voxel_rule == VoxelRule([16, 14, 8], [1, 1, 3], "RAS", "zscore", 2, 0.5, "gaussian")
    assert processor(cohort / "13_0000.nii")["pixel_values"].shape == (1, 2, 16, 14, 6)
    predict(tmp_path / "run", cohort / "13_0000.nii", tmp_path / "out")
    found, reference = (nibabel.load(path) for path in (tmp_path / "out/masks/13_0000.nii.gz", cohort / "13_mask.nii"))
    assert (found.get_fdata() == reference.get_fdata()).mean() > 0.98


@pytest.mark.parametrize(
    ("method", "objective"), [("robust", "fcl"), ("erm", "febs"), ("erm", "group-dro"), ("robust", "adversarial")]
)
def test_every_weight_moves_under_each_objective(cohort, tmp_path, method, objective):
    options = {"method": method, "objective": objective, "attributes": "sex", "target": "new", "max_steps": 2}
    trainer = Run.prepare(data=cohort, output_dir=tmp_path, save_strategy="no", **options, **QUICK).trainer
    before = {name: weights.clone() for name, weights in trainer.model.named_parameters()}
    trainer.train()
    assert [name for name, weights in trainer.model.named_parameters() if weights.equal(before[name])] == []


@pytest.mark.parametrize("method", sorted(set(METHODS) - {"erm", "robust"}))
def test_the_papers_methods_refuse_before_the_data_is_read(tmp_path, method):
    with pytest.raises(InputError, match="is for 2-D networks"):
        train(data=tmp_path / "absent", output_dir=tmp_path / "run", method=method, attributes="sex", **QUICK)


@pytest.mark.parametrize("flags", [{"fia": "sex"}, {"image_size": 64}, {"backbone": "any"}, {"lora": True}])
def test_flags_for_pictures_are_refused(tmp_path, flags):
    with pytest.raises(InputError, match="does not apply to this 3-D network"):
        train(data=tmp_path / "absent", output_dir=tmp_path / "run", **flags, **QUICK)


def test_a_trainer_takes_a_wrapped_network_and_rows_with_their_voxels(cohort, tmp_path):
    model = wrap(torch.nn.Conv3d(2, 2, 1), "segmentation", ["background", "box"], (8, 8, 4), intensity="zscore")
    args = TrainingArguments(tmp_path, max_steps=30, learning_rate=0.3, save_strategy="no", disable_tqdm=True)
    with pytest.raises(InputError, match="grey_scaling='voxels:2'"):
        FairTrainer(model, args, train_dataset=load_dataset(cohort)["train"])
    data = load_dataset(cohort, grey_scaling="voxels", mask_values="0=background,1=box")
    trainer = FairTrainer(model, args, train_dataset=data["train"], eval_dataset=data["test"])
    before = trainer.evaluate()
    trainer.train()
    after = trainer.evaluate()
    assert after["eval_loss"] < before["eval_loss"]
    assert after["eval_score"] > 0.95
    assert trainer.predict(data["test"]).predictions.shape == (4, 2, 8, 8, 4)


def test_adapt_mends_a_network_with_batch_norm(cohort, tmp_path):
    """Its statistics lie far from these volumes', so it calls nearly everything the box."""
    layers = torch.nn.Conv3d(2, 1, 1, bias=False), torch.nn.BatchNorm3d(1), torch.nn.Conv3d(1, 1, 1)
    for layer, name, values in zip(layers, ("weight", "running_mean", "bias"), ([0, 1], -4, -2), strict=True):
        getattr(layer, name).data.view(-1).copy_(torch.tensor(values))
    layers[2].weight.data.fill_(1)
    model = wrap(torch.nn.Sequential(*layers), "segmentation", ["background", "box"], (16, 14, 6), intensity="zscore")
    table = pd.read_csv(cohort / "metadata.csv").assign(split="train", domain="new").drop(columns="sex")
    table.loc[8:, "mask_file_name"] = ""
    table.to_csv(cohort / "few.csv", index=False)
    found = adapt(model, cohort / "few.csv", tmp_path / "adapted", max_steps=1)
    assert found.decision == "adapted"
    assert "renormalised" in found.record["chosen"]
    assert found.record["gain"]["overall"]["value"] > 0.5


def test_patches_seek_out_structures_and_keep_their_masks(cohort):
    rows = load_dataset(cohort, grey_scaling="voxels")["train"]
    pool = VolumePool(rows, VolumeProcessor({"patch": [2, 2, 8], "channels": 2}))
    sample = pool.draw(np.arange(12).repeat(20), CPU, np.random.default_rng(0))
    assert ((sample.pixels[:, 1] > 1) == (sample.labels == 1)).all()
    assert ((sample.labels == 255).flatten(1).sum(1) == 2 * 2 * 2).all()
    assert 0.5 < (sample.labels == 1).flatten(1).any(1).float().mean() < 0.8  # by chance alone, a quarter would


def test_a_motion_is_rigid_in_millimetres_and_mirrors_left_and_right():
    torch.manual_seed(0)
    rule, pixels = VoxelRule([4, 8, 6], [3, 1, 1], "SRA"), torch.randn(20, 1, 4, 8, 6)
    lengths = torch.tensor([6.0, 8, 12])
    turns = random_motion(pixels, rule, flip=False, degrees=30)[..., :3] * lengths[:, None] / lengths
    torch.testing.assert_close(turns @ turns.mT, torch.eye(3).expand(20, 3, 3))
    assert turns[:, 0, 1].abs().max() > 0.3
    assert (turns[:, 2, 2] > 0.9999).all()  # thick slices are not tilted
    moved = warp(pixels, None, random_motion(pixels, rule, flip=True))[0]
    same, mirrored = ((moved - each).abs().flatten(1).amax(1) < 1e-4 for each in (pixels, pixels.flip(3)))
    assert (same ^ mirrored).all()
    assert 0 < mirrored.sum() < 20


def test_restyling_keeps_the_range_of_the_values():
    torch.manual_seed(0)
    pixels = 500 + 100 * torch.randn(8, 2, 6, 6, 6)
    styled = restyle_patches(pixels, 1.0)
    assert (styled - pixels).abs().flatten(1).mean(1).min() > 1
    assert (styled.mean((2, 3, 4)) - 500).abs().max() < 35


def test_the_patch_and_the_stages_follow_the_volumes():
    assert patch_for([36, 50, 35], [1, 1, 1]) == [32, 48, 32]
    assert patch_for([512, 512, 512], [1, 1, 1]) == [128, 128, 128]
    kernels, strides = stages_for([64, 64, 8], [1, 1, 5])
    assert kernels == [[3, 3, 1], [3, 3, 1], [3, 3, 3], [3, 3, 3], [3, 3, 3]]
    assert strides == [[1, 1, 1], [2, 2, 1], [2, 2, 1], [2, 2, 2], [2, 2, 1]]
    assert usual_spacing(np.array([[1, 1, 2]] * 2 + [[1, 1, 6]] * 9)) == [1, 1, 2]


def test_bending_is_smooth_and_spares_thick_slices():
    torch.manual_seed(0)
    moved = bent(torch.zeros(200, 31, 31, 7, 3), VoxelRule([31, 31, 7], [1, 1, 3]), 0.02)
    at_a_knot = moved[:, 10, 20, 2].std(0)  # A side runs from -1 to 1, and the last axis comes first.
    assert at_a_knot.tolist() == pytest.approx([0, 0.04, 0.04], abs=0.005)
    torch.testing.assert_close(moved[:, 5], (moved[:, 0] + moved[:, 10]) / 2)


def test_patches_are_bent_by_default_and_pictures_cannot_be(cohort, tmp_path):
    def pixels(**options):
        trainer = Run.prepare(data=cohort, output_dir=tmp_path, roughen=False, **options, **QUICK).trainer
        torch.manual_seed(0)
        return trainer.next_batch().source.pixels

    assert torch.equal(pixels(), pixels(bend=0.02)) and not torch.equal(pixels(), pixels(bend=0))
    with pytest.raises(InputError, match="--bend is for a 3-D network"):
        Run.prepare(data="simulated:patients=40,size=64", output_dir=tmp_path, bend=0.02)
