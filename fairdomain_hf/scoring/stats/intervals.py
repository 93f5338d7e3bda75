"""Intervals for scores and for the largest gap between them, and the test that goes with them.

Each interval holds the values that a studentised score test does not reject, so a gap's interval excludes zero exactly
when its p-value is under 0.05. Critical values come from the bootstrap, and never fall below the normal ones.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fairdomain_hf.scoring.stats.resampling import Resampled, Scale, correlations, normal_draws

ALPHA = 0.05
NORMAL_CRITICAL = 1.959964
NORMAL_AT_80_PERCENT = 0.841621
_STUDENT_EXCESS = 2.6  # over the normal critical value, times the degrees of freedom
_SMALLEST_VARIANCE = 1e-24


@dataclass(frozen=True)
class GapTest:
    interval: tuple[float, float]
    p_value: float
    surest_pair: tuple[int, int]  # the two groups whose difference gives the p-value
    detectable: float  # the gap that the least precise group would need, to be found 8 times in 10


def critical_value(score: Resampled, scale: Scale) -> float:
    """The 95th percentile of one score's studentised error."""
    position = scale.position(score.values)
    variance = scale.spread(position[:1]) / scale.information(score)[1:]
    errors = np.nan_to_num(np.abs(position[1:] - position[0]) / np.sqrt(variance.clip(_SMALLEST_VARIANCE)))
    return max(float(np.quantile(errors, 1 - ALPHA)), NORMAL_CRITICAL)


def score_interval(score: Resampled, scale: Scale, student: bool = False) -> tuple[float, float]:
    """Wilson's interval, with the score's information as the sample size.

    With `student`, it is at least as wide as Student's for the effective number of patients.
    """
    position, information = scale.position(score.values[0]), scale.information(score)[0]
    critical = critical_value(score, scale)
    if student:
        critical = max(critical, NORMAL_CRITICAL + _STUDENT_EXCESS / max(score.size - 2, 1))
    shrink = 0 if scale.steady else critical**2 / information
    reach = np.sqrt(critical**2 * scale.spread(position) / information + shrink**2 / 4)
    ends = (position + shrink / 2 + np.array([-reach, reach])) / (1 + shrink)
    low, high = scale.low + scale.span * ends.clip(0, 1)
    return min(float(low), float(score.values[0])), max(float(high), float(score.values[0]))


def gap_test(scores: Sequence[Resampled], scale: Scale, seed: int) -> GapTest:
    """Bound the largest gap by simultaneous (max-t) intervals on the signed differences of all pairs of groups."""
    first, second = np.triu_indices(len(scores), 1)
    position = np.stack([scale.position(score.values) for score in scores])
    information = np.stack([scale.information(score) for score in scores])
    correlation = correlations(scores)
    paired = correlation[first, second, None]

    def error(one: np.ndarray, other: np.ndarray) -> np.ndarray:
        return np.sqrt((one + other - 2 * paired * np.sqrt(one * other)).clip(_SMALLEST_VARIANCE))

    def statistic(difference: np.ndarray, columns: slice = slice(1)) -> np.ndarray:
        """How far each pair lies from a true `difference`, in the standard errors that would hold if it were true."""
        one, other = position[first, columns], position[second, columns]
        one_weight, other_weight = information[first, columns], information[second, columns]
        fitted = (one_weight * (one - difference) + other_weight * other) / (one_weight + other_weight)
        fitted = np.clip(fitted, np.maximum(-difference, 0), np.minimum(1 - difference, 1))
        variances = scale.spread((fitted + difference).clip(0, 1)) / one_weight, scale.spread(fitted) / other_weight
        return np.abs(one - other - difference) / error(*variances)

    observed = position[first, :1] - position[second, :1]
    pooled = np.average(position[:, :1], weights=information[:, :1], axis=0, keepdims=True)
    variance = scale.spread(pooled).clip(_SMALLEST_VARIANCE**0.5) / information[:, :1]
    noise = normal_draws(correlation, seed) * np.sqrt(variance)
    pair_errors = error(variance[first], variance[second])
    nulls = [
        np.nan_to_num(statistic(observed, slice(1, None))).max(axis=0),
        (np.abs(noise[first] - noise[second]) / pair_errors).max(axis=0),
    ]
    critical = max(float(np.quantile(null, 1 - ALPHA)) for null in nulls)
    evidence = statistic(np.zeros_like(observed))
    largest, surest = float(evidence.max()), evidence.argmax()

    def accepted(difference: np.ndarray) -> np.ndarray:
        return statistic(difference) <= critical

    low, high = _reach(accepted, observed, np.array([-1.0, 1.0])).T
    at_least = max(low.max(), -high.min(), _SMALLEST_VARIANCE) if largest > critical else 0.0
    least_precise = int(variance.argmax())
    best_contrast = pair_errors[(first == least_precise) | (second == least_precise)].min()
    return GapTest(
        interval=(float(at_least * scale.span), float(max(high.max(), -low.min()) * scale.span)),
        p_value=max(tail_probability(null, largest) for null in nulls),
        surest_pair=(int(first[surest]), int(second[surest])),
        detectable=float((critical + NORMAL_AT_80_PERCENT) * best_contrast * scale.span),
    )


def verdict_of(test: GapTest, margin: float, of_every_group: bool) -> tuple[str, str | None]:
    """The verdict, and why if it is inconclusive."""
    low, high = test.interval
    if low > 0:
        return "disparity", None
    if high >= margin:
        return "inconclusive", "the gap may be zero or may exceed the margin"
    return ("within_margin", None) if of_every_group else ("inconclusive", "a group could not be tested")


def tail_probability(null: np.ndarray, statistic: float) -> float:
    """The share of `null` at or beyond the statistic.

    Past the 95th percentile it follows an exponential tail fitted to the top 5%. A plain count could never fall
    below 1 in 1,000, and a report with more than 50 tests could then never have a finding.
    """
    critical = float(np.quantile(null, 1 - ALPHA))
    if statistic <= critical:
        return max(float(np.mean(null >= statistic)), ALPHA)
    mean_excess = max(float((null - critical).clip(0).mean()) / ALPHA, 1e-6)
    return max(ALPHA * float(np.exp((critical - statistic) / mean_excess)), 1e-300)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's step-down correction for the number of tests."""
    order = np.argsort(p_values, kind="stable")
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1).tolist()


def _reach(accepted: Callable[[np.ndarray], np.ndarray], inside: np.ndarray, outside: np.ndarray) -> np.ndarray:
    """The last accepted point on the way from `inside` to `outside`, by bisection."""
    for _ in range(30):
        middle = (inside + outside) / 2
        holds = accepted(middle)
        inside, outside = np.where(holds, middle, inside), np.where(holds, outside, middle)
    return outside
