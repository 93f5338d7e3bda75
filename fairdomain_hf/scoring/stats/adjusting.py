"""The gap among like patients, and the covariates that account for a gap.

Each group is weighted towards the patients of whom every group has some (overlap weights; Li and Li, 2019), and the
weights are then calibrated until the groups' covariates match exactly. For AUC this is done within each class.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairdomain_hf.scoring.cases.table import SIZE, class_of, columns_named
from fairdomain_hf.scoring.equity import spread
from fairdomain_hf.scoring.settings import AuditSettings
from fairdomain_hf.scoring.stats.domains import Domain, Groups, group_codes
from fairdomain_hf.scoring.stats.estimates import Estimate, Record
from fairdomain_hf.scoring.stats.estimators import Auc, CalibrationError, Linear, effective_patients
from fairdomain_hf.scoring.stats.intervals import gap_test, verdict_of
from fairdomain_hf.scoring.stats.measures import Measure
from fairdomain_hf.scoring.stats.resampling import Resampler, strata_of
from fairdomain_hf.scoring.stats.weighting import Regression
from fairdomain_hf.tables.groups import columns_of

MIN_OVERLAP = 0.25
MIN_SHARE_EXPLAINED = 0.25
_FEWEST_ALIKE = 10  # effective patients in each group, of which AUC needs half in each class
_CASES_PER_TERM = 25
_MOST_KNOTS = 7


@dataclass(frozen=True)
class Alike:
    """One group, weighted to the common mix of covariates."""

    weights: np.ndarray  # of every case, 0 outside the group
    fits: list[tuple[np.ndarray, Regression]]  # for each class, its cases and their regression on the covariates
    overlap: float  # the share of the group that the common mix has in common with it

    def estimator(self, measure: Measure, patients: np.ndarray) -> Linear:
        value, influences, size = measure.weighted(self.weights, patients)
        rows = np.concatenate([rows for rows, _ in self.fits])
        residuals = np.concatenate([fit.residuals(influences[rows]) for rows, fit in self.fits])
        return Linear(patients[rows], value, self.weights[rows] * residuals, size)


def adjusted(
    domain: Domain, attribute: str | None, estimates: Mapping[str, Estimate], settings: AuditSettings
) -> Record | None:
    """The gap between the tested groups among patients who are alike in what `adjust_for` names."""
    covariates = [name for name in columns_of(settings.adjust_for) if name not in columns_of([attribute or ""])]
    tested = {name: estimate for name, estimate in estimates.items() if estimate.reason is None}
    measure = next(iter(tested.values())).measure
    if not covariates or measure.estimator is CalibrationError:
        return None
    alike = make_alike(domain, measure, {name: estimate.rows for name, estimate in tested.items()}, covariates)
    return _tested(domain, tested, alike, covariates, settings, len(tested) == len(estimates))


def explanations(domain: Domain, attribute: str, pair: Mapping[str, Estimate], settings: AuditSettings) -> list[Record]:
    """Each covariate that alone accounts for much of the gap between two groups, the one that does most first."""
    first, second = pair.values()
    if (measure := first.measure).estimator is CalibrationError:
        return []
    named = columns_of([*settings.attributes, *settings.adjust_for])
    others = [column for column in domain.table.columns if column not in domain.cases.columns]
    if columns_named(domain.cases, "reference_pixels"):
        others.append(SIZE)
    found = []
    for covariate in dict.fromkeys(name for name in [*named, *others] if name not in columns_of([attribute])):
        alike = make_alike(domain, measure, {name: estimate.rows for name, estimate in pair.items()}, [covariate])
        if alike and _least_overlap(alike) >= MIN_OVERLAP and first.value is not None and second.value is not None:
            one, other = (measure.weighted(each.weights, domain.patients)[0] for each in alike.values())
            if (share := 1 - (one - other) / (first.value - second.value)) >= MIN_SHARE_EXPLAINED:
                record = _tested(domain, pair, alike, [covariate], settings, True)
                reverses = record["reverses"] or bool(share >= 1 + MIN_SHARE_EXPLAINED)
                found.append(record | {"share": min(share, 1.0), "reverses": reverses})
    return sorted(found, key=lambda each: -each["share"])


def _least_overlap(alike: dict[str, Alike] | None) -> float:
    return min(each.overlap for each in alike.values()) if alike else 0.0


def _tested(
    domain: Domain,
    estimates: Mapping[str, Estimate],
    alike: dict[str, Alike] | None,
    covariates: list[str],
    settings: AuditSettings,
    of_every_group: bool,
) -> Record:
    record: Record = {
        "covariates": covariates,
        **dict.fromkeys(["gap", "gap_interval", "p_value", "p_adjusted", "worst_group", "best_group"]),
        "verdict": "inconclusive",
        "reason": "the groups overlap too little to tell",
        "reverses": False,
        "groups": {},
        "overlap": round(_least_overlap(alike), 2),
    }
    if alike is None or _least_overlap(alike) < MIN_OVERLAP:
        return record
    measure, scale = next((estimate.measure, estimate.scale) for estimate in estimates.values() if estimate.scale)
    codes = group_codes({name: each.weights != 0 for name, each in alike.items()}, len(domain.cases))
    resampler = Resampler(strata_of(domain.patients[codes > 0], codes[codes > 0]), settings.resamples, settings.seed)
    scores = {name: resampler.score(each.estimator(measure, domain.patients)) for name, each in alike.items()}
    values = {name: float(score.values[0]) for name, score in scores.items()}
    test, ranked = gap_test(list(scores.values()), scale, settings.seed), measure.worst_first(values)
    verdict, reason = verdict_of(test, settings.margin_of(measure.metric), of_every_group)
    pair = [list(scores)[index] for index in test.surest_pair]
    raw = measure.worst_first({name: estimates[name].value or 0 for name in pair})
    return record | {
        "gap": spread(list(values.values()), measure.higher_is_better)["gap"],
        "gap_interval": list(test.interval),
        "p_value": test.p_value,
        "worst_group": ranked[0],
        "best_group": ranked[-1],
        "verdict": verdict,
        "reason": reason,
        "reverses": verdict == "disparity" and raw != sorted(pair, key=ranked.index),
        "groups": values,
    }


def make_alike(domain: Domain, measure: Measure, groups: Groups, covariates: list[str]) -> dict[str, Alike] | None:
    """None if a group has too few patients like those of the others."""
    columns = [
        _size(domain, measure) if name not in domain.table.columns else domain.covariate(name) for name in covariates
    ]
    standing = sum((measure.case_weights(rows) for rows in groups.values()), np.zeros(len(domain.cases)))
    codes = group_codes(groups, len(standing)) - 1
    classes = np.zeros(len(standing), dtype=int)
    if measure.estimator is Auc:
        classes = (measure.inputs[0].argmax(axis=1) + 1) * measure.inputs[0].any(axis=1)
    weights, present = np.zeros(len(standing)), np.unique(classes[standing > 0])
    fits: list[list[tuple[np.ndarray, Regression]]] = [[] for _ in groups]
    for each in present:
        rows = _common(np.flatnonzero((classes == each) & (standing > 0)), codes, len(groups), columns)
        fewest, needed = np.bincount(codes[rows], minlength=len(groups)).min(), _FEWEST_ALIKE / min(len(present), 2)
        if fewest < needed:
            return None
        features = np.column_stack([*_terms([column[rows] for column in columns], fewest)]).astype(float)
        chances = _propensities(features, codes[rows], standing[rows], len(groups))
        mix = standing[rows] / (1 / chances).sum(axis=1)
        for code, found in enumerate(fits):
            own = codes[rows] == code
            start = mix[own] / chances[own, code]
            fit = Regression(features[own], start / start.sum())
            weights[rows[own]] = fit.calibrated(mix @ features / mix.sum()) * standing[classes == each].sum()
            if effective_patients(domain.patients[rows[own]], weights[rows[own]]) < needed:
                return None
            found.append((rows[own], fit))
    alike = {}
    for (name, members), found in zip(groups.items(), fits, strict=True):
        shares = (
            np.minimum(weights[rows] / weights[rows].sum(), standing[rows] / standing[members & same].sum()).sum()
            for (rows, _), same in zip(found, (classes == each for each in present), strict=True)
        )
        alike[name] = Alike(weights * members, found, max(float(min(shares)), 0))
    return alike


def _size(domain: Domain, measure: Measure) -> np.ndarray:
    """The logarithm of the reference structure's share of its image."""
    columns = columns_named(domain.cases, "reference_pixels")
    pixels = domain.cases[[name for name in columns if class_of(name) == measure.class_name] or columns].sum(axis=1)
    whole = domain.cases.reindex(columns=["mask_height", "mask_width", "mask_depth"]).prod(axis=1)
    return np.log((pixels.where(pixels > 0) / whole).to_numpy(dtype=float))


def _levels(column: np.ndarray) -> np.ndarray:
    """A quantity has two: known and missing."""
    return pd.factorize(np.isnan(column) if column.dtype.kind == "f" else column)[0]


def _common(rows: np.ndarray, codes: np.ndarray, n_groups: int, columns: list[np.ndarray]) -> np.ndarray:
    """The cases of a kind that every group has at least two of, and within the range that every group reaches."""
    for column in columns * 2:  # leaving out cases for one covariate can thin out another
        values, groups = column[rows], codes[rows]
        counts = np.zeros((len(rows) and _levels(values).max() + 1, n_groups))
        np.add.at(counts, (_levels(values), groups), 1)
        keep = counts.min(axis=1)[_levels(values)] >= 2
        if column.dtype.kind == "f":
            known = pd.Series(values).groupby(groups)
            low, high = known.min().max(), known.max().min()
            slack = 0.1 * (high - low)  # a small group's range falls short of its true one
            keep &= ~((values < low - slack) | (values > high + slack))
        rows = rows[keep]
    return rows


def _terms(columns: list[np.ndarray], fewest: int) -> Iterator[np.ndarray]:
    """An indicator for each kind, and a bent line for a quantity. More cases allow more bends, and crossed kinds."""
    levels = [_levels(column) for column in columns]
    crossed = np.unique(np.column_stack(levels), axis=0, return_inverse=True)[1].ravel() if levels[1:] else levels[0]
    for each in [crossed] if (crossed.max() + 1) * _CASES_PER_TERM <= fewest else levels:
        yield from (each == level for level in range(each.max() + 1))
    for column in (column for column in columns if column.dtype.kind == "f" and not np.isnan(column).all()):
        known = pd.Series(column)
        yield ((known - known.mean()) / (known.std() or 1)).fillna(0).to_numpy()
        count = min(fewest // _CASES_PER_TERM + 1, _MOST_KNOTS)
        for knot in np.linspace(0, 1, count)[:-1]:
            yield (known.rank(pct=True) - knot).clip(0).fillna(0).to_numpy()


def _propensities(features: np.ndarray, codes: np.ndarray, weights: np.ndarray, n_groups: int) -> np.ndarray:
    """Each case's chance of being in each group, from a logistic fit for each with a slight ridge.

    It is scikit-learn's `LogisticRegression(C=10, fit_intercept=False)`, whose import alone takes nearly as long as a
    small audit.
    """
    weights, ridge = weights / weights.mean(), 0.1 * np.eye(features.shape[1])
    chances = np.full((len(codes), n_groups), 0.5)
    for code, chance in enumerate(chances.T):
        coefficients = np.zeros(features.shape[1])
        for _ in range(8):
            slope = features.T @ (weights * ((codes == code) - chance)) - ridge @ coefficients
            coefficients += np.linalg.solve((features.T * (weights * chance * (1 - chance))) @ features + ridge, slope)
            chance[:] = 1 / (1 + np.exp(-(features @ coefficients).clip(-12, 12)))
    return chances / chances.sum(axis=1, keepdims=True)
