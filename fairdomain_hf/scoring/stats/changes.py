"""How scores and gaps differ between two sets of cases: two domains, or two models.

Patients who are in both sets are resampled together, which pairs them.
"""

import math
from collections.abc import Iterator
from copy import deepcopy
from itertools import permutations

import numpy as np
import pandas as pd

from fairdomain_hf.scoring.cases.table import number_patients
from fairdomain_hf.scoring.settings import AuditSettings
from fairdomain_hf.scoring.stats.domains import Domain, group_codes
from fairdomain_hf.scoring.stats.estimates import Record, patient_counts, scale_of
from fairdomain_hf.scoring.stats.intervals import ALPHA, NORMAL_CRITICAL, critical_value, tail_probability
from fairdomain_hf.scoring.stats.measures import Measure
from fairdomain_hf.scoring.stats.power import MIN_PATIENTS_SHOWN, too_small
from fairdomain_hf.scoring.stats.resampling import Resampled, Resampler, Scale, correlations, normal_draws, strata_of
from fairdomain_hf.scoring.stats.results import DIFFERENT_GRIDS

MAX_GROUPS_COMPARED = 10  # the change in a gap takes G^4 contrasts

Pair = list[Resampled]
Measures = tuple[Measure, Measure]


def changes_between(before: Domain, after: Domain, attributes: list[str], settings: AuditSettings) -> list[Record]:
    """A record for each attribute and each measure that both have. Every change is `after` minus `before`."""
    later = {(each.metric, each.class_name): each for each in after.measures if not each.no_verdict}
    pairs = [(each, later[key]) for each in before.measures if (key := (each.metric, each.class_name)) in later]
    pairs = [(one.tested, other.tested) for one, other in pairs if not one.best_at_zero]
    if not pairs:
        return []
    both, records = _DomainPair(before, after, settings), []
    overall = {pair: both.overall(pair) for pair in pairs}
    for attribute in attributes or [""]:
        for pair, (whole, scales, summary) in overall.items():
            record = _blank_record(pair, attribute or None, both.n_paired) | deepcopy(summary)
            groups, record["groups_left_out"] = both.groups(pair, attribute)
            if whole and len(groups) > 1:
                contrasts = _Contrasts(list(groups.values()), scales, settings.seed)
                record |= _fairness(contrasts, list(groups), pair[0].higher_is_better)
            elif whole and attribute:
                record["reason"] = "fewer than two groups can be tested on both sides"
            records.append(record)
    return records


class _DomainPair:
    """Two domains, whose patients are numbered and drawn together."""

    def __init__(self, before: Domain, after: Domain, settings: AuditSettings) -> None:
        self.domains, self.settings = (before, after), settings
        self.everyone = number_patients(pd.concat([before.ids, after.ids], ignore_index=True))
        self.patients = np.split(self.everyone, [len(before.ids)])
        drawn = (patients[domain.labelled] for patients, domain in zip(self.patients, self.domains, strict=True))
        self.n_paired = len(np.intersect1d(*drawn))
        self.resamplers: dict[bytes, Resampler] = {}

    def overall(self, pair: Measures) -> tuple[Pair | None, list[Scale], Record]:
        rows = [np.ones(len(patients), dtype=bool) for patients in self.patients]
        counts = [patient_counts(*each)[0] for each in zip(pair, rows, self.patients, strict=True)]
        values = [each.value(chosen) for each, chosen in zip(pair, rows, strict=True)]
        shown = [
            None if np.isnan(value) or n < MIN_PATIENTS_SHOWN else value
            for value, n in zip(values, counts, strict=True)
        ]
        summary: Record = {"scores": {"before": shown[0], "after": shown[1], "n_patients": counts}}
        if reason := self._why_untested(pair, rows):
            return None, [], summary | {"reason": reason}
        whole = self._scored(pair, rows, np.zeros_like(self.everyone))
        scales = [scale_of(*each) for each in zip(pair, whole, strict=True)]
        (change,) = _Contrasts([whole], scales, self.settings.seed).each_group(pair[0].higher_is_better)
        return whole, scales, summary | {"overall": change}

    def groups(self, pair: Measures, attribute: str) -> tuple[dict[str, Pair], list[str]]:
        """The largest groups that can be tested in both, and the names of the rest."""
        one, other = (domain.groups(attribute, measure) for domain, measure in zip(self.domains, pair, strict=True))
        shared = {name: [one[name], other[name]] for name in one if name in other}
        codes = group_codes({name: np.concatenate(both) for name, both in shared.items()}, len(self.everyone))
        testable = {name: rows for name, rows in shared.items() if not self._why_untested(pair, rows)}
        scored = {name: self._scored(pair, rows, codes) for name, rows in testable.items()}
        kept = sorted(scored, key=lambda name: -min(each.size for each in scored[name]))[:MAX_GROUPS_COMPARED]
        left_out = [name for name in one | other if name not in kept]
        return {name: scored[name] for name in scored if name in kept}, left_out

    def _why_untested(self, pair: Measures, rows: list[np.ndarray]) -> str | None:
        if pair[0].unit != pair[1].unit:
            return "the units differ"
        if len(pair[0].grids | pair[1].grids) > 1:
            return DIFFERENT_GRIDS
        for measure, chosen, patients in zip(pair, rows, self.patients, strict=True):
            if reason := measure.why_undefined(chosen) or too_small(*patient_counts(measure, chosen, patients)):
                return f"{reason} on one side or both"
        return None

    def _scored(self, pair: Measures, rows: list[np.ndarray], codes: np.ndarray) -> Pair:
        drawn = np.concatenate([each.labelled for each in pair])
        strata = strata_of(self.everyone[drawn], codes[drawn])
        if (key := strata.astype(np.int8).tobytes()) not in self.resamplers:
            self.resamplers[key] = Resampler(strata, self.settings.resamples, self.settings.seed)
        estimators = (each.on(*chosen) for each, *chosen in zip(pair, rows, self.patients, strict=True))
        return [self.resamplers[key].score(each) for each in estimators if not isinstance(each, str)]


def _blank_record(pair: Measures, attribute: str | None, n_paired: int) -> Record:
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
    """The groups' scores before, then after, and their joint noise."""

    def __init__(self, pairs: list[Pair], scales: list[Scale], seed: int) -> None:
        listed = [(pair[when], scale) for when, scale in enumerate(scales) for pair in pairs]
        self.values = np.array([score.values[0] for score, _ in listed])
        self.before, self.after = np.split(np.eye(len(listed)), 2)
        own = np.array([max(score.variances[0], 0) for score, _ in listed])
        guarded = np.array([_guarded_variance(score, scale) for score, scale in listed])
        # What the small-group guards add stands for cases that were not seen. It is unpaired unless both sides agree.
        same = np.eye(len(listed)) + np.kron([[0, 1], [1, 0]], np.diag([_is_same(*pair) for pair in pairs]))
        unseen = (guarded - own).clip(0)
        correlation = np.where(same, 1, correlations([score for score, _ in listed]))
        covariance = correlation * np.sqrt(np.outer(own, own)) + same * np.sqrt(np.outer(unseen, unseen))
        widening = np.array([critical_value(score, scale) / NORMAL_CRITICAL for score, scale in listed])
        self.covariance = covariance * np.outer(widening, widening)
        self.noise = normal_draws(self.covariance, seed, count=2000)
        # Rounding is no evidence. That of the noise must not count as many errors where two scores move as one.
        self.smallest_error = max(1e-9 * np.abs(self.values).max(), 1e-5 * self.noise.std(), 1e-18)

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
        differences = (np.array([a - b for a, b in permutations(rows, 2)]) for rows in (self.before, self.after))
        before, after, interval, p_value = self._change_in_maximum(*differences)
        return _change(before, after, interval, ("shrank", "grew")), p_value

    def _change_in_maximum(
        self, before: np.ndarray, after: np.ndarray
    ) -> tuple[float, float, tuple[float, float], float]:
        """max(a) - max(b) is the max over a and min over b of a - b in either order, so bounds on a - b bound it."""
        weights = after[:, None] - before[None]
        changes, errors = weights @ self.values, self._errors(weights)
        largest = [
            (np.abs(row @ self.noise) / error[:, None]).max(axis=0) for row, error in zip(weights, errors, strict=True)
        ]
        null = np.max(largest, axis=0)
        reach = np.quantile(null, 1 - ALPHA) * errors
        interval = ((changes - reach).max(axis=0).min(), (changes + reach).min(axis=1).max())
        evidence = max((changes / errors).max(axis=0).min(), -(changes / errors).min(axis=1).max(), 0)
        return (before @ self.values).max(), (after @ self.values).max(), interval, tail_probability(null, evidence)

    def _errors(self, weights: np.ndarray) -> np.ndarray:
        return np.sqrt(((weights @ self.covariance) * weights).sum(axis=-1).clip(0)).clip(self.smallest_error)


def _is_same(before: Resampled, after: Resampled) -> bool:
    """Whether the same patients got the same score in every resample, but for the rounding of float32 sums."""
    return (
        np.array_equal(before.patients, after.patients)
        and math.isclose(before.values[0], after.values[0], abs_tol=1e-12)
        and np.allclose(before.values, after.values, atol=1e-6, equal_nan=True)
    )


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
