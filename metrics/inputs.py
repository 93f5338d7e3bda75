"""Turn what the `evaluate` modules are given into the table that an audit reads."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fairdomain_hf.errors import InputError
from fairdomain_hf.metrics.masks import IGNORED_PIXEL, mask_columns, reduce_masks
from fairdomain_hf.scoring.audit.command import audit
from fairdomain_hf.scoring.metrics import METRICS, class_metrics
from fairdomain_hf.scoring.stats.intervals import ALPHA
from fairdomain_hf.scoring.stats.results import Record
from fairdomain_hf.scoring.stats.summaries import adjust_p_values, mean_of_all
from fairdomain_hf.tables.cells import cell_text
from fairdomain_hf.tables.flags import INTERSECTION, parse_bins
from fairdomain_hf.tables.groups import age_in_years, edges_of, is_age
from fairdomain_hf.tables.labels import SEPARATOR, is_multi_label, label_column, label_name, score_column
from fairdomain_hf.tasks import CLASSIFICATION, IGNORE, SEGMENTATION, positive_class

GROUP = "group"
UNNAMED = "value"


def to_host(values: Any) -> Any:
    """A tensor as an array, without importing torch."""
    if not hasattr(values, "detach"):
        return values
    values = values.detach().cpu()
    return (values.double() if values.is_floating_point() else values).numpy()


def by_case(name: str, values: Any) -> Any:
    """An argument as one item for each case. A frame would give its column names instead."""
    values = pd.DataFrame(values) if isinstance(values, Mapping) else to_host(values)
    if not isinstance(values, pd.DataFrame):
        return values
    return values.to_dict("records") if name == "groups" else values.to_numpy()


def from_logits(logits: np.ndarray, labels: np.ndarray) -> Any:
    from scipy.ndimage import zoom
    from scipy.special import expit, softmax

    if labels.ndim < 3:
        logits = logits.reshape(len(labels), -1).astype(float)
        return expit(logits) if logits.shape[1] == 1 or labels.shape == logits.shape else softmax(logits, axis=1)
    sides = labels.shape[2:] if labels.shape[1] == 1 and labels.ndim > 3 else labels.shape[1:]
    if logits.ndim == len(sides) + 1:  # already masks, from preprocess_logits_for_metrics
        return logits
    factors = (1, *np.divide(sides, logits.shape[2:]))
    enlarged = (zoom(each.astype(np.float32), factors, order=1, mode="nearest", grid_mode=True) for each in logits)
    return [(each[0] > 0 if len(each) == 1 else each.argmax(axis=0)).astype(np.uint8) for each in enlarged]


def reduce_case(row: Record, distances: bool, nsd_tolerance: float | None) -> Record:
    prediction, reference = (np.asarray(to_host(row.get(name))) for name in ("predictions", "references"))
    groups = row["groups"] if isinstance(row["groups"], Mapping) else dict(enumerate(_cells(row["groups"])))
    case: Record = {
        "groups": {str(name).lower(): cell_text(value) for name, value in groups.items()},
        "patient_id": "/".join(_cells(row.get("patients"))),
    }
    if reference.ndim >= 2:
        return case | reduce_masks(reference, prediction, row.get("spacing"), distances, nsd_tolerance)
    if prediction.ndim > 1:
        raise InputError("A case must be labels with a score or a row of scores, two masks, or one number.")
    case["scores"] = prediction.ravel().tolist()
    if "references" not in row:
        return case
    labels = _cells(reference)
    are_names = reference.ndim == 1 and (reference.dtype.kind == "U" or not labels)
    if are_names and prediction.size > 1:  # of its findings
        return case | {"label": SEPARATOR.join(labels or ["none"]) + SEPARATOR}
    if len(labels) not in (1, prediction.size):
        raise InputError(
            f"A case has {len(labels)} labels but {prediction.size} scores. Give each finding one of each."
        )
    return case | ({"label": labels[0]} if len(labels) == 1 else {"findings": labels})


def _cells(value: Any) -> list[str]:
    return [cell_text(cell) for cell in np.asarray(to_host(value), dtype=object).ravel().tolist()]


def audit_cases(
    cases: list[Record],
    metric: str | None = None,
    class_name: object = None,
    class_names: Sequence[str] | None = None,
    higher_is_better: bool | None = None,
    **options: Any,
) -> Record:
    kinds = {(*case, *case["groups"], len(case.get("scores", ()))) for case in cases}
    if len(set(map(frozenset, kinds))) != 1:
        raise InputError("There must be at least one case, and all cases must be of one kind.")
    first, names = cases[0], [] if class_names is None else [str(name) for name in class_names]
    labelled, masks = "label" in first or "findings" in first, "mask_scores" in first
    metric = (
        metric.lower() if metric else SEGMENTATION.metric if masks else CLASSIFICATION.metric if labelled else UNNAMED
    )
    if masks:
        frame = mask_columns(cases, metric, class_name, names)
    elif labelled:
        frame = _label_columns(cases, names, options)
    elif len(first["scores"]) != 1 or (metric in class_metrics() and not class_metrics()[metric].of_cases):
        raise InputError("Pass references=, with each case's label.")
    else:
        frame = pd.DataFrame({metric: [case["scores"][0] for case in cases]})
        options["values"] = [metric]
        options["higher_is_better" if _is_higher_better(metric, higher_is_better) else "lower_is_better"] = [metric]
    groups = _group_columns(cases, options)
    frame = frame.assign(patient_id=[case["patient_id"] for case in cases], **groups)
    frame = frame.dropna(subset=metric) if masks else frame
    results = audit(frame, [INTERSECTION.join(groups)], **options).to_dict(withhold=False)["results"]
    matching = [result | {"attribute": GROUP} for result in results if result["metric"] == metric]
    wanted = None if masks else label_name(class_name)
    if chosen := [result for result in matching if result["class_name"] == wanted]:
        adjust_p_values(chosen[:1])  # it is the only test that the caller sees
        return chosen[0] | {"class_name": None if class_name is None else str(class_name)}
    if matching and wanted is None and is_multi_label(frame):
        return _over_findings(matching)
    offered = ", ".join(
        each["metric"] + (f" with class_name={each['class_name']!r}" if each["class_name"] else "") for each in results
    )
    raise InputError(
        f"These cases give no {metric!r}. They give: {offered}. Scores outside 0 to 1 need threshold=, "
        "and per-case numbers are passed without references."
    )


def _is_higher_better(metric: str, stated: bool | None) -> bool:
    if stated is not None:
        return stated
    if metric in METRICS and METRICS[metric].needs_labels:
        return METRICS[metric].higher_is_better
    if metric != UNNAMED:
        raise InputError(f"Say which way {metric!r} is better, with higher_is_better=True or higher_is_better=False.")
    return True


def _over_findings(results: list[Record]) -> Record:
    """The mean scores over all findings, and the test of the one with the surest gap, corrected for their number."""
    adjust_p_values(results)
    surest = min(results, key=lambda result: result["p_adjusted"] or 1)
    confirmed = [each for each in results if each["verdict"] == "disparity" and each["p_adjusted"] < ALPHA]
    within = all(result["verdict"] == "within_margin" for result in results)
    groups = {
        name: {"n": group["n"], "value": mean_of_all(each["groups"][name]["value"] for each in results)}
        for name, group in surest["groups"].items()
    }
    return {
        **{key: surest[key] for key in ("metric", "attribute", "n", "gap", "gap_interval", "worst_group")},
        **{key: mean_of_all(each[key] for each in results) for key in ("overall", "equity_scaled")},
        "class_name": None,
        "groups": groups,
        "worst_finding": surest["class_name"],
        "p_value": surest["p_adjusted"],
        "verdict": "disparity" if confirmed else "within_margin" if within else "inconclusive",
        "findings": {result["class_name"]: result for result in results},
    }


def _group_columns(cases: list[Record], options: Record) -> dict[str, list[str]]:
    """The columns of `groups`, under names that mean nothing else to an audit. A frame's ages are cut as usual."""
    bins, columns = parse_bins(options.get("bins")), {}
    for name in cases[0]["groups"]:
        cells = [case["groups"][name] for case in cases]
        column = GROUP if name == "0" else f"{GROUP} {name}"
        if name in bins or (is_age(name) and any(age_in_years(cell) is not None for cell in cells)):
            bins[column] = edges_of(name, bins)
        columns[column] = cells
    options["bins"] = {column: edges for column, edges in bins.items() if column in columns}
    return columns


def _label_columns(cases: list[Record], class_names: list[str], options: Record) -> pd.DataFrame:
    scores = np.array([case["scores"] for case in cases])
    names = class_names or [str(index) for index in range(max(scores.shape[1], 2))]
    if scores.shape[1] not in (1, len(names)):
        raise InputError(f"There are {len(names)} class_names, but each case has {scores.shape[1]} scores.")
    if "findings" in cases[0]:
        frame = pd.DataFrame([case["findings"] for case in cases], columns=list(map(label_column, names)))
        marked = frame.map(label_name).isin([str(IGNORED_PIXEL), str(IGNORE)])
        if marked.any(axis=None):
            frame = frame.mask(marked, "")
            options.setdefault("blank_labels", "ignore")
    else:
        frame = pd.DataFrame({"label": [case["label"] for case in cases]})
    if class_names and not is_multi_label(frame):
        by_index = {str(index): name for index, name in enumerate(names)}
        if not set(map(label_name, frame["label"])) <= set(map(label_name, names)):
            frame["label"] = [by_index.get(label_name(label) or "", label) for label in frame["label"]]
        # A lone score is that of the second class. With one for each, the names say which is positive.
        if len(names) == 2 and (positive := names[1] if scores.shape[1] == 1 else positive_class(names)):
            options.setdefault("positive_label", positive)
    if scores.shape[1] == 1:
        return frame.assign(score=scores[:, 0])
    return frame.assign(**{score_column(name): column for name, column in zip(names, scores.T, strict=True)})
