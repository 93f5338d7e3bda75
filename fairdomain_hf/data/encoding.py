"""Pixels as values for `datasets.Image`: with no path, and nothing of a file's header."""

import io
import re
import struct
import zlib

import numpy as np
from PIL import ExifTags, Image

from fairdomain_hf.images.decoding import check_shape

PLAIN_SUFFIXES = (".png", ".jpg", ".jpeg")
_PNG = b"\x89PNG\r\n\x1a\n"
_JPEG_SCAN, _JPEG_END = 0xDA, b"\xff\xd9"
_JPEG_HEADERS = {*range(0xE1, 0xEE), 0xEF, 0xFE}  # all but those of JFIF and Adobe, which say how colours are coded


def as_png(array: np.ndarray) -> bytes:
    # On noisy scans, run-length coding is both quicker and smaller than zlib's usual search for repeats.
    return _encoded(array, "PNG", compress_level=1, compress_type=zlib.Z_RLE)


def mask_as_png(mask: np.ndarray) -> bytes:
    """Pillow tries five filters on every row, which takes most of its time and gains nothing on a mask."""
    rows = np.zeros((mask.shape[0], 1 + mask.shape[1]), np.uint8)  # each led by 0, for no filter
    rows[:, 1:] = mask
    header = struct.pack(">IIBBBBB", mask.shape[1], mask.shape[0], 8, 0, 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows.data, 1), b"IEND")
    return _PNG + b"".join((len(each) - 4).to_bytes(4) + each + zlib.crc32(each).to_bytes(4) for each in chunks)


def as_bitmap(array: np.ndarray) -> bytes:
    """Compressing a scan would take longer than all the rest of loading it, and save only a third."""
    return _encoded(array, "BMP")


def read_plain(file: bytes) -> tuple[np.ndarray, bytes] | None:
    """The pixels of an upright 8-bit PNG or JPEG, and the file without its headers. None for any other file."""
    try:
        if bare := _without_headers(file):
            picture = Image.open(io.BytesIO(bare), formats=["PNG", "JPEG"])
            check_shape(picture.size, "")
            return np.asarray(picture), bare
    except Exception:  # The usual reader then names the fault.
        pass
    return None


def _without_headers(file: bytes) -> bytes | None:
    if file.startswith(_PNG):
        return _bare_png(file) if file[24:26] in (b"\x08\x00", b"\x08\x02") else None  # 8 bits of grey or RGB
    if not file.startswith(b"\xff\xd8"):
        return None
    with Image.open(io.BytesIO(file)) as picture:
        upright = picture.getexif().get(ExifTags.Base.Orientation, 1) == 1
        return _bare_jpeg(file) if upright and picture.format == "JPEG" and picture.mode in ("L", "RGB") else None


def _bare_png(file: bytes) -> bytes | None:
    kept, start = [_PNG], len(_PNG)
    while start < len(file):
        kind, end = file[start + 4 : start + 8], start + 12 + int.from_bytes(file[start : start + 4])
        if kind in (b"IHDR", b"IDAT", b"IEND"):
            kept.append(file[start:end])
        elif re.search(rb"(?i)exif|xmp|actl", file[start : start + 40]):  # It may be turned, or animated.
            return None
        if kind == b"IEND":
            return b"".join(kept)
        start = end
    return None


def _bare_jpeg(file: bytes) -> bytes | None:
    kept, start = [file[:2]], 2
    while start + 4 < len(file) and file[start] == 0xFF and file[start + 1] != 0xFF:
        if file[start + 1] == _JPEG_SCAN:
            end = file.find(_JPEG_END, start)
            return b"".join([*kept, file[start : end + 2]]) if end > 0 else None
        end = start + 2 + int.from_bytes(file[start + 2 : start + 4])
        if file[start + 1] not in _JPEG_HEADERS:
            kept.append(file[start:end])
        start = end
    return None


def _encoded(array: np.ndarray, kind: str, **options: int) -> bytes:
    Image.fromarray(array).save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()
