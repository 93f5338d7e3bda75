"""Which candidate to keep, from its scores on held-out patients, and how much it gains."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import stats

from fairdomain_hf.scoring.stats.estimators import Auc

UNTOUCHED = "untouched"
HARMLESS_LOSS = 0.01
CONFIDENCE = 0.95  # one-sided
RESAMPLES = 1000

Group = tuple[str, str]  # an attribute and one of its values
Groups = dict[Group, np.ndarray]


@dataclass(frozen=True)
class Panel:
    """The labelled cases. It scores a model's `values` for them: each class's Dice, or its probability.

    Attributes:
        patients: each case's id.
        weights: how many cases each stands for.
        groups: the cases of each group that is large enough to score.
        truth: for a classifier, (cases, classes) of 1, 0 or NaN.
    """

    patients: np.ndarray
    weights: np.ndarray
    groups: Groups
    truth: np.ndarray | None = None
    seed: int = 0

    @cached_property
    def counts(self) -> np.ndarray:
        """How often each case is drawn, with a column for the sample itself and then one for each resample."""
        owners, distinct = pd.factorize(self.patients, sort=True)
        even = np.full(len(distinct), 1 / len(distinct))
        drawn = np.random.default_rng(self.seed).multinomial(len(distinct), even, RESAMPLES).T
        return np.column_stack([np.ones(len(distinct)), drawn])[owners]

    def scores(self, values: np.ndarray, rows: np.ndarray | None = None, left_out: bool = False) -> np.ndarray:
        """The mean Dice or AUC in each column of `counts`, or on the cases that it `left_out`. NaN where undefined."""
        rows = np.ones(len(values), bool) if rows is None else rows
        weights = ((self.counts == 0) if left_out else self.counts) * self.weights[:, None]
        by_class = []
        with np.errstate(invalid="ignore", divide="ignore"):
            for index, column in enumerate(values.T):
                known = rows & ~np.isnan(column if self.truth is None else self.truth[:, index])
                if self.truth is None:
                    by_class.append(column[known] @ weights[known] / weights[known].sum(0))
                elif len(set(truth := self.truth[known, index] == 1)) == 2:
                    area = Auc(np.arange(known.sum()), truth[:, None], column[known, None])
                    by_class.append(area.weighted(weights[known])[0])
            scored = np.reshape(by_class, (-1, 1 + RESAMPLES))
            return np.nansum(scored, 0) / (~np.isnan(scored)).sum(0)

    def bounds(self, resampled: np.ndarray, rows: np.ndarray | None = None) -> tuple[float, float]:
        """One-sided bounds below and above. They take Student's t, as the bootstrap of few patients is too narrow."""
        count = len(set(self.patients if rows is None else self.patients[rows]))
        reach = stats.t.ppf(CONFIDENCE, count - 1) * np.sqrt(count / (count - 1)) * pd.Series(resampled[1:]).std()
        return float(resampled[0] - reach), float(resampled[0] + reach)


@dataclass(frozen=True)
class Scores:
    """One model's scores in every resample. The first is the observed one."""

    overall: np.ndarray
    groups: dict[Group, np.ndarray]

    @classmethod
    def of(cls, panel: Panel, values: np.ndarray, left_out: bool = False) -> "Scores":
        groups = {group: panel.scores(values, rows, left_out) for group, rows in panel.groups.items()}
        defined = {group: scores for group, scores in groups.items() if not np.isnan(scores).all()}
        return cls(panel.scores(values, None, left_out), defined)

    @property
    def worst(self) -> np.ndarray:
        """Patients in no scored group count through the overall score."""
        return np.fmin.reduce([self.overall, *self.groups.values()])


def objection(panel: Panel, candidate: Scores, untouched: Scores) -> str | None:
    """Why a candidate may not replace the model, or None if it may."""
    gain = candidate.overall - untouched.overall
    for (attribute, name), before in untouched.groups.items():
        after = candidate.groups.get((attribute, name), before)
        if panel.bounds(after - before, panel.groups[attribute, name])[1] < 0:
            return f"the group {attribute} = {name} is shown to lose"
    if not gain[0] > 0:
        return "it does no better overall"
    if not candidate.worst[0] > untouched.worst[0]:
        return "it does no better for the worst group"
    if not panel.bounds(gain)[0] > -HARMLESS_LOSS:
        return f"these labels cannot rule out a loss of {HARMLESS_LOSS} overall"
    return None


def best(scores: Mapping[str, Scores], allowed: Sequence[str]) -> str:
    """The allowed candidate whose worst group does best."""
    return max(allowed, key=lambda name: scores[name].worst[0], default=UNTOUCHED)


def unflattered_gains(panel: Panel, values: Mapping[str, np.ndarray]) -> dict[Group | None, np.ndarray]:
    """What choosing gains for each group, and under None for all, in each resample (Tsamardinos et al., 2018).

    The winner's own score holds the luck that made it win. So each resample chooses on the patients that it drew, and
    its choice is scored on those that it left out.
    """
    drawn = np.stack([Scores.of(panel, each).worst[1:] for each in values.values()])
    winners = np.nan_to_num(drawn, nan=-1).argmax(0)
    gains = {}
    for group, rows in [(None, None), *panel.groups.items()]:
        left_out = {name: panel.scores(each, rows, left_out=True)[1:] for name, each in values.items()}
        gain = np.stack(list(left_out.values()))[winners, np.arange(RESAMPLES)] - left_out[UNTOUCHED]
        if not np.isnan(gain).all():
            gains[group] = gain[~np.isnan(gain)]
    return gains
