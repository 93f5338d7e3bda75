"""The worst segmentations, with outlines. They show patients, so they get a file of their own."""

import base64
import io
from bisect import insort
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from statistics import fmean

import numpy as np
from PIL import Image

from fairdomain_hf.images import OUTLINE_COLOURS, draw_outlines, read_image
from fairdomain_hf.reports.page import templates

GALLERY_FILE = "worst_cases.html"
_SIDE = 384


@dataclass(frozen=True)
class _Case:
    dice: float
    name: str
    caption: str
    reference: str
    prediction: str


class WorstCases:
    """Keeps small pictures of the `keep` cases with the lowest mean Dice, however many are added."""

    def __init__(self, class_names: Sequence[str], keep: int = 12) -> None:
        self.class_names, self.keep = list(class_names), keep
        self._cases: list[_Case] = []

    def add(
        self,
        name: str,
        image: np.ndarray | Path | None,
        reference: np.ndarray,
        prediction: np.ndarray,
        scores: Mapping[str, float],
    ) -> None:
        """`scores` comes from `score_masks`. An image given as a path is read only if the case is kept."""
        by_class = {each: scores[f"dice:{each}"] for each in self.class_names[1:]}
        dice = fmean(by_class.values())
        if sum(case.dice <= dice for case in self._cases) >= self.keep:
            return
        picture = Image.fromarray(np.zeros(reference.shape, dtype=np.uint8) if image is None else read_image(image))
        picture = picture.resize([max(round(side * _SIDE / max(picture.size)), 1) for side in picture.size])
        outlined = [_encoded(draw_outlines(picture, mask, width=2)) for mask in (reference, prediction)]
        caption = "Dice: " + ", ".join(f"{each} {value:.3f}" for each, value in by_class.items())
        insort(self._cases, _Case(dice, str(name), caption, *outlined), key=lambda case: case.dice)
        del self._cases[self.keep :]

    def save(self, folder: str | Path) -> Path:
        path = Path(folder) / GALLERY_FILE
        path.parent.mkdir(parents=True, exist_ok=True)
        legend = zip(self.class_names[1:], cycle(OUTLINE_COLOURS))
        path.touch(mode=0o600)
        path.write_text(templates().get_template("gallery.html").render(cases=self._cases, legend=legend), "utf-8")
        return path


def _encoded(pixels: np.ndarray) -> str:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", compress_level=3)
    return base64.b64encode(file.getvalue()).decode()
