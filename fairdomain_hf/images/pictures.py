"""The one reader of images, for training and for prediction alike."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from fairdomain_hf.images import medical_files
from fairdomain_hf.images.decoding import as_picture, decode_file, decode_pillow, reading

ImageSource = str | os.PathLike[str] | Image.Image | np.ndarray
Colour = tuple[int, int, int]

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
OUTLINE_COLOURS: tuple[Colour, ...] = (
    (0, 158, 115),
    (0, 114, 178),
    (230, 159, 0),
    (204, 121, 167),
    (86, 180, 233),
    (213, 94, 0),
    (240, 228, 66),
)


def read_image(source: ImageSource) -> np.ndarray:
    """An upright uint8 array, height x width or height x width x 3.

    8-bit images are taken as they are. Deeper ones are scaled by their DICOM window, else by their own range.
    """
    if isinstance(source, np.ndarray):
        return _to_8_bits(as_picture(source, "The image"))
    if isinstance(source, Image.Image):
        filename = getattr(source, "filename", "")
        if filename and getattr(source, "tile", None) and not getattr(source, "is_animated", False):
            return read_image(os.fsdecode(filename))  # Not decoded yet, so 16-bit colour can still be read whole.
        with reading(filename or "The image"):
            return _to_8_bits(decode_pillow(source, "The image"))
    path = Path(source)
    with reading(path):
        if medical_files.is_nifti(path):
            return _to_8_bits(medical_files.nifti_values(path))
        if medical_files.is_dicom(path):
            values, window, inverted = medical_files.dicom_displayed(path)
            return 255 - _to_8_bits(values, window) if inverted else _to_8_bits(values, window)
        return _to_8_bits(decode_file(path))


def read_spacing(path: str | os.PathLike[str]) -> tuple[float, float] | None:
    """Millimetres between rows and between columns of the upright image, where a DICOM or NIfTI header gives them."""
    path = Path(path)
    with reading(path):
        if medical_files.is_nifti(path):
            return medical_files.nifti_spacing(path)
        return medical_files.dicom_spacing(path) if medical_files.is_dicom(path) else None


def _to_8_bits(values: np.ndarray, window: tuple[float, float] | None = None) -> np.ndarray:
    if values.ndim == 3:
        values = values[..., :3]
    if values.dtype == np.uint8 and window is None:
        return np.ascontiguousarray(values)
    if values.dtype == bool:
        return values.astype(np.uint8, order="C") * 255
    if window is None:
        finite = values[np.isfinite(values)]
        window = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    black, white = window
    scaled = values.astype(np.float64, order="C")
    scaled -= black
    scaled *= 255 / ((white - black) or 1)
    return np.nan_to_num(scaled, copy=False).clip(0, 255).round().astype(np.uint8)


def draw_outlines(
    image: ImageSource, mask: np.ndarray, colours: Sequence[Colour] = OUTLINE_COLOURS, width: int = 1
) -> np.ndarray:
    """The image in RGB with a line inside each class's border. `mask` holds class indices, and is resized to fit."""
    picture = Image.fromarray(read_image(image)).convert("RGB")
    indices = np.array(Image.fromarray(np.asarray(mask, dtype=np.uint8)).resize(picture.size, Image.Resampling.NEAREST))
    padded = np.pad(indices, width, mode="edge")
    height, length = indices.shape
    # Where two classes meet, only the later one draws, so a cup inside a rim gets one line.
    border = np.zeros(indices.shape, dtype=bool)
    for top, left in ((0, width), (2 * width, width), (width, 0), (width, 2 * width)):
        border |= padded[top : top + height, left : left + length] < indices
    outlined = np.array(picture)
    outlined[border] = np.array(colours, dtype=np.uint8)[(indices[border] - 1) % len(colours)]
    return outlined
