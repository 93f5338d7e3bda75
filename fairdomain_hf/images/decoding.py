"""Decode one picture file into the values that it stores, upright. Images and masks both start here."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType

import numpy as np
from PIL import ExifTags, Image, ImageOps, TiffImagePlugin, UnidentifiedImageError

from fairdomain_hf.errors import InputError

MAX_PIXELS = 64_000_000
# Pillow knows many more, and hands some of them to outside programs.
PILLOW_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP", "GIF", "PPM")
_PNG_BIT_DEPTH_OFFSET = 24
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE = range(4)
_UNSIGNED = 1


@contextmanager
def reading(where: object) -> Iterator[None]:
    """Report whatever a decoder raises as an InputError that names the file."""
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"{where} does not exist. Correct the name, or put the file there.") from None
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise InputError(f"{where} is past the limit of {MAX_PIXELS:,} pixels. Crop or reduce it.") from None
    except UnidentifiedImageError:
        raise InputError(
            f"{where} is not a PNG, JPEG, TIFF, BMP, DICOM, NIfTI or NRRD file. Export it again."
        ) from None
    except Exception as error:  # Decoders signal damage with every kind of exception.
        raise InputError(
            f"{where} cannot be read ({str(error) or type(error).__name__}). Export or copy it again."
        ) from error


def optional_module(name: str, where: object, package: str = "") -> ModuleType:
    try:
        return import_module(name)
    except ImportError:
        package = package or name.partition(".")[0]
        cure = f"Run: pip install {package}"
        raise InputError(f"Reading {where} needs {package}, of the [medical] extra. {cure}") from None


def check_shape(shape: tuple[int, ...], where: object) -> None:
    """Refuse anything but one picture of a bearable size. Called on headers, before any pixel is decoded."""
    sides = [side for side in shape if side != 1] if len(shape) > 2 else list(shape)
    if len(sides) == 3 and sides[2] in (3, 4):
        sides.pop()
    if len(sides) > 2:
        raise volume_error(where, f"shape {tuple(shape)}")
    if len(sides) < 2 or 0 in sides:
        raise InputError(f"{where} has shape {tuple(shape)}, but a picture has a height and a width.")
    if sides[0] * sides[1] > MAX_PIXELS:
        raise InputError(
            f"{where} is {sides[1]} x {sides[0]}, past the limit of {MAX_PIXELS:,} pixels. Crop or reduce it."
        )


def volume_error(where: object, evidence: str) -> InputError:
    return InputError(
        f"{where} is a volume or a series ({evidence}), where one 2-D image is expected, with any colour channels "
        "last. Volumes are segmented and scored as NIfTI, NRRD or a folder of DICOM slices."
    )


def as_picture(array: np.ndarray, where: object) -> np.ndarray:
    """An array as height x width, or height x width x 3 or 4."""
    check_shape(array.shape, where)
    if array.dtype.kind not in "buif":
        raise InputError(f"{where} holds {array.dtype} values, but a picture holds real numbers.")
    return array.squeeze() if array.ndim > 2 else array


def decode_file(path: Path) -> np.ndarray:
    """A PNG, JPEG, TIFF, BMP or .npy file at its full depth."""
    with _opened(path) as image:
        return _decode(image, path, as_labels=False)


def decode_labels(path: Path) -> tuple[np.ndarray, bool, list[int] | None]:
    """The values that a file stores, whatever it shows for them; whether its format is lossy; and its palette."""
    with _opened(path) as image:
        values = _decode(image, path, as_labels=True)
        if image is None:
            return values, False, None
        lossy = image.format in ("JPEG", "MPO") or "jpeg" in str(image.info.get("compression"))
        lossy |= image.format == "WEBP" and b"VP8 " in path.read_bytes()
        return values, lossy, image.getpalette() if image.mode == "P" else None


def picture_shape(path: Path) -> tuple[int, ...]:
    """The upright height and width, from the header where Pillow can read one."""
    with _opened(path) as image:
        if image is None:
            return _decode(image, path, as_labels=True).shape[:2]
        # Pillow has turned a TIFF's size already, and would decode a whole PNG in search of a late tag.
        unturned = image.format != "TIFF" and (image.format != "PNG" or _mentions_exif(image, path))
        turned = unturned and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return image.size if turned else image.size[::-1]


def _mentions_exif(image: Image.Image, path: Path) -> bool:
    if image.info.keys() & {"exif", "xmp", "Raw profile type exif"}:
        return True
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - (1 << 16)))
        return b"eXIf" in file.read()


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image | None]:
    """The file with its header checked, or None for an array or a TIFF that Pillow does not know."""
    if path.suffix.lower() == ".npy":
        yield None
        return
    # Given a name instead of a file, Pillow maps an uncompressed TIFF and scrambles one that needs a quarter turn.
    with path.open("rb") as file:
        try:
            image = Image.open(file, formats=PILLOW_FORMATS)
        except UnidentifiedImageError:
            if path.suffix.lower() not in (".tif", ".tiff"):
                raise
            image = None
        if image is not None:
            check_shape((image.height, image.width), path)
            _refuse_stack(image, path)
        yield image


def _decode(image: Image.Image | None, path: Path, as_labels: bool) -> np.ndarray:
    if path.suffix.lower() == ".npy":
        return np.array(as_picture(np.load(path, mmap_mode="r", allow_pickle=False), path))
    if image is None or (isinstance(image, TiffImagePlugin.TiffImageFile) and not _pillow_reads(image)):
        return _decode_deep_tiff(path, as_labels)
    # Pillow keeps only the high byte of 16-bit colour, which leaves a 12-bit image black.
    if image.format == "PNG" and image.mode in ("RGB", "RGBA") and _png_bit_depth(path) > 8:
        stored = optional_module("imagecodecs", path).png_decode(path.read_bytes())
        stored = stored[..., [0, 0, 0, 1]] if stored.shape[2] == 2 else stored
        return _turned_upright(stored, image.getexif().get(ExifTags.Base.Orientation, 1))
    values = decode_pillow(image, path, as_labels)
    if as_labels and isinstance(image, TiffImagePlugin.TiffImageFile) and _photometric(image) == _WHITE_IS_ZERO:
        return 255 - values  # Pillow inverted them.
    return values


def _photometric(image: TiffImagePlugin.TiffImageFile) -> int:
    return image.tag_v2.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION, _WHITE_IS_ZERO)


def _pillow_reads(image: TiffImagePlugin.TiffImageFile) -> bool:
    """Pillow drops the low byte of deep colour, the sign of 8 bits and the inversion of deep grey, and swaps bytes."""
    bits = max(image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, [1]))
    unsigned = set(image.tag_v2.get(TiffImagePlugin.SAMPLEFORMAT, [_UNSIGNED])) == {_UNSIGNED}
    if bits <= 8:
        return unsigned
    plain = _photometric(image) == _BLACK_IS_ZERO and len(image.getbands()) == 1
    return plain and (bits <= 16 if unsigned else image.tag_v2.prefix == b"II")


def decode_pillow(image: Image.Image, where: object, as_labels: bool = False) -> np.ndarray:
    check_shape((image.height, image.width), where)
    image.load()  # This turns a TIFF, and finds a PNG's late tags.
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode == "1":
        image = image.convert("L")
    elif image.mode in ("LA", "PA") or (image.mode == "P" and not as_labels):
        image = image.convert("RGBA")
    elif image.mode in ("CMYK", "YCbCr", "LAB", "HSV"):
        image = image.convert("RGB")
    return np.array(image)


def _refuse_stack(image: Image.Image, path: Path) -> None:
    frames, size = getattr(image, "n_frames", 1), image.size
    if frames == 1 or image.format == "MPO":  # Cameras append previews to a JPEG.
        return
    image.seek(1)
    if image.size == size:  # A smaller second page is a thumbnail.
        raise volume_error(path, f"{frames} frames")
    image.seek(0)


def _png_bit_depth(path: Path) -> int:
    with path.open("rb") as file:
        return file.read(_PNG_BIT_DEPTH_OFFSET + 1)[-1]


def _decode_deep_tiff(path: Path, as_labels: bool) -> np.ndarray:
    with optional_module("tifffile", path).TiffFile(path) as tiff:
        series = tiff.series[0]
        if series.axes not in ("YX", "YXS", "SYX"):
            raise volume_error(path, f"shape {series.shape}")
        check_shape((series.sizes["height"], series.sizes["width"], series.sizes.get("sample", 1)), path)
        stored = np.moveaxis(series.asarray(), 0, -1) if series.axes == "SYX" else series.asarray()
        photometric = series.keyframe.photometric
        if photometric > _PALETTE:
            raise InputError(f"{path} has deep {photometric.name} colours. Save it as grey or RGB.")
        if photometric == _WHITE_IS_ZERO and not as_labels:
            stored = -stored.astype(np.float64)
        elif photometric == _PALETTE and not as_labels:
            stored = series.keyframe.colormap.T[stored]
        return _turned_upright(stored, int(series.keyframe.tags.valueof("Orientation", 1)))


def _turned_upright(stored: np.ndarray, orientation: int) -> np.ndarray:
    if orientation in (5, 6, 7, 8):
        stored = stored.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        stored = stored[:, ::-1]
    return stored[::-1] if orientation in (3, 4, 7, 8) else stored
