"""Logistic regression on a classifier's embeddings, with a Gaussian prior at the weights that it has.

The prior is stated in logits, so it serves every encoder, whatever the scale or width of its embeddings.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.optimize import Bounds, minimize
from scipy.special import expit, logsumexp, softmax

# The prior's standard deviation of the change in a typical case's log-odds is one of these, with these chances.
STRENGTHS = {0.7: 0.38, 1.4: 0.38, 2.8: 0.18, 5.6: 0.06}
# Those of a factor on the present weights, and of a class's bias. A model that is too sure of itself on a new scanner
# would drown out any change, were it not for the factor.
FACTOR, BIAS = 0.5, 10.0
LEAST_FACTOR = 0.02  # so that no labels can turn the model's ranking upside down
SPREAD_POWER = 0.7  # at 1 the directions in which images differ most get too much of the change, at 0 too little
# Weights along which the new scanner's images hardly differ were often fitted to noise, or to the old scanner. With the
# chance DOUBTED, the prior lies at weights that keep only KEPT of those. MINOR is such a direction's share of variance.
DOUBTED, KEPT, MINOR = 2 / 3, 0.45, 0.015


@dataclass(frozen=True)
class Change:
    """What to add to a layer. `evidence` is its log Bayes factor against only rescaling and shifting the logits."""

    weights: np.ndarray
    bias: np.ndarray
    evidence: float

    @classmethod
    def mean(cls, changes: Sequence[Self], shares: np.ndarray | None = None) -> Self:
        parts = zip(*((each.weights, each.bias, each.evidence) for each in changes), strict=True)
        weights, bias, evidence = (np.average(part, axis=0, weights=shares) for part in parts)
        return cls(weights, bias, float(evidence))


@dataclass(frozen=True)
class Refit:
    """Fits the change to a linear layer.

    Attributes:
        weights: the layer's present ones, as (classes, width).
        embeddings: of the new scanner's images, with or without labels. They set the prior's directions.
        classes_compete: whether the logits go through a softmax together.
    """

    weights: np.ndarray
    embeddings: np.ndarray
    classes_compete: bool
    has_bias: bool = True

    @cached_property
    def centre(self) -> np.ndarray:
        return self.embeddings.mean(0) if self.has_bias else np.zeros(self.embeddings.shape[1])

    @cached_property
    def _spreads_and_axes(self) -> tuple[np.ndarray, np.ndarray]:
        _, spreads, axes = np.linalg.svd(self.embeddings - self.centre, full_matrices=False)
        kept = spreads > 1e-6 * spreads[0]
        return spreads[kept] / np.sqrt(len(self.embeddings)), axes[kept]

    @cached_property
    def without_doubtful(self) -> np.ndarray:
        """The present weights, shrunk along the minor directions as ridge regression would."""
        spreads, axes = self._spreads_and_axes
        shares = spreads**2 / (spreads**2 + MINOR * (spreads @ spreads))
        return KEPT * self.weights + (1 - KEPT) * (self.weights @ axes.T * shares) @ axes

    @cached_property
    def directions(self) -> np.ndarray:
        """Rows of which the change is a sum, with standard normal coefficients under a prior of strength 1."""
        spreads, axes = self._spreads_and_axes
        wanted = spreads**SPREAD_POWER / np.linalg.norm(spreads**SPREAD_POWER)
        if self.classes_compete:  # log-odds are a difference of two logits
            wanted /= np.sqrt(2)
        return axes * (wanted / spreads)[:, None]

    def change(self, embeddings: np.ndarray, logits: np.ndarray, truth: np.ndarray) -> Change:
        """The mean over the priors, by how likely the labels make each. `truth` has 1, 0 or NaN for each logit."""
        centred = embeddings - self.centre
        # The labels say nothing of the directions in which their own images do not differ.
        spanned = np.linalg.svd(centred @ self.directions.T, full_matrices=False)[2] @ self.directions
        unchanged, changes, support = self._likeliest(centred, logits, truth, self.weights, 0 * spanned), [], []
        for start, chance in ((self.weights, 1 - DOUBTED), (self.without_doubtful, DOUBTED)):
            for strength, own_chance in STRENGTHS.items():
                changes.append(self._likeliest(centred, logits, truth, start, strength * spanned))
                support.append(np.log(chance * own_chance) + changes[-1].evidence)
        return replace(Change.mean(changes, softmax(support)), evidence=logsumexp(support) - unchanged.evidence)

    def _likeliest(
        self, centred: np.ndarray, logits: np.ndarray, truth: np.ndarray, start: np.ndarray, directions: np.ndarray
    ) -> Change:
        """The posterior's mode. Its evidence is Laplace's approximation of the log marginal likelihood."""
        known, truth = ~np.isnan(truth), np.nan_to_num(truth)
        logits, present = logits + centred @ (start - self.weights).T, FACTOR * centred @ start.T
        inputs = np.column_stack([np.full(len(centred), BIAS * self.has_bias), centred @ directions.T])
        width, classes = inputs.shape[1], len(self.weights)

        def moved(values: np.ndarray) -> np.ndarray:
            return logits + values[0] * present + inputs @ values[1:].reshape(width, classes)

        def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
            new = moved(values)
            totals = np.logaddexp.reduce(new, axis=1) if self.classes_compete else np.logaddexp(0, new)[known]
            errors = (self._chances(new) - truth) * known
            gradient = np.append((errors * present).sum(), inputs.T @ errors)
            return totals.sum() - (new * truth).sum() + values @ values / 2, gradient + values

        lowest = np.append((LEAST_FACTOR - 1) / FACTOR, np.full(width * classes, -np.inf))
        best = minimize(loss_and_gradient, np.zeros(len(lowest)), jac=True, method="L-BFGS-B", bounds=Bounds(lowest))
        # Each class's curvature is taken alone. Competing logits have one free direction fewer than classes, and
        # allowing for that is exact for two.
        chances, free = self._chances(moved(best.x)), 1 - self.classes_compete / classes
        curvatures = ((inputs.T * each) @ inputs for each in (chances * (1 - chances) * known / free).T)
        volume = free * sum(np.linalg.slogdet(np.eye(width) + each)[1] for each in curvatures)
        coefficients = best.x[1:].reshape(width, classes)
        weights = (1 + FACTOR * best.x[0]) * start - self.weights + coefficients[1:].T @ directions
        return Change(weights, BIAS * coefficients[0] - weights @ self.centre, -best.fun - volume / 2)

    def _chances(self, logits: np.ndarray) -> np.ndarray:
        return softmax(logits, axis=1) if self.classes_compete else expit(logits)
