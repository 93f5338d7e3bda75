import struct
import time
import zlib

import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image

from fairdomain_hf import InputError, load_dataset
from fairdomain_hf.images import draw_outlines, read_geometry, read_image, read_mask
from tests.data.helpers import disc, picture, save, write_csv
from tests.images.scans import dicom, nifti

# Smooth, from 0 to 255, and unlike itself under every turn and flip.
PICTURE = np.round(np.add.outer(np.linspace(0, 60, 24), np.linspace(0, 195, 32))).astype(np.uint8)
TWELVE_BIT = np.round(PICTURE * (4095 / 255)).astype(np.uint16)
# How a camera stores an upright picture under each EXIF orientation.
STORED = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: np.rot90,
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


def rgb(grey):
    return np.dstack([grey] * 3)


def exif(orientation):
    tags = Image.Exif()
    tags[274] = orientation
    return tags


def palette_png(path):
    image = Image.fromarray(255 - PICTURE)
    image.putpalette([255 - index for index in range(256) for _ in range(3)])
    image.save(path)


CORONAL = [[-1, 0, 0, 0], [0, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 1]]
WRITERS = {
    "grey.png": lambda path: save(path, PICTURE),
    "rgb.png": lambda path: save(path, rgb(PICTURE)),
    "rgba.png": lambda path: save(path, np.dstack([rgb(PICTURE), np.full_like(PICTURE, 255)])),
    "grey_alpha.png": lambda path: save(path, np.dstack([PICTURE, np.full_like(PICTURE, 255)])),
    "palette.png": palette_png,
    "16bit.png": lambda path: save(path, PICTURE.astype(np.uint16) * 257),
    "12bit.png": lambda path: save(path, TWELVE_BIT),
    "12bit_rgb.png": lambda path: path.write_bytes(imagecodecs.png_encode(rgb(TWELVE_BIT))),
    "12bit_alpha.png": lambda path: path.write_bytes(imagecodecs.png_encode(np.dstack([TWELVE_BIT] * 2))),
    "grey.jpg": lambda path: save(path, PICTURE, quality=95),
    "turned.jpg": lambda path: save(path, np.rot90(rgb(PICTURE)), quality=95, exif=exif(6)),
    "cmyk.jpg": lambda path: Image.fromarray(PICTURE).convert("CMYK").save(path, quality=95),
    "grey.bmp": lambda path: save(path, PICTURE),
    "rgb.BMP": lambda path: save(path, rgb(PICTURE)),
    "lzw.tif": lambda path: save(path, PICTURE, compression="tiff_lzw"),
    "12bit.tif": lambda path: tifffile.imwrite(path, TWELVE_BIT, byteorder=">"),
    "signed.tif": lambda path: tifffile.imwrite(path, TWELVE_BIT.astype(np.int16) - 1024),
    "white_is_zero.tif": lambda path: tifffile.imwrite(path, 255 - PICTURE, photometric="miniswhite"),
    "white_is_zero_16.tif": lambda path: tifffile.imwrite(path, 4095 - TWELVE_BIT, photometric="miniswhite"),
    "12bit_rgb.tif": lambda path: tifffile.imwrite(path, rgb(TWELVE_BIT), compression="lzw"),
    "planar.tif": lambda path: tifffile.imwrite(
        path, np.stack([TWELVE_BIT] * 3), photometric="rgb", planarconfig="separate"
    ),
    "float32.tif": lambda path: save(path, PICTURE.astype(np.float32) / 255),
    "float64.tiff": lambda path: tifffile.imwrite(path, PICTURE * 3.5 - 100),
    "float_rgb.tif": lambda path: tifffile.imwrite(path, rgb(PICTURE).astype(np.float32), photometric="rgb"),
    "8bit.dcm": lambda path: dicom(path, PICTURE),
    "rgb.dcm": lambda path: dicom(path, rgb(PICTURE), "RGB"),
    "IM0001": lambda path: dicom(path, TWELVE_BIT),
    "inverted.dcm": lambda path: dicom(path, 4095 - TWELVE_BIT, "MONOCHROME1"),
    "inverted_8bit.dcm": lambda path: dicom(path, 255 - PICTURE, "MONOCHROME1"),
    "window.dcm": lambda path: dicom(
        path, TWELVE_BIT, RescaleSlope=2, RescaleIntercept=-1000, WindowCenter=3095.5, WindowWidth=8191
    ),
    "empty_window.dcm": lambda path: dicom(path, TWELVE_BIT, WindowCenter=None, WindowWidth=None),
    "itk.nii.gz": lambda path: nifti(path, TWELVE_BIT.T, np.diag([-1, -1, 1, 1])),
    "ras.nii": lambda path: nifti(path, PICTURE[::-1, ::-1].T[..., None], np.eye(4)),
    "coronal.nii": lambda path: nifti(path, np.flipud(PICTURE).T.astype(np.float32), CORONAL),
    "sagittal.nii": lambda path: nifti(path, PICTURE[::-1, ::-1].T[None], np.eye(4)),
    "no_affine.nii": lambda path: nifti(path, PICTURE.T, None),
}


def largest_error(image):
    image = np.asarray(image)
    assert image.dtype == np.uint8
    return np.abs(np.atleast_3d(image).astype(int) - PICTURE[..., None]).max()


@pytest.mark.parametrize("name", WRITERS)
def test_one_picture_is_the_same_in_every_format(tmp_path, name):
    WRITERS[name](tmp_path / name)
    assert largest_error(read_image(tmp_path / name)) <= (3 if name.endswith(".jpg") else 0)
    assert read_geometry(tmp_path / name).shape == PICTURE.shape


def test_a_dataset_holds_what_the_reader_gives(tmp_path):
    for name, write in WRITERS.items():
        write(tmp_path / name)
    write_csv(tmp_path / "metadata.csv", [{"file_name": name, "split": "train"} for name in WRITERS])
    rows = load_dataset(tmp_path)["train"]
    assert rows["file_name"] == list(WRITERS)
    for row in rows:
        assert np.array_equal(row["image"], read_image(tmp_path / row["file_name"]))


@pytest.mark.parametrize("name", ["12bit.png", "12bit_rgb.png", "turned.jpg", "palette.png"])
def test_an_opened_image_reads_like_its_file(tmp_path, name):
    WRITERS[name](tmp_path / name)
    with Image.open(tmp_path / name) as image:
        assert np.array_equal(read_image(image), read_image(tmp_path / name))


@pytest.mark.parametrize("orientation", STORED)
def test_every_exif_orientation_is_undone_once(tmp_path, orientation):
    stored = STORED[orientation]
    save(tmp_path / "a.png", stored(PICTURE), exif=exif(orientation))
    save(tmp_path / "a.tif", stored(PICTURE), exif=exif(orientation))
    tifffile.imwrite(tmp_path / "deep.tif", stored(rgb(TWELVE_BIT)), extratags=[(274, "H", 1, orientation)])
    for name in ("a.png", "a.tif", "deep.tif"):
        assert largest_error(read_image(tmp_path / name)) == 0, name
        assert read_geometry(tmp_path / name).shape == PICTURE.shape
    assert np.array_equal(read_mask(save(tmp_path / "m.png", stored(disc()), exif=exif(orientation))), disc())


def test_a_mask_without_exif_belongs_to_the_upright_image(tmp_path):
    save(tmp_path / "a.png", np.rot90(picture(0)), exif=exif(6))
    save(tmp_path / "m.png", disc())
    write_csv(tmp_path / "metadata.csv", [{"file_name": "a.png", "mask_file_name": "m.png", "split": "train"}])
    row = load_dataset(tmp_path)["train"][0]
    assert np.array_equal(row["image"], picture(0)) and np.array_equal(row["mask"], disc())


def test_8_bits_are_not_stretched_and_deeper_ones_are():
    assert read_image(np.array([[10, 20], [30, 50]], dtype=np.uint8)).tolist() == [[10, 20], [30, 50]]
    assert read_image(np.array([[10, 20], [np.nan, 50]])).tolist() == [[0, 64], [0, 255]]
    assert read_image(np.full((2, 2), 7.0)).tolist() == [[0, 0], [0, 0]]


def test_a_dicom_window_applies_after_the_rescale(tmp_path):
    stored = np.array([[0, 864], [964, 1264], [1164, 4000]], dtype=np.int16)  # -1024, -160, -60, 240, 140, 2976 HU
    tags = {"RescaleSlope": 1, "RescaleIntercept": -1024, "WindowCenter": [40, 500], "WindowWidth": [400, 2000]}
    # The standard's ((x - 39.5) / 399 + 0.5) * 255 is 63.9 at -60 and 191.7 at 140.
    assert read_image(dicom(tmp_path / "a.dcm", stored, **tags)).tolist() == [[0, 0], [64, 255], [192, 255]]
    inverted = dicom(tmp_path / "b.dcm", stored, "MONOCHROME1", **tags)
    assert read_image(inverted).tolist() == [[255, 255], [191, 0], [63, 0]]


def test_a_dicom_lookup_table_stands_in_for_a_window(tmp_path):
    table = pydicom.Dataset()
    table.add_new("LUTDescriptor", "US", [4, 10, 16])
    table.add_new("LUTData", "US", [0, 13107, 26214, 52428])
    path = dicom(tmp_path / "a.dcm", np.array([[5, 11], [12, 99]], dtype=np.uint16), VOILUTSequence=[table])
    assert read_image(path).tolist() == [[0, 51], [102, 204]]


def test_spacing_is_rows_then_columns(tmp_path):
    assert read_geometry(dicom(tmp_path / "a.dcm", PICTURE, PixelSpacing=[0.5, 0.25])).spacing == (0.5, 0.25)
    assert read_geometry(nifti(tmp_path / "a.nii", PICTURE.T, np.diag([-0.25, -0.5, 1, 1]))).spacing == (0.5, 0.25)
    assert read_geometry(nifti(tmp_path / "b.nii", PICTURE.T, np.eye(4))).spacing is None
    assert read_geometry(dicom(tmp_path / "b.dcm", PICTURE)).spacing is None
    assert read_geometry(save(tmp_path / "a.png", PICTURE, dpi=(300, 300))).spacing is None


VOLUMES = {
    "frames.dcm": lambda path: dicom(path, np.stack([TWELVE_BIT] * 2)),
    "times.nii.gz": lambda path: nifti(path, np.stack([rgb(PICTURE)] * 2, -1), np.eye(4)),
    "pages.tif": lambda path: tifffile.imwrite(path, np.stack([PICTURE] * 5), photometric="minisblack"),
    "float_pages.tif": lambda path: tifffile.imwrite(path, np.stack([PICTURE / 2] * 3), photometric="minisblack"),
    "slices.npy": lambda path: np.save(path, np.stack([PICTURE] * 5)),
}


@pytest.mark.parametrize("name", VOLUMES)
@pytest.mark.parametrize("read", [read_image, read_mask])
def test_a_stack_is_no_picture(tmp_path, name, read):
    VOLUMES[name](tmp_path / name)
    with pytest.raises(InputError, match=f"{name} is a volume"):
        read(tmp_path / name)


@pytest.mark.parametrize("side", [8001, 12000, 60000])
def test_an_image_past_the_pixel_limit_is_refused_from_its_header(tmp_path, side):
    content = bytearray(save(tmp_path / "a.png", PICTURE).read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "a.png").write_bytes(content)
    file = pydicom.dcmread(dicom(tmp_path / "a.dcm", PICTURE))
    file.Rows = file.Columns = side
    file.save_as(tmp_path / "a.dcm")
    start = time.process_time()
    for name in ("a.png", "a.dcm"):
        with pytest.raises(InputError, match="limit of 64,000,000 pixels"):
            read_image(tmp_path / name)
    assert time.process_time() - start < 0.5


@pytest.mark.parametrize("name", ["grey.png", "grey.jpg", "12bit.tif", "window.dcm", "itk.nii.gz"])
@pytest.mark.parametrize("kept", [0, 0.1, 0.6])
@pytest.mark.filterwarnings("ignore")
def test_a_file_cut_short_is_named(tmp_path, name, kept):
    WRITERS[name](tmp_path / name)
    content = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(content[: int(len(content) * kept)])
    with pytest.raises(InputError, match=name):
        read_image(tmp_path / name)


def test_outlines_follow_each_border():
    mask = np.zeros((9, 9), dtype=np.uint8)
    mask[1:8, 1:8], mask[3:6, 3:6] = 1, 2
    outlined = draw_outlines(np.full((9, 9), 9, dtype=np.uint8), mask, colours=[(100, 0, 0), (200, 0, 0)])
    assert outlined[4, :, 0].tolist() == [9, 100, 9, 200, 9, 200, 9, 100, 9]
