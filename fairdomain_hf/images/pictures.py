"""The one reader of images, for training and for prediction alike."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from fairdomain_hf.colours import OUTLINE_COLOURS, Colour
from fairdomain_hf.errors import InputError
from fairdomain_hf.images.decoding import as_picture, reading, volume_error
from fairdomain_hf.images.formats import open_file
from fairdomain_hf.images.grey import DEFAULT_SCALING, picture_to_8_bits
from fairdomain_hf.images.picture_files import decode_pillow
from fairdomain_hf.tasks import IGNORE

ImageSource = str | os.PathLike[str] | Image.Image | np.ndarray


def read_image(source: ImageSource, scaling: str = DEFAULT_SCALING) -> np.ndarray:
    """An upright uint8 array, height x width or height x width x 3.

    8-bit images are taken as they are. Deeper ones are scaled by `scaling`: `robust`, `range` or `window:40,400`.
    """
    if isinstance(source, np.ndarray):
        return picture_to_8_bits(as_picture(source, "The image"), scaling)
    if isinstance(source, Image.Image):
        filename = getattr(source, "filename", "")
        if filename and getattr(source, "tile", None) and not getattr(source, "is_animated", False):
            return read_image(os.fsdecode(filename), scaling)  # Not decoded yet, so 16-bit colour can be read whole.
        with reading(filename or "The image"):
            return picture_to_8_bits(decode_pillow(source, "The image"), scaling)
    path = Path(source)
    with reading(path):
        if path.is_dir():
            raise volume_error(path, "a folder")
        file = open_file(path)
        if file.is_volume:
            raise volume_error(path, f"shape {file.geometry.sides}")
        return file.displayed(scaling)


def read_volume(path: str | os.PathLike[str], scaling: str = DEFAULT_SCALING) -> np.ndarray:
    """A NIfTI or NRRD file or a folder of DICOM slices as uint8 slices, rows and columns, all scaled alike."""
    with reading(path):
        file = open_file(Path(path))
        if not file.geometry.is_volume:
            raise InputError(f"{path} is no volume. A volume is a NIfTI or NRRD file, or a folder of DICOM slices.")
        return file.displayed(scaling)


def draw_outlines(
    image: ImageSource, mask: np.ndarray, colours: Sequence[Colour] = OUTLINE_COLOURS, width: int = 1
) -> np.ndarray:
    """The image in RGB with a line inside each class's border. `mask` holds class indices, and is resized to fit."""
    picture = Image.fromarray(read_image(image)).convert("RGB")
    indices = np.array(Image.fromarray(np.asarray(mask, dtype=np.uint8)).resize(picture.size, Image.Resampling.NEAREST))
    indices[indices == IGNORE] = 0
    padded = np.pad(indices, width, mode="edge")
    height, length = indices.shape
    # Where two classes meet, only the later one draws, so a cup inside a rim gets one line.
    border = np.zeros(indices.shape, dtype=bool)
    for top, left in ((0, width), (2 * width, width), (width, 0), (width, 2 * width)):
        border |= padded[top : top + height, left : left + length] < indices
    outlined = np.array(picture)
    outlined[border] = np.array(colours, dtype=np.uint8)[(indices[border] - 1) % len(colours)]
    return outlined
