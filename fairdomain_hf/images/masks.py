"""Read a mask's stored values, and turn them into class indices."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from fairdomain_hf.errors import InputError
from fairdomain_hf.images import medical_files
from fairdomain_hf.images.decoding import PILLOW_FORMATS, decode_file, reading

BACKGROUND = "background"
MAX_CLASSES = 255
# More values than this are far likelier to be a blurred or compressed mask than a label map.
MAX_INFERRED_CLASSES = 32
# A colour is stored as this plus 0xRRGGBB, so that it is never taken for a grey level.
_COLOUR = 1 << 24
_LONGEST_RANGE = 1 << 16
_EXAMPLE = "--mask-values 255=background,128=rim,0=cup"


def read_mask(path: str | os.PathLike[str]) -> np.ndarray:
    """A mask's stored values as whole numbers, upright: a palette's indices, or the level of grey saved as RGB."""
    path = Path(path)
    with reading(path):
        if medical_files.is_nifti(path):
            stored = medical_files.nifti_values(path)
        elif medical_files.is_dicom(path):
            stored = medical_files.dicom_stored(path)
        else:
            stored = decode_file(path, as_labels=True)
    return as_mask(stored, path)


class PaletteWatch:
    """Reads the masks of one set, and refuses those whose palettes were reordered, as optimisers do file by file."""

    def __init__(self) -> None:
        self._first_use: dict[tuple[int, ...], tuple[int, Path]] = {}

    def read_mask(self, path: Path) -> np.ndarray:
        mask = read_mask(path)
        if path.suffix.lower() not in (".png", ".bmp", ".gif", ".tif", ".tiff") or mask.dtype != np.uint8:
            return mask
        with reading(path), Image.open(path, formats=PILLOW_FORMATS) as image:
            palette = image.getpalette() if image.mode == "P" else None
        colours = {index: tuple(palette[3 * index : 3 * index + 3]) for index in values_in(mask)} if palette else {}
        for index, colour in colours.items():
            first_index, first_path = self._first_use.setdefault(colour, (index, path))
            # One palette may give a colour to two classes.
            if palette and first_index != index and tuple(palette[3 * first_index : 3 * first_index + 3]) != colour:
                raise InputError(
                    f"{path} has the colour {colour} at index {index} of its palette, but {first_path} has it at "
                    f"{first_index}. Save the masks with one palette, or as RGB with --mask-values naming the colours."
                )
        return mask


def as_mask(stored: np.ndarray, where: object) -> np.ndarray:
    """Decoded pixels as one whole number each."""
    if stored.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            whole = stored.astype(np.int32)
        if not np.array_equal(whole, stored):
            found = ", ".join(f"{value:g}" for value in np.unique(stored[whole != stored])[:5])
            raise InputError(
                f"{where} holds values such as {found}, but a mask holds whole numbers. "
                "Threshold it, and resize masks by nearest neighbour only."
            )
        stored = whole
    elif stored.dtype.kind == "b":
        stored = stored.astype(np.uint8)
    return stored if stored.ndim == 2 else _one_channel(stored, where)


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
    return np.where(grey, colours[..., 0], _COLOUR + colours @ np.array([1 << 16, 1 << 8, 1], dtype=np.int32))


def values_in(mask: np.ndarray) -> list[int]:
    """The distinct values, sorted. Masks are made of long runs, so only the start of each run is looked at."""
    flat = mask.ravel()
    return np.union1d(flat[:1], flat[1:][flat[1:] != flat[:-1]]).tolist()


def format_values(values: Iterable[int], limit: int = 12) -> str:
    """Stored values as --mask-values spells them."""
    names = [f"#{value - _COLOUR:06x}" if value >> 24 == 1 else str(value) for value in sorted(values)]
    if len(names) > limit:
        return f"{', '.join(names[: limit - 1])}, ..., {names[-1]} ({len(names)} values)"
    return ", ".join(names)


@dataclass(frozen=True)
class MaskCoding:
    """Which stored value means which class. Index 0 is the background."""

    class_names: list[str]
    indices: Mapping[int, int]

    @classmethod
    def parse(cls, text: str) -> "MaskCoding":
        """Read `255=background,128=rim,0=cup`. A value may be a colour (`#ff0000`) or a range (`1..255`)."""
        names: dict[int, str] = {}
        for pair in filter(str.strip, text.split(",")):
            spelled, _, name = (part.strip() for part in pair.partition("="))
            values = _parse_values(spelled)
            if not name or not values or "=" in name:
                raise InputError(f"Cannot read {pair.strip()!r} in --mask-values. Write it like {_EXAMPLE}")
            name = BACKGROUND if name.lower() == BACKGROUND else name
            if repeated := [value for value in values if names.setdefault(value, name) != name]:
                raise InputError(f"--mask-values gives {format_values(repeated)} to two classes. Give each to one.")
        if BACKGROUND not in names.values() and names.setdefault(0, BACKGROUND) != BACKGROUND:
            raise InputError(f"--mask-values {text} does not say which value is the background. Write {_EXAMPLE}")
        if sorted(names) == list(range(len(names))):  # A label map keeps its numbers, in whatever order it is typed.
            names = dict(sorted(names.items()))
        class_names = list(dict.fromkeys([BACKGROUND, *names.values()]))
        if not 2 <= len(class_names) <= MAX_CLASSES:
            raise InputError(f"--mask-values must name from 1 to {MAX_CLASSES - 1} classes besides the background.")
        return cls(class_names, {value: class_names.index(name) for value, name in names.items()})

    @classmethod
    def infer(cls, values: Iterable[int], where: object = "The masks") -> "MaskCoding":
        """The coding of a whole set of masks, if its values allow only one: 0/1/2..., 0/255 or 0/-1/-2."""
        found = {int(value) for value in values}
        if found <= {0, 1}:
            order = [0, 1]
        elif found <= {0, 255}:
            order = [0, 255]
        elif found <= {0, -1, -2}:
            order = list(range(0, min(found) - 1, -1))
        elif found == set(range(len(found))) and len(found) <= MAX_INFERRED_CLASSES:
            order = sorted(found)
        else:
            raise InputError(
                f"{where} hold the values {format_values(found)}, and it is not clear which class each one is. "
                f"Name them all, as in {_EXAMPLE}. A range such as 128..255=lung covers blurred or JPEG masks."
            )
        class_names = [BACKGROUND, *(f"class_{index}" for index in range(1, len(order)))]
        return cls(class_names, {value: index for index, value in enumerate(order)})

    def check(self, values: Iterable[int], where: object) -> None:
        """Refuse values that belong to no class."""
        found = set(values)
        if stray := found - self.indices.keys():
            raise InputError(
                f"{where} holds the values {format_values(found)}, but no class is given for {format_values(stray)} "
                f"(known: {format_values(self.indices)}). Correct the mask, or name every value with --mask-values."
            )

    def to_indices(self, array: np.ndarray, where: object = "The mask") -> np.ndarray:
        found = values_in(array)
        self.check(found, where)
        indices = np.zeros(array.shape, dtype=np.uint8)
        for value in found:
            if self.indices[value]:
                indices[array == value] = self.indices[value]
        return indices


def _parse_values(spelled: str) -> range:
    if re.fullmatch(r"#[0-9a-fA-F]{6}", spelled):
        red, green, blue = bytes.fromhex(spelled[1:])
        value = red if red == green == blue else _COLOUR + int(spelled[1:], 16)
        return range(value, value + 1)
    if match := re.fullmatch(r"(-?\d{1,9})(?:\s*\.\.\s*(-?\d{1,9}))?", spelled):
        values = range(int(match[1]), int(match[2] or match[1]) + 1)
        if len(values) <= _LONGEST_RANGE:
            return values
    return range(0)
