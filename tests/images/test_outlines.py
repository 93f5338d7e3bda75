"""DICOM SEG, RTSTRUCT, enhanced DICOM and MetaImage."""

import highdicom
import numpy as np
import pydicom
import pytest
import SimpleITK

from fairdomain_hf.errors import InputError
from fairdomain_hf.images import MaskCoding, is_volume, read_geometry, read_image, read_mask, read_volume
from fairdomain_hf.images.dicom_seg_writer import write_dicom_seg
from tests.images.archives import box, ct, enhanced, rtstruct, seg, slices_of
from tests.images.scans import AFFINE, ORIENTATIONS, nifti, organs, reoriented

SHAPE = (14, 12, 6)
LABELS = organs()
NAMED = {"Liver": LABELS == 1, "Spleen": LABELS == 2}
CONTOURS = {"Liver": box((1, 6), (2, 6), (1, 2)), "Spleen": box((8, 12), (5, 8), (2, 3, 4))}


@pytest.fixture
def scan(tmp_path):
    return ct(tmp_path / "ct", np.random.default_rng(0).integers(-200, 200, SHAPE))


def stored(path, image, values=None):
    grid = read_geometry(image)
    return grid.stored(read_mask(path, grid, coding=values and MaskCoding.parse(values)))


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP", "RTSTRUCT"])
def test_outlines_lie_by_position_on_their_series_and_on_any_turn_of_it(tmp_path, scan, kind):
    path = tmp_path / "outlines"
    rtstruct(path, CONTOURS) if kind == "RTSTRUCT" else seg(path, slices_of(scan), NAMED, kind)
    np.testing.assert_array_equal(stored(path, scan), LABELS)
    for orientation in ORIENTATIONS[::7]:
        turned, affine = reoriented(LABELS, AFFINE, orientation)
        np.testing.assert_array_equal(stored(path, nifti(tmp_path / "ct.nii", turned, affine)), turned)


@pytest.mark.parametrize("syntax", [pydicom.uid.RLELossless, pydicom.uid.JPEGLSLossless])
def test_a_compressed_seg_is_read(tmp_path, scan, syntax):
    path = seg(tmp_path / "seg.dcm", slices_of(scan), NAMED, "LABELMAP", transfer_syntax_uid=syntax)
    np.testing.assert_array_equal(stored(path, scan), LABELS)


def test_outlines_lie_on_a_tilted_series(tmp_path):
    affine = AFFINE + np.outer([0, 1, 0, 0], [0, 0, 0.8, 0])
    scan = ct(tmp_path / "ct", np.zeros(SHAPE), affine)
    for path in (seg(tmp_path / "seg", slices_of(scan), NAMED), rtstruct(tmp_path / "rt", CONTOURS, affine)):
        np.testing.assert_array_equal(stored(path, scan), LABELS)


def test_left_out_frames_are_empty_slices_and_their_step_is_not_guessed(tmp_path, scan):
    ends = np.zeros(SHAPE, dtype=bool)
    ends[2:5, 3:9, 0] = ends[6:9, 1:4, 4] = True
    path = seg(tmp_path / "seg.dcm", slices_of(scan), {"Lesion": ends})
    file = pydicom.dcmread(path)
    assert file.NumberOfFrames == 2
    assert read_mask(path).sum(axis=(1, 2)).tolist() == [18, 0, 0, 0, 9]
    del file.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].SpacingBetweenSlices
    file.save_as(path)
    np.testing.assert_array_equal(stored(path, scan), ends)
    with pytest.raises(InputError, match=r"step between its slices.*file_name"):
        read_mask(path)


def test_one_slice_of_the_series_takes_its_own_outlines(tmp_path):
    images = slices_of(ct(tmp_path / "ct", np.zeros(SHAPE), SliceThickness=15))
    for path in (seg(tmp_path / "seg", images, NAMED), rtstruct(tmp_path / "rt", CONTOURS)):
        for index, image in enumerate(images):
            np.testing.assert_array_equal(read_mask(path, read_geometry(image.filename)), LABELS[..., index].T)


def test_outlines_of_another_series_are_refused_although_they_fit(tmp_path, scan):
    other = ct(tmp_path / "other", np.zeros(SHAPE), SeriesInstanceUID="1.2.4")
    for path in (seg(tmp_path / "seg", slices_of(scan), NAMED), rtstruct(tmp_path / "rt", CONTOURS)):
        with pytest.raises(InputError, match=r"drawn on the series 1\.2\.3"):
            stored(path, other)


@pytest.mark.parametrize(
    ("shape", "change", "message"),
    [
        (SHAPE, [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0.5]], "between the slices"),
        (SHAPE, [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 3]], "outside"),
        ((9, 12, 6), [[1, 0, 0, -1], [0, 1, 0, 0], [0, 0, 1, 0]], "outside"),
        ((14, 12, 18), [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1 / 3, 0]], "one in 3 slices"),
        (SHAPE, [[0.8, 0, 0.6, 0], [0, 1, 0, 0], [-0.6, 0, 0.8, 0]], "file_name"),
    ],
)
def test_outlines_are_never_resampled_or_cut(tmp_path, scan, shape, change, message):
    image = nifti(tmp_path / "ct.nii", np.zeros(shape, dtype=np.int16), AFFINE @ [*change, [0, 0, 0, 1]])
    for path in (seg(tmp_path / "seg", slices_of(scan), NAMED), rtstruct(tmp_path / "rt", CONTOURS)):
        with pytest.raises(InputError, match=message):
            stored(path, image)


def test_structures_go_by_name_and_a_missing_one_is_asked_about(tmp_path, scan):
    body = {"BODY": box((0, 14), (0, 12), range(6)), "iso": [[(3, 3, 3)]]}
    path = rtstruct(tmp_path / "rt", body | CONTOURS, first=0)
    np.testing.assert_array_equal(stored(path, scan, "1=spleen,7=LIVER"), np.array([0, 7, 1])[LABELS])
    with pytest.raises(InputError, match=r"no structure named kidney, but has BODY\b.*Spleen") as refusal:
        stored(path, scan, "1=liver,2=kidney")
    assert "iso" not in str(refusal.value)
    np.testing.assert_array_equal(stored(path, scan, "1=liver,2=kidney,Spleen=kidney"), LABELS)
    np.testing.assert_array_equal(stored(path, scan, "1=liver,2=kidney,*=background"), LABELS == 1)


@pytest.mark.parametrize(
    ("rule", "both"), [("liver + tumour=tumour", 2), ("tumour+*=liver", 1), ("9=ignore,*+*=ignore", 9)]
)
def test_an_overlap_has_the_class_that_is_stated(tmp_path, scan, rule, both):
    tumour = np.roll(NAMED["Liver"], 2, axis=0)
    path = seg(tmp_path / "seg", slices_of(scan), {"Tumour": tumour, "Liver": NAMED["Liver"]})
    with pytest.raises(InputError, match=r"liver and tumour overlap.*--mask-values"):
        stored(path, scan, "1=liver,2=tumour")
    expected = np.array([0, 1, 2, both])[NAMED["Liver"] + 2 * tumour]
    np.testing.assert_array_equal(stored(path, scan, f"1=liver,2=tumour,{rule}"), expected)
    np.testing.assert_array_equal(stored(path, scan, "1=liver"), NAMED["Liver"])


def test_a_fractional_segment_is_cut_where_it_is_stated(tmp_path, scan):
    path = seg(tmp_path / "seg", slices_of(scan), {"Liver": np.array([0, 0.4, 0.9])[LABELS]}, "FRACTIONAL")
    with pytest.raises(InputError, match=r"fraction=0\.5"):
        stored(path, scan)
    np.testing.assert_array_equal(stored(path, scan, "1=liver,fraction=0.5"), LABELS == 2)
    np.testing.assert_array_equal(stored(path, scan, "1=liver,fraction=0.4"), LABELS > 0)


@pytest.mark.parametrize("text", ["liver=1", "1=a,b=c", "1=a,fraction=2", "1=a,2=b,x=a,x=b", "1=a,*+*=ignore"])
def test_a_structure_needs_one_class_that_has_a_value(text):
    with pytest.raises(InputError, match="--mask-values"):
        MaskCoding.parse(text)


def test_contours_make_holes_and_islands(tmp_path, scan):
    outer, hole, island = box((1, 12), (1, 11), [2]), box((3, 10), (3, 9), [2]), box((5, 7), (5, 7), [2])
    keyhole = [[*outer[0], outer[0][0], hole[0][0], *hole[0][::-1]]]
    expected = np.zeros(SHAPE, dtype=np.uint8)
    expected[1:12, 1:11, 2], expected[3:10, 3:9, 2], expected[5:7, 5:7, 2] = 1, 0, 1
    for contours in (island + outer + hole, keyhole + island, outer + hole + island + outer):
        np.testing.assert_array_equal(stored(rtstruct(tmp_path / "rt", {"ring": contours}), scan), expected)


def test_a_contour_through_the_centres_of_voxels_holds_them(tmp_path, scan):
    traced = [[(2, 2, 1), (6, 2, 1), (2, 6, 1)], [(9, 9, 1), (11, 9, 1)]]
    assert stored(rtstruct(tmp_path / "rt", {"a": traced}), scan).sum() == (5 + 4 + 3 + 2 + 1) + 3


def test_crossing_contours_are_read_only_if_the_file_says_how(tmp_path, scan):
    crossing = {"a": box((1, 6), (1, 5), [2]) + box((4, 9), (1, 5), [2])}
    assert stored(rtstruct(tmp_path / "rt", crossing, kind="CLOSEDPLANAR_XOR"), scan).sum() == 2 * 3 * 4
    with pytest.raises(InputError, match="cross each other"):
        stored(rtstruct(tmp_path / "rt", crossing), scan)


@pytest.mark.filterwarnings("ignore")
def test_an_rtstruct_that_is_cut_short_loses_no_contours_in_silence(tmp_path, scan):
    path, grid = rtstruct(tmp_path / "rt.dcm", CONTOURS), read_geometry(scan)
    content = path.read_bytes()
    for end in range(content.index(b"Spleen"), len(content), 2):
        path.write_bytes(content[:end])
        with pytest.raises(InputError):
            read_mask(path, grid)


def test_outlines_are_no_image_and_no_slice_of_the_folder_that_they_are_filed_in(scan):
    before = read_volume(scan)
    for path in (seg(scan / "seg.dcm", slices_of(scan), NAMED), rtstruct(scan / "rt.dcm", CONTOURS)):
        with pytest.raises(InputError, match="holds outlines"):
            read_image(path)
    np.testing.assert_array_equal(read_volume(scan), before)


def test_an_enhanced_file_reads_as_its_slices_do(tmp_path, scan):
    images = slices_of(scan)
    path = enhanced(tmp_path / "one", [images[index] for index in (3, 0, 5, 1, 4, 2)])
    assert is_volume(path)
    np.testing.assert_allclose(read_geometry(path).affine, AFFINE)
    for scaling in ("auto", "volume", "window:0,100"):
        np.testing.assert_array_equal(read_volume(path, scaling), read_volume(scan, scaling))
    with pytest.raises(InputError, match=r"Frame \d of .* same position"):
        read_volume(enhanced(tmp_path / "phases", images + images))


@pytest.mark.parametrize("compressed", [False, True])
def test_a_metaimage_lies_where_its_nifti_does(tmp_path, compressed):
    for orientation in ORIENTATIONS[5::14]:
        source, path = nifti(tmp_path / "a.nii", *reoriented(LABELS, AFFINE, orientation)), tmp_path / "a.mha"
        SimpleITK.WriteImage(SimpleITK.ReadImage(source), path, compressed)
        np.testing.assert_allclose(read_geometry(path).affine, read_geometry(source).affine, atol=1e-6)
        np.testing.assert_array_equal(stored(path, nifti(tmp_path / "b.nii", LABELS, AFFINE)), LABELS)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match="cannot be read"):
        read_mask(path)


def test_a_metaimage_may_not_name_another_file(tmp_path):
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(LABELS), tmp_path / "a.mhd")
    with pytest.raises(InputError, match="its own voxels"):
        read_mask((tmp_path / "a.mhd").rename(tmp_path / "a.mha"))


@pytest.mark.parametrize("source", ["series", "enhanced", "slice", "radiograph", "empty"])
def test_a_written_seg_refers_to_its_images(tmp_path, scan, source):
    images, like, labels = slices_of(scan), scan, LABELS * (source != "empty")
    if source == "enhanced":
        like = enhanced(tmp_path / "one.dcm", [images[index] for index in (3, 0, 5, 1, 4, 2)])
    elif source in ("slice", "radiograph"):
        images, like, labels = images[2:3], tmp_path / "one.dcm", LABELS[..., 2:3]
        del images[0].PatientBirthDate, images[0].AccessionNumber
        if source == "radiograph":
            del images[0].ImagePositionPatient, images[0].ImageOrientationPatient, images[0].FrameOfReferenceUID
            images[0].SOPClassUID = pydicom.uid.ComputedRadiographyImageStorage
        images[0].save_as(like, enforce_file_format=True)
    path = tmp_path / "seg.dcm"
    write_dicom_seg(read_geometry(like).shown(labels), ["background", "liver", "Milz ä"], path, like)
    file = highdicom.seg.segread(path)
    assert (file.PatientID, file.StudyInstanceUID) == ("p1", "1.2.9")
    assert [each.SegmentLabel for each in file.SegmentSequence] == ["liver", "Milz ä"]
    options = {"combine_segments": True, "assert_missing_frames_are_empty": True}
    if source == "enhanced":
        frames = file.get_pixels_by_source_frame(pydicom.dcmread(like).SOPInstanceUID, [2, 4, 6, 1, 5, 3], **options)
    else:
        frames = file.get_pixels_by_source_instance([each.SOPInstanceUID for each in images], **options)
    np.testing.assert_array_equal(frames.T, labels)
    np.testing.assert_array_equal(stored(path, like), labels)


@pytest.mark.parametrize(
    ("folder", "name", "reference", "least"),
    [
        ("dcmqi_liver", "liver.dcm", "liver_seg.nrrd", 1),
        ("dcmqi_23x38", "seg.dcm", "label.nrrd", 1),
        ("ibsi_lung", "rtstruct.dcm", "mask.nii.gz", 0.98),
    ],
)
def test_real_outlines_match_their_references(real_data, folder, name, reference, least):
    folder = real_data / "dicom_seg_rtstruct" / folder
    ours, theirs = (stored(folder / each, folder / "ct") for each in (name, reference))
    assert 2 * np.sum(ours & theirs) / (ours.sum() + theirs.sum()) >= least


@pytest.mark.parametrize(
    "name",
    [
        "dcmqi_liver/partial_overlaps",
        *(f"highdicom/seg_{kind}" for kind in ("binary", "binary_overlap", "true_fractional")),
    ],
)
def test_real_segments_match_highdicoms_reading(real_data, name):
    path = real_data / "dicom_seg_rtstruct" / f"{name}.dcm"
    file, images = highdicom.seg.segread(path), sorted((path.parent / "ct").iterdir())
    uids = [pydicom.dcmread(image).SOPInstanceUID for image in images]
    frames = file.get_pixels_by_source_instance(
        uids, ignore_spatial_locations=True, assert_missing_frames_are_empty=True
    )
    for segment, expected in zip(file.SegmentSequence, np.moveaxis(frames, -1, 0), strict=True):
        coding = MaskCoding.parse(f"1={segment.SegmentLabel},fraction=0.5")
        found = [read_mask(path, read_geometry(image), coding=coding) for image in images]
        assert np.any(found)
        np.testing.assert_array_equal(found, expected >= 0.5)
