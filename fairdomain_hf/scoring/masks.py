"""One case's segmentation scores, taken on the reference mask's grid."""

import math
from collections.abc import Sequence

import numpy as np

from fairdomain_hf.errors import InputError

Spacing = Sequence[float] | None


def score_masks(
    reference: np.ndarray,
    prediction: np.ndarray,
    class_names: Sequence[str],
    spacing: Spacing = None,
    *,
    distances: bool = True,
) -> dict[str, float]:
    """A case's columns for `cases.csv`, from two arrays of class indices. `class_names[0]` is the background.

    `spacing` is the millimetres between rows and between columns. `distances=False` gives Dice and IoU alone.
    """
    reference, prediction = np.asarray(reference), np.asarray(prediction)
    if reference.ndim != 2 or reference.shape != prediction.shape:
        raise InputError(
            f"The reference has the shape {reference.shape} and the prediction {prediction.shape}. "
            "Both must be 2-D and on the reference's grid: resize the prediction by nearest neighbour."
        )
    for mask in (reference, prediction):
        if mask.min() < 0 or mask.max() >= len(class_names) or (mask.dtype.kind == "f" and (mask % 1).any()):
            raise InputError(
                f"A mask holds values from {mask.min()} to {mask.max()}, "
                f"but the class indices are the whole numbers from 0 to {len(class_names) - 1}."
            )
    scores: dict[str, float] = {}
    for index, name in enumerate(class_names[1:], 1):
        truth, guess = reference == index, prediction == index
        pixels = int(np.count_nonzero(truth))
        shared, predicted = int(np.count_nonzero(truth & guess)), int(np.count_nonzero(guess))
        scores[f"dice:{name}"], scores[f"iou:{name}"] = dice_and_iou(shared, pixels, predicted)
        if distances:
            scores[f"hd95:{name}"] = hd95(truth, guess, spacing)
        scores[f"reference_pixels:{name}"] = pixels
    if distances:
        scores |= _cup_to_disc_error(reference, prediction, class_names)
    scores["mask_height"], scores["mask_width"] = reference.shape
    if spacing is not None:
        scores["mask_row_mm"], scores["mask_column_mm"] = map(float, spacing)
    return scores


def dice_and_iou(shared: int, in_reference: int, in_prediction: int) -> tuple[float, float]:
    """Both scores from three pixel counts. Two empty masks agree perfectly."""
    total = in_reference + in_prediction
    return (2 * shared / total, shared / (total - shared)) if total else (1.0, 1.0)


def hd95(reference: np.ndarray, prediction: np.ndarray, spacing: Spacing = None) -> float:
    """The larger of the two directed 95th percentiles of border distance. A miss costs the image's diagonal."""
    from scipy.spatial import KDTree  # slow to import, and tables of scores never need it

    step = np.asarray((1.0, 1.0) if spacing is None else spacing, dtype=float)
    if not reference.any() or not prediction.any():
        return float(np.hypot(*(step * reference.shape))) if reference.any() or prediction.any() else 0.0
    first, second = _border(reference) * step, _border(prediction) * step
    return max(float(np.percentile(KDTree(to).query(start)[0], 95)) for start, to in ((first, second), (second, first)))


def cup_to_disc_ratio(mask: np.ndarray, class_names: Sequence[str]) -> float | None:
    """The cup's height over that of cup and rim together: NaN without a disc, None if those are not the classes."""
    names = [name.lower() for name in class_names]
    if "cup" not in names or "rim" not in names:
        return None
    cup_rows = (mask == names.index("cup")).any(axis=1)
    disc = _extent(cup_rows | (mask == names.index("rim")).any(axis=1))
    cup = _extent(cup_rows)
    return (cup.stop - cup.start) / (disc.stop - disc.start) if disc.stop else math.nan


def _cup_to_disc_error(reference: np.ndarray, prediction: np.ndarray, class_names: Sequence[str]) -> dict[str, float]:
    true_ratio, ratio = cup_to_disc_ratio(reference, class_names), cup_to_disc_ratio(prediction, class_names)
    if true_ratio is None or ratio is None:
        return {}
    missed = math.isnan(ratio) and not math.isnan(true_ratio)
    return {"cdr_error": 1.0 if missed else abs(ratio - true_ratio)}


def _extent(filled: np.ndarray | np.bool_) -> slice:
    positions = np.flatnonzero(filled)
    return slice(int(positions[0]), int(positions[-1]) + 1) if len(positions) else slice(0, 0)


def _border(mask: np.ndarray) -> np.ndarray:
    """Coordinates of the pixels with a neighbour outside the mask, above, below or beside them."""
    rows, columns = _extent(mask.any(axis=1)), _extent(mask.any(axis=0))
    box = np.pad(mask[rows, columns], 1)
    inner = box[:-2, 1:-1] & box[2:, 1:-1] & box[1:-1, :-2] & box[1:-1, 2:]
    return np.argwhere(box[1:-1, 1:-1] & ~inner) + np.array([rows.start, columns.start])
