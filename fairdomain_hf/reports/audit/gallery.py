"""The worst segmentations with outlines, and each look's cases. They show patients, so they get a file of their own."""

import base64
import io
import math
from bisect import insort
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from PIL import Image

from fairdomain_hf.colours import Colour, outline_colour
from fairdomain_hf.errors import InputError
from fairdomain_hf.files import write_file
from fairdomain_hf.images import (
    DEFAULT_SCALING,
    IGNORE,
    draw_outlines,
    is_volume,
    read_geometry,
    read_image,
    read_volume,
)
from fairdomain_hf.images.input_rule import FORMAT_2_SCALING
from fairdomain_hf.images.runs import values_in
from fairdomain_hf.reports.audit.looks import Look
from fairdomain_hf.reports.pages import render
from fairdomain_hf.scoring.cases.mask_files import ScoredPair
from fairdomain_hf.tables.looks import LOOK

GALLERY_FILE = "worst_cases.html"
_SIDE, _THUMBNAIL_SIDE = 384, 256
_OUTLINED_PER_LOOK = 2
_CLASSES_IN_CAPTION = 6


@dataclass(frozen=True)
class _Case:
    dice: float
    name: str
    groups: Mapping[str, str]
    caption: str
    legend: list[tuple[str, Colour]]
    image: np.ndarray | Path | None
    slice_index: int | None
    masks: list[np.ndarray]

    def pictures(self) -> list[str]:
        pixels, size = self.image if isinstance(self.image, np.ndarray) else None, self.masks[0].shape[::-1]
        if isinstance(path := self.image, Path):
            with suppress(InputError):  # A damaged image is no reason to lose the audit.
                pixels = _shown(path, self.slice_index)
        picture = Image.new("L", size) if pixels is None else Image.fromarray(pixels).resize(size)
        return [_encoded(draw_outlines(picture, mask, width=2)) for mask in self.masks]


def _shown(image: Any, slice_index: int | None = None) -> np.ndarray:
    """No score depends on these greys, so CT without a window is scaled by its own values."""

    def read(scaling: str) -> np.ndarray:
        return read_image(image, scaling) if slice_index is None else read_volume(image, scaling)[slice_index]

    with suppress(InputError):
        return read(DEFAULT_SCALING)
    return read(FORMAT_2_SCALING)


def _thumbnail(path: Path) -> str | None:
    """Of a volume, the middle slice."""
    with suppress(InputError):
        picture = Image.fromarray(_shown(path, read_geometry(path).shape[0] // 2 if is_volume(path) else None))
        picture.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
        return _encoded(np.asarray(picture), "JPEG")
    return None


class WorstCases:
    """Keeps small pictures of the cases with the lowest mean Dice, however many are added. It is false while empty.

    Args:
        keep: How many cases to show.

    Example:
        `gallery = WorstCases()`, `result = audit("masks.csv", on_case=gallery.add)`, `save_audit(result, "a", gallery)`
    """

    def __init__(self, keep: int = 12) -> None:
        self.keep = keep
        self._cases: list[_Case] = []
        self._by_look: dict[str, list[_Case]] = {}

    def __len__(self) -> int:
        return len(self._cases)

    def add(self, pair: ScoredPair) -> None:
        """An image that is given as a path is read only if its case is still kept at the end."""
        dices = {name: dice for name in pair.class_names[1:] if not math.isnan(dice := pair.scores[f"dice:{name}"])}
        if not dices:
            return
        rankings, mean = [(self._cases, self.keep)], fmean(dices.values())
        if LOOK in pair.groups:
            rankings.append((self._by_look.setdefault(pair.groups[LOOK], []), _OUTLINED_PER_LOOK))
        if all(sum(case.dice <= mean for case in kept) >= most for kept, most in rankings):
            return
        shown = sorted(dices, key=dices.__getitem__)[:_CLASSES_IN_CAPTION]
        caption = "Lowest Dice: " if len(shown) < len(dices) else "Dice: "
        caption += ", ".join(f"{name} {dice:.3f}" for name, dice in dices.items() if name in shown)
        image, masks, index = pair.image, [pair.reference, pair.prediction], None
        if pair.reference.ndim == 3:
            index = _worst_slice(*masks)
            caption += f". Worst slice: {index + 1} of {len(pair.reference)}"
            image, masks = image[index] if isinstance(image, np.ndarray) else image, [mask[index] for mask in masks]
        height, width = masks[0].shape
        sides = width * pair.scores.get("mask_column_mm", 1), height * pair.scores.get("mask_row_mm", 1)
        size = [max(round(side * _SIDE / max(sides)), 1) for side in sides]
        masks = [
            np.array(Image.fromarray(mask.astype(np.uint8)).resize(size, Image.Resampling.NEAREST)) for mask in masks
        ]
        if image is not None and not isinstance(image, Path):
            image = np.array(Image.fromarray(_shown(image)).resize(size))
        drawn = sorted({*values_in(masks[0]), *values_in(masks[1])} - {0, IGNORE})
        legend = [(pair.class_names[each], outline_colour(each)) for each in drawn]
        case = _Case(mean, str(pair.name), pair.groups, caption, legend, image, index, masks)
        for kept, most in rankings:
            insort(kept, case, key=lambda each: each.dice)
            del kept[most:]

    def save(self, folder: str | Path, looks: Sequence[Look] = ()) -> Path:
        path = Path(folder) / GALLERY_FILE
        page = render("audit/gallery.html", cases=self._cases, looks=looks, by_look=self._by_look, thumbnail=_thumbnail)
        write_file(path, page, private=True)
        return path


def _worst_slice(reference: np.ndarray, prediction: np.ndarray) -> int:
    """The slice with the most wrong voxels and, among equals, the most of the structures."""
    counts = [
        (np.count_nonzero((truth != guess) & (truth != IGNORE)), np.count_nonzero(truth))
        for truth, guess in zip(reference, prediction, strict=True)
    ]
    return counts.index(max(counts))


def _encoded(pixels: np.ndarray, kind: str = "PNG") -> str:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind, compress_level=1, quality=90)
    return base64.b64encode(file.getvalue()).decode()
