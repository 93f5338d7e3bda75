"""Which metrics a set of cases supports, and how each is taken on any subset of them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from fairdomain_hf.scoring.cases.classes import Classification
from fairdomain_hf.scoring.cases.table import class_of, columns_named, reference_column, signal_columns
from fairdomain_hf.scoring.metrics import FALSE_OUTLINES, METRICS, ClassScores, class_metrics, mask_metrics
from fairdomain_hf.scoring.settings import AuditSettings
from fairdomain_hf.scoring.stats.estimators import Auc, CalibrationError, Estimator, Linear, Mean
from fairdomain_hf.scoring.stats.weighting import Sample
from fairdomain_hf.tables.labels import NO_FINDING

_ESTIMATORS: dict[str, type[Mean | Auc | CalibrationError]] = {
    "mean": Mean,
    "auc": Auc,
    "calibration": CalibrationError,
}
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
        """What the verdict rests on. The share of empty references would move the mean, so they count apart."""
        if self.has_reference is None or self.has_reference[self.counted].all():
            return self
        counted, reason = self.counted & self.has_reference, "every reference is empty"
        return replace(self, counted=counted, has_reference=None, leaves_out_empty=True, if_none_counted=reason)


def measures_of(
    cases: pd.DataFrame, settings: AuditSettings, classification: Classification | None, sample: Sample | None = None
) -> list[Measure]:
    if settings.values:
        measures = [_per_case(cases, name, name, None, settings.is_higher_better(name)) for name in settings.values]
    else:
        measures = list(_mask_measures(cases))
    if sample is not None:
        measures = [replace(each, sample=sample.guided_by(confidence(cases, each.class_name))) for each in measures]
    if classification:
        measures += _class_measures(cases, classification, sample)
    return measures


def confidence(cases: pd.DataFrame, class_name: str | None = None) -> np.ndarray:
    """The model's confidence in one class, else its mean over all of them. NaN if it gave none."""
    columns = [column for column in columns_named(cases, "confidence") if cases[column].dtype == float]
    own = [column for column in columns if class_name and class_of(column) == class_name]
    return cases[own or columns].mean(axis=1).to_numpy(dtype=float)


def signals_of(cases: pd.DataFrame, classification: Classification | None) -> list[Measure]:
    """What can be measured without labels."""
    columns = [column for column in signal_columns(cases) if cases[column].dtype == float]
    signals = [_per_case(cases, name, name.partition(":")[0], class_of(name)) for name in columns]
    if classification is not None:
        scores, names = classification.scores(cases)[0], list(classification.columns)
        is_called = classification.called(cases, scores)
        for index, name in enumerate(names):
            class_name, scored = name if len(names) > 1 else None, ~np.isnan(scores[:, index])
            if classification.decides:
                called = is_called[:, index].astype(float)
                signals.append(Measure("called_positive", class_name, Mean, (called,), scored))
            else:
                signals.append(Measure("score", class_name, Mean, (scores[:, index],), scored, bounds=None))
    return [_as_registered(signal) for signal in signals]


def _as_registered(measure: Measure) -> Measure:
    metric = METRICS[measure.metric]
    return replace(
        measure,
        higher_is_better=metric.higher_is_better,
        best_at_zero=metric.better == "zero",
        no_verdict=metric.no_verdict,
    )


def _per_case(cases: pd.DataFrame, column: str, metric: str, class_name: str | None, higher: bool = True) -> Measure:
    values = cases[column].to_numpy(dtype=float)
    counted = ~np.isnan(values)
    right_or_wrong = np.isin(values[counted], (0, 1)).all()
    return Measure(metric, class_name, Mean, (values,), counted, higher, (0.0, 1.0) if right_or_wrong else None)


def _mask_measures(cases: pd.DataFrame) -> Iterator[Measure]:
    sizes = cases.reindex(columns=["mask_height", "mask_width", "mask_depth"]).fillna({"mask_depth": 1}).to_numpy(float)
    for metric, computed in mask_metrics().items():
        for column in columns_named(cases, metric):
            measure = _as_registered(_per_case(cases, column, metric, class_of(column)))
            found = cases.get("reference_pixels" + column.removeprefix(metric))
            if found is not None and computed.of_structure:
                pixels = found.to_numpy(dtype=float)
                size = np.where(pixels > 0, pixels / sizes.prod(axis=1), np.nan)
                context = {"structure_size": size, "empty_share": np.where(np.isnan(pixels), np.nan, pixels == 0)}
                measure = replace(measure, has_reference=pixels != 0, context=context)
            yield _with_unit(measure, cases, sizes, *computed.units) if computed.units else measure
    for column in columns_named(cases, "dice"):
        if reference_column(column) in cases.columns and (is_empty := cases[reference_column(column)].eq(0)).any():
            drawn = cases[column].eq(0).to_numpy(dtype=float)  # two empty masks score 1, or nothing
            measure = Measure(FALSE_OUTLINES, class_of(column), Mean, (drawn,), is_empty.to_numpy())
            yield _as_registered(replace(measure, if_none_counted="no reference is empty"))


def _with_unit(
    measure: Measure, cases: pd.DataFrame, sizes: np.ndarray, real: str | None, counted: str | None
) -> Measure:
    """Distances, volumes and the surface Dice's tolerance are in millimetres only if every spacing is known."""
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
    called, everyone = classification.called(cases, scores), known.all(axis=1)
    chances = classification.chances(cases, scores)
    probabilities = chances if classification.has_chances else None
    by_top = sample and sample.guided_by(scores.max(axis=1))
    available = {None: True, "threshold": classification.decides, "probabilities": classification.has_chances}

    def measures(
        taken_on: str,
        class_name: str | None,
        scored: ClassScores,
        counted: np.ndarray,
        guided: Sample | None,
    ) -> Iterator[Measure]:
        for name, metric in class_metrics().items():
            if metric.taken_on != taken_on or not available[metric.needs]:
                continue
            if metric.estimator == "calibration" and sample is not None:
                continue  # with weights it would be little but noise
            inputs = (metric.of_cases(scored).astype(float),) if metric.of_cases else (scored.positive, scored.score)
            rows = counted & metric.among(scored) if metric.among else counted
            measure = Measure(name, class_name, _ESTIMATORS[metric.estimator], inputs, rows, bounds=metric.bounds)
            yield _as_registered(replace(measure, if_none_counted=metric.if_none, sample=guided))

    if multi_label:
        ill = [name not in NO_FINDING for name in names]
        sick, flagged = (truth & known)[:, ill].sum(axis=1) > 0, called[:, ill].sum(axis=1) > 0
        any_finding = ClassScores(sick, flagged, scores[:, ill].max(axis=1, initial=-np.inf))
        yield from measures("any finding", None, any_finding, ~unscored[:, ill].any(axis=1), by_top)
    elif len(names) > 1:  # the mean over the classes
        yield Measure("auc", None, Auc, (truth, ranking), everyone, probabilities=probabilities, sample=by_top)
    for index, name in enumerate(names):
        class_name, counted = name if len(names) > 1 or multi_label else None, known[:, index]
        scored = ClassScores(truth[:, index], called[:, index], chances[:, index])
        guided = sample and sample.guided_by(scores[:, index])
        context = {"prevalence": np.where(counted, scored.positive, np.nan)}
        if classification.decides:
            context["selection_rate"] = np.where(counted, scored.called, np.nan)
        for measure in measures("each class", class_name, scored, counted, guided):
            if measure.estimator is Auc:
                own = None if probabilities is None else probabilities[:, [index]]
                measure = replace(measure, inputs=(truth[:, [index]], ranking[:, [index]]), probabilities=own)
            if measure.metric == "sensitivity":  # the class's counts are reported once, beside it
                confusion = np.where(counted, 2 * ~scored.positive + ~scored.called, -1)
                measure = replace(measure, confusion=confusion.astype(np.int8))
            yield replace(measure, context=context)
        if multi_label:
            yield from measures("top class", class_name, scored, counted, guided)
    if not multi_label:
        is_top = chances.argmax(axis=1)[:, None] == np.arange(len(names))
        top = ClassScores(truth[is_top], called[is_top], chances[is_top])
        yield from measures("top class", None, top, everyone, by_top)
