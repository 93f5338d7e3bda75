"""Weights under which the source's structures have the proportions that are found at another site."""

from collections.abc import Iterable

import numpy as np
from scipy.optimize import brentq

MAX_WEIGHT = 10
MIN_IMAGES = 32  # the draws spread over at least as many, or a small source would be learned by heart
EVEN_SHARE = 0.1
MIN_DEVIATION = 0.01  # so that a proportion that hardly varies in the source decides nothing


def proportions(masks: Iterable[np.ndarray], classes: int) -> np.ndarray:
    """(masks, foreground classes): each structure's share of its mask's foreground. An empty mask has only zeros.

    Sizes against the background would not do: a model that misses large structures would be shown fewer of them.
    """
    areas = np.array([np.bincount(mask.ravel(), minlength=classes)[1:classes] for mask in masks])
    return areas / areas.sum(1, keepdims=True).clip(min=1)


def matching_weights(source: np.ndarray, target: np.ndarray, strength: float) -> np.ndarray:
    """A weight for each source mask, 1 on average, that moves their mean `strength` times the way to the target's.

    The weights are exponential in the proportions, which shifts a normal distribution and keeps its spread. Empty masks
    take no part.
    """
    weights, filled, found = np.ones(len(source)), source.any(1), target[target.any(1)]
    known, limit = source[filled], min(MAX_WEIGHT, filled.sum() / MIN_IMAGES)
    if limit <= 1 or not len(found):
        return weights
    covariance = np.cov(known.T, bias=True) + MIN_DEVIATION**2 * np.eye(known.shape[1])
    slopes = np.linalg.solve(covariance, strength * (found.mean(0) - known.mean(0)))
    weights[filled] = EVEN_SHARE + (1 - EVEN_SHARE) * _capped(known @ slopes, limit)
    return weights


def _capped(logs: np.ndarray, limit: float) -> np.ndarray:
    """In proportion to e to the `logs` until they reach `limit`, and 1 on average."""

    def scaled(offset: float) -> np.ndarray:
        return np.exp(np.minimum(logs + offset, np.log(limit)))

    return scaled(brentq(lambda offset: scaled(offset).mean() - 1, -logs.max() - 1, np.log(limit) - logs.min()))
