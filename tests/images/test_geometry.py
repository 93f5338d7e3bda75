import gzip

import nibabel
import nrrd
import numpy as np
import pydicom
import pytest
from scipy.spatial.transform import Rotation

from fairdomain_hf import InputError
from fairdomain_hf.images import (
    case_name,
    is_volume,
    label_map_suffix,
    read_geometry,
    read_image,
    read_mask,
    read_volume,
    spacing_of,
    write_label_map,
)
from tests.data.helpers import save
from tests.images.scans import (
    AFFINE,
    ORIENTATIONS,
    TO_LPS,
    WRITERS,
    dicom,
    nifti,
    nrrd_file,
    organs,
    reoriented,
    series,
)

MASK = organs()
IMAGE = MASK.astype(np.int16) * 500 - 1000
# Slices from the feet up, with the front at the top and the patient's right on the left.
SHOWN = MASK.T[:, ::-1, ::-1]
SQUARE = organs((12, 12, 6))[..., 2]
OBLIQUE = nibabel.affines.from_matvec(Rotation.from_euler("xz", [20, -12], degrees=True).as_matrix()) @ AFFINE


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("affine", [AFFINE, OBLIQUE])
def test_a_volume_reads_alike_however_it_is_stored(tmp_path, name, affine):
    mask = nifti(tmp_path / "mask.nii", *reoriented(MASK, affine, ORIENTATIONS[29]))
    for number, orientation in list(enumerate(ORIENTATIONS))[:: 7 if name == "a" else 1]:
        image = WRITERS[name](tmp_path / f"{number}{name}", *reoriented(IMAGE, affine, orientation))
        geometry = read_geometry(image)
        assert is_volume(image) and geometry.shape == SHOWN.shape
        assert geometry.spacing == pytest.approx((3, 0.75, 0.5), abs=1e-4)
        assert np.array_equal(read_volume(image, "window:-500,1000"), np.array([0, 128, 255])[SHOWN])
        assert np.array_equal(read_mask(mask, onto=geometry), SHOWN)


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("orientation", ORIENTATIONS[::11])
def test_a_label_map_lies_where_its_image_does(tmp_path, name, orientation):
    image = WRITERS[name](tmp_path / name, *reoriented(IMAGE, OBLIQUE, orientation))
    path = tmp_path / f"labels{label_map_suffix(image)}"
    write_label_map(read_volume(image, "window:-500,1000") // 127, path, like=image)
    if name.endswith("nrrd"):
        values, header = nrrd.read(str(path))
        affine = TO_LPS @ nibabel.affines.from_matvec(header["space directions"].T, header["space origin"])
    else:
        values, affine = np.asarray(nibabel.load(path).dataobj), nibabel.load(path).affine
        assert nibabel.load(path).get_qform() == pytest.approx(affine, abs=1e-3)
    places = nibabel.affines.apply_affine(np.linalg.inv(OBLIQUE) @ affine, np.argwhere(values >= 0))
    assert values.dtype == np.uint8 and places == pytest.approx(places.round(), abs=1e-3)
    assert np.array_equal(MASK[tuple(places.round().astype(int).T)], values.ravel())


def test_a_label_map_keeps_its_images_geometry_and_nothing_else(tmp_path):
    image = nibabel.Nifti1Image(IMAGE / 3, None, dtype=np.int16)
    image.set_qform(OBLIQUE, 1)
    image.header["descrip"] = b"Jane Roe"
    image.to_filename(tmp_path / "a.nii")
    write_label_map(SHOWN, tmp_path / "b.nii.gz", like=tmp_path / "a.nii")
    saved = nibabel.load(tmp_path / "b.nii.gz")
    assert saved.affine == pytest.approx(OBLIQUE, abs=1e-5) and np.array_equal(saved.dataobj, MASK)
    assert (saved.header["qform_code"], saved.header["sform_code"], saved.header["descrip"]) == (1, 0, b"")


def test_slices_run_across_the_thickest_axis(tmp_path):
    assert read_geometry(nifti(tmp_path / "a.nii", MASK, np.diag([4, 1, 1, 1]))).shape == (14, 6, 12)
    assert read_geometry(nifti(tmp_path / "a.nii", MASK, np.diag([0.8, 0.8, 0.5, 1]))).shape == (6, 12, 14)


def test_a_volume_is_scaled_as_a_whole_or_by_a_window(tmp_path):
    values = np.tile(np.linspace(0, 100, 14 * 12).reshape(14, 12, 1), 6) + 100 * np.arange(6)
    values[0, 0, 0] = 1e6
    path = nifti(tmp_path / "a.nii", values, AFFINE)
    assert read_volume(path).mean(axis=(1, 2)) == pytest.approx(np.arange(50, 600, 100) / 600 * 255, abs=2)
    assert read_volume(path, "window:300,200").mean(axis=(1, 2)) == pytest.approx([0, 0, 64, 191, 255, 255], abs=2)
    stored = (IMAGE + 1024).astype(np.uint16)
    folder = series(tmp_path / "ct", stored, AFFINE, RescaleSlope=1, RescaleIntercept=-1024)
    assert np.array_equal(read_volume(folder, "window:-250,1000"), np.array([0, 64, 191])[SHOWN])


@pytest.mark.parametrize(
    "orientation", [[1, 0, 0, 0, 1, 0], [-1, 0, 0, 0, -1, 0], [0, 1, 0, 0, 0, -1], [0, 1, 0, 1, 0, 0]]
)
def test_a_nifti_mask_lies_on_its_dicom_slice(tmp_path, orientation):
    place = {"ImageOrientationPatient": orientation, "ImagePositionPatient": [5, 6, 7], "PixelSpacing": [0.5, 0.25]}
    image = dicom(tmp_path / "a.dcm", SQUARE, **place)
    across, down = np.array(orientation[:3]), np.array(orientation[3:])
    affine = TO_LPS @ nibabel.affines.from_matvec(np.c_[across / 4, down / 2, np.cross(across, down)], [5, 6, 7])
    for turn in ORIENTATIONS[::5]:
        mask = nifti(tmp_path / "m.nii", *reoriented(SQUARE.T[..., None], affine, turn))
        assert np.array_equal(read_mask(mask, onto=read_geometry(image)), read_image(image))
    affine[:3, 3] += 3 * affine[:3, 2]
    with pytest.raises(InputError, match="geometry differs"):
        read_mask(nifti(tmp_path / "next_slice.nii", SQUARE.T[..., None], affine), onto=read_geometry(image))


@pytest.mark.parametrize("placeholder", [np.eye(4), TO_LPS, None])
@pytest.mark.parametrize("plane", [np.s_[:], 2])
def test_a_placeholder_affine_is_not_believed(tmp_path, placeholder, plane):
    stored, affine = reoriented(MASK, AFFINE, ORIENTATIONS[4])
    real = nifti(tmp_path / "real.nii", stored[..., plane], affine)
    bare = nifti(tmp_path / "bare.nii", stored[..., plane], placeholder, "mm")
    assert np.array_equal(read_mask(bare, onto=read_geometry(real), axes="xyz"), read_mask(real))
    assert np.array_equal(read_mask(real, onto=read_geometry(bare), axes="xyz"), read_mask(bare))
    assert spacing_of(read_geometry(bare), read_geometry(real))[-2:] == (0.75, 0.5)


def test_a_true_identity_affine_still_places_a_volume(tmp_path):
    identity = nifti(tmp_path / "a.nii", MASK, np.eye(4))
    for orientation in ORIENTATIONS[::5]:
        turned = nifti(tmp_path / "b.nii", *reoriented(MASK, np.eye(4), orientation))
        assert np.array_equal(read_mask(turned, onto=read_geometry(identity)), SHOWN)


def test_a_placeholder_mask_on_a_picture(tmp_path):
    oblong, square = (read_geometry(save(tmp_path / f"{len(each)}.png", each)) for each in (MASK[..., 2], SQUARE))
    for stored in (MASK[..., 2], MASK[..., 2].T):  # The sides tell which axis is which.
        assert np.array_equal(read_mask(nifti(tmp_path / "m.nii", stored, np.eye(4)), onto=oblong), MASK[..., 2])
    assert np.array_equal(read_mask(nifti(tmp_path / "itk.nii", SQUARE.T, TO_LPS), onto=square), SQUARE)
    with pytest.raises(InputError, match=r"m\.nii has only a placeholder affine"):
        read_mask(nifti(tmp_path / "m.nii", SQUARE, np.eye(4)), onto=square)
    with pytest.raises(InputError, match=r"m\.nii has only a placeholder affine"):
        read_mask(square.path, onto=read_geometry(tmp_path / "m.nii"))


def test_an_affine_of_steps_alone_does_not_turn_a_mask_on_a_picture(tmp_path):
    picture = read_geometry(save(tmp_path / "a.png", SHOWN[2]))
    assert np.array_equal(read_mask(nifti(tmp_path / "m.nii", MASK[..., 2], AFFINE), onto=picture), SHOWN[2])
    with pytest.raises(InputError, match="affine lacks its origin"):
        read_mask(nifti(tmp_path / "m.nii", SHOWN[2].T, np.diag([0.5, 0.5, 1, 1])), onto=picture)


def test_grids_that_differ(tmp_path):
    grid = read_geometry(nifti(tmp_path / "a.nii", IMAGE, AFFINE))
    assert np.array_equal(read_mask(nifti(tmp_path / "m.nii", MASK, np.diag([0.5, 0.75, 3, 1])), onto=grid), SHOWN)
    shifted, coarse, mirrored = AFFINE.copy(), AFFINE @ np.diag([2, 2, 1, 1]), np.diag([-0.5, 0.75, 3, 1])
    shifted[2, 3] += 3
    for affine in (shifted, coarse, mirrored, OBLIQUE):
        with pytest.raises(InputError, match=r"geometry differs|more than one orientation"):
            read_mask(nifti(tmp_path / "m.nii", MASK, affine), onto=grid)
    at_zero = read_geometry(nifti(tmp_path / "zero.nii", MASK, np.diag([0.5, 0.75, 3, 1])))
    with pytest.raises(InputError, match="geometry differs"):
        read_mask(grid.path, onto=at_zero)
    with pytest.raises(InputError, match=r"m\.nii is 14 x 12 x 5, but .*a\.nii is 14 x 12 x 6"):
        read_mask(nifti(tmp_path / "m.nii", MASK[..., 1:], AFFINE), onto=grid)


def test_units_and_two_dimensional_nrrd(tmp_path):
    metres = nifti(tmp_path / "m.nii", MASK, np.diag([1e-3, 1e-3, 1e-3, 1]) @ AFFINE, "meter")
    assert read_geometry(metres).spacing == pytest.approx((3, 0.75, 0.5))
    assert np.array_equal(read_mask(metres, onto=read_geometry(nrrd_file(tmp_path / "a.nrrd", IMAGE, AFFINE))), SHOWN)
    for header in ({"space dimension": 2, "space directions": np.diag([0.25, 0.5])}, {"spacings": [0.25, 0.5]}):
        nrrd.write(str(tmp_path / "flat.nrrd"), MASK[..., 2].T, header)
        assert np.array_equal(read_image(tmp_path / "flat.nrrd"), MASK[..., 2])
        assert read_geometry(tmp_path / "flat.nrrd").spacing == (0.5, 0.25)


@pytest.mark.parametrize(
    ("fault", "message"),
    [("gap", "missing"), ("copy", "same position"), ("series", "2 DICOM series"), ("cut", "IM1 cannot be read")],
)
def test_a_folder_that_is_no_whole_series_is_refused(tmp_path, fault, message):
    folder = series(tmp_path / "a.b", IMAGE, AFFINE)
    (folder / "notes.txt").write_text("not a slice")
    assert case_name("a.b.seg.nrrd") == "a.b"
    assert case_name(folder) == "a.b" and read_volume(folder, "window:-500,1000").shape == SHOWN.shape
    file = pydicom.dcmread(folder / "IM1")
    if fault == "gap":
        (folder / "IM1").unlink()
    elif fault == "cut":
        (folder / "IM1").write_bytes((folder / "IM1").read_bytes()[:-50])
    else:
        file.SeriesInstanceUID = "1.2.4" if fault == "series" else file.SeriesInstanceUID
        file.save_as(folder / "more")
    with pytest.raises(InputError, match=message):
        read_volume(folder)
    assert is_volume(folder) == (fault != "series")


def test_a_volume_past_the_limit_is_refused_from_its_header(tmp_path):
    header = nibabel.Nifti1Header()
    header.set_data_shape((1000, 1000, 501))
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(900)))
    (tmp_path / "a.nrrd").write_text("NRRD0004\ntype: uchar\ndimension: 3\nsizes: 1000 1000 501\nencoding: raw\n\n")
    for name in ("a.nii.gz", "a.nrrd"):
        for read in (read_mask, read_volume):
            with pytest.raises(InputError, match="limit of 500,000,000 voxels"):
                read(tmp_path / name)
