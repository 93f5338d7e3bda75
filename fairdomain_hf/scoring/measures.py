"""Which metrics a set of cases supports, and how each is taken on any subset of them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from fairdomain_hf.scoring.cases import MASK_METRICS, class_of, columns_named, read_labels, score_columns_by_class
from fairdomain_hf.scoring.estimators import Auc, CalibrationError, Estimator, Mean
from fairdomain_hf.scoring.settings import DEFAULT_THRESHOLD, Settings


@dataclass(frozen=True, eq=False)
class Measure:
    """One metric of one class. Every array has a row per case."""

    metric: str
    class_name: str | None
    estimator: type[Mean | Auc | CalibrationError]
    inputs: tuple[np.ndarray, ...]
    counted: np.ndarray  # the cases on which the metric is defined
    higher_is_better: bool = True
    bounds: tuple[float, float] | None = (0.0, 1.0)  # None: the range of the values found
    if_none_counted: str = "no defined score"
    unit: str | None = None
    grids: frozenset[tuple[float, ...]] = frozenset()  # the image sizes behind a distance in pixels
    has_reference: np.ndarray | None = None
    leaves_out_empty: bool = False
    context: Mapping[str, np.ndarray] = field(default_factory=dict)  # averaged, and shown beside each group

    def on(self, rows: np.ndarray, patients: np.ndarray) -> Estimator | str:
        """The estimator for the chosen cases, or the reason why there is none."""
        rows = rows & self.counted
        if not rows.any():
            return self.if_none_counted
        inputs = [array[rows] for array in self.inputs]
        if self.estimator is Auc and not (inputs[0].any(axis=0) & ~inputs[0].all(axis=0)).all():
            return "only one class" if inputs[0].shape[1] == 1 else "a class is missing"
        return self.estimator(patients[rows], *inputs)

    @property
    def range(self) -> tuple[float, float]:
        if self.bounds is not None:
            return self.bounds
        values = self.inputs[0][self.counted]
        return float(values.min()), float(values.max())

    @property
    def tested(self) -> "Measure":
        """What the verdict rests on. An empty reference is an easy 1 or a harsh 0, so its share would move the mean."""
        if self.has_reference is None or self.has_reference.all():
            return self
        reason = "every reference is empty" if self.counted.any() else self.if_none_counted
        counted = self.counted & self.has_reference
        return replace(self, counted=counted, has_reference=None, leaves_out_empty=True, if_none_counted=reason)


@dataclass(frozen=True)
class Classification:
    """How the scores are read. It is decided on the whole table, so that every domain gets the same metrics."""

    columns: dict[str, str]
    probabilities: bool
    threshold: float | None

    @classmethod
    def of(cls, cases: pd.DataFrame, settings: Settings) -> "Classification | None":
        if settings.values or not columns_named(cases, "score"):
            return None
        columns = score_columns_by_class(cases, settings.positive_label)
        scores = cases[list(columns.values())].to_numpy()
        probabilities = bool(scores.min() >= 0 and scores.max() <= 1)
        by_default = DEFAULT_THRESHOLD if probabilities and len(columns) == 1 else None
        return cls(columns, probabilities, by_default if settings.threshold is None else settings.threshold)

    @property
    def decides(self) -> bool:
        return self.threshold is not None or self.probabilities

    def describe(self) -> str:
        which = f"The positive class is {next(iter(self.columns))!r}. " if len(self.columns) == 1 else ""
        if self.threshold is not None:
            return f"{which}A score of {self.threshold:g} or more counts as positive."
        if self.probabilities:
            return "The class with the highest score counts as the prediction."
        return f"{which}The scores do not lie between 0 and 1, so only AUC is given. Set --threshold for more."


def measures_of(cases: pd.DataFrame, settings: Settings, classification: Classification | None) -> list[Measure]:
    if settings.values:
        return [_per_case(cases, name, name, None, settings.is_higher_better(name)) for name in settings.values]
    return [*_mask_measures(cases), *(_class_measures(cases, classification) if classification else [])]


def _per_case(cases: pd.DataFrame, column: str, metric: str, class_name: str | None, higher: bool) -> Measure:
    values = cases[column].to_numpy(dtype=float)
    counted = ~np.isnan(values)
    right_or_wrong = np.isin(values[counted], (0, 1)).all()
    return Measure(metric, class_name, Mean, (values,), counted, higher, (0.0, 1.0) if right_or_wrong else None)


def _mask_measures(cases: pd.DataFrame) -> Iterator[Measure]:
    sizes = cases.reindex(columns=["mask_height", "mask_width"]).to_numpy(dtype=float)
    for column in columns_named(cases, *MASK_METRICS):
        metric, colon, suffix = column.partition(":")
        measure = _per_case(cases, column, metric, class_of(column), higher=metric != "hd95")
        if (pixels := cases.get(f"reference_pixels{colon}{suffix}")) is not None:
            filled = pixels.to_numpy() > 0
            size = np.where(filled, pixels.to_numpy() / sizes.prod(axis=1), np.nan)
            measure = replace(measure, has_reference=filled, context={"structure_size": size, "empty_share": ~filled})
        yield _with_unit(measure, cases, sizes) if metric == "hd95" else measure
    if "cdr_error" in cases.columns:
        yield _per_case(cases, "cdr_error", "cdr_error", None, higher=False)


def _with_unit(measure: Measure, cases: pd.DataFrame, sizes: np.ndarray) -> Measure:
    in_mm = cases.reindex(columns=["mask_row_mm"]).notna().to_numpy()
    if in_mm.all():
        return replace(measure, unit="mm")
    if in_mm.any():
        reason = "the spacing of only some images is known"
        return replace(measure, counted=np.zeros(len(cases), dtype=bool), if_none_counted=reason)
    if np.isnan(sizes).any():
        return measure
    return replace(measure, unit="px", grids=frozenset(map(tuple, np.unique(sizes, axis=0).tolist())))


def _class_measures(cases: pd.DataFrame, classification: Classification) -> Iterator[Measure]:
    names = list(classification.columns)
    scores = cases[list(classification.columns.values())].to_numpy(dtype=float)
    truth = read_labels(cases)[:, None] == np.array(names, dtype=object)
    everyone = np.ones(len(cases), dtype=bool)
    is_top = scores.argmax(axis=1)[:, None] == np.arange(len(names))
    flagged = is_top if classification.threshold is None else scores >= classification.threshold
    if len(names) > 1:
        yield Measure("auc", None, Auc, (truth, scores), everyone)
    for index, name in enumerate(names):
        positive, called, class_name = truth[:, index], flagged[:, index], name if len(names) > 1 else None
        context = {"prevalence": positive} | ({"selection_rate": called} if classification.decides else {})
        yield Measure("auc", class_name, Auc, (truth[:, [index]], scores[:, [index]]), everyone, context=context)
        if classification.decides:
            for metric, counted, kind in (
                ("sensitivity", positive, "positive"),
                ("specificity", ~positive, "negative"),
            ):
                correct = (called == positive).astype(float)
                reason = f"no {kind} case"
                yield Measure(metric, class_name, Mean, (correct,), counted, if_none_counted=reason, context=context)
    if classification.probabilities:
        yield Measure("calibration_error", None, CalibrationError, (truth[is_top], scores[is_top]), everyone, False)
