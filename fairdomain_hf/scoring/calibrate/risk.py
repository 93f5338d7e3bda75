"""Each case's chance of being positive, given its score's rank and its groups, with all that is unsure about it.

The log-odds are a curve over the ranks, fitted by Bayesian logistic regression. The source's curve is the prior of the
target's. A new scanner may bend the scores in any way that keeps their order, so a target case takes the place of the
source case of equal rank (Roschewitz et al., 2023), once the source is reweighted to the target's prevalence. That
prevalence is unknown: each plausible one is fitted, and weighted by how well it explains the target's labels.
Which cases were labelled may depend on their scores and groups, as it does in a plan, without biasing any of this.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, Self

import numpy as np
from scipy.linalg import block_diag, cho_solve, solve_triangular
from scipy.special import expit, ndtr, ndtri, softmax

DRAWS = 1000
_STEPS, _STRIDE = 10, 0.6
_SUREST = 500  # log-odds, below where exp overflows
_BANDS, _REACH = 800, 3.75  # ranks are normal scores, out to one case in 10,000
_KNOTS, _GROUP_KNOTS = np.linspace(-_REACH, _REACH, 31), np.linspace(-_REACH, _REACH, 6)
_SHIFTS, _SHIFT_SPREAD = np.linspace(-3, 3, 25), 1.0  # of the prevalence's log-odds
# A new scanner may add noise to the scores, or remove some. These are variances, in units of the squared distance
# between the classes, with their prior chances. Under the last, the scores say nothing.
_NOISES = {-0.1: 0.1, -0.04: 0.22, 0: 0.38, 0.04: 0.18, 0.1: 0.09, 0.25: 0.025, np.inf: 0.005}
# It may also hide a share of the positives, which then score as negatives do.
_HIDDEN = {0.04: 0.04, 0.12: 0.02}
_BENDS = 0.3  # the spread of any other change in the log-odds
_GROUP_DRIFT = 0.25  # the variance of a group's change between scanners, as a share of that between groups


@dataclass(frozen=True)
class Cells:
    """Cases, pooled where they share a narrow band of scores and all their groups.

    Attributes:
        edges: the lowest score of each band, in rising order.
        band, members: each cell's band, and whether it lies in each group.
        cases, labelled, positive: each cell's counts.
        of_case, truth, patients: each case's cell, its label as 1, 0 or NaN, and a number for its patient.
    """

    edges: np.ndarray
    band: np.ndarray
    members: np.ndarray
    cases: np.ndarray
    labelled: np.ndarray
    positive: np.ndarray
    of_case: np.ndarray
    truth: np.ndarray
    patients: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, truth: np.ndarray, members: np.ndarray, patients: np.ndarray) -> Self:
        levels = np.append(0, ndtr(np.linspace(-_REACH, _REACH, _BANDS)))
        edges = np.unique(np.quantile(scores, levels, method="lower"))
        key = band = np.searchsorted(edges, scores, side="right") - 1
        for column in members.T:
            key = np.unique(2 * key + column, return_inverse=True)[1]
        _, first, cell = np.unique(key, return_index=True, return_inverse=True)
        cases, labelled, positive = (
            np.bincount(cell, each) for each in (np.ones(len(cell)), ~np.isnan(truth), truth == 1)
        )
        return cls(edges, band[first], members[first], cases, labelled, positive, cell, truth, patients)

    def ranks(self, weights: np.ndarray) -> np.ndarray:
        """The middle of each band, as the share of the weight below it."""
        totals = np.bincount(self.band, weights)
        return (totals.cumsum() - totals / 2) / totals.sum()

    @cached_property
    def places(self) -> np.ndarray:
        return ndtri(self.ranks(self.cases))

    def design_effect(self, deviations: np.ndarray) -> float:
        """By what factor a sum's variance grows because a patient's cases are alike. NaN marks a case to leave out."""
        known = np.nan_to_num(deviations)
        return max(1.0, np.square(np.bincount(self.patients, known)).sum() / max(known @ known, 1e-12))


@dataclass(frozen=True)
class Curve:
    """A normal law for the log-odds at the knots: those that all share, and then each group's own addition."""

    mean: np.ndarray
    covariance: np.ndarray


class Posterior:
    """A `Curve` after counts of labels. It works in coordinates in which the prior is standard normal.

    Attributes:
        curve: Laplace's approximation of it.
        evidence: the labels' log-likelihood under the prior.
    """

    def __init__(self, prior: Curve, features: np.ndarray, labelled: np.ndarray, positive: np.ndarray) -> None:
        rows, size = labelled > 0, len(prior.mean)
        self._prior, self._root = prior, np.linalg.cholesky(prior.covariance + 1e-8 * np.eye(size))
        self._offset, self._design = features[rows] @ prior.mean, features[rows] @ self._root
        self._labelled, self._positive = labelled[rows], positive[rows]
        self._mode = np.zeros(size)
        for _ in range(100):
            chance = expit(self._offset + self._design @ self._mode)
            information = (self._design.T * (self._labelled * chance * (1 - chance))) @ self._design
            factor = np.linalg.cholesky(np.eye(size) + information)
            step = cho_solve((factor, True), self._design.T @ (self._positive - self._labelled * chance) - self._mode)
            while self._log_density(self._mode + step) < self._log_density(self._mode) - 1e-9:
                step /= 2  # Newton's step overshoots where the labels are all alike
            self._mode += step
            if np.abs(step).max() < 1e-3:
                break
        self._spread = solve_triangular(factor, np.eye(size), lower=True)
        self.evidence = self._log_density(self._mode) - np.log(factor.diagonal()).sum()

    @property
    def curve(self) -> Curve:
        spread = self._spread @ self._root.T
        return Curve(self._prior.mean + self._root @ self._mode, spread.T @ spread)

    def draws(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Each starts from the approximation, and takes Metropolis steps that mend it (Cotter et al., 2013).

        Where the labels are all negative, a normal law would allow for as many positives too many as too few.
        """

        def misfit(noise: np.ndarray) -> np.ndarray:
            return self._log_density(self._mode + noise @ self._spread) + np.square(noise).sum(axis=1) / 2

        noise = rng.standard_normal((count, len(self._mode)))
        current = misfit(noise)
        for _ in range(_STEPS if len(self._labelled) else 0):
            proposed = np.sqrt(1 - _STRIDE**2) * noise + _STRIDE * rng.standard_normal(noise.shape)
            found = misfit(proposed)
            taken = np.log(rng.random(count)) < found - current
            noise[taken], current[taken] = proposed[taken], found[taken]
        return self._prior.mean + (self._mode + noise @ self._spread) @ self._root.T

    def _log_density(self, at: np.ndarray) -> Any:
        odds = np.minimum(self._offset + at @ self._design.T, _SUREST)
        return odds @ self._positive - np.log1p(np.exp(odds)) @ self._labelled - np.square(at).sum(axis=-1) / 2


@dataclass(frozen=True)
class Risks:
    """Plausible numbers of positive and negative cases in each cell, with a row for each draw."""

    cells: Cells
    positive: np.ndarray
    negative: np.ndarray
    is_carried: bool = False  # from another scanner


def own_risks(cells: Cells, rng: np.random.Generator) -> Risks:
    """From the labels of these cases alone."""
    return _risks(
        cells, _fitted(cells)[0].draws(DRAWS, rng) @ _features(cells.places[cells.band], cells.members).T, rng
    )


def carried_risks(source: Cells, target: Cells, rng: np.random.Generator) -> Risks:
    """From the source's labels, and from any of the target's."""
    fitted, effect = _fitted(source)
    curve, fits, evidence = fitted.curve, [], []
    positives = source.cases * expit(_features(source.places[source.band], source.members) @ curve.mean)
    negatives = source.cases - positives
    covariance = curve.covariance + _drift(target.members.shape[1])
    asked, ranks = target.labelled > 0, target.ranks(target.cases)
    for (reshaped, chance), shift in product(_other_curves(source, positives, negatives), _SHIFTS):
        change = shift + reshaped
        reweighted = negatives + positives * np.exp(change)[source.band]
        places = np.interp(ranks, source.ranks(reweighted), source.places)
        prior = _moved(Curve(curve.mean, covariance), np.interp(_KNOTS, source.places, change))
        features = _features(places[target.band[asked]], target.members[asked])
        fitted = Posterior(prior, features, target.labelled[asked] / effect, target.positive[asked] / effect)
        fits.append((fitted, places))
        evidence.append(fitted.evidence + np.log(chance) - (shift / _SHIFT_SPREAD) ** 2 / 2)
    odds = [
        fitted.draws(count, rng) @ _features(places[target.band], target.members).T
        for (fitted, places), count in zip(fits, rng.multinomial(DRAWS, softmax(evidence)), strict=True)
        if count
    ]
    return replace(_risks(target, np.concatenate(odds), rng), is_carried=True)


def _other_curves(source: Cells, positives: np.ndarray, negatives: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
    """How the ROC curve may differ on a new scanner, as changes in each band's log-odds, with their prior chances."""
    separation = max(np.sqrt(2) * ndtri(np.average(source.ranks(negatives)[source.band], weights=positives)), 0.1)
    among_positives = ndtri(source.ranks(positives).clip(1e-6, 1 - 1e-6))
    for noise, chance in _NOISES.items():
        # The positives slide down by `lost` standard deviations, which moves the ROC curve as in the binormal model.
        lost = separation * (1 - (1 + abs(noise) * separation**2) ** (-np.sign(noise) / 2))
        yield -lost * among_positives - lost**2 / 2, chance
    of_positives, of_negatives = (np.bincount(source.band, each / each.sum()) for each in (positives, negatives))
    for hidden, chance in _HIDDEN.items():
        yield np.log(1 - hidden + hidden * of_negatives / of_positives.clip(min=1e-300)), chance


def _fitted(cells: Cells) -> tuple[Posterior, float]:
    """The curve of these cases' labels, and how many of those labels are worth one that is independent."""
    features, groups = _features(cells.places[cells.band], cells.members), cells.members.shape[1]
    shared = 9 + 2.25 * np.outer(_KNOTS, _KNOTS) + _smooth(_KNOTS, 2.0, 2.0) + _smooth(_KNOTS, 0.5, 0.4)
    mean = np.concatenate([1.5 * _KNOTS - 1, np.zeros(groups * len(_GROUP_KNOTS))])
    prior = Curve(mean, block_diag(shared, *[_between_groups()] * groups))
    curve = Posterior(prior, features, cells.labelled, cells.positive).curve
    effect = cells.design_effect(cells.truth - expit(features @ curve.mean)[cells.of_case])
    return Posterior(prior, features, cells.labelled / effect, cells.positive / effect), effect


def _between_groups() -> np.ndarray:
    return 0.25 + 0.04 * np.outer(_GROUP_KNOTS, _GROUP_KNOTS) + _smooth(_GROUP_KNOTS, 0.2, 1.5)


def _drift(groups: int) -> np.ndarray:
    return block_diag(
        _smooth(_KNOTS, _BENDS, 1.0) + _smooth(_KNOTS, _BENDS, 0.3), *[_GROUP_DRIFT * _between_groups()] * groups
    )


def _moved(curve: Curve, change: np.ndarray) -> Curve:
    """With `change` added to the shared log-odds."""
    shared, own = np.split(curve.mean, [len(_KNOTS)])
    odds = shared + change
    # Doubt about the log-odds of a small chance would raise its mean, and with it the positives among low scores.
    odds += np.tanh(odds / 2) * curve.covariance.diagonal()[: len(odds)] / 2
    return Curve(np.append(odds, own), curve.covariance)


def _smooth(places: np.ndarray, spread: float, length: float) -> np.ndarray:
    """The covariance of a smooth random function at these places."""
    return spread**2 * np.exp(-(((places[:, None] - places) / length) ** 2) / 2)


def _features(places: np.ndarray, members: np.ndarray) -> np.ndarray:
    """The weights that interpolate a `Curve`'s knots at each cell."""
    shared, own = (
        np.maximum(0, 1 - np.abs(places.clip(-_REACH, _REACH)[:, None] - knots) / (knots[1] - knots[0]))
        for knots in (_KNOTS, _GROUP_KNOTS)
    )
    return np.hstack([shared, *(own * column[:, None] for column in members.T)])


def _risks(cells: Cells, odds: np.ndarray, rng: np.random.Generator) -> Risks:
    """Future patients will have other scores than these, which a Bayesian bootstrap of the cells allows for."""
    effect = cells.design_effect(cells.places[cells.band][cells.of_case])
    cases = rng.gamma(cells.cases / effect, effect, odds.shape)
    positive = cases * expit(odds)
    return Risks(cells, positive, cases - positive)
