"""Turn what the `evaluate` modules are given into the table that an audit reads."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from fairdomain_hf.errors import InputError
from fairdomain_hf.images.masks import values_in
from fairdomain_hf.scoring import audit
from fairdomain_hf.scoring.masks import dice_and_iou
from fairdomain_hf.scoring.results import Record
from fairdomain_hf.scoring.summaries import adjust_p_values
from fairdomain_hf.tables.cells import cell_text, label_name

IGNORED_PIXEL = -100  # torch's mark for pixels that take no part in the loss, with which Trainer also pads
_MAX_CLASSES = 256


def to_host(values: Any) -> Any:
    """A tensor as an array, without importing torch."""
    if not hasattr(values, "detach"):
        return values
    values = values.detach().cpu()
    return (values.double() if values.is_floating_point() else values).numpy()


def from_logits(logits: np.ndarray, labels: np.ndarray) -> Any:
    from scipy.ndimage import zoom
    from scipy.special import expit, softmax

    if labels.ndim < 3:
        logits = logits.reshape(len(labels), -1).astype(float)
        return expit(logits) if logits.shape[1] == 1 else softmax(logits, axis=1)
    if logits.ndim == 3:  # already masks, from preprocess_logits_for_metrics
        return logits
    factors = (1, *np.divide(labels.shape[-2:], logits.shape[-2:]))
    enlarged = (zoom(each.astype(np.float32), factors, order=1, mode="nearest", grid_mode=True) for each in logits)
    return [(each[0] > 0 if len(each) == 1 else each.argmax(axis=0)).astype(np.uint8) for each in enlarged]


def reduce_case(row: Record) -> Record:
    prediction, reference = (np.asarray(to_host(row.get(name))) for name in ("predictions", "references"))
    case: Record = {"group": cell_text(to_host(row["groups"])), "patient_id": cell_text(to_host(row.get("patients")))}
    if reference.ndim >= 2:
        return case | {"counts": _pixel_counts(reference, prediction)}
    if reference.ndim == 1 or prediction.ndim > 1:
        raise InputError("A case must be a label with a score or a row of scores, two 2-D masks, or one number.")
    case["scores"] = prediction.ravel().tolist()
    return case | {"label": cell_text(reference.item())} if "references" in row else case


def _pixel_counts(reference: np.ndarray, prediction: np.ndarray) -> dict[int, list[int]]:
    """For each foreground value: the pixels in both masks, in the reference and in the prediction."""
    if reference.shape != prediction.shape or sum(side > 1 for side in reference.shape) > 2:
        raise InputError(
            f"A reference has the shape {reference.shape} and its prediction {prediction.shape}. "
            "Both must be 2-D masks of class indices, of one size."
        )
    if reference.min() == IGNORED_PIXEL:
        reference, prediction = (mask[reference != IGNORED_PIXEL] for mask in (reference, prediction))
    found = sorted({*values_in(reference), *values_in(prediction)})
    if not set(found) <= set(range(_MAX_CLASSES)):
        raise InputError(
            f"Masks must hold class indices from 0, but hold {found[0]} to {found[-1]}. Threshold them first."
        )
    masks = ((value, reference == value, prediction == value) for value in found if value)
    return {
        int(value): [int(np.count_nonzero(each)) for each in (one & other, one, other)] for value, one, other in masks
    }


def audit_cases(
    cases: list[Record],
    metric: str | None = None,
    class_name: object = None,
    class_names: Sequence[str] | None = None,
    higher_is_better: bool | None = None,
    **options: Any,
) -> Record:
    if len({(*case, len(case.get("scores", ()))) for case in cases}) != 1:
        raise InputError("There must be at least one case, and all cases must be of one kind.")
    frame = pd.DataFrame(cases)
    metric = metric.lower() if metric else "dice" if "counts" in frame else "auc" if "label" in frame else "value"
    if "counts" in frame:
        frame = frame.assign(**_overlaps(list(frame["counts"]), metric, class_name, class_names))
    elif "label" in frame:
        frame = _with_score_columns(frame, class_names, options)
    elif len(cases[0]["scores"]) != 1 or metric in ("auc", "calibration_error"):
        raise InputError("Pass references=, with each case's label.")
    else:
        frame = frame.assign(**{metric: [case["scores"][0] for case in cases]})
        options["values"] = [metric]
        if higher_is_better is not None:
            options["higher_is_better" if higher_is_better else "lower_is_better"] = [metric]
    results = audit(frame, ["group"], **options).to_dict(withhold=False)["results"]
    wanted = None if "counts" in frame else label_name(class_name)
    for result in results:
        if (result["metric"], result["class_name"]) == (metric, wanted):
            adjust_p_values([result])  # it is the only test that the caller sees
            return result | {"class_name": None if class_name is None else str(class_name)}
    offered = ", ".join(
        each["metric"] + (f" with class_name={each['class_name']!r}" if each["class_name"] else "") for each in results
    )
    raise InputError(
        f"These cases give no {metric!r}. They give: {offered}. Scores outside 0 to 1 need threshold=, "
        "and per-case numbers are passed without references."
    )


def _with_score_columns(frame: pd.DataFrame, class_names: Sequence[str] | None, options: Record) -> pd.DataFrame:
    scores = np.array(list(frame["scores"]))
    names = [str(name) for name in class_names or range(max(scores.shape[1], 2))]
    if class_names:
        by_index = {str(index): name for index, name in enumerate(names)}
        if not set(map(label_name, frame["label"])) <= set(map(label_name, names)):
            frame = frame.assign(label=[by_index.get(label_name(label) or "", label) for label in frame["label"]])
        if len(names) == 2:
            options.setdefault("positive_label", names[1])
    if scores.shape[1] == 1:
        return frame.assign(score=scores[:, 0])
    if len(names) != scores.shape[1]:
        raise InputError(f"There are {len(names)} class_names, but each case has {scores.shape[1]} scores.")
    return frame.assign(**{f"score:{name}": column for name, column in zip(names, scores.T, strict=True)})


def _overlaps(counts: list[Record], metric: str, class_name: object, class_names: Sequence[str] | None) -> Record:
    if metric not in ("dice", "iou"):
        raise InputError(f"Masks give 'dice' or 'iou', not {metric!r}. For HD95, pass the values of score_masks.")
    found = sorted({value for case in counts for value in case}, key=int) or ["1"]
    if "255" in found and len(found) > 1:
        raise InputError(
            f"The masks hold the values {', '.join(found)}. Code predictions and references alike, "
            f"and mark pixels to ignore with {IGNORED_PIXEL}, not 255."
        )
    indices = {name: str(index) for index, name in enumerate(class_names or ()) if index} or {
        each: each for each in found
    }
    if stray := set(found) - set(indices.values()):
        raise InputError(f"The masks hold the value {min(stray)}, but class_names has no name for it.")
    if class_name is not None and str(class_name) not in indices:
        raise InputError(f"There is no class {class_name!r}. The foreground classes are: {', '.join(indices)}.")
    chosen = list(indices.values()) if class_name is None else [indices[str(class_name)]]
    pixels = np.array([[case.get(index, [0, 0, 0]) for index in chosen] for case in counts])
    scores = np.array([[dice_and_iou(*each)[metric == "iou"] for each in case] for case in pixels.tolist()])
    # A mean over classes is swayed by any empty class, so the verdict rests on the cases that have them all.
    return {metric: scores.mean(axis=1), "reference_pixels": pixels[..., 1].min(axis=1)}
