"""Each patient's chance of being labelled, and the draw."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from fairdomain_hf.scoring.stats.power import MIN_PATIENTS_TESTED

_DOUBT = (0.02, 0.35)  # The confidence may be wrong about the surest cases, and a Dice can vary only so much.
_SEPARATION = 1.5  # log-odds for each standard deviation of a score, which is an AUC of about 0.83
_PREVALENCE = (0.02, 0.25)
_LEAST_SHARE = 0.2  # of its group's mean chance
_ROUNDS = 20


def doubt(confidence: np.ndarray) -> np.ndarray:
    """About how far a case's Dice may lie from what its confidence suggests, as a ratio to other cases'."""
    known = pd.Series(confidence)
    if known.min() < 0 or known.max() > 1:  # someone's own kind of confidence: only its order is used
        known = 0.8 + 0.15 * known.rank(pct=True)
    return np.minimum(_DOUBT[0] + 1 - known.fillna(known.mean()).fillna(1).to_numpy(), _DOUBT[1])


def likely_positive(scores: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Each case's chance of being positive, from its score's rank in its cell, since scores are often miscalibrated."""
    known = pd.Series(scores).fillna(np.nanmedian(scores))
    ranks = (known.groupby(cells).rank() - 0.5) / known.groupby(cells).transform("size")
    odds = np.exp(_SEPARATION * ndtri(ranks.to_numpy()))
    prevalence = np.clip(known.mean(), *_PREVALENCE) if known.between(0, 1).all() else np.mean(_PREVALENCE)
    for _ in range(_ROUNDS):
        odds *= prevalence / (odds / (1 + odds)).mean()
    return odds / (1 + odds)


def rarity(positive: np.ndarray) -> np.ndarray:
    """Neyman's allocation for sensitivity and specificity together, over classes that have a column each."""
    share = positive.mean(axis=0)
    return np.sqrt((positive / share**2 + (1 - positive) / (1 - share) ** 2).mean(axis=1))


def chances_for(budget: float, costs: np.ndarray, priority: np.ndarray, partitions: list[np.ndarray]) -> np.ndarray:
    """Chances that spend the budget, give the groups of each partition equal shares, and follow `priority` in them.

    A partition has a code for each patient, below 0 for those in no group. They, and groups too small to test, only
    get a small share, which keeps the overall score honest.
    """
    if budget >= costs.sum():
        return np.ones(len(costs))
    goals, least = [], np.ones(len(costs))
    for partition in partitions:
        codes, names = pd.factorize(partition)
        sizes = np.bincount(codes, costs)
        tested = (names >= 0) & (np.bincount(codes) >= MIN_PATIENTS_TESTED)
        equal = 1 / max(tested.sum(), 1)
        shares = np.where(tested, equal, np.minimum(sizes / sizes.sum(), equal if tested.any() else 1) / 2)
        rates = _scaled_to(budget, sizes, shares / sizes)
        goals.append((codes, rates * sizes))
        least = np.minimum(least, _LEAST_SHARE * rates[codes])
    chances = _scaled_to(budget, costs, priority)
    for codes, goal in goals * _ROUNDS:
        chances = np.clip(chances * (goal / np.bincount(codes, chances * costs))[codes], least, 1)
    return _scaled_to(budget, costs, chances)


def _scaled_to(budget: float, costs: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """In proportion to `rates` and at most 1, so that they spend the budget."""
    capped = np.zeros(len(rates), dtype=bool)
    while not capped.all():
        scaled = rates * (budget - costs[capped].sum()) / (costs @ (rates * ~capped))
        if not (over := ~capped & (scaled >= 1)).any():
            return np.where(capped, 1, scaled)
        capped |= over
    return np.ones(len(rates))


def draw(chances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Ordered pivotal sampling (Deville and Tillé, 1998): each keeps its chance, and the drawn are spread evenly.

    It is as if the order were cut into as many bands as there are labels, and one were drawn from each.
    """
    drawn, holder, held = np.zeros(len(chances), dtype=bool), 0, 0.0
    for index, (chance, luck) in enumerate(zip(chances.tolist(), rng.random(len(chances)).tolist(), strict=True)):
        total = held + chance
        if chance >= 1:
            drawn[index] = True
        elif total < 1:
            holder, held = index if luck * total < chance else holder, total
        else:
            winner, holder = (holder, index) if luck * (2 - total) < 1 - chance else (index, holder)
            drawn[winner], held = True, total - 1
    drawn[holder] |= rng.random() < held
    return drawn
