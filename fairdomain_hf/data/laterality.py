"""Tell whether text or masks know left from right, in which case a mirrored image would contradict them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import combinations

import numpy as np

from fairdomain_hf.images.runs import values_in

_SIDE_WORDS = re.compile(
    r"\b(left|right|(left|right)(most|wards?|sided|lung|eye|kidney)|lt|rt|[lr][uml]l|[lr][ul]z|sinist\w+|dext(er|ra))\b",
    re.IGNORECASE,
)
# Only as capitals: eyes (OD, OS, LE, RE), and heart chambers.
_SIDE_CAPITALS = re.compile(r"\b(OD|OS|LE|RE|[LR][VA])\b")
_SIDE_LETTER = re.compile(r"(?<![/'\u2019])\b[lr]\b(?![/'\u2019])", re.IGNORECASE)
_USUALLY = 0.9  # the share of masks in which a side must hold to be a rule
_FEWEST_MASKS = 5
_OFF_CENTRE = 1.5  # standard deviations of a class's own width; a disc that touches the middle is 2 away


def names_a_side(texts: Iterable[str]) -> bool:
    """Whether any class name or prompt names a side: `left lung`, `lung_R`, `RightKidney`, `RLL opacity`, `OD`."""
    for text in filter(None, texts):
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|[_\d]", " ", text)
        if _SIDE_WORDS.search(words) or _SIDE_CAPITALS.search(words) or _SIDE_LETTER.search(words):
            return True
    return False


def swapped_by_mirroring(masks: Iterable[np.ndarray], class_names: Sequence[str], axis: int = 1) -> str | None:
    """Why mirroring would teach a model the wrong classes, or None if it would not.

    That is so if one class keeps to one side of another, as the lungs do, or keeps to one side of the image, since
    its twin may then be in the background. A cup inside its rim, or a lesion that lies anywhere, has no side.

    Args:
        masks: training masks of class indices.
        class_names: their names, background first.
        axis: 1 for mirroring left and right, 0 for top and bottom.
    """
    places: dict[int, dict[int, tuple[float, float]]] = defaultdict(dict)  # by class and mask: centre and spread
    for number, mask in enumerate(map(np.asarray, masks)):
        positions = (np.arange(mask.shape[axis]) + 0.5) / mask.shape[axis] - 0.5
        for index in (value for value in values_in(mask) if 0 < value < len(class_names)):
            weights = np.count_nonzero(mask == index, axis=1 - axis)
            centre = np.average(positions, weights=weights)
            places[index][number] = centre, np.sqrt(np.average((positions - centre) ** 2, weights=weights))
    fewest = min(_FEWEST_MASKS, max(map(len, places.values()), default=0))

    def keeps_a_side(offsets: np.ndarray, least: np.ndarray) -> bool:
        return len(offsets) >= fewest and max(sum(offsets > least), sum(offsets < -least)) >= _USUALLY * len(offsets)

    for one, other in combinations(sorted(places), 2):
        if both := sorted(places[one].keys() & places[other].keys()):
            first, second = (np.array([places[index][number] for number in both]) for index in (one, other))
            if keeps_a_side(first[:, 0] - second[:, 0], (first[:, 1] + second[:, 1]) / 2):
                return f"{class_names[one]} and {class_names[other]} would change places"
    for index in sorted(places):
        centres, spreads = np.array(list(places[index].values())).T
        if keeps_a_side(centres, _OFF_CENTRE * spreads):
            return f"{class_names[index]} keeps to one side of the image"
    return None
