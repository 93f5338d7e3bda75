"""Score each candidate on patients that it was not fitted on."""

import warnings
from collections import Counter
from functools import cached_property

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedKFold

from fairdomain_hf.data.case_rows import Cases
from fairdomain_hf.scoring.stats.group_scores import PairedScorer, ResampledScores
from fairdomain_hf.trainers.adapt.candidates import Candidate
from fairdomain_hf.trainers.adapt.choice import UNTOUCHED, Comparison
from fairdomain_hf.trainers.adapt.label_fit import LabelFit

NO_FIT = "its predictions fit their own labels no better than other images' labels"


class CrossValidation:
    """The candidates that were tried, with their predictions for the patients whom each fold left out.

    Args:
        labelled: the cases to fit on and to hold out.
        learned: further cases, on which every fold is fitted.
        untouched: the given model's predictions for the `labelled` ones.
        scorer: of a table that begins with those predictions.
        label_fit: of their labels.
    """

    def __init__(
        self, labelled: Cases, learned: Cases | None, untouched: pd.DataFrame, scorer: PairedScorer, label_fit: LabelFit
    ) -> None:
        self.labelled, self.learned, self.scorer = labelled, learned, scorer
        self.label_fit, self.comparison = label_fit, Comparison(scorer)
        self.candidates: dict[str, Candidate] = {}
        self.predictions = {UNTOUCHED: untouched}

    @property
    def scores(self) -> dict[str, ResampledScores]:
        return self.comparison.scores

    @property
    def divided_attributes(self) -> list[str]:
        """Those with several groups that are large enough to score. Training draws by attributes, not by domains."""
        counts = Counter(attribute for attribute, _ in self.scorer.groups)
        return [attribute for attribute, count in counts.items() if count > 1 and attribute != "domain"]

    @cached_property
    def _kinds(self) -> np.ndarray:
        groups = pd.DataFrame(dict(enumerate(self.scorer.groups.values())), index=self.scorer.cases.index)
        groups = groups.reindex(self.labelled.frame.index, fill_value=False)
        return np.column_stack([self.label_fit.strata, groups.to_numpy(float)])

    def add(self, candidate: Candidate) -> None:
        patients = self.labelled.frame["patient_id"].to_numpy()
        folds = held_out_folds(patients, self._kinds, self.scorer.settings.seed, candidate.folds)
        candidate.fit([self.labelled.select(~held_out).followed_by(self.learned) for held_out in folds])
        parts = (
            candidate.predict(self.labelled.select(held_out), fold).set_axis(np.flatnonzero(held_out))
            for fold, held_out in enumerate(folds)
        )
        predictions = pd.concat(parts).sort_index()
        self.candidates[candidate.name], self.predictions[candidate.name] = candidate, predictions
        self.comparison.add(candidate.name, predictions, must_gain=not candidate.is_held_near)

    def helps(self, candidate: Candidate) -> bool:
        return self.scores[candidate.name].overall[0] > self.scores[UNTOUCHED].overall[0]

    def objection(self, name: str) -> str | None:
        """Why the candidate may not replace the model, or None if it may."""
        fit, scorer = self.label_fit, self.scorer
        before, after = (fit.answers(self.predictions[each]) for each in (UNTOUCHED, name))
        if not fit.supports(before, after):
            return NO_FIT
        if reason := self.candidates[name].objection() or self.comparison.objection(name):
            return reason
        if (own := fit.clearly_own(before, after)) is not None:
            rows, measures = scorer.cases.index.isin(np.flatnonzero(own)), self.comparison.measures
            if scorer.score(measures[name], rows) < scorer.score(measures[UNTOUCHED], rows):
                return "it loses on the masks that surely belong to their images, so others may not"
        return None


def held_out_folds(
    patients: np.ndarray, kinds: np.ndarray, seed: int, folds: int = Candidate.folds
) -> list[np.ndarray]:
    """The cases of each fold. Patients stay whole, and are stratified by the columns of `kinds`, first to last."""
    table = pd.DataFrame(np.column_stack([np.zeros(len(patients)), kinds])).groupby(patients).first()
    # The splitter deals out strata in the order of their rows, so alike strata that are small still spread evenly.
    table = table.sample(frac=1, random_state=seed).sort_values(list(table), kind="stable")
    folds = min(folds, len(table))
    finest_first = (table.groupby(list(table)[:count]).ngroup() for count in range(table.shape[1], 0, -1))
    strata = next(each for each in finest_first if each.value_counts().max() >= folds)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        splits = list(StratifiedKFold(folds).split(table, strata))
    return [pd.Index(patients).isin(table.index[held_out]) for _, held_out in splits]
