import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
from pydicom import uid

from fairdomain_hf import InputError
from fairdomain_hf.images import FORMAT_1_SCALING, parse_scaling, read_geometry, read_image, window_scaling
from tests.images.scans import dicom, item

LEVELS = np.random.default_rng(0).permutation(4096).reshape(64, 64).astype(np.uint16)
SHOWN = np.round(LEVELS * (255 / 4095))


def error(found, expected=SHOWN):
    return np.abs(found - expected.astype(float)).max()


@pytest.mark.parametrize("dtype", [np.uint16, np.int32, np.float32])
@pytest.mark.parametrize("hot", [np.s_[0, 0], np.s_[5, ::4], np.s_[8:10, 8:10]])
@pytest.mark.parametrize("level", [65535, 12000, -30000])
def test_hot_and_dead_pixels_set_no_scale(dtype, hot, level):
    values = LEVELS.astype(dtype)
    values[hot] = abs(level) if dtype is np.uint16 else level
    fine = values == LEVELS
    assert error(read_image(values)[fine], SHOWN[fine]) <= 1
    assert np.ptp(read_image(values, FORMAT_1_SCALING)[fine]) < 100


def test_a_small_bright_lesion_is_no_hot_pixel_but_a_saturated_patch_is():
    values = LEVELS // 64
    values[8:12, 8:12] = 1000 + values[8:12, 8:12]
    assert np.array_equal(read_image(values), read_image(values, FORMAT_1_SCALING))
    values = LEVELS.copy()
    values[8:12, 8:12] = 65535
    assert error(read_image(values)[12:], SHOWN[12:]) <= 1


def test_clean_images_are_scaled_by_their_range():
    stream = np.random.default_rng(0)
    for values in (stream.normal(size=(90, 70)), stream.integers(-900, 2000, (90, 70)).astype(np.int16), LEVELS):
        expected = np.round((values - float(values.min())) * (255 / (float(values.max()) - float(values.min()))))
        assert error(read_image(values), expected) == error(read_image(values, FORMAT_1_SCALING), expected) == 0


def test_a_window_overrides_the_files_own(tmp_path):
    stored = np.array([[0, 964], [1164, 4000]], dtype=np.int16)
    path = dicom(tmp_path / "a", stored, RescaleSlope=1, RescaleIntercept=-1024, WindowCenter=0, WindowWidth=10)
    assert window_scaling((40, 400)) == window_scaling(" 40.0, 400") == parse_scaling("window:40,4e2")
    # -60 and 140 HU are a quarter and three quarters of the way from -160 to 240.
    assert read_image(path, window_scaling("40,400")).tolist() == [[0, 64], [191, 255]]
    for text in ("window:40", "window:40,0", "window:a,b", "window:nan,1", "best"):
        with pytest.raises(InputError, match="window"):
            parse_scaling(text)


@pytest.mark.parametrize(
    ("level", "tags"),
    [
        (-3024, {"PixelPaddingValue": ("SS", -3024)}),
        (-3024, {"PixelPaddingValue": ("US", 65536 - 3024)}),
        (9000, {"PixelPaddingValue": ("SS", 9100), "PixelPaddingRangeLimit": ("SS", 8000)}),
    ],
)
@pytest.mark.parametrize("photometric", ["MONOCHROME1", "MONOCHROME2"])
def test_padding_is_black_and_sets_no_scale(tmp_path, level, tags, photometric):
    values = np.vstack([np.full((32, 64), level), LEVELS]).astype(np.int16)
    path = dicom(tmp_path / "a", values, photometric, RescaleSlope=2, RescaleIntercept=-1024, **tags)
    found = read_image(path)
    assert not found[:32].any() and error(found[32:], SHOWN if photometric == "MONOCHROME2" else 255 - SHOWN) == 0
    assert np.ptp(read_image(path, FORMAT_1_SCALING)[32:]) < 150


@pytest.mark.parametrize(
    ("declared", "held", "form"),
    [
        (8, 8, "US"),
        (8, 8, "OW"),
        (8, 8, "packed"),
        (9, 9, "US"),
        (12, 12, "OW"),
        (16, 12, "OW"),
        (16, 8, "US"),
        (8, 16, "OW"),
    ],
)
def test_a_voi_table_of_any_depth(tmp_path, declared, held, form):
    entries = np.round(np.arange(4096) * ((2**held - 1) / 4095)).astype("u1" if form == "packed" else "<u2")
    data = ("US", entries.tolist()) if form == "US" else ("OW", entries.tobytes())
    table = item(LUTDescriptor=("US", [4096, 100, declared]), LUTData=data)
    assert error(read_image(dicom(tmp_path / "a", LEVELS + 100, VOILUTSequence=table))) <= 1


def test_a_modality_table_of_12_bits(tmp_path):
    table = item(LUTDescriptor=("US", [4096, 0, 12]), LUTData=("US", list(range(4095, -1, -1))))
    assert error(read_image(dicom(tmp_path / "a", 4095 - LEVELS, ModalityLUTSequence=table))) == 0


def test_the_presentation_shape_inverts_once(tmp_path):
    for photometric in ("MONOCHROME1", "MONOCHROME2"):
        path = dicom(tmp_path / "a", 4095 - LEVELS, photometric, PresentationLUTShape="INVERSE")
        assert error(read_image(path)) == 0
    assert error(read_image(path, FORMAT_1_SCALING), 255 - SHOWN) == 0


@pytest.mark.parametrize("groups", ["SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"])
def test_functional_groups(tmp_path, groups):
    macros = item(
        PixelMeasuresSequence=item(PixelSpacing=[0.5, 0.25]),
        PixelValueTransformationSequence=item(RescaleSlope=1, RescaleIntercept=-1024),
        FrameVOILUTSequence=item(WindowCenter=40, WindowWidth=400),
    )
    path = dicom(tmp_path / "a", np.array([[0, 964], [1164, 4000]], dtype=np.int16), **{groups: macros})
    assert read_geometry(path).spacing == (0.5, 0.25)
    assert read_image(path).tolist() == [[0, 64], [192, 255]]
    assert read_image(path, FORMAT_1_SCALING).tolist() == [[0, 61], [74, 255]]


@pytest.mark.parametrize("form", ["meta", "implicit", "explicit"])
def test_a_file_with_no_preamble(tmp_path, form):
    path = dicom(tmp_path / "IM1", LEVELS)
    if form == "meta":
        path.write_bytes(path.read_bytes()[132:])
    else:
        bare = pydicom.Dataset({element.tag: element for element in pydicom.dcmread(path)})
        pydicom.dcmwrite(path, bare, implicit_vr=form == "implicit", little_endian=True)
    assert b"DICM" not in path.read_bytes()[:200] and error(read_image(path)) == 0


@pytest.mark.parametrize("syntax", [uid.JPEGLosslessSV1, uid.JPEGLossless, uid.JPEGLSLossless, uid.JPEG2000Lossless])
@pytest.mark.parametrize("kind", ["12 bits", "signed", "8 bits", "colour"])
def test_lossless_compression(tmp_path, syntax, kind):
    grey = SHOWN.astype(np.uint8)
    colour = np.dstack([grey, grey.T, 255 - grey])
    values = {"12 bits": LEVELS, "signed": LEVELS.astype(np.int16) - 1024, "8 bits": grey, "colour": colour}[kind]
    bits, raw = {"12 bits": 12, "signed": 16}.get(kind, 8), values.view(f"u{values.itemsize}")
    file = pydicom.dcmread(dicom(tmp_path / "a", values, "RGB" if kind == "colour" else "MONOCHROME2", bits))
    if syntax == uid.JPEGLSLossless:
        encoded = imagecodecs.jpegls_encode(raw, out=2 * raw.nbytes)
    elif syntax == uid.JPEG2000Lossless:
        encoded = imagecodecs.jpeg2k_encode(values, codecformat="j2k", reversible=True, mct=False, bitspersample=bits)
    else:
        spaces = {"colorspace": "RGB", "outcolorspace": "RGB"} if kind == "colour" else {}
        predictor = 1 if syntax == uid.JPEGLosslessSV1 else 6
        encoded = imagecodecs.jpeg8_encode(raw, lossless=True, predictor=predictor, bitspersample=bits, **spaces)
    file.file_meta.TransferSyntaxUID, file.PixelData = syntax, pydicom.encaps.encapsulate([bytes(encoded)])
    file["PixelData"].VR = "OB"
    file.save_as(tmp_path / "a")
    assert error(read_image(tmp_path / "a"), colour if kind == "colour" else SHOWN) == 0


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "f4", "f8"])
def test_every_kind_of_tiff_shows_one_picture(tmp_path, dtype):
    low, high = (-1, 1) if dtype[0] == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    for order in "<>":
        for photometric, shown in (("minisblack", SHOWN), ("miniswhite", 255 - SHOWN)):
            for compression in (None, "zlib"):
                values = (low + shown * ((high - low) / 255)).astype(dtype)
                tifffile.imwrite(
                    tmp_path / "a.tif", values, byteorder=order, photometric=photometric, compression=compression
                )
                assert error(read_image(tmp_path / "a.tif")) == 0, (order, photometric, compression)


@pytest.mark.parametrize(("dtype", "mark"), [("u2", 65535), ("i2", -32768), ("f4", np.finfo("f4").min)])
def test_a_large_mark_at_the_limit_of_the_type_is_no_anatomy(dtype, mark):
    values = np.tile(np.arange(0, 2560, 10, dtype=dtype), (32, 1))
    values[:8] = mark
    assert read_image(values)[-1].tolist() == list(range(256))


@pytest.mark.parametrize(
    "tags",
    [
        {"RescaleIntercept": -1000, "WindowCenter": 0, "WindowWidth": 2000, "VOILUTFunction": ""},
        {"RescaleSlope": 2, "WindowCenter": 2000, "WindowWidth": 4000},
        {"RescaleSlope": 0, "RescaleIntercept": 0},
        {"RescaleSlope": 0.0001, "RescaleIntercept": 0, "WindowCenter": 0.1, "WindowWidth": 0.2},
    ],
)
def test_a_rescale_or_window_that_is_half_written(tmp_path, tags):
    path = dicom(tmp_path / "a.dcm", np.array([[0, 400], [1600, 2000]], dtype=np.uint16), **tags)
    assert read_image(path).tolist() == [[0, 51], [204, 255]]
