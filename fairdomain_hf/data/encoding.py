"""Pixels as values for `datasets.Image`: with no path, and nothing of a file's header."""

import io
import zlib
from contextlib import suppress
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from fairdomain_hf.images.decoding import check_shape

PLAIN_SUFFIXES = (".png", ".jpg", ".jpeg")
_WORTH_PACKING = 128 * 128  # pixels of a mask
_PNG_NUMBERS = {"dpi", "aspect", "gamma", "srgb", "chromaticity", "interlace"}  # which say nothing of a patient
_JPEG_COLOUR_CODING = ("APP0", "APP14")  # JFIF's and Adobe's
_JPEG_SCAN, _JPEG_END = b"\xff\xda", b"\xff\xd9"


def as_png(array: np.ndarray) -> bytes:
    # On noisy scans, run-length coding is both quicker and smaller than zlib's usual search for repeats.
    return _encoded(array, "PNG", compress_level=1, compress_type=zlib.Z_RLE)


def encoded_mask(mask: np.ndarray) -> bytes:
    """For a PNG, Pillow tries five filters on every row. That takes several times as long, and gains little here."""
    return _encoded(mask, "TIFF", compression="packbits") if mask.size > _WORTH_PACKING else _encoded(mask, "PPM")


def as_bitmap(array: np.ndarray) -> bytes:
    """Compressing a scan would take longer than all the rest of loading it, and save only a third."""
    return _encoded(array, "BMP")


def read_plain(file: bytes) -> tuple[np.ndarray, bytes] | None:
    """The pixels of an upright 8-bit PNG or JPEG, and a file of them without headers. None for any other file."""
    with suppress(Exception):  # The usual reader then names the fault.
        picture: Any = Image.open(io.BytesIO(file), formats=["PNG", "JPEG"])
        check_shape(picture.size, "")
        is_eight_bit = picture.format == "JPEG" or picture.tile[0].args == picture.mode
        if picture.mode not in ("L", "RGB") or not is_eight_bit or getattr(picture, "n_frames", 1) > 1:
            return None
        if picture.getexif().get(ExifTags.Base.Orientation, 1) != 1:
            return None
        if picture.format == "JPEG":
            bare = _without_headers(file, picture.applist)
            return np.asarray(Image.open(io.BytesIO(bare), formats=["JPEG"])), bare
        pixels = np.asarray(picture)
        has_header = picture.info.keys() - _PNG_NUMBERS or picture.private_chunks
        has_trailer = file.find(b"IEND") != len(file) - 8
        return pixels, as_png(pixels) if has_header or has_trailer else file
    return None


def _without_headers(jpeg: bytes, headers: list[tuple[str, bytes]]) -> bytes:
    """Saving a JPEG again would change its pixels, so the headers that Pillow found are cut out."""
    for name, content in headers:
        if name not in _JPEG_COLOUR_CODING:
            marker = 0xFE if name == "COM" else 0xE0 + int(name.removeprefix("APP"))
            jpeg = jpeg.replace(bytes([0xFF, marker]) + (len(content) + 2).to_bytes(2) + content, b"", 1)
    return jpeg[: jpeg.index(_JPEG_END, jpeg.index(_JPEG_SCAN)) + 2]


def _encoded(array: np.ndarray, kind: str, **options: int | str) -> bytes:
    Image.fromarray(array).save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()
