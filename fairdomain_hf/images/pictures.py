"""The one reader of images, for training and for prediction alike."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from fairdomain_hf.colours import OUTLINE_COLOURS, Colour
from fairdomain_hf.errors import InputError
from fairdomain_hf.images.decoding import as_picture, reading, volume_error
from fairdomain_hf.images.formats import open_file
from fairdomain_hf.images.input_rule import BY_DICOM, BY_VOLUME, DEFAULT_SCALING, VOXELS, InputRule, Window, one_window
from fairdomain_hf.images.picture_files import decode_pillow
from fairdomain_hf.images.voxels import channel_files
from fairdomain_hf.tasks import IGNORE

ImageSource = str | os.PathLike[str] | Image.Image | np.ndarray


def read_image(source: ImageSource, scaling: str = DEFAULT_SCALING) -> np.ndarray:
    """An upright uint8 array, height x width or height x width x 3.

    `scaling` names the input rule, such as `auto` or `window:40,400`. 8-bit pictures are taken as they are.
    """
    rule = InputRule.named(scaling)
    if isinstance(source, np.ndarray):
        return rule.picture(as_picture(source, "The image"), "The image")
    if isinstance(source, Image.Image):
        filename = getattr(source, "filename", "")
        if filename and getattr(source, "tile", None) and not getattr(source, "is_animated", False):
            return read_image(os.fsdecode(filename), scaling)  # Not decoded yet, so 16-bit colour can be read whole.
        with reading(filename or "The image"):
            return rule.picture(decode_pillow(source, "The image"), "The image")
    path = Path(source)
    with reading(path):
        if path.is_dir():
            raise volume_error(path, "a folder")
        file = open_file(path)
        if file.is_volume:
            raise volume_error(path, f"shape {file.geometry.sides}")
        return file.displayed(rule)


def read_volume(path: str | os.PathLike[str], scaling: str = DEFAULT_SCALING) -> np.ndarray:
    """A NIfTI or NRRD file or a folder of DICOM slices as uint8 slices, rows and columns."""
    with reading(path):
        file = open_file(Path(path))
        if not file.geometry.is_volume:
            raise InputError(f"{path} is no volume. A volume is a NIfTI or NRRD file, or a folder of DICOM slices.")
        return file.displayed(InputRule.named(scaling))


def settled_scaling(scaling: str, paths: Sequence[Path]) -> str:
    """The one rule for files that are read together, from their headers. It is what a model trained on them keeps."""
    if scaling == VOXELS:  # A file that is named itself is a case, and no other's channel.
        named, counts = set(paths), [len(channel_files(path)) for path in paths]
        are_cases = any(named.intersection(channel_files(path)[1:]) for path in paths)
        return str(InputRule(VOXELS, channels=1 if are_cases else max(counts, default=1)))
    if scaling not in (DEFAULT_SCALING, BY_DICOM):
        return scaling
    windows: dict[Window, object] = {}
    all_ct, all_volumes, any_dicom, any_voxels = True, True, False, False
    for path in paths:
        with suppress(InputError), reading(path):  # A damaged file is reported when it is read.
            file = open_file(path)
            stated = file.ct_windows()
            windows = dict.fromkeys(filter(None, stated), path) | windows
            all_ct, any_dicom = all_ct and bool(stated) and all(stated), any_dicom or bool(stated)
            all_volumes = all_volumes and (path.is_dir() or file.is_volume)
            any_voxels = any_voxels or (file.has_voxels and file.is_volume)
    for_ct = one_window(windows) if windows else None
    if scaling == BY_DICOM:
        return scaling
    if for_ct and all_ct:
        return str(for_ct)
    if any_voxels:
        return BY_VOLUME if all_volumes else scaling
    return BY_DICOM if any_dicom else scaling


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
