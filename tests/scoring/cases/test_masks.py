"""Segmentation scores against hand arithmetic and MONAI, and audits of mask files and folders."""

import json
import math

import nibabel
import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

from fairdomain_hf import InputError
from fairdomain_hf.scoring.cases.mask_files import score_mask_files
from fairdomain_hf.scoring.cases.mask_folders import pair_masks
from fairdomain_hf.scoring.cases.masks import score_masks
from fairdomain_hf.scoring.cases.optic_disc import cup_to_disc_ratio
from tests.data.helpers import save
from tests.images.scans import AFFINE, ORIENTATIONS, TO_LPS, dicom, nifti, nrrd_file, organs, reoriented

NAMES = ["background", "a", "b"]
FLAT, MOVED = organs()[..., 2], organs(shift=1)[..., 2]
ONE, ONE_MOVED = (FLAT == 1).astype(np.uint8), (MOVED == 1).astype(np.uint8)  # 5 x 4, and 4 x 4 of it shared


def by_monai(reference, prediction, spacing, tolerance):
    import torch
    from monai import metrics

    pair = [torch.from_numpy(np.stack([mask == 1, mask == 2]))[None] for mask in (prediction, reference)]
    found = {
        "dice": metrics.compute_dice(*pair),
        "hd95": metrics.compute_hausdorff_distance(*pair, True, percentile=95, spacing=spacing),
        "nsd": metrics.compute_surface_dice(*pair, [tolerance] * 2, True, spacing=spacing),
    }
    return {f"{metric}:{name}": float(each[0, at]) for metric, each in found.items() for at, name in enumerate("ab")}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("shape", [(40, 50), (9, 24, 20), (30, 60, 50)])
def test_random_masks_score_as_in_monai(shape):
    rng = np.random.default_rng(0)
    for _ in range(15):
        field = ndimage.gaussian_filter(rng.normal(size=(2, *shape)), (0, *[rng.uniform(1, 4)] * len(shape)))
        noisy = field[0] + rng.choice([0.1, 0.5, 5]) * field[1]
        masks = [np.digitize(each, np.quantile(each, [0.8, 0.93])) for each in (field[0], noisy)]
        spacing, tolerance = rng.choice([0.3, 0.5, 1, 4], len(shape)).tolist(), float(rng.choice([0, 1, 2.5, 9]))
        expected = by_monai(*masks, spacing, tolerance)
        ours = score_masks(np.asfortranarray(masks[0]), masks[1], NAMES, spacing, nsd_tolerance=tolerance)
        assert {column: ours[column] for column in expected} == pytest.approx(expected, rel=1e-5)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("name", ["hippocampus_3d", "spinal_cord_3d"])
def test_real_volumes_score_as_in_monai_however_they_are_stored(real_data, tmp_path, name):
    file = nibabel.load(min((real_data / name / "masks").iterdir()))
    reference = np.asarray(file.dataobj).astype(np.uint8)
    prediction = np.roll(reference, (2, 1), (0, 2))
    nifti(tmp_path / "r.nii", *reoriented(reference, file.affine, ORIENTATIONS[13]), "mm")
    nrrd_file(tmp_path / "p.nrrd", *reoriented(prediction, file.affine, ORIENTATIONS[38]))
    expected = by_monai(reference, prediction, list(map(float, file.header.get_zooms())), 1)
    found = scored(tmp_path, "r.nii", "p.nrrd", mask_values="1=a,2=b")
    assert found[list(expected)].to_dict() == pytest.approx(expected, rel=1e-5)


def test_a_volumes_scores_by_hand():
    reference = np.zeros((5, 6, 7), dtype=np.uint8)
    prediction = reference.copy()
    reference[1, 1:3, 1:6], prediction[1:3, 1:3, 1:6], prediction[4, 5, 6] = 1, 1, 2
    found = score_masks(reference, prediction, [*NAMES, "c"], (4, 1, 0.5))
    # All 10 and 20 voxels are on a border, and the 10 of the second slice are 4 mm from the reference.
    expected = {
        "dice:a": 2 / 3,
        "iou:a": 0.5,
        "hd95:a": 4,
        "nsd:a": 20 / 30,
        "volume_error:a": 0.02,
        "nsd_tolerance": 1,
    }
    expected |= {"dice:b": 0, "nsd:b": 0, "hd95:b": math.hypot(20, 6, 3.5), "mask_depth": 5, "mask_slice_mm": 4}
    assert {column: found[column] for column in expected} == pytest.approx(expected)
    assert math.isnan(found["dice:c"]) and math.isnan(found["hd95:c"]) and found["reference_pixels:c"] == 0
    assert score_masks(reference, prediction, NAMES, (4.0000005, 1, 0.5), nsd_tolerance=4)["nsd:a"] == 1
    assert "nsd:a" not in score_masks(reference[1], prediction[1], NAMES)


def test_ignored_pixels_count_for_nothing():
    reference, prediction = FLAT.copy(), FLAT.copy()
    reference[6:8], prediction[6:8] = 255, 1
    found = score_masks(reference, prediction, NAMES, nsd_tolerance=0)
    assert [found[f"{metric}:a"] for metric in ("dice", "hd95", "nsd", "reference_pixels")] == [1, 0, 1, 20]
    assert math.isnan(score_masks(np.full_like(FLAT, 255), prediction, NAMES)["dice:a"])
    with pytest.raises(InputError, match="class indices"):
        score_masks(prediction, reference, NAMES)


@pytest.mark.parametrize(("place", "value"), [((0, 0), 1), ((0, 0), 2), ((19, 5), 2), ((6, 8), 2)])
def test_a_stray_pixel_leaves_the_cup_to_disc_ratio(place, value):
    mask = np.zeros((20, 20), dtype=np.uint8)
    mask[5:15, 5:15], mask[9:13, 8:12], mask[place] = 1, 2, value
    assert cup_to_disc_ratio(mask, ["background", "rim", "cup"]) == 0.4


def test_the_ratio_follows_the_largest_pieces_of_random_masks():
    rng = np.random.default_rng(0)
    for _ in range(300):
        disc = rng.random(rng.integers(1, 6, 2)) < 0.5
        cup = disc & (rng.random(disc.shape) < 0.6)
        mask, heights = disc.astype(int) + cup, []
        for part in (disc, cup):
            pieces = ndimage.label(part & disc, np.ones((3, 3)))[0]
            disc = pieces == 1 + np.bincount(pieces.ravel(), minlength=2)[1:].argmax()
            heights.append(disc.any(axis=1).sum())
        if heights[0]:
            assert cup_to_disc_ratio(mask, ["background", "rim", "cup"]) == heights[1] / heights[0]


def scored(folder, reference, prediction, columns=(), **options):
    if not isinstance(reference, str):
        reference, prediction = save(folder / "r.png", reference).name, save(folder / "p.png", prediction).name
    row = {"mask_file_name": reference, "prediction_file_name": prediction, **dict(columns)}
    return score_mask_files(pd.DataFrame([row]), folder, **options).iloc[0]


@pytest.mark.parametrize(
    ("reference", "prediction", "coding"),
    [
        (ONE * 255, ONE_MOVED, None),
        (ONE, ONE_MOVED * 255, None),
        (ONE * 255, ONE_MOVED, "255=a"),
        (ONE * 7, ONE_MOVED, "7=a"),
    ],
)
def test_one_structure_is_found_as_1_or_255(tmp_path, reference, prediction, coding):
    assert scored(tmp_path, reference, prediction, mask_values=coding).filter(like="dice").item() == 0.8


@pytest.mark.parametrize(
    ("reference", "prediction", "coding", "theirs"),
    [
        (ONE * 200, ONE_MOVED, "0..127=background,128..255=a", "1=a"),
        (ONE * 255, 255 - ONE_MOVED * 255, "255=a", "255=background,0=a"),
        (255 - ONE * 255, ONE_MOVED * 255, "255=background,0=a", "255=a"),
        (255 - ONE * 255, ONE_MOVED, "255=background,0=a", "1=a"),
        (ONE, ONE_MOVED * 255, "1=a,255=ignore", "255=a"),
        (FLAT, (3 - MOVED) % 3, "1=a,2=b", "2=a,1=B"),
        (FLAT * 100, MOVED, "100=a,200=b", "1=a,2=b"),
    ],
)
def test_predictions_coded_unlike_their_references_stop_the_audit(tmp_path, reference, prediction, coding, theirs):
    with pytest.raises(InputError, match="--prediction-values"):
        scored(tmp_path, reference, prediction, mask_values=coding)
    assert scored(tmp_path, reference, prediction, mask_values=coding, prediction_values=theirs)["dice:a"] == 0.8


@pytest.mark.parametrize(("prediction", "dice"), [(0 * FLAT, 0), (0 * FLAT + 1, 40 / 188), (np.sign(FLAT[:, ::-1]), 0)])
def test_a_merely_bad_model_is_scored(tmp_path, prediction, dice):
    assert scored(tmp_path, FLAT, prediction)["dice:class_1"] == pytest.approx(dice)


@pytest.mark.parametrize("placeholder", [np.eye(4), TO_LPS])
def test_the_images_spacing_beats_a_placeholder(tmp_path, placeholder):
    dicom(tmp_path / "a.dcm", FLAT[:12], PixelSpacing=[0.25, 0.25])
    nifti(tmp_path / "r.nii", ONE[:12].T, placeholder, "mm")
    nifti(tmp_path / "p.nii", ONE_MOVED[:12].T, placeholder, "mm")
    assert scored(tmp_path, "r.nii", "p.nii", {"file_name": "a.dcm"})["hd95:class_1"] == 0.25
    assert scored(tmp_path, "r.nii", "p.nii", {"file_name": "a.dcm"}, spacing=2)["hd95:class_1"] == 2
    nifti(tmp_path / "p.nii", ONE_MOVED[:12].T, np.diag([0.5, 3, 1, 1]))
    assert scored(tmp_path, "r.nii", "p.nii", mask_axes="xy")["hd95:class_1"] == 3


@pytest.mark.parametrize("placeholder", [np.eye(4), np.diag([0.5, 0.75, 3, 1])])
def test_the_image_places_a_reference_that_lacks_its_geometry(tmp_path, placeholder):
    nifti(tmp_path / "a.nii", organs(), AFFINE)
    nifti(tmp_path / "r.nii", organs(), placeholder)
    nifti(tmp_path / "p.nii", *reoriented(organs(shift=1), AFFINE, ORIENTATIONS[21]))
    found = scored(tmp_path, "r.nii", "p.nii", {"file_name": "a.nii"})
    assert (found["dice:class_1"], found["hd95:class_1"]) == (0.8, 0.5)
    nifti(tmp_path / "p.nii", organs(), AFFINE + np.eye(4, k=3) * 9)
    with pytest.raises(InputError, match="geometry differs"):
        scored(tmp_path, "r.nii", "p.nii", {"file_name": "a.nii"})


def test_two_masks_for_one_image_are_refused(tmp_path):
    table = pd.DataFrame({"file_name": "a.png", "mask_file_name": ["l.png", "r.png"], "prediction_file_name": "p.png"})
    with pytest.raises(InputError, match=r"a\.png has two masks"):
        score_mask_files(table, tmp_path)


@pytest.fixture
def folders(tmp_path):
    """nnU-Net's layout. The last case lacks its second organ."""
    for name in ("labelsTs", "imagesTs", "predicted"):
        (tmp_path / name).mkdir()
    for case in ("001", "002", "003"):
        keep = np.array([0, 1, 0 if case == "003" else 2], dtype=np.uint8)
        nifti(tmp_path / f"labelsTs/{case}.nii.gz", keep[organs()], AFFINE)
        nifti(tmp_path / f"imagesTs/{case}_0000.nii.gz", organs() * 50, AFFINE)
        nifti(tmp_path / f"predicted/{case}.nii.gz", keep[organs(shift=1)], AFFINE)
    for name in ("001.npz", "001.pkl", "plans.json", "._001.nii.gz"):
        (tmp_path / "predicted" / name).write_text("not a mask")
    return tmp_path


def audited(folders, ids=(1, 2, 3), labels=None, **options):
    if labels:
        (folders / "dataset.json").write_text(json.dumps({"labels": labels}))
    table = pd.DataFrame({"sex": "f", "case": ids})
    paired, notes = pair_masks(table, folders / "labelsTs", folders / "predicted", **options)
    return score_mask_files(paired, folders), notes


@pytest.mark.parametrize(
    "labels",
    [
        {"background": 0, "Liver, left": 1, "spleen": 2, "ignore": 3},
        {"spleen": "2", "bg": "0", "Liver, left": [1]},
        {"0": "background", "1": "Liver, left", "2": "spleen"},
    ],
)
def test_nnunets_folders_as_they_are(folders, labels):
    cases, _ = audited(folders, ["3.0", "001.nii.gz", "2"], labels)
    assert cases["file_name"].tolist() == ["003.nii.gz", "001.nii.gz", "002.nii.gz"]
    assert cases.filter(like="dice").to_dict("list") == {
        "dice:liver, left": [0.8] * 3,
        "dice:spleen": pytest.approx([math.nan, 2 / 3, 2 / 3], nan_ok=True),
    }


def test_a_case_may_be_named_by_its_image(folders):
    cases, _ = audited(folders, ["003_0000.nii.gz", "001_0000", "002"])
    assert cases["file_name"].tolist() == ["003.nii.gz", "001.nii.gz", "002.nii.gz"]


def test_overlapping_regions(folders):
    cases, _ = audited(folders, labels={"background": 0, "whole": [1, 2], "core": 2})
    assert cases.loc[0, ["dice:whole", "dice:core"]].tolist() == pytest.approx([(32 + 24) / (40 + 36), 2 / 3])


@pytest.mark.parametrize("beside", [".", "predicted"])
@pytest.mark.parametrize(
    ("labels", "whole"), [({"whole": [1, 2], "core": 2}, 56 / 76), ({"whole": [1], "core": [2]}, 0.8)]
)
@pytest.mark.parametrize("order", [[1, 2], [2, 1], [5, 1]])
def test_regions_are_read_as_nnunet_paints_them(folders, beside, labels, whole, order):
    record = {"labels": {"background": 0, **labels, "ignore": 3}, "regions_class_order": order}
    (folders / beside / "dataset.json").write_text(json.dumps(record))
    nifti(folders / "predicted/001.nii.gz", np.array([0, *order], dtype=np.uint8)[organs(shift=1)], AFFINE)
    cases, _ = audited(folders, chosen=[True, False, False])
    assert cases.loc[0, ["dice:whole", "dice:core"]].tolist() == pytest.approx([whole, 2 / 3])


def test_two_datasets_regions_are_matched_by_name(folders):
    record = {"labels": {"background": 0, "Whole": [1, 2], "Core": 1}, "regions_class_order": [2, 1]}
    (folders / "predicted/dataset.json").write_text(json.dumps(record))
    nifti(folders / "predicted/001.nii.gz", (3 - organs(shift=1)) % 3, AFFINE)
    cases, _ = audited(folders, labels={"background": 0, "whole": [1, 2], "core": 2}, chosen=[True, False, False])
    assert cases.loc[0, ["dice:whole", "dice:core"]].tolist() == pytest.approx([56 / 76, 2 / 3])
    with pytest.raises(InputError, match="value 1 is in the regions core, whole, but no label"):
        audited(folders, labels={"background": 0, "oedema": 1, "core": 2})


def test_regions_that_were_sorted_out_of_their_order_are_refused(folders):
    record = {"labels": {"background": 0, "whole": [1, 2], "core": 2}, "regions_class_order": ["1", 2.0]}
    (folders / "dataset.json").write_text(json.dumps(record, sort_keys=True))
    with pytest.raises(InputError, match="keys were sorted"):
        audited(folders)


def test_predicted_classes_may_be_named_after_regions(folders):
    (folders / "dataset.json").write_text(json.dumps({"labels": {"background": 0, "whole": [2, 1], "core": 2}}))
    nifti(folders / "predicted/001.nii.gz", (3 - organs(shift=1)) % 3, AFFINE)
    table, _ = pair_masks(pd.DataFrame({"case": [1, 2, 3]}), folders / "labelsTs", folders / "predicted")
    cases = score_mask_files(table[:1], folders, prediction_values="1=core,2=whole")
    assert cases.loc[0, ["dice:whole", "dice:core"]].tolist() == pytest.approx([56 / 76, 2 / 3])


def test_the_predictions_own_dataset_json_says_how_they_are_coded(folders):
    (folders / "predicted/dataset.json").write_text(json.dumps({"labels": {"background": 0, "b": 1, "a": 2}}))
    assert audited(folders)[0].loc[0, "dice:b"] == 0.8
    assert audited(folders, labels={"background": 0, "a": 1, "b": 2})[0].loc[0, "dice:b"] == 0


def test_unmatched_ids_are_named(folders):
    with pytest.raises(InputError, match=r"no row that has their case: 003\..*no reference in labelsTs: 33\."):
        audited(folders, [1, 2, 33])
    with pytest.warns(UserWarning, match="no reference in labelsTs: 4"):
        assert len(audited(folders, [1, 2, 3, 4])[0]) == 3
    assert len(audited(folders, [1, 2, 3, 4], chosen=[True, True, False, False])[0]) == 2
    with pytest.raises(InputError, match="002 is in row 1 too"):
        audited(folders, [1, 2, 3, "02"])
    (folders / "predicted/002.nii.gz").rename(folders / "predicted/200.nii.gz")
    with pytest.raises(InputError, match=r"no prediction in predicted: 002\..*Predictions with no reference: 200\."):
        audited(folders)
    with pytest.warns(UserWarning, match="no prediction in predicted: 002"):
        cases, notes = audited(folders, skip_missing=True)
    assert len(cases) == 2 and "no prediction" in notes[0] and "002" not in " ".join(notes)
    save(folders / "labelsTs/001.png", FLAT)
    with pytest.raises(InputError, match="two masks for one case"):
        audited(folders)
