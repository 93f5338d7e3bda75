"""What the readers of all formats share: limits on shapes, optional packages, and errors that name the file."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType

import numpy as np
from PIL import Image, UnidentifiedImageError

from fairdomain_hf.errors import InputError

MAX_PIXELS = 64_000_000


@contextmanager
def reading(where: object) -> Iterator[None]:
    """Report whatever a decoder raises as an InputError that names the file."""
    try:
        yield
    except (InputError, MemoryError):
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
