import numpy as np
import pytest
from PIL import Image

from fairdomain_hf import InputError, load_dataset
from fairdomain_hf.data import describe, names_a_side
from fairdomain_hf.images import MaskCoding, read_mask
from fairdomain_hf.images.masks import values_in
from tests.data.helpers import disc, make_folder, save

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
