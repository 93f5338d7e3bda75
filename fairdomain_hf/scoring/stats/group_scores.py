"""One metric overall and by group, for one model or for several on the same cases, by the audit's estimator."""

from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fairdomain_hf.scoring.cases.classes import Classification
from fairdomain_hf.scoring.cases.reading import open_table
from fairdomain_hf.scoring.cases.table import identified, prepare_cases
from fairdomain_hf.scoring.settings import AuditSettings
from fairdomain_hf.scoring.stats.domains import domain_of
from fairdomain_hf.scoring.stats.estimates import count_patients
from fairdomain_hf.scoring.stats.measures import Measure
from fairdomain_hf.scoring.stats.power import MIN_PATIENTS_SHOWN
from fairdomain_hf.scoring.stats.resampling import Resampler, strata_of
from fairdomain_hf.settings import settings_from
from fairdomain_hf.tables.groups import Bins

Group = tuple[str, str]  # an attribute and one of its values


@dataclass(frozen=True)
class GroupScores:
    """Each score is NaN where it is undefined. Without a `worst_group`, as (attribute, name), `worst` is `overall`."""

    metric: str
    overall: float
    groups: dict[str, dict[str, float]]
    worst: float
    worst_group: Group | None


@dataclass(frozen=True)
class ResampledScores:
    """One model's scores: first as observed, then in each resample. They are NaN where they are undefined."""

    overall: np.ndarray
    groups: dict[Group, np.ndarray]

    @property
    def worst(self) -> np.ndarray:
        """Patients in no scored group count through the overall score."""
        return np.fmin.reduce([self.overall, *self.groups.values()])


class PairedScorer:
    """Scores models on the cases of one table, with all domains together, as the mean over their classes.

    Every model gets the same weights and the same resamples of patients, so the difference of two models' scores is
    paired. In a planned sample the weights follow from what the table's own model said of all the cases, so other
    models need only predict the labelled ones.

    Args:
        cases: a table as `audit` takes it, with one model's scores. Rows without a label are skipped.
        settings: the attributes, the resamples, and how labels are read.
        metric: by default AUC for a classifier, and else Dice.
        min_patients: the labelled patients that a group needs to be among `groups`.
    """

    def __init__(
        self,
        cases: pd.DataFrame,
        settings: AuditSettings,
        metric: str | None = None,
        min_patients: int = MIN_PATIENTS_SHOWN,
    ) -> None:
        self.settings, self.min_patients = settings, min_patients
        self.cases, _ = prepare_cases(identified(open_table(cases))[0], settings, skip_missing=True)
        self.classification = Classification.of(self.cases, settings)
        self.metric = metric or ("auc" if self.classification else "dice")
        self.domain = domain_of(self.cases, settings, self.classification, self.cases)
        self.everyone = np.ones(len(self.cases), dtype=bool)

    @cached_property
    def all_groups(self) -> dict[Group, np.ndarray]:
        """Which of `cases` lie in each group."""
        attributes = self.settings.attributes
        return {(each, name): rows for each in attributes for name, rows in self.domain.groups(each).items()}

    @cached_property
    def groups(self) -> dict[Group, np.ndarray]:
        return {group: rows for group, rows in self.all_groups.items() if self.n_patients(rows) >= self.min_patients}

    def n_patients(self, rows: np.ndarray) -> int:
        """Those with a label."""
        return count_patients(self.domain.patients, rows & self.domain.labelled)

    def measures(self, predictions: pd.DataFrame | None = None) -> list[Measure]:
        """The measures of the metric, for the table's own model or for another.

        Args:
            predictions: the other model's columns, such as `dice:cup` or `score`, under the table's index.
        """
        own = self._of_metric(self.domain.measures)
        if predictions is None:
            return own
        predictions = open_table(predictions)
        cases, labelled = self.cases.copy(), self.cases.index[self.domain.labelled]
        columns = [name for name in cases.select_dtypes(float) if name in predictions and not name.startswith("label")]
        cases.loc[labelled, columns] = predictions.loc[labelled, columns].astype(float)
        other = self._of_metric(domain_of(cases, self.settings, self.classification, cases).measures)
        return [replace(theirs, sample=ours.sample) for ours, theirs in zip(own, other, strict=True)]

    def score(self, measures: list[Measure], rows: np.ndarray) -> float:
        return float(_mean_over_classes(np.array([measure.value(rows) for measure in self._averaged(measures, rows)])))

    def resampled(self, measures: list[Measure], rows: np.ndarray, left_out: bool = False) -> np.ndarray:
        """The score as observed, then on the patients whom each resample drew, or on those whom it `left_out`."""
        resampler = self._left_out if left_out else self._drawn
        estimators = (measure.on(rows, self.domain.patients) for measure in self._averaged(measures, rows))
        scores = [resampler.score(each).values for each in estimators if not isinstance(each, str)]
        return _mean_over_classes(np.reshape(scores, (-1, 1 + self.settings.resamples)))

    def by_group(self, measures: list[Measure], left_out: bool = False) -> ResampledScores:
        """Of the `groups` on which the table's own model has a score."""
        groups = {group: self.resampled(measures, self.groups[group], left_out) for group in self._scored_groups}
        return ResampledScores(self.resampled(measures, self.everyone, left_out), groups)

    def margin_of_error(self, resampled: np.ndarray, rows: np.ndarray, confidence: float) -> float:
        """One-sided, of a score or a change. It is Student's, as the bootstrap of few patients is too narrow."""
        from scipy.stats import t as student  # slow to import

        count, spread = max(self.n_patients(rows), 2), pd.Series(resampled[1:]).std()
        return float(student.ppf(confidence, count - 1) * np.sqrt(count / (count - 1)) * spread)

    def _of_metric(self, measures: list[Measure]) -> list[Measure]:
        return [each for each in measures if each.metric == self.metric]

    def _averaged(self, measures: list[Measure], rows: np.ndarray) -> list[Measure]:
        """A classifier's measure of all its classes where the rows have them all, and else that of each class."""
        of_all = [each for each in measures if not each.class_name]
        if self.classification and of_all and not of_all[0].why_undefined(rows):
            return of_all
        return [each for each in measures if each.class_name] or of_all

    @cached_property
    def _scored_groups(self) -> list[Group]:
        return [group for group, rows in self.groups.items() if not np.isnan(self.score(self.measures(), rows))]

    @cached_property
    def _drawn(self) -> Resampler:
        patients = self.domain.patients[self.domain.labelled]
        return Resampler(strata_of(patients, np.zeros_like(patients)), self.settings.resamples, self.settings.seed)

    @cached_property
    def _left_out(self) -> Resampler:
        resampler = copy(self._drawn)
        resampler.blocks = [(times == 0).astype(times.dtype) for times in resampler.blocks]
        return resampler


def group_scores(
    cases: pd.DataFrame,
    attributes: str | Iterable[str] | None = (),
    bins: Bins | None = None,
    positive_label: object = None,
    min_patients: int = MIN_PATIENTS_SHOWN,
) -> GroupScores:
    """The mean over classes of Dice or AUC, with all domains together. Rows without a label are skipped.

    Args:
        cases: a table as `audit` takes it, with its scores. `label_chance` is honoured.
        attributes, bins, positive_label: as in `audit`.
        min_patients: a smaller group cannot be the worst.

    Example:
        >>> group_scores(pd.DataFrame({"age": [40, 70] * 5, "dice": [1.0, 0.5] * 5}), "age").worst_group
        ('age', '60+')
    """
    given = {"attributes": attributes, "bins": bins, "positive_label": positive_label, "blank_labels": "ignore"}
    scorer = PairedScorer(cases, settings_from(AuditSettings, given), min_patients=min_patients)
    measures = scorer.measures()
    overall = scorer.score(measures, scorer.everyone)
    scores = {group: scorer.score(measures, rows) for group, rows in scorer.all_groups.items()}
    ranked = [(scores[group], group) for group in scorer.groups if not np.isnan(scores[group])]
    worst, worst_group = min(ranked, default=(overall, None))
    found = by_attribute(scores)
    groups = {attribute: found.get(attribute, {}) for attribute in scorer.settings.attributes}
    return GroupScores(scorer.metric, overall, groups, worst, worst_group)


def by_attribute(values: Mapping[Group, Any]) -> dict[str, dict[str, Any]]:
    nested: dict[str, dict[str, Any]] = {}
    for (attribute, name), value in values.items():
        nested.setdefault(attribute, {})[name] = value
    return nested


def _mean_over_classes(scores: np.ndarray) -> np.ndarray:
    """Over the classes that have a score, which are the first axis."""
    with np.errstate(invalid="ignore"):
        return np.nansum(scores, axis=0) / (~np.isnan(scores)).sum(axis=0)
