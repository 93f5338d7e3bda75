"""Each patient's chance of being labelled, and the draw."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from fairdomain_hf.scoring.stats.power import MIN_PATIENTS_TESTED

_DOUBT = (0.02, 0.35)  # The confidence may be wrong about the surest cases, and a Dice can vary only so much.
_SEPARATION = 1.5  # log-odds for each standard deviation of a score, which is an AUC of about 0.83
_PREVALENCE = (0.02, 0.25)
_LEAST_SHARE = 0.2  # of its group's mean chance
_SENSITIVITIES = (0.5, 0.6, 0.7, 0.8, 0.9)  # where a threshold may come to lie
_SLIGHT = 1e-9  # keeps scores that are all alike from dividing by zero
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


def leverage(positive: np.ndarray, called: np.ndarray | None = None) -> np.ndarray:
    """Neyman's allocation for AUC and sensitivity, over classes that have a column each.

    `called` says which cases reach a threshold that is in use. It may have to move, so others count as well.
    """
    variances = []
    for index, chance in enumerate(positive.T):
        among_positives, among_negatives = _share_below(chance, chance), _share_below(chance, 1 - chance)
        auc = chance @ among_negatives / chance.sum()
        found = _variance_left(chance, among_negatives - auc, 1 - among_positives - auc)
        found += np.mean([_of_sensitivity(chance, among_positives > 1 - goal) for goal in _SENSITIVITIES], axis=0)
        variances.append(found if called is None else found + _of_sensitivity(chance, called[:, index]))
    return np.sqrt(np.mean(variances, axis=0) + 1)  # and a random label's, since the model may rank worse than assumed


def _share_below(chance: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Of the weights, the share that lies at lower chances than each case's. Ties count half."""
    places = np.unique(chance, return_inverse=True)[1]
    shares = np.bincount(places, weights) / weights.sum()
    return (shares.cumsum() - shares / 2)[places]


def _of_sensitivity(chance: np.ndarray, called: np.ndarray) -> np.ndarray:
    return _variance_left(chance, called - chance @ called / chance.sum(), np.zeros(len(chance)))


def _variance_left(chance: np.ndarray, if_positive: np.ndarray, if_negative: np.ndarray) -> np.ndarray:
    """What each case's unknown label adds to a metric's variance, given its influence either way.

    The unit is that of a random label, so that metrics can be added up. A positive with a low score is unlikely, but
    would move AUC and sensitivity most.
    """
    one, other = if_positive / chance.mean(), if_negative / (1 - chance.mean())
    return chance * (1 - chance) * (one - other) ** 2 / (np.mean(chance * one**2 + (1 - chance) * other**2) + _SLIGHT)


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
