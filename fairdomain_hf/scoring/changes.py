"""How scores and gaps differ between two sets of cases: two domains, or two models.

Patients who are in both sets are resampled together, which pairs them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations

import numpy as np
import pandas as pd

from fairdomain_hf.scoring.cases import number_patients
from fairdomain_hf.scoring.estimators import Estimator
from fairdomain_hf.scoring.intervals import ALPHA, NORMAL_CRITICAL, critical_value, tail_probability
from fairdomain_hf.scoring.measures import Measure
from fairdomain_hf.scoring.resampling import Resampled, Scale, correlations, normal_draws, resample, strata_of
from fairdomain_hf.scoring.results import (
    DIFFERENT_GRIDS,
    MIN_PATIENTS_TESTED,
    Record,
    group_codes,
    group_rows,
    scale_of,
    why_untested,
)
from fairdomain_hf.scoring.settings import Settings

MAX_GROUPS_COMPARED = 10  # the change in a gap takes G^4 contrasts

Pair = tuple[Estimator, Estimator]


@dataclass(frozen=True)
class Side:
    cases: pd.DataFrame
    ids: pd.Series  # equal ids are one patient, also across the two sides
    measures: list[Measure]


def changes_between(before: Side, after: Side, attributes: list[str], settings: Settings) -> list[Record]:
    """A record for each attribute and each measure that both sides have. Every change is `after` minus `before`."""
    everyone = number_patients(pd.concat([before.ids, after.ids], ignore_index=True))
    patients = np.split(everyone, [len(before.ids)])
    later = {(each.metric, each.class_name): each for each in after.measures}
    pairs = [(each, later[key]) for each in before.measures if (key := (each.metric, each.class_name)) in later]
    pairs = [(one.tested, other.tested) for one, other in pairs]

    def estimators(pair: tuple[Measure, Measure], rows: list[np.ndarray]) -> Pair | None:
        one, other = (each.on(*chosen) for each, *chosen in zip(pair, rows, patients, strict=True))
        if _incomparable(*pair) or isinstance(one, str) or isinstance(other, str):
            return None
        return None if why_untested(one) or why_untested(other) else (one, other)

    def resampled(found: list[Pair], codes: np.ndarray) -> dict[Estimator, Resampled]:
        flat = [estimator for pair in found for estimator in pair]
        return resample(flat, strata_of(everyone, codes), settings.resamples, settings.seed)

    overall = {pair: estimators(pair, [np.ones(len(side), dtype=bool) for side in patients]) for pair in pairs}
    overall_scores = resampled([found for found in overall.values() if found], np.zeros_like(everyone))
    records, n_paired = [], len(np.intersect1d(patients[0], patients[1]))
    for attribute in attributes or [""]:
        rows = [group_rows(side.cases, attribute, settings) if attribute else {} for side in (before, after)]
        shared = {name: [side[name] for side in rows] for name in rows[0] if name in rows[1]}
        groups = {pair: _largest({name: estimators(pair, shared[name]) for name in shared}) for pair in pairs}
        codes = group_codes({name: np.concatenate(both) for name, both in shared.items()}, len(everyone))
        scores = resampled([found for each in groups.values() for found in each.values()], codes)
        for pair in pairs:
            record = _blank_record(pair, attribute or None, n_paired)
            record["groups_left_out"] = [name for name in rows[0] | rows[1] if name not in groups[pair]]
            if whole := overall[pair]:
                scales = [scale_of(*each) for each in zip(pair, whole, strict=True)]
                higher = pair[0].higher_is_better
                (record["overall"],) = _Contrasts([whole], overall_scores, scales, settings.seed).each_group(higher)
                if len(groups[pair]) > 1:
                    contrasts = _Contrasts(list(groups[pair].values()), scores, scales, settings.seed)
                    record |= _fairness(contrasts, list(groups[pair]), higher)
                elif attribute:
                    record["reason"] = "fewer than two groups can be tested on both sides"
            else:
                record["reason"] = _incomparable(*pair) or f"no score from {MIN_PATIENTS_TESTED} patients on both sides"
            records.append(record)
    return records


def _incomparable(one: Measure, other: Measure) -> str | None:
    if one.unit != other.unit:
        return "the units differ"
    return DIFFERENT_GRIDS if len(one.grids | other.grids) > 1 else None


def _largest(groups: dict[str, Pair | None]) -> dict[str, Pair]:
    testable = {name: pair for name, pair in groups.items() if pair}
    kept = sorted(testable, key=lambda name: -min(each.size for each in testable[name]))[:MAX_GROUPS_COMPARED]
    return {name: pair for name, pair in testable.items() if name in kept}


def _blank_record(pair: tuple[Measure, Measure], attribute: str | None, n_paired: int) -> Record:
    return {
        "metric": pair[0].metric,
        "class_name": pair[0].class_name,
        "attribute": attribute,
        "unit": pair[0].unit,
        "leaves_out_empty": pair[0].leaves_out_empty or pair[1].leaves_out_empty,
        "higher_is_better": pair[0].higher_is_better,
        "n_paired": n_paired,
        **dict.fromkeys(["overall", "gap", "worst", "best", "p_value", "p_adjusted", "reason"]),
        "verdict": "inconclusive" if attribute else None,
        "groups": {},
    }


def _fairness(contrasts: "_Contrasts", names: list[str], higher_is_better: bool) -> Record:
    gap, p_value = contrasts.gap()
    top, bottom = contrasts.extreme(1, higher_is_better), contrasts.extreme(-1, higher_is_better)
    best, worst = (top, bottom) if higher_is_better else (bottom, top)
    verdict = {"grew": "less_fair", "shrank": "narrower"}.get(gap["verdict"], "inconclusive")
    if verdict == "narrower" and worst["verdict"] == "better":
        verdict = "fairer"
    elif verdict == "narrower" and best["verdict"] == "worse":
        verdict = "levelled_down"
    groups = dict(zip(names, contrasts.each_group(higher_is_better), strict=True))
    return {"gap": gap, "worst": worst, "best": best, "p_value": p_value, "verdict": verdict, "groups": groups}


class _Contrasts:
    """The groups' scores on both sides (`before` first) and their joint noise."""

    def __init__(self, pairs: list[Pair], scores: dict[Estimator, Resampled], scales: list[Scale], seed: int) -> None:
        listed = [(scores[pair[side]], scale) for side, scale in enumerate(scales) for pair in pairs]
        self.values = np.array([score.values[0] for score, _ in listed])
        self.before, self.after = np.split(np.eye(len(listed)), 2)
        own = np.array([max(score.variances[0], 0) for score, _ in listed])
        guarded = np.array([_guarded_variance(score, scale) for score, scale in listed])
        # Whatever the small-group guards add is taken as unpaired: it stands for cases that were not seen.
        covariance = correlations([score for score, _ in listed]) * np.sqrt(np.outer(own, own))
        covariance += np.diag((guarded - own).clip(0))
        widening = np.array([critical_value(score, scale) / NORMAL_CRITICAL for score, scale in listed])
        self.covariance = covariance * np.outer(widening, widening)
        self.noise = normal_draws(self.covariance, seed, count=2000)
        self.smallest_error = 1e-9 * max(np.abs(self.values).max(), 1e-9)  # rounding is no evidence

    def each_group(self, higher_is_better: bool) -> Iterator[Record]:
        for before, after in zip(self.before, self.after, strict=True):
            error = self._errors(after - before)
            change, reach = (after - before) @ self.values, NORMAL_CRITICAL * error
            interval = (change - reach, change + reach)
            yield _change(before @ self.values, after @ self.values, interval, _words(higher_is_better))

    def extreme(self, sign: int, higher_is_better: bool) -> Record:
        """The change in the highest score (sign 1) or in the lowest (sign -1), whichever group holds it."""
        before, after, interval, _ = self._change_in_maximum(sign * self.before, sign * self.after)
        low, high = sorted(sign * end for end in interval)
        return _change(sign * before, sign * after, (low, high), _words(higher_is_better))

    def gap(self) -> tuple[Record, float]:
        differences = (np.array([a - b for a, b in permutations(side, 2)]) for side in (self.before, self.after))
        before, after, interval, p_value = self._change_in_maximum(*differences)
        return _change(before, after, interval, ("shrank", "grew")), p_value

    def _change_in_maximum(
        self, before: np.ndarray, after: np.ndarray
    ) -> tuple[float, float, tuple[float, float], float]:
        """max(a) - max(b) is the max over a of the min over b of a - b, so bounds on every a - b bound it too."""
        weights = after[:, None] - before[None]
        changes, errors = weights @ self.values, self._errors(weights)
        largest = [
            (np.abs(row @ self.noise) / error[:, None]).max(axis=0) for row, error in zip(weights, errors, strict=True)
        ]
        null = np.max(largest, axis=0)
        reach = np.quantile(null, 1 - ALPHA) * errors
        interval = ((changes - reach).min(axis=1).max(), (changes + reach).max(axis=0).min())
        evidence = max((changes / errors).min(axis=1).max(), -(changes / errors).max(axis=0).min(), 0)
        return (before @ self.values).max(), (after @ self.values).max(), interval, tail_probability(null, evidence)

    def _errors(self, weights: np.ndarray) -> np.ndarray:
        return np.sqrt(((weights @ self.covariance) * weights).sum(axis=-1).clip(0)).clip(self.smallest_error)


def _guarded_variance(score: Resampled, scale: Scale) -> float:
    """The variance at the centre of Wilson's interval, which is above zero even for a perfect score."""
    information = scale.information(score)[0]
    centre = (scale.position(score.values[:1]) * information + 2) / (information + 4)
    return float(scale.spread(centre)[0] / information * scale.span**2)


def _words(higher_is_better: bool) -> tuple[str, str]:
    return ("worse", "better") if higher_is_better else ("better", "worse")


def _change(before: float, after: float, interval: tuple[float, float], words: tuple[str, str]) -> Record:
    low, high = map(float, interval)
    verdict = words[0] if high < 0 else words[1] if low > 0 else "inconclusive"
    values = {"before": float(before), "after": float(after), "change": float(after - before)}
    return values | {"interval": [low, high], "verdict": verdict}
