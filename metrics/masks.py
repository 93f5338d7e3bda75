"""Masks and volumes for the `evaluate` modules: reduced to a few numbers when added, and scored when all are in."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from fairdomain_hf.errors import InputError
from fairdomain_hf.images import IGNORE
from fairdomain_hf.images.runs import shared_runs
from fairdomain_hf.scoring.cases.masks import dice_and_iou, score_masks
from fairdomain_hf.scoring.stats.results import Record

IGNORED_PIXEL = -100  # torch's mark for pixels that take no part in the loss, with which Trainer also pads
# What each gives for a class that is in neither of two 2-D masks.
OVERLAPS = {"dice": 1.0, "iou": 1.0}
DISTANCES = {"hd95": 0.0, "nsd": 1.0, "volume_error": 0.0}
_VALUES = IGNORE + 1


def reduce_masks(reference: np.ndarray, prediction: np.ndarray, measuring: Record | None) -> Record:
    """How many pixels have each pair of values and, with `measuring` (spacing and tolerance), the distances."""
    reference, prediction = (_without_channel(mask) for mask in (reference, prediction))
    if reference.shape != prediction.shape or reference.ndim > 3 or not reference.size:
        raise InputError(
            f"A reference has the shape {reference.shape} and its prediction {prediction.shape}. "
            "Both must be 2-D or 3-D masks of class indices, of one size."
        )
    starts, lengths = shared_runs(reference.ravel(), prediction.ravel())
    truth, guess = (mask.ravel()[starts].astype(float) for mask in (reference, prediction))
    scored = truth != IGNORED_PIXEL
    found = np.union1d(truth[scored], guess[scored])
    if not np.isin(found, range(_VALUES)).all():
        raise InputError(
            f"Masks must hold class indices from 0, but hold {found[0]:g} to {found[-1]:g}. Threshold them first."
        )
    counts = np.bincount((truth * _VALUES + guess)[scored].astype(int), lengths[scored])
    pairs = [[*divmod(int(pair), _VALUES), int(counts[pair])] for pair in np.flatnonzero(counts)]
    case = {"pairs": pairs, "is_volume": reference.ndim == 3}
    return case if measuring is None else case | {"distances": _distances(reference, prediction, found, measuring)}


def _without_channel(mask: np.ndarray) -> np.ndarray:
    while mask.ndim > 2 and 1 in mask.shape:
        mask = mask.squeeze(mask.shape.index(1))
    return mask


def _distances(reference: np.ndarray, prediction: np.ndarray, found: np.ndarray, measuring: Record) -> Record:
    ignored = reference == IGNORED_PIXEL
    if set(found) <= {0, IGNORE}:  # black and white
        names, reference, prediction = ["0", str(IGNORE)], reference > 0, prediction > 0
    else:
        names = [str(index) for index in range(int(found[found < IGNORE].max()) + 1)]
    reference, prediction = np.where(ignored, np.uint8(IGNORE), reference), np.where(ignored, 0, prediction)
    spacing = measuring.get("spacing")
    steps = None if spacing is None else np.broadcast_to(spacing, np.shape(spacing) or reference.ndim).tolist()
    return score_masks(reference, prediction, names, steps, nsd_tolerance=measuring.get("nsd_tolerance"))


def mask_columns(cases: list[Record], metric: str, class_name: object, class_names: Sequence[str]) -> pd.DataFrame:
    """Each case's score for one class, or its mean over the foreground classes. NaN for a volume that has none."""
    if metric not in OVERLAPS | DISTANCES:
        raise InputError(f"Masks give {', '.join(OVERLAPS | DISTANCES)}, and not {metric!r}.")
    if metric in DISTANCES and not all("distances" in case for case in cases):
        raise InputError(f"{metric} is measured when masks are added. Pass spacing= to add_batch, 1 for pixels.")
    in_references, in_predictions = ({pair[side] for case in cases for pair in case["pairs"]} - {0} for side in (0, 1))
    ignoring = IGNORE not in in_predictions and len(in_references) > 1
    found = sorted((in_references | in_predictions) - ({IGNORE} if ignoring else set())) or [1]
    if IGNORE in found and len(found) > 1:
        raise InputError(
            f"The masks hold the values {', '.join(map(str, found))}. Code predictions and references alike, "
            f"and mark pixels to ignore with {IGNORED_PIXEL}."
        )
    indices = {name: index for index, name in enumerate(class_names) if index} or {str(each): each for each in found}
    if stray := set(found) - set(indices.values()):
        raise InputError(f"The masks hold the value {min(stray)}, but class_names has no name for it.")
    if class_name is not None and str(class_name) not in indices:
        raise InputError(f"There is no class {class_name!r}. The foreground classes are: {', '.join(indices)}.")
    chosen = list(indices.values()) if class_name is None else [indices[str(class_name)]]
    return pd.DataFrame([_score(case, metric, chosen, ignoring) for case in cases])


def _score(case: Record, metric: str, chosen: list[int], ignoring: bool) -> dict[str, Any]:
    shared, truth, guess = Counter[int](), Counter[int](), Counter[int]()
    for one, other, count in case["pairs"]:
        if not (ignoring and one == IGNORE):
            truth[one] += count
            guess[other] += count
            shared[one] += count * (one == other)
    measured = case.get("distances", {}) if metric in DISTANCES else {}
    present = [index for index in chosen if truth[index] or guess[index] or not case["is_volume"]]
    scores = []
    for index in present:
        if not truth[index] and not guess[index]:
            scores.append((OVERLAPS | DISTANCES)[metric])
        elif metric in OVERLAPS:
            scores.append(dice_and_iou(shared[index], truth[index], guess[index])[metric == "iou"])
        elif f"{metric}:{index}" in measured:
            scores.append(measured[f"{metric}:{index}"])
        else:
            raise InputError(f"2-D masks give no {metric}." + " Pass nsd_tolerance= with them." * (metric == "nsd"))
    facts = {name: value for name, value in measured.items() if name.startswith("mask_") or name == "nsd_tolerance"}
    # A mean over classes is swayed by any empty class, so the verdict rests on the cases that have them all.
    least = min((truth[index] for index in present), default=0)
    return {metric: np.mean(scores) if scores else np.nan, "reference_pixels": least, **facts}
