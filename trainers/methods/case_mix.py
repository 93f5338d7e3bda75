"""Draw the source so that its structures have the proportions that are found at another site."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
from scipy.optimize import brentq

from fairdomain_hf.trainers.methods.restyling import RestylingTrainer

MATCH_AT = (0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)  # shares of the run
MEASURED_IMAGES = 64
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


class MatchingTrainer(RestylingTrainer):
    """Measures the target with the network as it learns, and draws the source to match."""

    def prepare(self) -> None:
        has_proportions = self.source.has_masks and self.network.config.num_labels > 2
        has_proportions &= not self.network.task.reads_patches  # a patch does not show a volume's
        self.matches = bool(self.settings.match_proportions and self.target and has_proportions)
        if self.matches:
            self.case_weights = self.disk_array("case_weights", (len(self.source),), np.float64)

    def refresh_steps(self) -> list[int]:
        return sorted({self.step_at(share) for share in MATCH_AT}) if self.matches else []

    def refresh(self) -> None:
        classes, rows = self.network.config.num_labels, self.rng.permutation(len(self.target))[:MEASURED_IMAGES]
        chunks = self.sweep(self.target, lambda target: (self.run(target).logits.max(1).indices,), rows)
        predicted = proportions((mask for (masks,) in chunks for mask in masks.cpu().numpy()), classes)
        self.case_weights[:] = matching_weights(self.source_proportions, predicted, self.settings.match_proportions)

    @cached_property
    def source_proportions(self) -> np.ndarray:
        return proportions(self.source.masks(), self.network.config.num_labels)

    @property
    def chooses_rows(self) -> bool:
        return type(self).source_rows is not MatchingTrainer.source_rows  # the weights only scale other chances

    def source_rows(self) -> np.ndarray:
        if not (self.matches and self.case_weights.any()):
            return super().source_rows()
        weights = self.case_weights * (1 if self.row_chances is None else self.row_chances)
        return self.rng.choice(len(weights), self.batch_size, p=weights / weights.sum())
