"""One result: a metric in one domain, split by one attribute, with its intervals, equity measures and verdict."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fairdomain_hf.scoring.equity import SCALINGS, dispersion, equity_scaled, scale_columns
from fairdomain_hf.scoring.estimators import CalibrationError, Estimator
from fairdomain_hf.scoring.intervals import GapTest, gap_test, score_interval
from fairdomain_hf.scoring.measures import Measure
from fairdomain_hf.scoring.resampling import Resampled, Scale, correlations, normal_draws, resample, strata_of
from fairdomain_hf.scoring.settings import Settings
from fairdomain_hf.tables.groups import assign_groups, band_names, edges_of

MIN_PATIENTS_TESTED = 20
MIN_PATIENTS_SHOWN = 5
WITHHELD = f"withheld: under {MIN_PATIENTS_SHOWN} patients"
DIFFERENT_GRIDS = "distances in pixels are not comparable across image sizes"

Record = dict[str, Any]


def group_rows(cases: pd.DataFrame, attribute: str, settings: Settings) -> dict[str, np.ndarray]:
    """Which cases lie in each group. Bands come in their own order, and other groups by name."""
    codes, names = pd.factorize(assign_groups(cases, attribute, settings.bins), sort=True)
    rows = {name: codes == code for code, name in enumerate(names)}
    edges = edges_of(attribute, settings.bins)
    return {name: rows[name] for name in band_names(edges) if name in rows} if edges else rows


def group_codes(groups: Mapping[str, np.ndarray], n_cases: int) -> np.ndarray:
    """A number for each case's group, 0 for unknown."""
    return sum((code * rows for code, rows in enumerate(groups.values(), 1)), np.zeros(n_cases, dtype=int))


def why_untested(estimator: Estimator | str) -> str | None:
    if isinstance(estimator, str):
        return estimator
    return f"under {MIN_PATIENTS_TESTED} patients" if len(estimator.patients) < MIN_PATIENTS_TESTED else None


def scale_of(measure: Measure, overall: Estimator) -> Scale:
    return Scale.of(overall, measure.range, steady=isinstance(overall, CalibrationError))


@dataclass(frozen=True)
class Part:
    """A measure on one group, or on a whole domain. `score` is a reason where there is no score."""

    rows: np.ndarray
    n_patients: int
    score: Resampled | str
    scale: Scale | None

    @property
    def reason(self) -> str | None:
        return why_untested(self.score if isinstance(self.score, str) else self.score.estimator)

    @property
    def n_scored_patients(self) -> int:
        return 0 if isinstance(self.score, str) else len(self.score.estimator.patients)

    def value(self, withhold: bool) -> float | None:
        if isinstance(self.score, str) or (withhold and self.n_scored_patients < MIN_PATIENTS_SHOWN):
            return None
        return float(self.score.values[0])

    @cached_property
    def interval(self) -> list[float] | None:
        if isinstance(self.score, str) or self.scale is None or self.n_scored_patients < MIN_PATIENTS_SHOWN:
            return None
        return list(score_interval(self.score, self.scale))

    def record(self, context: Mapping[str, np.ndarray], withhold: bool) -> Record:
        value = self.value(withhold)
        record = {
            "n": int(self.rows.sum()),
            "n_patients": self.n_patients,
            "n_scored_patients": self.n_scored_patients,
            "value": value,
            "interval": self.interval,
            "tested": self.reason is None,
            "reason": WITHHELD if value is None and not isinstance(self.score, str) else self.reason,
        }
        hidden = withhold and self.n_patients < MIN_PATIENTS_SHOWN
        if hidden:  # even "no positive case" would tell these patients' diagnosis
            record |= {"n_scored_patients": None, "reason": WITHHELD}
        for name, values in context.items():
            known = values[self.rows & ~np.isnan(values)]
            record[name] = float(known.mean()) if len(known) and not hidden else None
        return record


def score_parts(
    measures: list[Measure],
    groups: Mapping[str, np.ndarray],
    patients: np.ndarray,
    settings: Settings,
    scales: Mapping[Measure, Scale | None] | None = None,
) -> dict[Measure, dict[str, Part]]:
    """Every measure on every group, all on the same resamples. Without `scales`, the one group is the domain."""
    estimators = {(each, name): each.on(rows, patients) for each in measures for name, rows in groups.items()}
    strata = strata_of(patients, group_codes(groups, len(patients)))
    defined = [estimator for estimator in estimators.values() if not isinstance(estimator, str)]
    scores = resample(defined, strata, settings.resamples, settings.seed)
    n_patients = {name: len(np.unique(patients[rows])) for name, rows in groups.items()}
    parts: dict[Measure, dict[str, Part]] = {measure: {} for measure in measures}
    for (measure, name), estimator in estimators.items():
        if isinstance(estimator, str):
            parts[measure][name] = Part(groups[name], n_patients[name], estimator, None)
        else:
            scale = scales[measure] if scales else scale_of(measure, estimator)
            parts[measure][name] = Part(groups[name], n_patients[name], scores[estimator], scale)
    return parts


@dataclass(frozen=True)
class Result:
    domain: str
    attribute: str | None
    measure: Measure
    overall: Part
    groups: dict[str, Part]
    settings: Settings
    non_empty: "Result | None" = None  # the same on the cases whose reference is not empty, if some are

    @cached_property
    def tested(self) -> dict[str, Resampled]:
        if len(self.measure.grids) > 1:
            return {}
        scores = {name: part.score for name, part in self.groups.items() if part.reason is None}
        return {name: score for name, score in scores.items() if len(scores) > 1 and not isinstance(score, str)}

    @cached_property
    def test(self) -> GapTest | None:
        if not self.tested or self.overall.scale is None:
            return None
        return gap_test(list(self.tested.values()), self.overall.scale, self.settings.seed)

    def record(self, withhold: bool) -> Record:
        """The result as `audit.json` holds it. A withheld score also takes no part in any figure made of the groups."""
        measure = self.measure
        overall = self.overall.record(measure.context, withhold)
        groups = {name: part.record(measure.context, withhold) for name, part in self.groups.items()}
        values = {name: group["value"] for name, group in groups.items() if group["value"] is not None}
        values = {} if len(measure.grids) > 1 else values
        record = {
            "domain": self.domain,
            "metric": measure.metric,
            "class_name": measure.class_name,
            "attribute": self.attribute,
            "unit": measure.unit,
            "leaves_out_empty": measure.leaves_out_empty,
            "higher_is_better": measure.higher_is_better,
            "n": overall["n"],
            "n_patients": overall["n_patients"],
            "n_scored_patients": overall["n_scored_patients"],
            "n_unknown": overall["n"] - sum(group["n"] for group in groups.values()) if self.attribute else 0,
            "overall": overall["value"],
            "overall_interval": overall["interval"],
            "overall_reason": overall["reason"] if overall["value"] is None else None,
            **{name: overall[name] for name in measure.context},
            **self._equity(overall["value"], values),
            **dispersion(list(values.values())),
        }
        if self.non_empty is None:
            return record | self._verdict(values) | {"groups": groups, "non_empty": None}
        basis = self.non_empty.record(withhold)
        return record | {key: basis[key] for key in basis if key not in record} | {"groups": groups, "non_empty": basis}

    def _verdict(self, values: dict[str, float]) -> Record:
        compared = {name: values[name] for name in self.tested} or values
        ranked = sorted(compared, key=compared.__getitem__, reverse=not self.measure.higher_is_better)
        margin = self.settings.margin_of(self.measure.metric)
        verdict, reason = self._judge(margin)
        several = len(ranked) > 1
        surest = [list(self.tested)[index] for index in self.test.surest_pair] if self.test else None
        return {
            "worst_group": ranked[0] if several else None,
            "best_group": ranked[-1] if several else None,
            "gap": abs(compared[ranked[-1]] - compared[ranked[0]]) if several else None,
            "gap_all_groups": max(values.values()) - min(values.values()) if several else None,
            "gap_interval": list(self.test.interval) if self.test else None,
            "surest_pair": sorted(surest, key=ranked.index) if surest else None,
            "detectable_gap": self.test.detectable if self.test else None,
            "p_value": self.test.p_value if self.test else None,
            "p_adjusted": None,
            "margin": margin,
            "verdict": verdict,
            "reason": reason,
        }

    def _judge(self, margin: float) -> tuple[str | None, str | None]:
        if self.attribute is None:
            return None, "no attribute"
        if self.test is None:
            if len(self.measure.grids) > 1:
                return "inconclusive", DIFFERENT_GRIDS
            undefined = self.overall.score if isinstance(self.overall.score, str) else None
            return "inconclusive", undefined or "fewer than two groups can be tested"
        low, high = self.test.interval
        if low > 0:
            return "disparity", None
        if high >= margin:
            return "inconclusive", "the gap may be zero or may exceed the margin"
        if len(self.tested) < len(self.groups):
            return "inconclusive", "a group could not be tested"
        return "within_margin", None

    def _equity(self, overall: float | None, values: dict[str, float]) -> Record:
        reason = None
        if overall is None or not values:
            reason = "no group has a score"
        elif not self.measure.higher_is_better:
            reason = "lower is better"
        elif self.measure.range[0] < 0 or self.measure.range[1] > 1:
            reason = "the values are not fractions between 0 and 1"
        variants = None
        if overall is not None and reason is None:
            variants = {scaling: equity_scaled(overall, list(values.values()), scaling) for scaling in SCALINGS}
        return {
            "equity_scaled": variants[self.settings.scaling] if variants else None,
            "equity_scaled_if_fair": self._scaled_if_fair(list(values)) if variants else None,
            "equity_scaled_variants": variants,
            "equity_reason": reason,
            "equity_leaves_out": [name for name in self.groups if name not in values],
        }

    def _scaled_if_fair(self, names: list[str]) -> float:
        """The mean equity-scaled score of samples like this one in which every group's true score is the overall."""
        scale, overall = self.overall.scale, self.overall.score
        assert scale is not None and not isinstance(overall, str)
        scores = [score for name in names if not isinstance(score := self.groups[name].score, str)]
        sizes = np.array([score.estimator.size for score in scores])
        position = scale.position(overall.values[:1])
        # A small group's own spread is too uncertain to use, so it borrows the domain's.
        variances = scale.variance_per_patient / sizes
        for index, score in enumerate(scores):
            if why_untested(score.estimator) is None:
                variances[index] = scale.spread(position)[0] / scale.information(score)[0]
        noise = np.sqrt(variances)[:, None] * normal_draws(correlations(scores), self.settings.seed)
        # The overall score holds the groups' own cases, so it follows their noise.
        shares = sizes / max(sizes.sum(), overall.estimator.size)
        rest = np.sqrt(max(1 - shares.sum(), 0) * scale.variance_per_patient / overall.estimator.size)
        shift = shares @ noise + rest * np.random.default_rng([self.settings.seed, 1]).standard_normal(noise.shape[1])
        groups = scale.low + scale.span * (position + noise - shift).clip(0, 1)
        return float(scale_columns(overall.values[:1], groups, self.settings.scaling).mean())
