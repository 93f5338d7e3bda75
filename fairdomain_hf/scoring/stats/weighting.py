"""Scores of weighted cases: of the labelled ones in place of all, or of one group in place of patients like the others.

Both calibrate weights until they reproduce known totals (Deville and Särndal, 1992), which is a regression. What the
regression explains then leaves the variance.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fairdomain_hf.scoring.cases.label_chances import surplus

_FEWEST_TO_REGRESS = 8  # labelled cases
_LEAST_SHARE = 0.1  # of its weight by chance that calibration leaves a case, so that no weight is negative
_MOST_LEVERAGE = 0.8


class Regression:
    """Weighted least squares on `features`, which have a row per case and span a constant."""

    def __init__(self, features: np.ndarray, weights: np.ndarray) -> None:
        self.features, self.weights = features, weights
        self.inverse = np.linalg.pinv((features.T * weights) @ features, rcond=1e-9, hermitian=True)

    def calibrated(self, totals: np.ndarray) -> np.ndarray:
        """The nearest weights under which the features add up to `totals`."""
        return self.weights * (1 + self.features @ (self.inverse @ (totals - self.weights @ self.features)))

    def coefficients(self, values: np.ndarray) -> np.ndarray:
        return self.inverse @ (self.features.T @ (self.weights * values))

    def residuals(self, values: np.ndarray) -> np.ndarray:
        """Each as if its case had been left out of the fit, since a fit flatters the few cases that it was made on."""
        leverage = self.weights * ((self.features @ self.inverse) * self.features).sum(axis=1)
        return (values - self.features @ self.coefficients(values)) / (1 - leverage.clip(0, _MOST_LEVERAGE))


@dataclass(frozen=True)
class Sample:
    """Cases of which some were drawn to be labelled. `guide` is what the model said of each, or NaN."""

    labelled: np.ndarray
    chance: np.ndarray
    guide: np.ndarray

    def of(self, rows: np.ndarray) -> "Sample":
        return Sample(self.labelled[rows], self.chance[rows], self.guide[rows])

    def guided_by(self, guide: np.ndarray) -> "Sample":
        return Sample(self.labelled, self.chance, guide)

    @cached_property
    def _features(self) -> np.ndarray:
        guide = np.nan_to_num(self.guide - np.nanmean(self.guide)) if np.isfinite(self.guide).any() else 0 * self.chance
        return np.column_stack([np.ones(len(guide)), guide / (guide.std() or 1)])

    @cached_property
    def _regression(self) -> Regression | None:
        """None with too few labels, or if the unlabelled cases are not all there and so are no yardstick."""
        # A case stands for itself, and for 1 / chance - 1 unlabelled ones. Only that second part is calibrated.
        others = 1 / self.chance[self.labelled] - 1
        if (
            np.count_nonzero(others) < _FEWEST_TO_REGRESS
            or self.labelled.all()
            or surplus(self.chance, self.labelled) > 0
        ):
            return None
        return Regression(self._features[self.labelled], others)

    @cached_property
    def weights(self) -> np.ndarray:
        """For how many of the cases each labelled one stands."""
        if (fit := self._regression) is None:
            return 1 / self.chance[self.labelled]
        return 1 + np.maximum(fit.calibrated(self._features[~self.labelled].sum(axis=0)), _LEAST_SHARE * fit.weights)

    def unseen(self, kind: np.ndarray) -> float:
        """The squared share of one more case of a kind, beyond what the labelled ones of that kind let one expect.

        Positives with a low score are rare and had a low chance. A sample often holds none, and looks too precise.
        """
        usual, own = (weights @ weights / weights.sum() for weights in (self.weights, self.weights[kind]))
        return float(max(usual**2 - own**2, 0) / self.weights[kind].sum() ** 2)

    def errors(self, influences: np.ndarray, patients: np.ndarray) -> tuple[np.ndarray, float]:
        """Each labelled case's part in a score's error, and the variance that the unlabelled patients add."""
        if (fit := self._regression) is None:
            return self.weights * influences, 0.0
        expected = np.bincount(patients[~self.labelled], self._features[~self.labelled] @ fit.coefficients(influences))
        return influences + (self.weights - 1) * fit.residuals(influences), float(expected @ expected)
