"""Resample patients within groups, and say how much information each score rests on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairdomain_hf.scoring.estimators import Estimator

_WEIGHTS_AT_ONCE = 128_000  # few enough to stay in the processor's cache
_TINY = 1e-12


@dataclass(frozen=True)
class Resampled:
    """A score and its variance: first as observed, then in each resample (NaN where it is undefined)."""

    estimator: Estimator
    values: np.ndarray
    variances: np.ndarray


def strata_of(patients: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each patient's group code. Patients whose cases lie in several groups form a stratum of their own."""
    strata = np.zeros(patients.max() + 1, dtype=int)
    strata[patients] = groups
    strata[patients[strata[patients] != groups]] = groups.max() + 1
    return strata


def resample(
    estimators: Sequence[Estimator], strata: np.ndarray, resamples: int, seed: int
) -> dict[Estimator, Resampled]:
    """Score every estimator on the same resamples, each of which keeps the number of patients in every stratum."""
    if not estimators:
        return {}
    rng = np.random.default_rng(seed)
    members = [np.flatnonzero(strata == stratum) for stratum in np.unique(strata)]
    found = np.empty((len(estimators), 2, 1 + resamples))
    found[..., 0] = [estimator.observed for estimator in estimators]
    step = max(_WEIGHTS_AT_ONCE // len(strata), 8)
    for start in range(0, resamples, step):
        count = min(step, resamples - start)
        weights = np.empty((len(strata), count), dtype=np.float32)
        for patients in members:
            drawn = rng.integers(len(patients), size=(len(patients), count))
            drawn *= count
            drawn += np.arange(count)  # one bincount then serves every column
            weights[patients] = np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape)
        with np.errstate(invalid="ignore", divide="ignore"):
            for row, estimator in zip(found, estimators, strict=True):
                row[:, 1 + start : 1 + start + count] = estimator.weighted(weights.take(estimator.patients, axis=0))
    return {estimator: Resampled(estimator, *row) for row, estimator in zip(found, estimators, strict=True)}


def correlations(scores: Sequence[Resampled]) -> np.ndarray:
    """The scores' correlations across resamples. Scores without a patient in common are independent."""
    noise = np.nan_to_num(np.stack([score.values[1:] - score.values[0] for score in scores]))
    noise -= noise.mean(axis=1, keepdims=True)
    noise /= np.maximum(np.linalg.norm(noise, axis=1, keepdims=True), _TINY**0.5 * np.abs(noise).max() + _TINY**2)
    has_patient = np.zeros((len(scores), max(score.estimator.patients[-1] for score in scores) + 1), dtype=np.float32)
    for row, score in zip(has_patient, scores, strict=True):
        row[score.estimator.patients] = 1
    matrix = np.where(has_patient @ has_patient.T > 0, noise @ noise.T, 0.0)
    np.fill_diagonal(matrix, 1.0)
    return matrix


def normal_draws(correlation: np.ndarray, seed: int, count: int = 4000) -> np.ndarray:
    """Standard normal noise with the given correlations, a row per score."""
    spectrum, directions = np.linalg.eigh(correlation)
    root = (directions * np.sqrt(spectrum.clip(0))) @ directions.T
    return root @ np.random.default_rng(seed).standard_normal((len(correlation), count))


@dataclass(frozen=True)
class Scale:
    """The range of a metric in one domain. Inference works on a score's position in it, from 0 to 1.

    A score near the end of its range varies less, as a proportion does, unless the scale is `steady`.
    """

    low: float
    span: float
    variance_per_patient: float  # of positions, over the whole domain
    steady: bool

    @classmethod
    def of(cls, overall: Estimator, bounds: tuple[float, float], steady: bool) -> "Scale":
        span = (bounds[1] - bounds[0]) or _TINY * max(abs(bounds[0]), 1)
        return cls(bounds[0], span, max(overall.observed[1], 0) * overall.size / span**2, steady)

    def position(self, values: np.ndarray) -> np.ndarray:
        return np.clip((values - self.low) / self.span, 0, 1)

    def spread(self, position: np.ndarray) -> np.ndarray:
        """A position's variance, times the information."""
        return np.full_like(position, 0.25) if self.steady else position * (1 - position)

    def information(self, score: Resampled) -> np.ndarray:
        """The number of coin tosses that would give a proportion as precise as this score.

        A small group that happens to hold none of the model's rare failures looks far more precise than it is. So its
        variance is at least what one failure would add, though never more than the whole domain's spread implies.
        """
        position, size = self.position(score.values), score.estimator.size
        one_failure = (np.maximum(position, 1 - position) / size) ** 2
        floor = np.minimum(one_failure, self.variance_per_patient / size)
        information = self.spread(position) / np.maximum(score.variances / self.span**2, floor).clip(_TINY)
        return information if self.steady else np.maximum(information, size)
