import nibabel
import numpy as np
import pytest
import tifffile
from PIL import Image

from fairdomain_hf import InputError, load_dataset
from fairdomain_hf.data import describe, names_a_side
from fairdomain_hf.images import MaskCoding, MaskSurvey, read_mask
from fairdomain_hf.images.runs import values_in
from tests.data.helpers import disc, make_folder, save
from tests.images.scans import dicom

MASK = disc()


def with_palette(path, indices, palette):
    image = Image.fromarray(indices)
    image.putpalette(palette)
    image.save(path)


def coloured(*colours):
    return np.array(colours, dtype=np.uint8)[MASK]


@pytest.mark.parametrize(
    ("name", "write", "values", "expected"),
    [
        ("a.png", lambda path: save(path, MASK), None, MASK),
        ("a.png", lambda path: save(path, MASK.astype(np.uint16)), None, MASK),
        ("a.png", lambda path: with_palette(path, MASK, [0, 0, 0, 255, 0, 0, 0, 0, 255]), None, MASK),
        ("a.png", lambda path: save(path, np.dstack([MASK] * 3)), None, MASK),
        ("a.png", lambda path: save(path, coloured(0, 255, 255)), None, MASK > 0),
        ("a.png", lambda path: save(path, MASK > 0), None, MASK > 0),
        ("a.png", lambda path: save(path, coloured([0, 0, 0, 0], [0, 0, 0, 255], [0, 0, 0, 255])), None, MASK > 0),
        ("a.tif", lambda path: save(path, -MASK.astype(np.int32)), None, MASK),
        ("a.tif", lambda path: save(path, -MASK.astype(np.float32)), None, MASK),
        ("a.npy", lambda path: np.save(path, -MASK.astype(np.int64)), None, MASK),
        ("a.bmp", lambda path: save(path, coloured(255, 128, 0)), "255=background,128=rim,0=cup", MASK),
        ("a.png", lambda path: save(path, MASK), " 2 = cup, 1 = rim, 0 = Background,", MASK),
        ("a.png", lambda path: save(path, MASK), "1=disc,2=disc", MASK > 0),
        ("a.png", lambda path: save(path, coloured([0] * 3, [255, 0, 0], [255] * 3)), "#FF0000=rim,#ffffff=cup", MASK),
        ("a.jpg", lambda path: save(path, coloured(0, 255, 255)), "0..127=background,128..255=disc", MASK > 0),
    ],
)
def test_codings_give_class_indices(tmp_path, name, write, values, expected):
    write(tmp_path / name)
    stored = read_mask(tmp_path / name)
    coding = MaskCoding.parse(values) if values else MaskCoding.infer(values_in(stored))
    indices = coding.to_indices(stored, name)
    assert indices.dtype == np.uint8 and np.array_equal(indices, expected)


def test_class_names():
    assert MaskCoding.parse("128=rim,0=cup,255=background").class_names == ["background", "rim", "cup"]
    assert MaskCoding.infer([0, 255]).class_names == ["background", "class_1"]


@pytest.mark.parametrize("values", [[0, 128, 255], [0, 1, 255], [0, 2], [1, 2], [0, 254, 255], [-1, 0, 1]])
def test_an_ambiguous_coding_lists_the_values(values):
    with pytest.raises(InputError, match=f"{', '.join(map(str, values))}.*--mask-values"):
        MaskCoding.infer(values)


@pytest.mark.parametrize("text", ["", "rim", "1=", "x=rim", "1=rim,1=cup", "0=cup,128=rim", "0=background", "1=a;2=b"])
def test_unclear_mask_values_are_refused(text):
    with pytest.raises(InputError, match="--mask-values"):
        MaskCoding.parse(text)


def test_a_probability_map_is_no_mask(tmp_path):
    with pytest.raises(InputError, match=r"0\.5, but a mask holds whole numbers"):
        read_mask(save(tmp_path / "a.tif", MASK.astype(np.float32) / 2))


@pytest.mark.parametrize("word", ["ignore", "Void"])
def test_ignored_pixels_are_no_class(word):
    coding = MaskCoding.parse(f"2=cup,1=rim,9..11={word}")
    assert coding.class_names == ["background", "rim", "cup"]
    assert coding.to_indices(np.array([[0, 1, 2, 10]])).tolist() == [[0, 1, 2, 255]]
    with pytest.raises(InputError, match="background"):
        MaskCoding.parse(f"0={word},1=rim")


def surveyed(*masks):
    survey = MaskSurvey()
    for number, mask in enumerate(masks):
        survey.add(mask, f"mask {number}")
    return survey.coding()


@pytest.mark.parametrize("white", [1, 255])
def test_black_on_white_is_not_guessed_at(white):
    drawn = (MASK > 0).astype(np.uint8) * np.uint8(white)
    touching = np.roll(drawn, MASK.shape[0] // 2, axis=0)
    assert surveyed(drawn, touching, np.full_like(drawn, white)).indices == {0: 0, white: 1}
    with pytest.raises(InputError, match=f"most of them.*--mask-values {white}=background"):
        surveyed(white - drawn, white - touching)
    with pytest.raises(InputError, match="edge of mask 2"):
        surveyed(drawn, drawn, white - drawn)


def test_a_patch_of_tissue_may_be_all_structure_but_for_a_hole():
    half = np.pad(np.ones((8, 4), dtype=np.uint8), ((0, 0), (0, 4)))
    assert surveyed(half, half.T, np.pad(np.zeros((2, 2), np.uint8), 3, constant_values=1)).indices == {0: 0, 1: 1}


def test_volumes_may_lack_organs():
    volume = np.pad(np.array([[[1, 2, 4, 117]]], dtype=np.uint8), 1)
    assert surveyed(volume).class_names == ["background", "class_1", "class_2", "class_4", "class_117"]
    with pytest.raises(InputError, match="--mask-values"):
        surveyed(volume[1])


@pytest.mark.parametrize("name", ["a.jpg", "a.webp", "a.tif", "named_wrongly.png"])
def test_lossy_files(tmp_path, name):
    options = {"a.tif": {"compression": "jpeg"}, "named_wrongly.png": {"format": "JPEG"}}.get(name, {})
    assert np.array_equal(read_mask(save(tmp_path / name, coloured(0, 255, 255), **options)), coloured(0, 255, 255))
    three = read_mask(save(tmp_path / name, coloured(0, 128, 255).repeat(4, 0).repeat(4, 1), **options))
    indices = MaskCoding.parse("0..63=background,64..191=rim,192..255=cup").to_indices(three)
    assert np.array_equal(indices[2::4, 2::4], MASK)
    with pytest.raises(InputError, match="lossy"):
        read_mask(save(tmp_path / name, MASK * 2, **options))


@pytest.mark.parametrize("dtype", [np.uint8, np.int16])
@pytest.mark.parametrize("shape", [(3, 4), (2, 2, 3)])
def test_whole_numbers_stored_with_a_scale(tmp_path, dtype, shape):
    labels = np.array([0, 1, 2, 3, 7, 13] * 2, dtype=float).reshape(shape)
    for values, name in ((labels, "labels.nii"), (labels / 13, "chances.nii")):
        nibabel.save(nibabel.Nifti1Image(values, None, dtype=dtype), tmp_path / name)
    assert (nibabel.load(tmp_path / "labels.nii").get_fdata() != labels).any()
    assert np.array_equal(read_mask(tmp_path / "labels.nii"), labels.T)
    with pytest.raises(InputError, match="whole numbers"):
        read_mask(tmp_path / "chances.nii")


@pytest.mark.parametrize(
    ("times", "plus", "slope", "intercept"), [(1, 0, 1, -1024), (1, 0, 2.5, 0), (1, 1024, 1, -1024), (100, 0, 0.01, 0)]
)
def test_a_dicom_masks_rescale_counts_only_if_it_undoes_a_scale(tmp_path, times, plus, slope, intercept):
    stored = MASK.astype(np.uint16) * times + plus
    assert np.array_equal(
        read_mask(dicom(tmp_path / "a", stored, RescaleSlope=slope, RescaleIntercept=intercept)), MASK
    )


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "u2", "i2", "u4", "i4", "f2", "f4", "f8"])
def test_every_kind_of_tiff_gives_its_stored_labels(tmp_path, dtype):
    labels = (-MASK.astype(int) if dtype[0] == "i" else MASK).astype(dtype)
    for order in "<>":
        for photometric in ("minisblack", "miniswhite"):
            for compression in (None, "zlib"):
                tifffile.imwrite(
                    tmp_path / "a.tif", labels, byteorder=order, photometric=photometric, compression=compression
                )
                expected = labels * 255 if dtype == "?" else labels
                assert np.array_equal(read_mask(tmp_path / "a.tif"), expected), (order, photometric, compression)


def test_values_match_numpy():
    stream = np.random.default_rng(0)
    for _ in range(50):
        mask = stream.integers(-3, stream.integers(-2, 9), stream.integers(1, 6, 2))
        assert values_in(mask) == np.unique(mask).tolist()


def test_the_coding_is_decided_for_the_whole_set(tmp_path):
    make_folder(tmp_path)
    save(tmp_path / "masks/0.png", coloured(0, 2, 2))
    dataset = load_dataset(tmp_path)
    assert np.array_equal(dataset["train"][0]["mask"], coloured(0, 2, 2))
    facts = describe(dataset)
    assert (facts.mask_classes, facts.classes_declared) == (["background", "class_1", "class_2"], False)
    assert describe(load_dataset(tmp_path, mask_values="1=rim,2=cup")).classes_declared


def test_a_stray_value_is_traced_to_its_row(tmp_path):
    make_folder(tmp_path)
    save(tmp_path / "masks/2.png", coloured(0, 1, 17))
    with pytest.raises(InputError, match=r"values 0, 1, 2, 17,.*row 4"):
        load_dataset(tmp_path)
    with pytest.raises(InputError, match=r"row 4.*values 0, 1, 17, but no class is given for 17"):
        load_dataset(tmp_path, mask_values="1=rim,2=cup")


def test_a_reordered_palette_does_not_swap_classes(tmp_path):
    make_folder(tmp_path, 2)
    with_palette(tmp_path / "masks/0.png", MASK, [0, 0, 0, 255, 0, 0, 0, 0, 255])
    with_palette(tmp_path / "masks/1.png", coloured(0, 2, 1), [0, 0, 0, 0, 0, 255, 255, 0, 0])
    with pytest.raises(InputError, match=r"row 3.*one palette"):
        load_dataset(tmp_path)


@pytest.mark.parametrize(
    "text", ["left lung", "lung_R", "RightKidney", "kidney_left2", "Right-sided effusion", "RLL opacity", "IOP 14 OD"]
)
def test_sides_are_found(text):
    assert names_a_side(["background", "", text])


@pytest.mark.parametrize("text", ["bright cup", "upright film", "cleft", "os calcis", "CRP 12 mg/L", "r/o pneumonia"])
def test_other_words_are_no_sides(text):
    assert not names_a_side([text])
