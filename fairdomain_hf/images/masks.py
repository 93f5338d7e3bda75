"""Read a mask's stored values, and lay them on its image."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fairdomain_hf.errors import InputError
from fairdomain_hf.files import AnyPath
from fairdomain_hf.images.coding import COLOUR, MaskCoding
from fairdomain_hf.images.decoding import reading
from fairdomain_hf.images.formats import open_file
from fairdomain_hf.images.geometry import Geometry
from fairdomain_hf.images.outlines import OutlineFile
from fairdomain_hf.images.placement import lay
from fairdomain_hf.images.runs import Runs, values_in

_FLOAT_ERROR = 1e-3
# JPEG moves values at an edge by about this much.
_RINGING = 32


@dataclass(frozen=True)
class StoredMask:
    """A mask's values on its file's own grid."""

    values: np.ndarray
    geometry: Geometry
    palette: list[int] | None = None

    def laid(self, onto: Geometry | None, axes: str | None = None) -> np.ndarray:
        return np.ascontiguousarray(lay(self.values, self.geometry, onto or self.geometry, axes))


def read_mask(
    path: AnyPath, onto: Geometry | None = None, axes: str | None = None, coding: MaskCoding | None = None
) -> np.ndarray:
    """A mask's stored values as whole numbers: a palette's indices, or the level of grey saved as RGB.

    The mask is turned to lie on the image whose geometry is `onto`, and padded with 0 if it was cropped. Without
    `onto` it is shown as an image would be. `axes` is as in `--mask-axes`, for files whose headers do not decide.
    A DICOM SEG or RTSTRUCT gives its structures' numbers or, with a `coding`, the values of the classes that it names.
    """
    return open_mask(Path(path), onto, coding).laid(onto, axes)


def open_mask(path: Path, onto: Geometry | None = None, coding: MaskCoding | None = None) -> StoredMask:
    """`onto` and `coding` are for DICOM's outlines, which have neither a whole grid nor stored values."""
    with reading(path):
        file = open_file(path)
        if isinstance(file, OutlineFile):
            grid = onto or file.geometry
            return StoredMask(file.drawn(grid, coding), replace(grid, path=path))
        values = _whole_numbers(file.label_values(), path, file.rounding)
        geometry = file.geometry
    if values.ndim == 3 and not file.is_lossy:
        return StoredMask(values, geometry, file.palette)
    values = geometry.shown(values)  # a picture in colour, or a compressed one
    if file.is_lossy and values.shape[2:] == (3,) and np.ptp(values, axis=2).max() < _RINGING:
        values = values[..., 1]  # Compression tints grey a little.
    values = as_mask(values, path)
    if file.is_lossy:
        values = _without_ringing(values, path)
    return StoredMask(geometry.stored(values), geometry, file.palette)


class PaletteWatch:
    """Reads the masks of one set, and refuses those whose palettes were reordered, as optimisers do file by file.

    Example:
        `watch = PaletteWatch()`, and then `watch.read_mask(path)` in place of `read_mask(path)`.
    """

    def __init__(self) -> None:
        self._first_use: dict[tuple[int, ...], tuple[int, Path]] = {}

    def read_mask(
        self, path: Path, onto: Geometry | None = None, axes: str | None = None, coding: MaskCoding | None = None
    ) -> np.ndarray:
        return self.open_mask(path, onto, coding).laid(onto, axes)

    def open_mask(self, path: Path, onto: Geometry | None = None, coding: MaskCoding | None = None) -> StoredMask:
        mask = open_mask(path, onto, coding)
        if palette := mask.palette:
            for index in values_in(mask.values):
                colour = tuple(palette[3 * index : 3 * index + 3])
                first_index, first_path = self._first_use.setdefault(colour, (index, path))
                # One palette may give a colour to two classes.
                if first_index != index and tuple(palette[3 * first_index : 3 * first_index + 3]) != colour:
                    raise InputError(
                        f"{path} has the colour {colour} at index {index} of its palette, but {first_path} has it at "
                        f"{first_index}. Save the masks with one palette, or as RGB with --mask-values naming the "
                        "colours."
                    )
        return mask


def as_mask(stored: np.ndarray, where: object) -> np.ndarray:
    """A picture's decoded pixels as one whole number each."""
    stored = _whole_numbers(stored, where)
    return stored if stored.ndim == 2 else _one_channel(stored, where)


def _whole_numbers(stored: np.ndarray, where: object, rounding: float = 0.0) -> np.ndarray:
    if stored.dtype.kind != "f":
        return stored.astype(np.uint8 if stored.dtype == bool else stored.dtype.newbyteorder("="), copy=False)
    runs = Runs.of(stored)
    with np.errstate(invalid="ignore"):
        whole = np.rint(runs.values).astype(np.int32)
    if (broken := ~(np.abs(runs.values - whole) <= _FLOAT_ERROR + (rounding if rounding < 0.45 else 0))).any():
        found = ", ".join(f"{value:g}" for value in np.unique(runs.values[broken])[:5])
        raise InputError(
            f"{where} holds values such as {found}, but a mask holds whole numbers. "
            "Threshold it, and resize masks by nearest neighbour only."
        )
    return runs.holding(whole.astype(np.uint8) if whole.min() >= 0 and whole.max() <= 255 else whole).array()


def _without_ringing(values: np.ndarray, where: object) -> np.ndarray:
    """A lossy file's black and white as 0 and 255. Its other values are left for ranges to name."""
    if 0 < values.max() < _RINGING:
        raise InputError(
            f"{where} is in a lossy format such as JPEG, which changes values as close together as its labels "
            f"(0 to {values.max()}). Save the masks again from their source, as PNG."
        )
    if values.dtype != np.uint8:
        return values
    grey = (values >= _RINGING) & (values < 256 - _RINGING)
    rows = grey[:-2] & grey[1:-1] & grey[2:]
    has_grey_area = (rows[:, :-2] & rows[:, 1:-1] & rows[:, 2:]).any()
    has_grey_lines = 10 * np.count_nonzero((values >= 64) & (values < 192)) > np.count_nonzero(values >= 192)
    return values if has_grey_area or has_grey_lines else (values >= 128) * np.uint8(255)


def _one_channel(stored: np.ndarray, where: object) -> np.ndarray:
    colours = stored[..., :3]
    if stored.shape[2] == 4 and not stored[..., 3].all():
        alpha = stored[..., 3]
        colours = colours * (alpha > 0)[..., None]
        if not colours.any():  # Drawn in black on a transparent layer.
            return alpha
    grey = (colours[..., 0] == colours[..., 1]) & (colours[..., 0] == colours[..., 2])
    if grey.all():
        return colours[..., 0]
    if colours.dtype != np.uint8:
        raise InputError(f"{where} has colours of more than 8 bits. Save it as a label map with one channel.")
    return np.where(grey, colours[..., 0], COLOUR + colours @ np.array([1 << 16, 1 << 8, 1], dtype=np.int32))
