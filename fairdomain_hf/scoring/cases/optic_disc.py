"""The vertical cup-to-disc ratio, by which glaucoma is judged."""

import math
from collections.abc import Sequence

import numpy as np


def cup_to_disc_ratio(mask: np.ndarray, class_names: Sequence[str]) -> float | None:
    """The cup's height over that of cup and rim together: NaN without a disc, None if those are not the classes.

    The disc is the largest connected piece of both, and the cup the largest piece within it.
    """
    names = [name.lower() for name in class_names]
    if "cup" not in names or "rim" not in names:
        return None
    cup = mask == names.index("cup")
    disc = cup | (mask == names.index("rim"))
    if not disc.any():
        return math.nan
    disc = _largest_piece(disc)
    return np.count_nonzero(_largest_piece(cup & disc).any(axis=1)) / np.count_nonzero(disc.any(axis=1))


def _largest_piece(mask: np.ndarray) -> np.ndarray:
    rows = mask[mask.any(axis=1)]
    runs = np.count_nonzero(rows[:, 0]) + np.count_nonzero(rows[:, 1:] > rows[:, :-1])
    touching = np.count_nonzero((mask[1:] & mask[:-1]).any(axis=1))
    # Most are plainly one piece: a run in each row, which touches the run above it.
    if not runs or runs == len(rows) == touching + 1:
        return mask
    from scipy.ndimage import label  # slow to import, and tables of scores never need it

    pieces = label(mask, np.ones((3, 3)))[0]
    return pieces == 1 + np.bincount(pieces[mask])[1:].argmax()


def cup_to_disc_error(reference: np.ndarray, prediction: np.ndarray, class_names: Sequence[str]) -> float | None:
    """A missed disc counts as the largest error."""
    true_ratio, ratio = cup_to_disc_ratio(reference, class_names), cup_to_disc_ratio(prediction, class_names)
    if true_ratio is None or ratio is None:
        return None
    return 1.0 if math.isnan(ratio) and not math.isnan(true_ratio) else abs(ratio - true_ratio)
