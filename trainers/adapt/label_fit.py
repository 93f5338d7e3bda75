"""Whether labels belong to their images.

Held-out scores cannot tell. Trained on shuffled masks, a model learns the average shape, and so scores better on other
shuffled masks than the good model did. But no model's prediction then agrees more with its own label than with others'.
"""

from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata

SKETCH_CELLS, MAX_CASES, PERMUTATIONS = 4096, 500, 5000
FITS, CONTRADICTS = 0.002, 0.95  # the shares of random pairings that agree as well as the given one
TURNED_DICE = 0.5  # below it the model is too poor to show how the masks should lie
CLEARLY_OWN = 0.8  # the share of the others' predictions that a label's own must beat


def sketch(mask: np.ndarray) -> np.ndarray:
    """A mask or volume on a small grid that is the same for all cases."""
    side = round(SKETCH_CELLS ** (1 / mask.ndim))
    return mask[np.ix_(*(((np.arange(side) + 0.5) * length / side).astype(int) for length in mask.shape))]


def mask_agreement(predictions: np.ndarray, references: np.ndarray, classes: int) -> np.ndarray:
    """The mean Dice of each sketched prediction, by row, with each sketched reference, by column."""
    total = np.zeros((len(predictions), len(references)), np.float32)
    for index in range(1, classes):
        ours, theirs = (
            (masks == index).reshape(len(masks), -1).astype(np.float32) for masks in (predictions, references)
        )
        total += (2 * ours @ theirs.T + 1e-6) / (ours.sum(1)[:, None] + theirs.sum(1) + 1e-6)
    return total / (classes - 1)


def label_agreement(probabilities: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The same for a classifier. The diagonal's sum rises with the AUC."""
    return rankdata(probabilities, axis=0) @ np.nan_to_num(truth - 0.5).T


def share_as_good(agreement: np.ndarray, seed: int) -> tuple[float, float]:
    """Of random pairings of predictions with labels: the share that agree at least as well, and that agree better."""
    cases = np.arange(len(agreement))
    pairings = np.random.default_rng(seed).permuted(np.tile(cases, (PERMUTATIONS, 1)), axis=1)
    excess = agreement[cases, pairings].sum(1, dtype=float) - agreement.diagonal().sum(dtype=float)
    return float(np.mean(excess >= -1e-6)), float(np.mean(excess > 1e-6))


@dataclass(frozen=True)
class LabelFit:
    """Sets a model's answers against the labels. Both are sketched masks, or arrays of (cases, classes)."""

    labels: np.ndarray
    mask_classes: int = 0
    seed: int = 0

    def agreement(self, answers: np.ndarray, labels: np.ndarray | None = None) -> np.ndarray:
        answers, labels = (each[self.checked] for each in (answers, self.labels if labels is None else labels))
        if self.mask_classes:
            return mask_agreement(answers, labels, self.mask_classes)
        return label_agreement(answers, labels)

    @property
    def checked(self) -> np.ndarray:
        return np.sort(np.random.default_rng(self.seed).permutation(len(self.labels))[:MAX_CASES])

    def fault(self, untouched: np.ndarray) -> str | None:
        """What the given model shows to be wrong with the labels as a whole."""
        if share_as_good(self.agreement(untouched), self.seed)[1] > CONTRADICTS:
            return (
                "The labels fit other images' predictions better than their own. Check that no two classes are "
                "swapped, and that each label stands in its image's row."
            )
        if self.mask_classes:
            mirrors = [np.flip(self.labels, axes) for axes in (-1, -2, (-1, -2), 1)]
            turns = [*mirrors, *(labels.swapaxes(-1, -2) for labels in (self.labels, *mirrors[:3]))]
            for turned in (self.agreement(untouched, labels) for labels in turns):
                if turned.diagonal().mean() < TURNED_DICE:
                    continue
                if self._fits(turned) and _is_clearly_above(turned.diagonal(), self.agreement(untouched).diagonal()):
                    return "The masks fit the predictions better when mirrored or turned. Check how they were saved."
        return None

    def fits(self, answers: np.ndarray) -> bool:
        return self._fits(self.agreement(answers))

    def _fits(self, agreement: np.ndarray) -> bool:
        return share_as_good(agreement, self.seed)[0] <= FITS

    def clearly_own(self, untouched: np.ndarray, candidate: np.ndarray) -> np.ndarray:
        """The cases whose mask is surely theirs. Both models judge, so that the choice favours neither."""
        agreement = self.agreement(untouched) + self.agreement(candidate)
        own = np.zeros(len(self.labels), bool)
        own[self.checked] = (agreement < agreement.diagonal()).sum(0) >= CLEARLY_OWN * (len(agreement) - 1)
        return own


def _is_clearly_above(one: np.ndarray, other: np.ndarray) -> bool:
    """By two standard errors."""
    return bool((one - other).mean() > 2 * (one - other).std(ddof=1) / np.sqrt(len(one)))
