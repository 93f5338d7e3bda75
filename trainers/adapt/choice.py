"""Which candidate to keep, from its scores on held-out patients, and how much it gains."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from fairdomain_hf.scoring.stats.group_scores import Group, PairedScorer

UNTOUCHED = "untouched"
HARMLESS_LOSS = 0.01
CONFIDENCE = 0.95  # one-sided


class Comparison:
    """The candidates' scores beside those of the untouched model, which is the scorer's own."""

    def __init__(self, scorer: PairedScorer) -> None:
        self.scorer = scorer
        self.measures = {UNTOUCHED: scorer.measures()}
        self.scores = {UNTOUCHED: scorer.by_group(self.measures[UNTOUCHED])}
        self.must_gain: dict[str, bool] = {}

    def add(self, name: str, predictions: pd.DataFrame, must_gain: bool = True) -> None:
        self.must_gain[name] = must_gain
        self.measures[name] = self.scorer.measures(predictions)
        self.scores[name] = self.scorer.by_group(self.measures[name])

    def objection(self, name: str) -> str | None:
        """Why its scores do not let a candidate replace the model, or None if they do."""
        return next((reason for reason, holds in self._objections(name) if holds[0]), None)

    def best(self, allowed: Sequence[str]) -> str:
        """The allowed candidate whose worst group does best."""
        return max(allowed, key=lambda name: self.scores[name].worst[0], default=UNTOUCHED)

    def expected_gains(self, allowed: Sequence[str]) -> tuple[np.ndarray, dict[Group, np.ndarray]]:
        """What choosing gains overall and for each group, in each resample (Tsamardinos et al., 2018).

        The winner's own score holds the luck that made it win. So each resample chooses on the patients that it drew,
        with every objection, and its choice is scored on those that it left out. It chooses among the `allowed`
        candidates, since a refused one is not the model whose gain is asked for.
        """
        names = [UNTOUCHED, *allowed]
        merits = [np.full_like(self.scores[UNTOUCHED].worst, -1)]  # it is kept only where all the others are refused
        for name in allowed:
            refused = np.any([holds for _, holds in self._objections(name)], axis=0)
            merits.append(np.where(refused, np.nan, self.scores[name].worst))
        winners = np.nan_to_num(merits, nan=-np.inf).argmax(0)
        left_out = [self.scorer.by_group(self.measures[name], left_out=True) for name in names]

        def gain(scores: list[np.ndarray]) -> np.ndarray:
            gains = (np.array(scores)[winners, np.arange(len(winners))] - scores[0])[1:]
            return gains[~np.isnan(gains)]

        groups = {group: gain([each.groups[group] for each in left_out]) for group in left_out[0].groups}
        return gain([each.overall for each in left_out]), {group: each for group, each in groups.items() if each.size}

    @cached_property
    def _unscored_groups(self) -> dict[Group, np.ndarray]:
        """Small groups, and the patients in none. They take no part in the ranking, but may not clearly lose.

        Two patients' Dice can show a loss. Their AUC is 0 or 1 in every resample, and would seem sure.
        """
        scorer = self.scorer
        groups = {group: rows for group, rows in scorer.all_groups.items() if group not in scorer.groups}
        for attribute in scorer.settings.attributes:
            groups[attribute, "unknown"] = ~np.any([~scorer.everyone, *scorer.domain.groups(attribute).values()], 0)
        fewest = scorer.min_patients if scorer.classification else 2
        return {group: rows for group, rows in groups.items() if scorer.n_patients(rows) >= fewest}

    def _objections(self, name: str) -> Iterator[tuple[str, np.ndarray]]:
        """Each objection, and whether it holds: first as observed, then in each resample."""
        scorer, before, after = self.scorer, self.scores[UNTOUCHED], self.scores[name]
        for group in before.groups:
            change = after.groups[group] - before.groups[group]
            at_best = change + scorer.margin_of_error(change, scorer.groups[group], CONFIDENCE)
            yield f"the group {group[0]} = {group[1]} is shown to lose", at_best < 0
        for (attribute, value), rows in self._unscored_groups.items():
            change = scorer.resampled(self.measures[name], rows) - scorer.resampled(self.measures[UNTOUCHED], rows)
            at_best = change + scorer.margin_of_error(change, rows, CONFIDENCE)
            yield f"the group {attribute} = {value} is shown to lose", at_best < -HARMLESS_LOSS
        gain = after.overall - before.overall
        margin = scorer.margin_of_error(gain, scorer.everyone, CONFIDENCE)
        if not self.must_gain[name]:
            yield "it is shown to lose overall", gain + margin < 0
            return
        yield "it does no better overall", ~(gain > 0)
        yield "it does no better for the worst group", ~(after.worst > before.worst)
        yield f"these labels cannot rule out a loss of {HARMLESS_LOSS} overall", ~(gain - margin > -HARMLESS_LOSS)
