"""From plausible numbers of positives and negatives to the threshold that meets a goal, and to what it will give."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import ndtr

from fairdomain_hf.scoring.calibrate.risk import Risks
from fairdomain_hf.scoring.cases.classes import round_between
from fairdomain_hf.scoring.cases.decision import log_odds
from fairdomain_hf.scoring.stats.intervals import ALPHA

# A real scanner differs in more ways than the prior holds, so 95% of the draws cover too seldom where it is carried.
_CARRIED_ALPHA = 0.01
_KNOT_RANKS = ndtr(np.linspace(-3, 3, 25))


@dataclass(frozen=True)
class Goal:
    metric: str  # sensitivity or specificity
    value: float


@dataclass(frozen=True)
class OperatingPoints:
    """What some cases give at each cut. Every array has a row for each draw.

    Cut `i` calls band `i` and those above it positive, so the last cut calls nobody.
    """

    positives: np.ndarray  # at or above each cut
    negatives: np.ndarray
    is_carried: bool

    @classmethod
    def of(cls, risks: Risks, cells: np.ndarray | None = None) -> "OperatingPoints":
        bands = np.flatnonzero(np.diff(risks.cells.band, prepend=-1))  # the cells are in the order of their bands

        def from_the_top(counts: np.ndarray) -> np.ndarray:
            by_band = np.add.reduceat(counts if cells is None else counts * cells, bands, axis=1)
            return np.pad(by_band[:, ::-1].cumsum(axis=1)[:, ::-1], ((0, 0), (0, 1)))

        return cls(from_the_top(risks.positive), from_the_top(risks.negative), risks.is_carried)

    @cached_property
    def sensitivity(self) -> np.ndarray:
        return self.positives / self.positives[:, :1].clip(min=1e-300)

    @cached_property
    def specificity(self) -> np.ndarray:
        return 1 - self.negatives / self.negatives[:, :1].clip(min=1e-300)

    @property
    def auc(self) -> np.ndarray:
        return np.trapezoid(self.sensitivity, self.specificity, axis=1)

    def boldest_cuts(self, goal: Goal) -> np.ndarray:
        """In each draw, the cut that just meets the goal."""
        if goal.metric == "sensitivity":
            return (self.sensitivity >= goal.value - 1e-9).sum(axis=1).clip(min=1) - 1
        return (self.specificity < goal.value - 1e-9).sum(axis=1)


def shared_cut(goal: Goal, groups: list[OperatingPoints]) -> int:
    """The one cut at which it is as likely as not that every group meets the goal."""
    return _cuts_for_all(goal, [_strictest(goal, [each.boldest_cuts(goal) for each in groups])], 0.5)[0]


def own_cuts(goal: Goal, groups: list[OperatingPoints]) -> list[int]:
    """A cut for each group, each as sure as the others, so that all meet the goal two times in three.

    Every group then lies near the goal, and not only the worst, so an even chance would mostly leave one below it.
    """
    return _cuts_for_all(goal, [each.boldest_cuts(goal) for each in groups], 2 / 3)


def safer_if_cheap(goal: Goal, cut: int, everyone: OperatingPoints) -> int:
    """Move the cut to the goal's safe side while that is expected to gain more than the other rate loses."""
    met, other = everyone.sensitivity, everyone.specificity
    if goal.metric == "specificity":
        met, other = other, met
    attainable = np.take_along_axis(other, everyone.boldest_cuts(goal)[:, None], axis=1)
    shortfall = (np.maximum(goal.value - met, 0) + np.maximum(attainable - other, 0)).mean(axis=0)
    return int(_strictest(goal, [cut, shortfall.argmin()]))


def _strictest(goal: Goal, cuts: list[Any]) -> Any:
    return np.min(cuts, axis=0) if goal.metric == "sensitivity" else np.max(cuts, axis=0)


def _cuts_for_all(goal: Goal, boldest: list[np.ndarray], chance: float) -> list[int]:
    sign = 1 if goal.metric == "sensitivity" else -1
    allowed = sign * np.array(boldest)  # so that a lower number is always the safer cut
    candidates = np.sort(allowed, axis=1).T
    holds = (allowed >= candidates[:, :, None]).all(axis=1).mean(axis=1) >= chance
    return (sign * candidates[max(holds.sum() - 1, 0)]).tolist()


def expected_at(points: list[tuple[OperatingPoints, int]]) -> dict[str, Any]:
    """What these sets of cases give together, each at its own cut."""
    found, missed, alarms, cleared = np.sum(
        [
            [
                each.positives[:, cut],
                each.positives[:, 0] - each.positives[:, cut],
                each.negatives[:, cut],
                each.negatives[:, 0] - each.negatives[:, cut],
            ]
            for each, cut in points
        ],
        axis=0,
    ).clip(min=1e-300)
    everyone = found + missed + alarms + cleared
    rates = {
        "sensitivity": found / (found + missed),
        "specificity": cleared / (cleared + alarms),
        "called_positive": (found + alarms) / everyone,
        "prevalence": (found + missed) / everyone,
    }
    return {name: estimate(each, _CARRIED_ALPHA if points[0][0].is_carried else ALPHA) for name, each in rates.items()}


def estimate(draws: np.ndarray, alpha: float = ALPHA) -> dict[str, Any]:
    value, low, high = np.quantile(draws, [0.5, alpha / 2, 1 - alpha / 2]).round(3).tolist()
    return {"value": value, "interval": [low, high]}


def threshold_at(cut: int, edges: np.ndarray, scores: np.ndarray) -> float:
    above = edges[cut] if cut < len(edges) else None
    lower = scores if above is None else scores[scores < above]
    if above is None:
        return round_between(lower.max(), lower.max() + 1, lower.max())
    return round_between(lower.max(initial=above - 1), above, above)


def recalibration(risks: Risks, are_probabilities: bool) -> tuple[list[float], list[float]]:
    """The knots and log-odds of a `ClassRule`. They are rounded, so that no knot is a patient's own score."""
    cells = risks.cells
    cases = np.bincount(cells.band, cells.cases)
    shares = risks.positive.mean(axis=0) / (risks.positive + risks.negative).mean(axis=0).clip(min=1e-300)
    chances = isotonic_regression(np.bincount(cells.band, shares * cells.cases) / cases, weights=cases).x
    places = log_odds(cells.edges) if are_probabilities else cells.edges
    knots = np.interp(_KNOT_RANKS, cells.ranks(cells.cases), places)
    knots = np.unique(knots.round(2 - int(np.floor(np.log10(np.ptp(knots) or 1)))))
    return knots.tolist(), np.interp(knots, places, log_odds(chances)).round(3).tolist()
