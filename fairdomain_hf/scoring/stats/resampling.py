"""Resample patients within groups, and say how much information each score rests on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairdomain_hf.scoring.stats.estimators import Auc, Estimator, Summed

BUNDLED_ABOVE = 20_000  # patients
_BUNDLES = 1000  # in each stratum
_WEIGHTS_AT_ONCE = 128_000  # few enough to stay in the processor's cache
_TINY = 1e-12


@dataclass(frozen=True)
class Resampled:
    """A score and its variance: first as observed, then in each resample (NaN where it is undefined)."""

    patients: np.ndarray
    size: float
    values: np.ndarray
    variances: np.ndarray


def strata_of(patients: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each patient's group code, or -1 without a case. Patients in several groups form a stratum of their own."""
    strata = np.full(patients.max(initial=0) + 1, -1)
    strata[patients] = groups
    strata[patients[strata[patients] != groups]] = groups.max(initial=0) + 1
    return strata


class Resampler:
    """Resamples that keep the number of patients in every stratum, and that any number of scores can share.

    In a very large table, a stratum's patients are dealt at random into bundles, and the bundles are drawn. A sum then
    varies just as much, and costs as little as in a small table.
    """

    def __init__(self, strata: np.ndarray, resamples: int, seed: int) -> None:
        rng = np.random.default_rng(seed)
        self.bundled = np.count_nonzero(strata >= 0) > BUNDLED_ABOVE
        self.row_of = np.zeros(len(strata), dtype=int)
        sizes: list[int] = []
        for stratum in np.unique(strata[strata >= 0]):
            members = np.flatnonzero(strata == stratum)
            rows = rng.permutation(len(members)) % _BUNDLES if self.bundled else np.arange(len(members))
            self.row_of[members] = sum(sizes) + rows
            sizes.append(int(rows.max()) + 1)
        step = max(_WEIGHTS_AT_ONCE // sum(sizes), 8)
        counts = (min(step, resamples - start) for start in range(0, resamples, step))
        self.blocks = [np.vstack([_times_drawn(rng, size, count) for size in sizes]) for count in counts]

    def score(self, estimator: Estimator) -> Resampled:
        rows = self.row_of[estimator.patients]
        with np.errstate(invalid="ignore", divide="ignore"):
            if self.bundled and len(rows) > _BUNDLES:
                summed = estimator.linear() if isinstance(estimator, Auc) else estimator
                assert isinstance(summed, Summed)
                moments = np.stack([np.bincount(rows, each, len(self.blocks[0])) for each in summed.moments])
                found = [summed.from_sums(moments @ block) for block in self.blocks]
            else:
                found = [estimator.weighted(block.take(rows, axis=0).astype(np.float32)) for block in self.blocks]
        values, variances = np.hstack([np.array(estimator.observed)[:, None], *found])
        return Resampled(estimator.patients.astype(np.int32), estimator.size, values, variances)


def _times_drawn(rng: np.random.Generator, size: int, count: int) -> np.ndarray:
    drawn = rng.integers(size, size=(size, count))
    drawn *= count
    drawn += np.arange(count)  # one bincount then serves every column
    return np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape).astype(np.uint8)


def correlations(scores: Sequence[Resampled]) -> np.ndarray:
    """The scores' correlations across resamples. Scores without a patient in common are independent."""
    noise = np.nan_to_num(np.stack([score.values[1:] - score.values[0] for score in scores]))
    noise -= noise.mean(axis=1, keepdims=True)
    noise /= np.maximum(np.linalg.norm(noise, axis=1, keepdims=True), _TINY**0.5 * np.abs(noise).max() + _TINY**2)
    has_patient = np.zeros((len(scores), max(score.patients[-1] for score in scores) + 1), dtype=np.float32)
    for row, score in zip(has_patient, scores, strict=True):
        row[score.patients] = 1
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
    def of(cls, overall: Resampled, bounds: tuple[float, float], steady: bool) -> "Scale":
        span = (bounds[1] - bounds[0]) or _TINY * max(abs(bounds[0]), 1)
        return cls(bounds[0], span, max(overall.variances[0], 0) * overall.size / span**2, steady)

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
        position, size = self.position(score.values), score.size
        one_failure = (np.maximum(position, 1 - position) / size) ** 2
        floor = np.minimum(one_failure, self.variance_per_patient / size)
        information = self.spread(position) / np.maximum(score.variances / self.span**2, floor).clip(_TINY)
        return information if self.steady else np.maximum(information, size)
