"""Masks that are transposed, cropped, tilted or partly ignored, headers that contradict themselves, and file names."""

import math

import nibabel
import nrrd
import numpy as np
import pandas as pd
import pytest

from fairdomain_hf import InputError, audit, load_dataset
from fairdomain_hf.images import read_geometry, read_mask
from fairdomain_hf.scoring.cases.mask_files import score_mask_files
from fairdomain_hf.scoring.cases.mask_folders import pair_masks
from fairdomain_hf.scoring.cases.masks import score_masks
from tests.images.scans import AFFINE, ORIENTATIONS, TO_LPS, WRITERS, nifti, nrrd_file, organs, reoriented, series
from tests.images.test_geometry import OBLIQUE
from tests.scoring.cases.test_masks import scored

# The first organ has 40 voxels of 1.125 cubic millimetres. Moved by a voxel of 0.5 mm, it keeps 32 of them.
SQUARE, MOVED = organs((12, 12, 6)), organs((12, 12, 6), shift=1)
BY_HAND = {"dice:class_1": 0.8, "hd95:class_1": 0.5}
TILTED = AFFINE + np.outer([0, 3 * math.tan(math.radians(25)), 0, 0], [0, 0, 1, 0])


def first_organ(folder, reference="r.nii", prediction="p.nii", image=None, **options):
    found = scored(folder, reference, prediction, {"file_name": image} if image else (), **options)
    return pytest.approx(found[list(BY_HAND)].to_dict(), rel=1e-4)


def cropped(values, affine, margin=0):
    found = np.argwhere(values)
    start, stop = (found.min(axis=0) - margin).clip(0), found.max(axis=0) + 1 + margin
    return values[tuple(map(slice, start, stop))], affine @ nibabel.affines.from_matvec(np.eye(3), start)


def two_forms(path, values, sform, qform):
    file = nibabel.Nifti1Image(values, None)
    file.set_qform(qform, 1)
    file.header.set_sform(sform, 2)
    nibabel.Nifti1Image(values, None, file.header).to_filename(path)
    return path


@pytest.mark.parametrize("placeholder", [np.eye(4), TO_LPS, None])
@pytest.mark.parametrize(
    ("axes", "store"),
    [
        ("xyz", lambda mask: mask),
        ("yxz", lambda mask: mask.swapaxes(0, 1)),
        ("zyx", lambda mask: mask.T),
        ("zx-y", lambda mask: mask[:, ::-1].transpose(2, 0, 1)),
    ],
)
def test_a_mask_without_an_affine_needs_its_axes_named(tmp_path, placeholder, axes, store):
    nifti(tmp_path / "placed.nii", SQUARE, AFFINE)
    nifti(tmp_path / "bare.nii", store(MOVED), placeholder)
    series(tmp_path / "ct", SQUARE.astype(np.int16), AFFINE)
    for files in (("placed.nii", "bare.nii"), ("bare.nii", "placed.nii")):
        for image in (None, "placed.nii", "ct"):
            with pytest.raises(InputError, match="--mask-axes"):
                first_organ(tmp_path, *files, image)
            assert first_organ(tmp_path, *files, image, mask_axes=axes) == BY_HAND


def test_named_axes_never_overrule_a_header_and_must_fit(tmp_path):
    nifti(tmp_path / "r.nii", SQUARE, AFFINE)
    nifti(tmp_path / "p.nii", MOVED, AFFINE)
    assert first_organ(tmp_path, mask_axes="yxz") == BY_HAND
    with pytest.raises(InputError, match="once each"):
        first_organ(tmp_path, mask_axes="xxz")
    nifti(tmp_path / "p.nii", MOVED, None)
    with pytest.raises(InputError, match=r"With --mask-axes zyx, .* is 6 x 12 x 12"):
        first_organ(tmp_path, mask_axes="zyx")


def test_an_audit_takes_the_axes(tmp_path):
    nifti(tmp_path / "r.nii", SQUARE, AFFINE)
    nifti(tmp_path / "p.nii", MOVED.T, np.eye(4))
    table = pd.DataFrame({"mask_file_name": ["r.nii"], "prediction_file_name": ["p.nii"]})
    assert audit(table, folder=tmp_path, mask_axes="zyx").cases["dice:class_1"].tolist() == [0.8]


def test_an_identity_that_may_be_true_of_a_turned_prediction_is_not_laid_by_index(tmp_path):
    nifti(tmp_path / "r.nii", *reoriented(organs(), AFFINE, np.array([[0, -1], [1, -1], [2, 1]])))
    nifti(tmp_path / "p.nii", organs(shift=1), np.eye(4))
    with pytest.raises(InputError, match="--mask-axes"):
        first_organ(tmp_path)
    assert first_organ(tmp_path, mask_axes="-x-yz") == BY_HAND


def test_two_masks_without_affines_take_their_images_spacing_if_no_order_changes_it(tmp_path):
    nifti(tmp_path / "r.nii", SQUARE.T, None)
    nifti(tmp_path / "p.nii", MOVED.T, None)
    nifti(tmp_path / "a.nii", SQUARE, AFFINE @ np.diag([1, 2 / 3, 1, 1]))
    assert first_organ(tmp_path, image="a.nii") == BY_HAND
    nifti(tmp_path / "a.nii", SQUARE, AFFINE)
    with pytest.raises(InputError, match="--mask-axes"):
        first_organ(tmp_path, image="a.nii")
    assert first_organ(tmp_path, image="a.nii", mask_axes="zyx") == BY_HAND


@pytest.mark.parametrize("affine", [AFFINE, OBLIQUE, TILTED])
@pytest.mark.parametrize("name", WRITERS)
def test_a_cropped_mask_lies_where_its_origin_says(tmp_path, name, affine):
    image = read_geometry(WRITERS[name](tmp_path / name, SQUARE.astype(np.int16), affine))
    for number, orientation in enumerate(ORIENTATIONS[::7]):
        mask = nrrd_file(tmp_path / "m.nrrd", *reoriented(*cropped(SQUARE, affine, number % 2), orientation))
        if not np.allclose(read_geometry(mask).affine[:3, 3], image.affine[:3, 3]):
            assert np.array_equal(read_mask(mask, onto=image), SQUARE.T[:, ::-1, ::-1])


@pytest.mark.parametrize("image", [None, "a.nii"])
@pytest.mark.parametrize(("crop_reference", "crop_prediction"), [(True, False), (False, True), (True, True)])
def test_what_lies_outside_a_cropped_mask_counts(tmp_path, image, crop_reference, crop_prediction):
    prediction = MOVED.copy()
    prediction[3:11, 11, 5] = 1  # eight false voxels beyond the reference's box
    nifti(tmp_path / "a.nii", SQUARE, AFFINE)
    nifti(tmp_path / "r.nii", *(cropped(SQUARE, AFFINE) if crop_reference else (SQUARE, AFFINE)))
    stored = cropped(prediction, AFFINE) if crop_prediction else (prediction, AFFINE)
    nifti(tmp_path / "p.nii", *reoriented(*stored, ORIENTATIONS[21]))
    found = scored(tmp_path, "r.nii", "p.nii", {"file_name": image} if image else ())
    assert found[["dice:class_1", "volume_error:class_1"]].tolist() == pytest.approx([64 / 88, 0.009])


@pytest.mark.parametrize("box", [np.s_[1:6, 2:6, 1:2], np.s_[0:7, 0:7, 0:3], np.s_[0:1, 0:1, 0:1]])
def test_slicer_says_that_it_cropped_even_to_one_slice_or_a_corner(tmp_path, box):
    reference = np.zeros_like(SQUARE)
    reference[1:6, 2:6, 1] = 1
    start = [side.start for side in box]
    path = nrrd_file(tmp_path / "r.seg.nrrd", reference[box], AFFINE @ nibabel.affines.from_matvec(np.eye(3), start))
    values, header = nrrd.read(str(path))
    nrrd.write(str(path), values, header | {"Segmentation_ReferenceImageExtentOffset": " ".join(map(str, start))})
    nifti(tmp_path / "p.nii", (SQUARE == 1).astype(np.uint8), AFFINE)
    found = scored(tmp_path, "r.seg.nrrd", "p.nii", mask_values="1=a")
    assert (found["dice:a"], found["mask_depth"]) == (pytest.approx(2 / 3 if values.any() else 0), 6)


def test_a_structure_that_fills_its_box_is_no_background(tmp_path):
    reference = (SQUARE == 1).astype(np.uint8)
    reference[1, 2, 1] = 0
    nifti(tmp_path / "r.nii", *cropped(reference, AFFINE))
    nifti(tmp_path / "p.nii", (MOVED == 1).astype(np.uint8), AFFINE)
    assert scored(tmp_path, "r.nii", "p.nii")["dice:class_1"] == pytest.approx(64 / 79)


def test_a_mask_of_another_size_is_not_taken_for_a_cropped_one(tmp_path):
    grid = read_geometry(nifti(tmp_path / "r.nii", organs((16, 16, 6)), AFFINE))
    box, place = cropped(SQUARE, AFFINE)
    for values, affine, cause in [
        (organs((16, 16, 6))[::2, ::2], AFFINE, "same origin"),
        (organs((16, 16, 6)).repeat(2, 0).repeat(2, 1), AFFINE, "same origin"),
        (box, place @ np.diag([2, 2, 1, 1]), "on the same grid"),
        (box, place + np.eye(4, k=3) / 4, "on the same grid"),
        (box[..., :1], place, "on the same grid"),
    ]:
        with pytest.raises(InputError, match=cause):
            read_mask(nifti(tmp_path / "p.nii", values, affine), onto=grid)
        with pytest.raises(InputError, match=cause):
            first_organ(tmp_path)
    with pytest.raises(InputError, match="structures outside"):
        read_mask(nifti(tmp_path / "p.nii", box, place + np.eye(4, k=3) * 4), onto=grid)


def test_a_qform_against_an_sform(tmp_path):
    mirrored = reoriented(SQUARE, AFFINE, np.array([[0, -1], [1, 1], [2, 1]]))[1]
    two_forms(tmp_path / "r.nii", SQUARE, mirrored, AFFINE)
    two_forms(tmp_path / "p.nii", MOVED, mirrored, AFFINE)
    assert first_organ(tmp_path) == BY_HAND
    for believed in (AFFINE, mirrored):
        nifti(tmp_path / "p.nii", MOVED, believed)
        with pytest.raises(InputError, match=r"the qform and the sform of .*r\.nii.*--mask-axes"):
            first_organ(tmp_path)
        assert first_organ(tmp_path, mask_axes="xyz") == BY_HAND
    for sform in (OBLIQUE, np.eye(4)):  # Only the qform fits the prediction.
        two_forms(tmp_path / "r.nii", SQUARE, sform, AFFINE)
        nifti(tmp_path / "p.nii", *reoriented(MOVED, AFFINE, ORIENTATIONS[21]))
        assert first_organ(tmp_path) == BY_HAND


def with_steps(path, values, steps):
    """A file with `AFFINE` whose pixdim or spacings are these."""
    if path.suffix == ".nrrd":
        nrrd.write(str(path), values, nrrd.read_header(str(nrrd_file(path, values, AFFINE))) | {"spacings": steps})
        return path
    file = nibabel.Nifti1Image(values, AFFINE)
    file.header.set_zooms(steps)
    file.to_filename(path)
    return path


@pytest.mark.parametrize("name", ["r.nii", "r.nrrd"])
def test_a_header_with_two_spacings(tmp_path, name):
    nifti(tmp_path / "p.nii", MOVED, AFFINE)
    for harmless in ([1, 1, 1], [0.501, 0.75, 3]):
        with_steps(tmp_path / name, SQUARE, harmless)
        assert first_organ(tmp_path, name) == BY_HAND
    with_steps(tmp_path / name, SQUARE, [2, 2, 5])
    with pytest.raises(InputError, match=r"two spacings: 3,0\.75,0\.5 by its affine, and 5,2,2 .*--spacing"):
        first_organ(tmp_path, name)
    assert first_organ(tmp_path, name, spacing="3,0.75,0.5") == BY_HAND
    assert first_organ(tmp_path, name, image="p.nii") == BY_HAND
    assert scored(tmp_path, name, "p.nii", {"spacing": "2"})["mask_slice_mm"] == 5


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("orientation", [ORIENTATIONS[0], ORIENTATIONS[5]])
def test_a_tilted_voxel_has_its_affines_volume(tmp_path, name, orientation):
    WRITERS[name](tmp_path / name, *reoriented(SQUARE.astype(np.int16), TILTED, orientation))
    nifti(tmp_path / "r.nii", *reoriented(SQUARE, TILTED, ORIENTATIONS[38]))
    nifti(tmp_path / "p.nii", 0 * SQUARE, TILTED)
    for columns in ((), {"file_name": name}):
        assert scored(tmp_path, "r.nii", "p.nii", columns)["volume_error:class_1"] == pytest.approx(0.045, rel=1e-4)
    two_forms(tmp_path / "r.nii", SQUARE, TILTED, AFFINE)  # Its pixdim is square to the slices, which is no conflict.
    assert scored(tmp_path, "r.nii", "p.nii")["volume_error:class_1"] == pytest.approx(0.045, rel=1e-4)


def distances(reference, prediction, spacing=None):
    found = score_masks(reference, prediction, ["background", "a"], spacing, nsd_tolerance=1)
    return found["hd95:a"], found["nsd:a"]


def test_a_few_drawn_slices_have_the_distances_of_one():
    radius = np.hypot(*(np.indices((32, 32)) - 15.5))
    truth, guess = ((radius < reach).astype(np.uint8) for reach in (12, 9))
    reference, prediction = np.stack([truth] * 20), np.stack([guess] * 20)
    reference[np.arange(20) % 10 != 5] = 255
    assert distances(reference, prediction, (1, 1, 1)) == pytest.approx(distances(truth, guess), rel=0.02)
    assert distances(reference, prediction, (1, 1, 1))[1] == 0


def test_a_border_that_a_band_of_ignored_pixels_hides():
    def square(reach):
        return (np.abs(np.indices((31, 31)) - 15).max(axis=0) <= reach).astype(np.uint8)

    reference = np.where(square(7) > square(5), 255, square(5)).astype(np.uint8)
    assert distances(reference, square(6)) == (0, 1)
    assert distances(reference, square(2)) == (3, 0)
    assert distances(reference, 0 * square(2)) == (pytest.approx(31 * 2**0.5), 0)


def paired(folder, references, predictions, ids=("p_1", "p_2", "p_10")):
    for case in ids:
        for path in (
            folder / "labels" / references.format(case),
            *(folder / "out" / each.format(case) for each in predictions),
        ):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
    table, _ = pair_masks(pd.DataFrame({"sex": "f", "case": ids}), folder / "labels", folder / "out")
    return [name.removeprefix(f"{folder}/out/") for name in table["prediction_file_name"]]


@pytest.mark.parametrize("references", ["{0}.nii.gz", "{0}_seg.nii.gz", "{0}/{0}-gt.nii"])
@pytest.mark.parametrize(
    "name",
    ["{0}/{0}_trans.nii.gz", "{0}_seg.nii.gz", "{0}_0000.nii.gz", "{0}_0000/{0}_0000_pred.nii", "{0}_seg_v2.nrrd"],
)
def test_names_with_one_ending_after_the_id(tmp_path, references, name):
    assert paired(tmp_path, references, [name]) == [name.format(case) for case in ("p_1", "p_2", "p_10")]


def test_an_ending_never_chooses_between_masks(tmp_path):
    with pytest.raises(InputError, match=r"p_10?_left\.nii and like .*_right\.nii both fit"):
        paired(tmp_path / "a", "{0}.nii", ["{0}_left.nii", "{0}_right.nii"])
    with pytest.raises(InputError, match="no prediction"):
        paired(tmp_path / "b", "{0}.nii", ["{0}_2.nii"])
    assert paired(tmp_path / "c", "{0}.nii", ["{0}.nii"], ("a", "a_post")) == ["a.nii", "a_post.nii"]


@pytest.mark.parametrize("crop", [False, True])
def test_what_monai_saves(tmp_path, crop):
    from monai import transforms

    (tmp_path / "labelsTs").mkdir()
    nifti(tmp_path / "labelsTs/case_7.nii.gz", SQUARE, OBLIQUE)
    mask = transforms.LoadImage(ensure_channel_first=True)(nifti(tmp_path / "case_7_0000.nii.gz", MOVED, OBLIQUE))
    mask = transforms.Orientation("SLP", labels=None)(transforms.CropForeground()(mask) if crop else mask)
    transforms.SaveImage(tmp_path / "out", print_log=False)(mask)
    table, _ = pair_masks(pd.DataFrame({"case": ["case_7"]}), tmp_path / "labelsTs", tmp_path / "out")
    assert score_mask_files(table, tmp_path).loc[0, list(BY_HAND)].to_dict() == pytest.approx(BY_HAND, rel=1e-4)


def loaded(folder, image, mask, spacing="", **options):
    (folder / "metadata.csv").write_text(f"file_name,mask_file_name,split,spacing\n{image},{mask},test,{spacing}\n")
    rows = load_dataset(folder / "metadata.csv", mask_values="1=a,2=b", **options)["test"]
    steps = [rows[0]["slice_spacing"], *rows[0]["spacing"]]
    return np.stack([row["mask"] for row in rows]).tolist(), pytest.approx(steps, rel=1e-4)


def test_a_dataset_places_masks_as_an_audit_does(tmp_path):
    expected = SQUARE.T[:, ::-1, ::-1].tolist(), [3, 0.75, 0.5]
    nifti(tmp_path / "tilted.nii", SQUARE * 50, TILTED)
    nifti(tmp_path / "box.nii", *cropped(SQUARE, TILTED))
    assert loaded(tmp_path, "tilted.nii", "box.nii") == expected
    nifti(tmp_path / "bare.nii", SQUARE.swapaxes(0, 1), np.eye(4))
    with pytest.raises(InputError, match="--mask-axes"):
        loaded(tmp_path, "tilted.nii", "bare.nii")
    assert loaded(tmp_path, "tilted.nii", "bare.nii", mask_axes="yxz") == expected
    nifti(tmp_path / "whole.nii", SQUARE, AFFINE)
    assert loaded(tmp_path, "bare.nii", "whole.nii", mask_axes="yxz")[1] == [3, 0.5, 0.75]
    with_steps(tmp_path / "torn.nii", SQUARE * 50, [2, 2, 5])
    with pytest.raises(InputError, match="two spacings"):
        loaded(tmp_path, "torn.nii", "whole.nii")
    assert loaded(tmp_path, "torn.nii", "whole.nii", spacing=2)[1] == [5, 2, 2]
