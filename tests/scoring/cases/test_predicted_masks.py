"""A folder of masks that nnU-Net predicted, with its probabilities and no references."""

import json
import subprocess
import sys

import nibabel
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from fairdomain_hf import audit, plan
from fairdomain_hf.errors import InputError
from fairdomain_hf.scoring.cases.predicted_masks import with_predictions
from tests.images.archives import ct, seg, slices_of
from tests.images.scans import AFFINE, ORIENTATIONS, nifti, organs, reoriented

MASK = organs((12, 12, 12))  # a cube, so that no size tells the axes' order
CASE = pd.DataFrame({"case": ["a"]})


def softmax(mask, sure=0.8):
    return np.stack([np.where(mask == value, sure, (1 - sure) / 2) for value in range(3)]).astype(np.float32)


def save(folder, name, mask, channels, affine=AFFINE):
    """`channels` have the mask's axes, which nnU-Net saves in reverse."""
    folder.mkdir(exist_ok=True)
    nifti(folder / f"{name}.nii.gz", mask, affine)
    np.savez_compressed(folder / name, probabilities=np.ascontiguousarray(channels.transpose(0, 3, 2, 1)))
    (folder / f"{name}.pkl").write_bytes(b"never opened")


def described(folder, **flags):
    return with_predictions(CASE, folder, **flags)[0].iloc[0]


@pytest.mark.parametrize("reader", ["SimpleITK", "reorienting"])
def test_confidence_is_the_soft_dice_in_every_orientation(tmp_path, reader):
    for orientation in ORIENTATIONS[::5]:
        turned, affine = reoriented(MASK, AFFINE, orientation)
        save(tmp_path, "a", turned, softmax(turned if reader == "SimpleITK" else MASK), affine)
        row = described(tmp_path, prediction_values="1=liver,2=spleen")
        # 40 and 36 of 1,728 voxels
        assert (row["size:liver"], row["size:spleen"]) == (40 / 1728, 36 / 1728)
        assert row["confidence:liver"] == pytest.approx(2 * 0.8 * 40 / (0.8 * 40 + 0.1 * 1688 + 40))


def test_confidence_is_what_predict_writes(tmp_path):
    from fairdomain_hf.inference.answers import Mask

    channels = np.random.default_rng(0).dirichlet([1, 1, 1], (5, 6, 7)).transpose(3, 0, 1, 2).astype(np.float32)
    mask = channels.argmax(axis=0).astype(np.uint8)
    mask[[0, -1]], mask[:, [0, -1]], mask[..., [0, -1]] = 0, 0, 0
    save(tmp_path, "a", mask, channels)
    overlap = np.array([[channel[mask == value].sum() for value in range(3)] for channel in channels])
    expected = Mask(mask, overlap).columns(["background", "class_1", "class_2"])
    assert described(tmp_path)[list(expected)].to_dict() == pytest.approx(expected, rel=1e-5)


def test_each_region_has_its_own_channel(tmp_path):
    labels = {"background": 0, "whole": [1, 2], "core": 2}
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": labels, "regions_class_order": [1, 2]}))
    save(tmp_path, "a", MASK, np.stack([0.9 * (MASK > 0), 0.6 * (MASK == 2)]).astype(np.float32))
    row = described(tmp_path)
    assert row["size:whole"] == 76 / 1728
    assert [row["confidence:whole"], row["confidence:core"]] == pytest.approx([1.8 / 1.9, 1.2 / 1.6])


def test_pictures_have_one_slice_of_probabilities(tmp_path):
    mask = MASK[:, :10, 2]
    Image.fromarray(mask).save(tmp_path / "a.png")
    np.savez_compressed(tmp_path / "a", probabilities=softmax(mask)[:, None])
    assert described(tmp_path)["confidence:class_1"] == pytest.approx(2 * 0.8 * 20 / (0.8 * 20 + 0.1 * 100 + 20))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"probabilities": softmax(np.ascontiguousarray(MASK[::-1]))}, "is not the mask"),
        ({"probabilities": softmax(MASK)[:, 1:]}, "not the channels"),
        ({"probabilities": np.log(softmax(MASK))}, "logits"),
        ({"probabilities": np.array([{}], dtype=object)}, "floating-point"),
        ({"softmax": softmax(MASK)}, "--save_probabilities"),
    ],
)
def test_other_arrays_are_refused(tmp_path, arrays, message):
    save(tmp_path, "a", MASK, softmax(MASK))
    np.savez(tmp_path / "a", **arrays)
    with pytest.raises(InputError, match=message):
        described(tmp_path)


def test_a_segs_size_is_a_share_of_its_image(tmp_path):
    scan = ct(tmp_path / "ct", np.zeros(MASK.shape))
    seg(tmp_path / "a.dcm", slices_of(scan), {"Liver": MASK == 1})
    table, _ = with_predictions(CASE.assign(file_name=str(scan)), tmp_path)
    assert table["size:liver"].tolist() == [40 / 1728]
    with pytest.raises(InputError, match="file_name"):
        described(tmp_path)


def test_a_prediction_without_a_row_stops_the_plan(tmp_path):
    for name in "abc":
        save(tmp_path, name, MASK, softmax(MASK))
    cases = pd.DataFrame({"scan": ["a", "b", "d"], "patient_id": [1, 2, 3]})
    with pytest.raises(InputError, match=r"no row that has their scan: c\b"):
        plan(cases, predictions=tmp_path, labels=2)
    with pytest.warns(UserWarning, match="left out"):
        assert sorted(plan(cases, predictions=tmp_path, labels=2, skip_missing=True).worklist["case_id"]) == ["a", "b"]


_CHAIN = """
import sys
import pandas as pd
from fairdomain_hf.cli import main

opened = []
sys.addaudithook(lambda event, args: opened.append(str(args[0])) if event == "open" else None)
main("plan cases.csv --predictions predicted --labels 20 --attributes sex --output-dir plan".split())
sheet = pd.read_csv("plan/worklist.csv")
sheet.assign(mask_file_name="../labels/" + sheet["patient_id"] + ".nii.gz").to_csv("plan/worklist.csv", index=False)
main(["audit", "plan/worklist.csv", "--attributes", "sex", "--resamples", "100", "--output-dir", "audit"])
assert "torch" not in sys.modules and not any(name.endswith(".pkl") for name in opened)
"""


def test_plan_worklist_and_audit_need_neither_torch_nor_the_pickles(tmp_path):
    names, sure = [f"case_{number:02}" for number in range(40)], np.linspace(0.6, 0.99, 40)
    (tmp_path / "labels").mkdir()
    for name, each in zip(names, sure, strict=True):
        save(tmp_path / "predicted", name, MASK, softmax(MASK, each))
        nibabel.save(nibabel.Nifti1Image(organs(MASK.shape, shift=1), AFFINE), tmp_path / f"labels/{name}.nii.gz")
    (tmp_path / "predicted/dataset.json").write_text('{"labels": {"background": 0, "liver": 1, "spleen": 2}}')
    pd.DataFrame({"case": names, "sex": ["F", "M"] * 20}).to_csv(tmp_path / "cases.csv", index=False)
    subprocess.run([sys.executable, "-c", _CHAIN], cwd=tmp_path, check=True)
    cases = pd.read_csv(tmp_path / "audit/cases.csv")
    assert cases["dice:liver"].dropna().tolist() == pytest.approx([4 / 5] * 20)
    assert cases["confidence:liver"].notna().sum() == 40
    unlabelled = audit(tmp_path / "cases.csv", ["sex"], predictions=tmp_path / "predicted", resamples=100)
    assert unlabelled.cases["confidence:liver"].is_monotonic_increasing
    assert set(unlabelled.cases["size:spleen"]) == {36 / 1728}
