"""Which metrics a set of cases supports, and how each is taken on any subset of them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from fairdomain_hf.scoring.cases.classes import Classification
from fairdomain_hf.scoring.cases.table import MASK_METRICS, class_of, columns_named, signal_columns
from fairdomain_hf.scoring.settings import Settings
from fairdomain_hf.scoring.stats.estimators import Auc, CalibrationError, Estimator, Linear, Mean
from fairdomain_hf.scoring.stats.weighting import Sample
from fairdomain_hf.tables.labels import NO_FINDING

IN_OWN_UNITS = ("hd95", "volume_error")  # lower is better, and the usual margin means nothing
FOLLOWS_PREVALENCE = "it follows prevalence, so a gap in it is no sign of unfairness"
# How much of one failure is allowed for. A positive with a low score is a whole error in a rate, but not in AUC.
_UNSEEN_ERRORS = {Mean: 0.5, Auc: 0.1}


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
    best_at_zero: bool = False
    no_verdict: str | None = None  # why its gaps are not tested
    probabilities: np.ndarray | None = None  # beside an AUC's scores, if they can be had
    confusion: np.ndarray | None = None  # tp, fn, fp or tn as 0 to 3, and -1 without a label
    sample: Sample | None = None  # if only some cases were drawn to be labelled

    def on(self, rows: np.ndarray, patients: np.ndarray) -> Estimator | str:
        """The estimator for the chosen cases, or the reason why there is none."""
        if reason := self.why_undefined(rows):
            return reason
        counted = rows & self.counted
        if self.sample is None:
            return self.estimator(patients[counted], *(array[counted] for array in self.inputs))
        sample, labelled = self.sample.of(rows), rows & self.sample.labelled
        weights = np.zeros(len(rows))
        weights[labelled] = sample.weights
        value, influences, size = self.weighted(weights, patients)
        errors, variance = sample.errors(influences[labelled], patients[rows])
        if self.bounds == (0, 1):
            kinds = [*self.inputs[0].T, *~self.inputs[0].T] if self.estimator is Auc else [counted]
            unseen = sum(sample.unseen((kind & counted)[labelled]) for kind in kinds) / ((len(kinds) + 1) // 2) ** 2
            variance += unseen * max(value, 1 - value) ** 2 * _UNSEEN_ERRORS[self.estimator]
            size = size if self.estimator is Auc else (size**-2 + unseen) ** -0.5
        return Linear(patients[labelled], value, errors, size, variance)

    def why_undefined(self, rows: np.ndarray) -> str | None:
        if not (rows := rows & self.counted).any():
            return self.if_none_counted
        if self.estimator is Auc and not ((truth := self.inputs[0][rows]).any(axis=0) & ~truth.all(axis=0)).all():
            return "only one class" if truth.shape[1] == 1 else "a class is missing"
        return None

    def weighted(self, weights: np.ndarray, patients: np.ndarray) -> tuple[float, np.ndarray, float]:
        """The score under a weight for each case, each case's influence on it, and its effective number of patients."""
        assert issubclass(self.estimator, Mean | Auc)
        rows, influences = self.counted & (weights != 0), np.zeros(len(weights))
        inputs = [array[rows] for array in self.inputs]
        value, influences[rows] = self.estimator.influences(weights[rows], *inputs)
        return value, influences, self.estimator.effective_size(patients[rows], weights[rows], *inputs)

    def standing_for(self, rows: np.ndarray) -> np.ndarray:
        """For how many of the chosen cases each one stands: 1, unless only some were drawn to be labelled."""
        weights = rows.astype(float)
        if self.sample is not None:
            weights[~self.sample.labelled] = 0
            weights[rows & self.sample.labelled] = self.sample.of(rows).weights
        return weights

    def case_weights(self, rows: np.ndarray) -> np.ndarray:
        return self.standing_for(rows) * self.counted

    def value(self, rows: np.ndarray) -> float:
        """The score alone, or NaN."""
        estimator = self.on(rows, np.arange(len(rows)))
        return np.nan if isinstance(estimator, str) else estimator.observed[0]

    def worst_first(self, values: Mapping[str, float]) -> list[str]:
        ranks = {name: abs(value) if self.best_at_zero else value for name, value in values.items()}
        return sorted(ranks, key=ranks.__getitem__, reverse=not self.higher_is_better)

    @property
    def labelled(self) -> np.ndarray:
        """The cases that a resample draws from."""
        return np.ones(len(self.counted), dtype=bool) if self.sample is None else self.sample.labelled

    @property
    def range(self) -> tuple[float, float]:
        if self.bounds is not None:
            return self.bounds
        values = self.inputs[0][self.counted]
        return float(values.min()), float(values.max())

    @cached_property
    def tested(self) -> "Measure":
        """What the verdict rests on. An empty reference is an easy 1 or a harsh 0, so its share would move the mean."""
        if self.has_reference is None or self.has_reference[self.counted].all():
            return self
        counted, reason = self.counted & self.has_reference, "every reference is empty"
        return replace(self, counted=counted, has_reference=None, leaves_out_empty=True, if_none_counted=reason)


def measures_of(
    cases: pd.DataFrame, settings: Settings, classification: Classification | None, sample: Sample | None = None
) -> list[Measure]:
    if settings.values:
        measures = [_per_case(cases, name, name, None, settings.is_higher_better(name)) for name in settings.values]
    else:
        measures = list(_mask_measures(cases))
    if sample is not None:
        measures = [replace(each, sample=sample.guided_by(confidence(cases, each.class_name))) for each in measures]
    return measures + list(_class_measures(cases, classification, sample) if classification else [])


def confidence(cases: pd.DataFrame, class_name: str | None = None) -> np.ndarray:
    """The model's confidence in one class, else its mean over all of them. NaN if it gave none."""
    columns = [column for column in columns_named(cases, "confidence") if cases[column].dtype == float]
    own = [column for column in columns if class_name and class_of(column) == class_name]
    return cases[own or columns].mean(axis=1).to_numpy(dtype=float)


def signals_of(cases: pd.DataFrame, classification: Classification | None) -> list[Measure]:
    """What can be measured without labels."""
    columns = [column for column in signal_columns(cases) if cases[column].dtype == float]
    signals = [_per_case(cases, name, name.partition(":")[0], class_of(name), name != "unfamiliar") for name in columns]
    if classification is not None:
        scores, names = classification.scores(cases)[0], list(classification.columns)
        for index, name in enumerate(names):
            class_name, scored = name if len(names) > 1 else None, ~np.isnan(scores[:, index])
            if classification.decides:
                called = classification.called(scores)[:, index].astype(float)
                signals.append(Measure("called_positive", class_name, Mean, (called,), scored))
            else:
                signals.append(Measure("score", class_name, Mean, (scores[:, index],), scored, bounds=None))
    return [replace(each, no_verdict="it needs no label, so it can warn but never clear") for each in signals]


def _per_case(cases: pd.DataFrame, column: str, metric: str, class_name: str | None, higher: bool) -> Measure:
    values = cases[column].to_numpy(dtype=float)
    counted = ~np.isnan(values)
    right_or_wrong = np.isin(values[counted], (0, 1)).all()
    return Measure(metric, class_name, Mean, (values,), counted, higher, (0.0, 1.0) if right_or_wrong else None)


def _mask_measures(cases: pd.DataFrame) -> Iterator[Measure]:
    sizes = cases.reindex(columns=["mask_height", "mask_width", "mask_depth"]).fillna({"mask_depth": 1}).to_numpy(float)
    for column in columns_named(cases, *MASK_METRICS):
        metric, colon, suffix = column.partition(":")
        measure = _per_case(cases, column, metric, class_of(column), higher=metric not in IN_OWN_UNITS)
        if (found := cases.get(f"reference_pixels{colon}{suffix}")) is not None:
            pixels = found.to_numpy(dtype=float)
            size = np.where(pixels > 0, pixels / sizes.prod(axis=1), np.nan)
            context = {"structure_size": size, "empty_share": np.where(np.isnan(pixels), np.nan, pixels == 0)}
            measure = replace(measure, has_reference=pixels != 0, context=context)
        yield _with_unit(measure, cases, sizes) if metric in (*IN_OWN_UNITS, "nsd") else measure
    if "cdr_error" in cases.columns:
        yield _per_case(cases, "cdr_error", "cdr_error", None, higher=False)


def _with_unit(measure: Measure, cases: pd.DataFrame, sizes: np.ndarray) -> Measure:
    """Distances, volumes and the surface Dice's tolerance are in millimetres only if every spacing is known."""
    real, counted = {"hd95": ("mm", "px"), "volume_error": ("mL", "voxels"), "nsd": (None, None)}[measure.metric]
    in_mm, sizes = cases.reindex(columns=["mask_row_mm"]).notna().to_numpy()[measure.counted], sizes[measure.counted]
    if in_mm.size and in_mm.all():
        return replace(measure, unit=real)
    if in_mm.any():
        reason = "the spacing of only some images is known"
        return replace(measure, counted=np.zeros(len(cases), dtype=bool), if_none_counted=reason)
    if np.isnan(sizes).any():
        return measure
    # Volumes of one grid differ in their number of slices.
    return replace(measure, unit=counted, grids=frozenset(map(tuple, np.unique(sizes[:, :2], axis=0).tolist())))


def _class_measures(cases: pd.DataFrame, classification: Classification, sample: Sample | None) -> Iterator[Measure]:
    names, multi_label = list(classification.columns), classification.multi_label
    (truth, known), (scores, ranking) = classification.truth(cases), classification.scores(cases)
    unscored = np.isnan(scores)
    known = known & ~(unscored if multi_label else unscored.any(axis=1, keepdims=True))
    called, everyone = classification.called(scores), known.all(axis=1)
    is_top = scores.argmax(axis=1)[:, None] == np.arange(len(names))
    probabilities = scores if classification.probabilities else None
    by_top = sample and sample.guided_by(scores.max(axis=1))
    if multi_label and classification.decides:
        ill = [name not in NO_FINDING for name in names]
        sick = (truth & known)[:, ill].any(axis=1) & ~unscored[:, ill].any(axis=1)
        cleared = (~called[:, ill].any(axis=1)).astype(float)
        yield Measure(
            "called_healthy", None, Mean, (cleared,), sick, False, if_none_counted="no sick case", sample=by_top
        )
    elif len(names) > 1 and not multi_label:
        yield Measure("auc", None, Auc, (truth, ranking), everyone, probabilities=probabilities, sample=by_top)
    for index, name in enumerate(names):
        column, class_name = slice(index, index + 1), name if len(names) > 1 or multi_label else None
        positive, flagged, counted = truth[:, index], called[:, index], known[:, index]
        context = {"prevalence": np.where(counted, positive, np.nan)}
        context |= {"selection_rate": np.where(counted, flagged, np.nan)} if classification.decides else {}
        guided = sample and sample.guided_by(scores[:, index])
        auc = Measure("auc", class_name, Auc, (truth[:, column], ranking[:, column]), counted, context=context)
        yield replace(auc, probabilities=None if probabilities is None else scores[:, column], sample=guided)
        right = replace(auc, estimator=Mean, inputs=((flagged == positive).astype(float),), sample=guided)
        if classification.decides:
            confusion = np.where(counted, 2 * ~positive + ~flagged, -1).astype(np.int8)
            for metric, rows, lack, extra in (
                ("sensitivity", positive, "no positive case", {"confusion": confusion}),
                ("specificity", ~positive, "no negative case", {}),
                ("ppv", flagged, "no case was called positive", {"no_verdict": FOLLOWS_PREVALENCE}),
                ("npv", ~flagged, "no case was called negative", {"no_verdict": FOLLOWS_PREVALENCE}),
            ):
                yield replace(right, metric=metric, counted=counted & rows, if_none_counted=lack, **extra)
        if multi_label and classification.probabilities:
            yield from _calibration(class_name, positive, scores[:, index], counted, guided)
    if classification.probabilities and not multi_label:
        yield from _calibration(None, truth[is_top], scores[is_top], everyone, by_top)


def _calibration(
    class_name: str | None, outcomes: np.ndarray, scores: np.ndarray, counted: np.ndarray, sample: Sample | None
) -> Iterator[Measure]:
    if sample is None:  # With weights it would be little but noise.
        yield Measure("calibration_error", class_name, CalibrationError, (outcomes, scores), counted, False)
    excess = (scores - outcomes,)
    yield Measure(
        "calibration_bias", class_name, Mean, excess, counted, False, (-1, 1), best_at_zero=True, sample=sample
    )
