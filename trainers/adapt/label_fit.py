"""Whether labels belong to their images.

Held-out scores cannot tell. Trained on shuffled masks, a model learns the average shape, and so scores better on other
shuffled masks than the good model did. But no model's prediction then agrees more with its own label than with others'.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from fairdomain_hf.data.case_rows import Cases
from fairdomain_hf.inference.answers import Answer
from fairdomain_hf.inference.predictor import PreparedCase
from fairdomain_hf.inference.scorer import score_cases
from fairdomain_hf.models import FairModel, FairProcessor
from fairdomain_hf.scoring.cases.classes import Classification
from fairdomain_hf.scoring.cases.reading import open_table
from fairdomain_hf.scoring.stats.group_scores import PairedScorer

SKETCH, REFERENCE_SKETCH = "predicted_sketch", "reference_sketch"
SKETCH_CELLS, MAX_CASES, PERMUTATIONS = 4096, 500, 5000
FITS, CLASSES_FIT, CONTRADICTS = 0.002, 0.005, 0.95  # the shares of random pairings that agree as well as the given one
TURNED_DICE = 0.5  # below it the model is too poor to show how the masks should lie
CLEARLY_OWN = 0.8  # the share of the others' predictions that a label's own must beat


def sketch(mask: np.ndarray) -> np.ndarray:
    """A mask or volume on a small grid that is the same for all cases."""
    side = round(SKETCH_CELLS ** (1 / mask.ndim))
    return mask[np.ix_(*(((np.arange(side) + 0.5) * length / side).astype(int) for length in mask.shape))]


def score_and_sketch(model: FairModel, processor: FairProcessor, cases: Cases, on_outputs: Any = None) -> pd.DataFrame:
    """The table of `score_cases` as an audit reads it, with a sketch of each mask and reference from the same pass."""
    sketches = {}

    def keep(case: PreparedCase, answer: Answer) -> None:
        if case.kept is not None:
            sketches[case.row] = {SKETCH: sketch(answer.values), REFERENCE_SKETCH: sketch(case.kept)}

    table = open_table(score_cases(model, processor, cases.rows, on_outputs=on_outputs, on_case=keep))
    return table.join(pd.DataFrame(list(sketches.values()), index=list(sketches)))


def share_as_good(agreement: np.ndarray, seed: int) -> tuple[float, float]:
    """Of random pairings of predictions with labels: the share that agree at least as well, and that agree better."""
    cases = np.arange(len(agreement))
    pairings = np.random.default_rng(seed).permuted(np.tile(cases, (PERMUTATIONS, 1)), axis=1)
    excess = agreement[cases, pairings].sum(1, dtype=float) - agreement.diagonal().sum(dtype=float)
    return float(np.mean(excess >= -1e-6)), float(np.mean(excess > 1e-6))


@dataclass(frozen=True)
class LabelFit(ABC):
    """Sets a model's answers against the `labels`. Both have a row for each case."""

    labels: np.ndarray
    seed: int

    @abstractmethod
    def answers(self, predictions: pd.DataFrame) -> np.ndarray:
        """From a table of `score_and_sketch`."""

    @abstractmethod
    def agreement(self, answers: np.ndarray) -> np.ndarray:
        """Of each checked case's answer, by row, with each checked case's label, by column."""

    @property
    def checked(self) -> np.ndarray:
        return np.sort(np.random.default_rng(self.seed).permutation(len(self.labels))[:MAX_CASES])

    @property
    def strata(self) -> np.ndarray:
        """Columns that tell the kinds of label apart, of which each fold should have its share."""
        return np.empty((len(self.labels), 0))

    def fits(self, answers: np.ndarray) -> bool:
        return share_as_good(self.agreement(answers), self.seed)[0] <= FITS

    def supports(self, untouched: np.ndarray, candidate: np.ndarray) -> bool:
        """Whether the labels fit well enough to trust a candidate that was fitted on them."""
        return self.fits(candidate)

    def fault(self, untouched: np.ndarray) -> str | None:
        """What the given model shows to be wrong with the labels as a whole."""
        if share_as_good(self.agreement(untouched), self.seed)[1] > CONTRADICTS:
            return (
                "The labels fit other images' predictions better than their own. Check that no two classes are "
                "swapped, and that each label stands in its image's row."
            )
        return None

    def clearly_own(self, untouched: np.ndarray, candidate: np.ndarray) -> np.ndarray | None:
        """The cases whose label is surely theirs, or None if one label says too little to tell."""
        return None


@dataclass(frozen=True)
class ClassFit(LabelFit):
    """Labels are (cases, classes) of 1, 0 or NaN, and answers are probabilities."""

    classification: Classification

    def answers(self, predictions: pd.DataFrame) -> np.ndarray:
        return self.classification.scores(predictions)[0]

    def agreement(self, answers: np.ndarray) -> np.ndarray:
        """The diagonal's sum rises with the AUC."""
        return rankdata(answers[self.checked], axis=0) @ np.nan_to_num(self.labels[self.checked] - 0.5).T

    def supports(self, untouched: np.ndarray, candidate: np.ndarray) -> bool:
        """A class says far less than a mask, so both models' answers count, and less is asked of them."""
        return share_as_good(self.agreement(untouched) + self.agreement(candidate), self.seed)[0] <= CLASSES_FIT

    @property
    def strata(self) -> np.ndarray:
        return np.nan_to_num(self.labels)


@dataclass(frozen=True)
class MaskFit(LabelFit):
    """Labels and answers are sketches. `classes` are the indices of the structures."""

    classes: Sequence[int]

    def answers(self, predictions: pd.DataFrame) -> np.ndarray:
        return np.stack(predictions[SKETCH].tolist())

    def agreement(self, answers: np.ndarray) -> np.ndarray:
        """The mean Dice."""
        pair, total = (answers[self.checked], self.labels[self.checked]), np.float32(0)
        for index in self.classes:
            ours, theirs = ((masks == index).reshape(len(masks), -1).astype(np.float32) for masks in pair)
            total = total + (2 * ours @ theirs.T + 1e-6) / (ours.sum(1)[:, None] + theirs.sum(1) + 1e-6)
        return np.asarray(total / len(self.classes))

    def fault(self, untouched: np.ndarray) -> str | None:
        if fault := super().fault(untouched):
            return fault
        as_given = self.agreement(untouched).diagonal()
        mirrors = [np.flip(self.labels, axes) for axes in (-1, -2, (-1, -2), 1)]
        for labels in [*mirrors, *(each.swapaxes(-1, -2) for each in (self.labels, *mirrors[:3]))]:
            turned = replace(self, labels=labels)
            dice = turned.agreement(untouched).diagonal()
            if dice.mean() >= TURNED_DICE and turned.fits(untouched) and _is_clearly_above(dice, as_given):
                return "The masks fit the predictions better when mirrored or turned. Check how they were saved."
        return None

    def clearly_own(self, untouched: np.ndarray, candidate: np.ndarray) -> np.ndarray:
        """Both models judge, so that the choice favours neither."""
        agreement = self.agreement(untouched) + self.agreement(candidate)
        own = np.zeros(len(self.labels), bool)
        own[self.checked] = (agreement < agreement.diagonal()).sum(0) >= CLEARLY_OWN * (len(agreement) - 1)
        return own


def label_fit_of(predictions: pd.DataFrame, scorer: PairedScorer, model: FairModel) -> LabelFit:
    """For the labels in a table of `score_and_sketch`."""
    if classification := scorer.classification:
        truth, known = classification.truth(predictions)
        return ClassFit(np.where(known, truth, np.nan), scorer.settings.seed, classification)
    structures = list(model.task.scored_classes(model.config.class_names).values())
    return MaskFit(np.stack(predictions[REFERENCE_SKETCH].tolist()), scorer.settings.seed, structures)


def _is_clearly_above(one: np.ndarray, other: np.ndarray) -> bool:
    """By two standard errors."""
    return bool((one - other).mean() > 2 * (one - other).std(ddof=1) / np.sqrt(len(one)))
