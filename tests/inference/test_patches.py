"""A 3-D network, wrapped, gives the masks of MONAI's own pipeline."""

import copy
import json

import nibabel
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import ndimage
from torch import nn

from fairdomain_hf import evaluate_model, export_model, predict, wrap
from fairdomain_hf.errors import InputError
from fairdomain_hf.models import present

monai = pytest.importorskip("monai")

CLASSES = ["background", "one", "two", "three"]
STEPS = (0.8, 1.1, 2.5)


def save_volume(path, codes="RAS", seed=0, shape=(31, 26, 11), tilt=0.0, values=None):
    if values is None:
        noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 1.5)
        values = (40 + 150 * noise / noise.std()).astype(np.int16)
    affine = np.diag([*STEPS, 1])
    affine[:3] = nibabel.eulerangles.euler2mat(tilt, tilt / 2) @ affine[:3]
    turn = nibabel.orientations.axcodes2ornt
    to_codes = nibabel.orientations.ornt_transform(turn("RAS"), turn(codes))
    path.parent.mkdir(exist_ok=True)
    nibabel.Nifti1Image(values, affine).as_reoriented(to_codes).to_filename(path)
    return path


def network(channels=1):
    """Its answer depends on the place in the patch, and on which way each axis runs."""
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv3d(channels, 6, 3, padding=1), nn.InstanceNorm3d(6), nn.Tanh(), nn.Conv3d(6, 4, 1))


def by_monai(module, files, image_size, spacing, orientation, intensity, overlap=0.25, blend="constant"):
    steps = monai.transforms
    scaling = {
        "zscore": steps.NormalizeIntensityd("image", channel_wise=True),
        "window:40,400": steps.ScaleIntensityRanged("image", -160, 240, 0, 1, clip=True),
    }
    forward = steps.Compose(
        [
            steps.LoadImaged("image", ensure_channel_first=True),
            *([steps.Orientationd("image", orientation, labels=None)] if orientation else []),
            *([steps.Spacingd("image", spacing)] if spacing else []),
        ]
    )
    case = forward({"image": files})
    image = (scaling[intensity](copy.deepcopy(case)) if intensity in scaling else case)["image"].as_tensor()
    with torch.no_grad():
        logits = monai.inferers.sliding_window_inference(image[None], image_size, 1, module, overlap, blend)[0]
    back = steps.Invertd("logits", forward, "image", nearest_interp=False)(
        case | {"logits": monai.data.MetaTensor(logits)}
    )
    return back["logits"].argmax(0).numpy(), logits


def saved_mask(folder, row):
    return nibabel.load(folder / row["prediction_file_name"])


@pytest.mark.parametrize(
    ("codes", "tilt", "rule"),
    [
        ("RAS", 0, {}),
        ("LPI", 0.2, {"intensity": "window:40,400", "overlap": 0.5, "blend": "gaussian"}),
        ("RSP", 0.3, {}),
        ("SLA", 0, {"orientation": "PIR", "spacing": (0.7, 3, 2), "overlap": 0.7}),
        ("ASR", 0, {"spacing": None, "image_size": (8, 32, 11), "overlap": 0}),
        ("PIL", 0, {"orientation": None, "intensity": "none", "image_size": (33, 8, 4)}),
    ],
)
@pytest.mark.usefixtures("either_way")
def test_the_mask_is_that_of_monai_on_the_images_own_grid(tmp_path, codes, tilt, rule):
    rule = {"image_size": (12, 8, 8), "spacing": (1.3, 1.3, 1.7), "orientation": "RAS", "intensity": "zscore"} | rule
    file, module = save_volume(tmp_path / "scan.nii.gz", codes, tilt=tilt), network()
    row = predict(wrap(module, "segmentation", CLASSES, **rule), file, tmp_path / "out", outlines=True).table.iloc[0]
    (expected, logits), saved = by_monai(module, file, **rule), saved_mask(tmp_path / "out", row)
    found = np.asarray(saved.dataobj)
    assert len(np.unique(expected)) == 4
    assert (found == expected)[(found > 0) | (expected > 0)].mean() >= 0.999
    np.testing.assert_allclose(saved.affine, nibabel.load(file).affine)
    chances, called = logits.softmax(0)[1].numpy(), logits.argmax(0).numpy() == 1
    assert row["confidence:one"] == pytest.approx(2 * chances[called].sum() / (chances.sum() + called.sum()), abs=1e-3)


def test_channels_are_found_by_their_names(tmp_path):
    files = [save_volume(tmp_path / "in" / f"a_000{channel}.nii.gz", "LPS", seed=channel) for channel in (0, 1)]
    save_volume(tmp_path / "in" / "lone_0000.nii.gz")
    save_volume(tmp_path / "in" / "moved_0000.nii.gz")
    save_volume(tmp_path / "in" / "moved_0001.nii.gz", "LAS")
    module, rule = network(2), {"image_size": (12, 8, 8), "spacing": None, "orientation": "RAS", "intensity": "zscore"}
    found = predict(wrap(module, "segmentation", CLASSES, **rule), tmp_path / "in", tmp_path / "out")
    ((_, row),) = found.table.iterrows()
    assert (saved_mask(tmp_path / "out", row).get_fdata() == by_monai(module, files, **rule)[0]).mean() >= 0.999
    lone, moved = found.unreadable["problem"]
    assert "reads 2 channels" in lone
    assert "another grid" in moved
    one_channel = wrap(network(), "segmentation", CLASSES, **rule)
    assert len(predict(one_channel, tmp_path / "in", tmp_path / "each").table) == 5


def test_what_the_rule_cannot_read_is_listed(tmp_path):
    save_volume(tmp_path / "in" / "good.nii")
    save_volume(tmp_path / "in" / "flat.nii", shape=(9, 9, 1))
    save_volume(tmp_path / "in" / "nan.nii", values=np.full((4, 4, 4), np.nan, np.float32))
    save_volume(tmp_path / "in" / "offset.nii", values=np.arange(1000, 1064, dtype=np.int16).reshape(4, 4, 4))
    nibabel.Nifti1Image(np.zeros((4, 4, 4), np.int16), None).to_filename(tmp_path / "in" / "unplaced.nii")
    model = wrap(network(), "segmentation", CLASSES, (16, 16, 8), intensity="window:40,400")
    problems = predict(model, tmp_path / "in", tmp_path / "out").unreadable["problem"]
    for problem, words in zip(problems, ["single picture", "NaN", "misses them all", "how it lies"], strict=True):
        assert words in problem


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"intensity": None}, "intensity is"),
        ({"orientation": "RLS"}, "orientation is"),
        ({"spacing": (1, 0, 1)}, "spacing is"),
        ({"image_size": (8, 8)}, "three numbers"),
        ({"overlap": 1}, "overlap is"),
        ({"image_mean": 0.5}, "without pad"),
        ({"task": "classification"}, "for segmentation"),
    ],
)
def test_wrap_refuses(settings, words):
    usual = {"task": "segmentation", "class_names": CLASSES, "image_size": (8, 8, 8), "intensity": "none"}
    with pytest.raises(InputError, match=words):
        wrap(network(), **usual | settings)


def test_a_saved_network_is_evaluated_on_the_values_that_predict_reads(tmp_path):
    torch.manual_seed(0)
    unet = monai.networks.nets.UNet(3, 1, 4, channels=(4, 8), strides=(2,))
    model = wrap(unet, "segmentation", CLASSES, (16, 16, 8), spacing=(1.3, 1.3, 1.7), intensity="zscore")
    for number, codes in enumerate(["RAS", "SLA", "LPI"]):
        save_volume(tmp_path / "in" / f"{number}.nii.gz", codes, seed=number)
    table = predict(model, tmp_path / "in", tmp_path / "out").table
    model.save_pretrained(tmp_path / "model")
    assert present(tmp_path / "model")[1].voxel_rule == present(model)[1].voxel_rule
    references = {"file_name": table["file_name"], "mask_file_name": table["prediction_file_name"], "split": "test"}
    pd.DataFrame(references).to_csv(tmp_path / "out" / "cases.csv", index=False)
    data, coding = tmp_path / "out" / "cases.csv", table["prediction_values"][0]
    found = evaluate_model(tmp_path / "model", data, tmp_path / "evaluation", mask_values=coding)
    assert found.audit.cases.filter(like="dice:").to_numpy().tolist() == [[1, 1, 1]] * 3


def test_the_exported_patch_network_gives_torchs_logits(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    module, patches = network(2), 100 * torch.randn(3, 2, 8, 6, 4)
    model = wrap(module, "segmentation", CLASSES, (8, 6, 4), spacing=(1, 1, 2), intensity="none")
    session = onnxruntime.InferenceSession(export_model(model, tmp_path / "onnx"))
    logits, mask = session.run(None, {"image": patches.numpy()})
    np.testing.assert_allclose(logits, module(patches).detach(), atol=1e-4)
    np.testing.assert_array_equal(mask, logits.argmax(1))
    assert json.loads(session.get_modelmeta().custom_metadata_map["geometry"])["spacing"] == [1, 1, 2]
