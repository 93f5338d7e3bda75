"""What is watched: a number from 0 to 1 for each case of the reference, and the same for each watched case."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairdomain_hf.errors import InputError, listed
from fairdomain_hf.scoring.cases.classes import Classification
from fairdomain_hf.scoring.metrics import FALSE_OUTLINES, METRICS, Metric
from fairdomain_hf.scoring.settings import AuditSettings
from fairdomain_hf.scoring.stats.estimators import Mean
from fairdomain_hf.scoring.stats.measures import Measure, measures_of, signals_of
from fairdomain_hf.tables.cells import locate

# These are watched by their percentile in the reference, so that one margin suits them whatever their scale.
BY_PERCENTILE = ("score", "confidence", "size")
_EITHER_WAY = ("called_positive", *BY_PERCENTILE)
SIGNALS = (*_EITHER_WAY, "unfamiliar", "sensitivity", "specificity", "dice", FALSE_OUTLINES)


@dataclass(frozen=True, eq=False)
class Signal:
    metric: Metric
    class_name: str | None
    reference: np.ndarray  # NaN where it is not defined
    watched: np.ndarray

    @property
    def sides(self) -> tuple[int, ...]:
        """-1 if a fall raises an alarm, and 1 if a rise does."""
        if self.metric.name in _EITHER_WAY:
            return (-1, 1)
        return (-1,) if self.metric.higher_is_better else (1,)

    def values(self, reference_rows: np.ndarray, watched_rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        reference, watched = self.reference[reference_rows], self.watched[watched_rows]
        if self.metric.name not in BY_PERCENTILE:
            return reference, watched
        ordered = np.sort(reference)

        def percentiles(values: np.ndarray) -> np.ndarray:
            return (np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")) / (2 * len(ordered))

        return percentiles(reference), percentiles(watched)


def signals(
    reference: pd.DataFrame, watched: pd.DataFrame, classification: Classification | None, settings: AuditSettings
) -> tuple[list[Signal], list[str]]:
    """Those that the reference has, and notes."""
    old, new = (dict(_per_case(cases, classification, settings)) for cases in (reference, watched))
    lacking = np.full(len(watched), np.nan)
    found = [Signal(METRICS[key[0]], key[1], values, new.get(key, lacking)) for key, values in old.items()]
    if not old.keys() & new.keys():
        raise InputError(f"{locate(watched)} and {locate(reference)} share nothing to watch. Name their columns alike.")
    notes = [classification.describe(watched)] if classification and classification.decides else []
    if classification and not classification.decides:
        notes.append("The scores do not lie between 0 and 1, so only they are watched. Set --threshold for more.")
    if unmatched := [name for name, _ in new if name not in dict(old.keys())]:
        notes.append(f"The reference has no {listed(unmatched)}, so that is not watched.")
    if gaps := [each.metric.name for each in found if not each.metric.needs_labels and np.isnan(each.watched).any()]:
        notes.append(f"Some watched rows have no value for {listed(gaps)}, and are left out of that.")
    return found, notes


def _per_case(
    cases: pd.DataFrame, classification: Classification | None, settings: AuditSettings
) -> Iterator[tuple[tuple[str, str | None], np.ndarray]]:
    measures = [*signals_of(cases, classification), *measures_of(cases, settings, classification)]
    if classification and classification.decides:
        scores, names = classification.scores(cases)[1], list(classification.columns)
        for name, column in zip(names, scores.T, strict=True):
            measures.append(Measure("score", name if len(names) > 1 else None, Mean, (column,), ~np.isnan(column)))
    watched = (each.tested for each in measures if each.metric in SIGNALS)
    for measure in sorted(watched, key=lambda each: SIGNALS.index(each.metric)):
        values = np.where(measure.counted, measure.inputs[0], np.nan)
        if measure.metric not in BY_PERCENTILE and (outside := (values < 0) | (values > 1)).any():
            where = locate(cases, cases.index[outside][0])
            raise InputError(f"{where}: {measure.metric} is {values[outside][0]:g}. Write it from 0 to 1.")
        if measure.counted.any():
            yield (measure.metric, measure.class_name), values
