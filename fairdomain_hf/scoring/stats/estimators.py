"""Scores of a set of cases, with their variance, under any weighting of its patients.

A bootstrap resample is a column of patient counts, so a thousand resamples cost a few matrix operations and one sort.
Every variance is the sum of squared patient influences, which keeps a patient's images together.
"""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

CALIBRATION_BINS = 10

ValuesAndVariances = tuple[np.ndarray, np.ndarray]


class Estimator(ABC):
    """`patients` holds the distinct patients, and `owner` each case's position among them."""

    def __init__(self, patients: np.ndarray) -> None:
        self.patients, self.owner = np.unique(patients, return_inverse=True)
        self.size = effective_patients(self.owner)

    @abstractmethod
    def weighted(self, weights: np.ndarray) -> ValuesAndVariances:
        """The score and its variance for each column of `weights`, which has a row per patient."""

    @cached_property
    def observed(self) -> tuple[float, float]:
        values, variances = self.weighted(np.ones((len(self.patients), 1)))
        return float(values[0]), float(variances[0])

    def per_patient(self, values: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(self.owner, values, len(self.patients))


def effective_patients(owner: np.ndarray, weights: np.ndarray | None = None) -> float:
    """Kish's effective sample size: the number of patients, less if a few of them carry most of the weight."""
    totals = np.bincount(owner, weights)
    return float(totals.sum() ** 2 / np.square(totals).sum())


class Summed(Estimator):
    """A score that follows from weighted sums of its `moments`, which have a column per patient."""

    moments: np.ndarray

    @abstractmethod
    def from_sums(self, sums: np.ndarray) -> ValuesAndVariances: ...

    def weighted(self, weights: np.ndarray) -> ValuesAndVariances:
        return self.from_sums(self.moments @ weights)


class Linear(Summed):
    """Any score to first order: its value, and what each case adds to its error. `variance` comes on top of theirs."""

    def __init__(
        self, patients: np.ndarray, value: float, errors: np.ndarray, size: float, variance: float = 0
    ) -> None:
        super().__init__(patients)
        self.value, self.size, self.variance = value, size, variance
        errors = self.per_patient(errors)
        errors -= errors.mean()
        self.moments = np.stack([errors, errors**2, np.ones_like(errors)])

    def from_sums(self, sums: np.ndarray) -> ValuesAndVariances:
        error, squares, count = sums
        growth = count / len(self.patients)
        return self.value + error / growth, (squares - error**2 / count) / growth**2 + self.variance


class Mean(Summed):
    def __init__(self, patients: np.ndarray, values: np.ndarray) -> None:
        super().__init__(patients)
        self.centre = float(np.clip(values.mean(), values.min(), values.max()))
        excess, count = self.per_patient(values - self.centre), self.per_patient()
        self.moments = np.stack([excess, count, excess**2, excess * count, count**2])

    def from_sums(self, sums: np.ndarray) -> ValuesAndVariances:
        excess, count, excess_squares, products, count_squares = sums
        shift = excess / count
        return self.centre + shift, (excess_squares - 2 * shift * products + shift**2 * count_squares) / count**2

    @staticmethod
    def influences(weights: np.ndarray, values: np.ndarray) -> tuple[float, np.ndarray]:
        """The score of weighted cases, and how fast it moves with each case's weight."""
        mean = float(np.clip(weights @ values / weights.sum(), values.min(), values.max()))
        return mean, (values - mean) / weights.sum()

    @staticmethod
    def effective_size(patients: np.ndarray, weights: np.ndarray, _values: np.ndarray) -> float:
        return effective_patients(patients, weights)


class Auc(Estimator):
    """The mean one-vs-rest AUC of the columns, ties counting a half, with DeLong's influences summed by patient."""

    def __init__(self, patients: np.ndarray, truth: np.ndarray, scores: np.ndarray) -> None:
        super().__init__(patients)
        self.cases = truth, scores
        self.size = self.effective_size(self.owner, np.ones(len(patients)), truth, scores)
        self.classes = []
        for is_positive, score in zip(truth.T, scores.T, strict=True):
            order = np.argsort(score, kind="stable")
            positive, negative = order[is_positive[order]], order[~is_positive[order]]
            positives = _Ranked(self.owner[positive], score[positive], score[negative], len(self.patients))
            negatives = _Ranked(self.owner[negative], score[negative], score[positive], len(self.patients))
            self.classes.append((positives, negatives))

    def weighted(self, weights: np.ndarray) -> ValuesAndVariances:
        total, influence = np.zeros(weights.shape[1]), np.zeros_like(weights)
        for positives, negatives in self.classes:
            positive_weights, negative_weights = weights.take(positives.owner, 0), weights.take(negatives.owner, 0)
            beaten, n_negative = positives.weight_below(negative_weights)
            lost_to, n_positive = negatives.weight_below(positive_weights)
            auc = np.einsum("ij,ij->j", positive_weights, beaten) / (n_positive * n_negative)
            total += auc
            beaten -= auc * n_negative
            lost_to -= (1 - auc) * n_positive
            influence += (positives.by_patient @ beaten - negatives.by_patient @ lost_to) / (n_positive * n_negative)
        variance = np.einsum("ij,ij,ij->j", weights, influence, influence)
        return total / len(self.classes), variance / len(self.classes) ** 2

    def linear(self) -> Linear:
        return Linear(self.patients[self.owner], *self.influences(np.ones(len(self.owner)), *self.cases), self.size)

    @staticmethod
    def influences(weights: np.ndarray, truth: np.ndarray, scores: np.ndarray) -> tuple[float, np.ndarray]:
        total, influence = 0.0, np.zeros(len(weights))
        for is_positive, score in zip(truth.T, scores.T, strict=True):
            rank = np.unique(score, return_inverse=True)[1]
            positives, negatives = (np.bincount(rank, weights * kind) for kind in (is_positive, ~is_positive))
            beaten = (negatives.cumsum() - negatives / 2) / negatives.sum()
            lost_to = 1 - (positives.cumsum() - positives / 2) / positives.sum()
            auc = positives @ beaten / positives.sum()
            total += auc
            of_each = (beaten[rank] - auc) / positives.sum(), (lost_to[rank] - auc) / negatives.sum()
            influence += np.where(is_positive, *of_each)
        return float(np.clip(total / truth.shape[1], 0, 1)), influence / truth.shape[1]

    @staticmethod
    def effective_size(patients: np.ndarray, weights: np.ndarray, truth: np.ndarray, _scores: np.ndarray) -> float:
        kinds = (kind for is_positive in truth.T for kind in (is_positive, ~is_positive))
        return truth.shape[1] / sum(1 / effective_patients(patients[kind], weights[kind]) for kind in kinds)


class _Ranked:
    """The cases of one class in order of score, each placed among the sorted scores of the other class."""

    def __init__(self, owner: np.ndarray, scores: np.ndarray, others: np.ndarray, n_patients: int) -> None:
        from scipy.sparse import csr_array

        self.owner = owner
        self.below, self.not_above = np.searchsorted(others, scores), np.searchsorted(others, scores, side="right")
        self.tied = np.flatnonzero(self.below != self.not_above)
        ones = np.ones(len(owner), dtype=np.float32)
        self.by_patient = csr_array((ones, (owner, np.arange(len(owner)))), (n_patients, len(owner)))

    def weight_below(self, other_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The other class's weight below each case, and its whole weight."""
        running = np.zeros((len(other_weights) + 1, other_weights.shape[1]), dtype=other_weights.dtype)
        np.cumsum(other_weights, axis=0, out=running[1:])
        below = running.take(self.below, axis=0)
        below[self.tied] = (below[self.tied] + running[self.not_above[self.tied]]) / 2
        return below, running[-1]


class CalibrationError(Summed):
    """Expected calibration error over equal-width bins.

    Noise alone raises it, the more so in a small group. The variance therefore includes the square of the largest
    bias that noise can cause, and a small group never looks miscalibrated merely for being small.
    """

    def __init__(self, patients: np.ndarray, outcomes: np.ndarray, probabilities: np.ndarray) -> None:
        super().__init__(patients)
        bins = np.searchsorted(np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1], probabilities)
        misfit = np.zeros((CALIBRATION_BINS, len(self.patients)))
        np.add.at(misfit, (bins, self.owner), outcomes - probabilities)
        self.moments = np.vstack([self.per_patient(), misfit, misfit**2])

    def from_sums(self, sums: np.ndarray) -> ValuesAndVariances:
        count, misfit, squares = sums[0], sums[1 : 1 + CALIBRATION_BINS], sums[1 + CALIBRATION_BINS :]
        largest_bias = np.sqrt(2 / np.pi * squares).sum(axis=0)
        return np.abs(misfit).sum(axis=0) / count, (squares.sum(axis=0) + largest_bias**2) / count**2
