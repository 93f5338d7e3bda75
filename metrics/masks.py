"""Masks and volumes for the `evaluate` modules: scored when they are added, and put in a table when all are in."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from fairdomain_hf.errors import InputError
from fairdomain_hf.images.runs import values_in
from fairdomain_hf.scoring.cases.masks import score_masks
from fairdomain_hf.scoring.metrics import mask_metrics, structure_metrics
from fairdomain_hf.scoring.stats.results import Record
from fairdomain_hf.tasks import IGNORE

IGNORED_PIXEL = -100  # torch's mark for pixels that take no part in the loss, with which Trainer also pads
_ABSENT = "absent"


def needs_distances(metric: str) -> bool:
    return metric in structure_metrics() and not mask_metrics()[metric].is_overlap


def reduce_masks(
    reference: np.ndarray, prediction: np.ndarray, spacing: Any, distances: bool, nsd_tolerance: float | None
) -> Record:
    """The values that each mask holds, and the scores of each value as a class."""
    reference, prediction = (_without_channel(mask) for mask in (reference, prediction))
    if reference.shape != prediction.shape or reference.ndim > 3 or not reference.size:
        raise InputError(
            f"A reference has the shape {reference.shape} and its prediction {prediction.shape}. "
            "Both must be 2-D or 3-D masks of class indices, of one size."
        )
    if (ignored := reference == IGNORED_PIXEL).any():
        reference, prediction = np.where(ignored, 0, reference), np.where(ignored, 0, prediction)
    in_reference, in_prediction = _values(reference), _values(prediction)
    found = in_reference | in_prediction
    if found == {IGNORE}:  # black and white
        names, reference, prediction = ["0", str(IGNORE)], reference > 0, prediction > 0
    elif IGNORE in in_prediction:
        raise _coded_differently(found)
    else:
        names = [str(index) for index in range(max(found - {IGNORE}, default=0) + 1)]
    steps = None if spacing is None else np.broadcast_to(spacing, np.shape(spacing) or reference.ndim).tolist()
    scores = score_masks(reference, prediction, names, steps, distances=distances, nsd_tolerance=nsd_tolerance)
    # Other cases may have classes that this one lacks. They score as two empty masks do.
    empty = np.zeros((1,) * reference.ndim, dtype=np.uint8)
    absent = score_masks(empty, empty, ["0", _ABSENT], steps, distances=distances, nsd_tolerance=nsd_tolerance)
    return {"values": [list(in_reference), list(in_prediction)], "measured": distances, "mask_scores": absent | scores}


def _without_channel(mask: np.ndarray) -> np.ndarray:
    while mask.ndim > 2 and 1 in mask.shape:
        mask = mask.squeeze(mask.shape.index(1))
    return mask


def _values(mask: np.ndarray) -> set[int]:
    found = values_in(mask)
    if not np.isin(found, range(IGNORE + 1)).all():
        raise InputError(
            f"Masks must hold class indices from 0, but hold {found[0]:g} to {found[-1]:g}. Threshold them first."
        )
    return set(map(int, found)) - {0}


def _coded_differently(found: set[int]) -> InputError:
    return InputError(
        f"The masks hold the values {', '.join(map(str, sorted(found)))}. Code predictions and references alike, "
        f"and mark pixels to ignore with {IGNORED_PIXEL}."
    )


def mask_columns(cases: list[Record], metric: str, class_name: object, class_names: Sequence[str]) -> pd.DataFrame:
    """Each case's score for one class, or its mean over the foreground classes. NaN for a volume that has none."""
    if metric not in structure_metrics():
        raise InputError(f"Masks give {', '.join(structure_metrics())}, and not {metric!r}.")
    if needs_distances(metric) and not all(case["measured"] for case in cases):
        raise InputError(f"{metric} is measured when masks are added. Pass spacing= to add_batch, 1 for pixels.")
    in_references, in_predictions = ({value for case in cases for value in case["values"][side]} for side in (0, 1))
    if IGNORE not in in_predictions and len(in_references) > 1:
        in_references.discard(IGNORE)
    found = in_references | in_predictions or {1}
    if IGNORE in found and len(found) > 1:
        raise _coded_differently(found)
    indices = {name: index for index, name in enumerate(class_names) if index} or {str(i): i for i in sorted(found)}
    if stray := found - set(indices.values()):
        raise InputError(f"The masks hold the value {min(stray)}, but class_names has no name for it.")
    if class_name is not None and str(class_name) not in indices:
        raise InputError(f"There is no class {class_name!r}. The foreground classes are: {', '.join(indices)}.")
    chosen = list(indices.values()) if class_name is None else [indices[str(class_name)]]
    return pd.DataFrame([_row(case["mask_scores"], metric, chosen) for case in cases])


def _row(scores: dict[str, float], metric: str, chosen: list[int]) -> dict[str, float]:
    if f"{metric}:{_ABSENT}" not in scores:
        raise InputError(
            f"2-D masks give no {metric}." + (" Pass nsd_tolerance= with them." if metric == "nsd" else "")
        )
    classes = [index if f"{metric}:{index}" in scores else _ABSENT for index in chosen]
    classes = [name for name in classes if not np.isnan(scores[f"{metric}:{name}"])]
    row = {
        metric: float(np.mean([scores[f"{metric}:{name}"] for name in classes])) if classes else np.nan,
        # A mean over classes is swayed by any empty class, so the verdict rests on the cases that have them all.
        "reference_pixels": min((scores[f"reference_pixels:{name}"] for name in classes), default=0),
    }
    if needs_distances(metric):  # its unit follows from these
        row |= {name: value for name, value in scores.items() if name.startswith("mask_") or name == "nsd_tolerance"}
    return row
