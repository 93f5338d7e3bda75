"""How a classifier's labels and scores are read, and where its threshold lies."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairdomain_hf.errors import InputError
from fairdomain_hf.scoring.settings import AuditSettings
from fairdomain_hf.tables.cells import locate, read_numbers
from fairdomain_hf.tables.labels import (
    POSITIVE_COLUMN,
    columns_by_class,
    label_classes,
    label_name,
    read_labels,
    score_column,
)
from fairdomain_hf.tasks import DEFAULT_THRESHOLD, NEGATIVE_AND_POSITIVE, class_key, positive_class

MIN_CASES_TO_FIT = 10
_WIDEST_LOGITS = 30  # Scores that are never negative and often lie further apart may be ratings out of 100.


@dataclass(frozen=True)
class Classification:
    """How the scores are read. It is decided on the whole table, so that every domain gets the same metrics."""

    columns: dict[str, str]  # by class. Of two classes, only the positive one
    multi_label: bool
    logits: list[str]  # the columns that go through a softmax together
    probabilities: bool
    thresholds: list[float] | None

    @classmethod
    def of(cls, cases: pd.DataFrame, settings: AuditSettings) -> "Classification | None":
        named = columns_by_class(cases, "score")
        if settings.values or not (named or "score" in cases.columns):
            return None
        multi_label = bool(columns_by_class(cases, "label"))
        columns = named if multi_label else _columns_by_class(cases, settings.positive_label)
        logits = [] if multi_label or not set(columns.values()) <= set(named.values()) else _logits(cases, named)
        scores = cases[list(columns.values())].to_numpy(dtype=float)
        probabilities = bool(logits) or not ((scores < 0) | (scores > 1)).any()
        if logits and not 0 <= settings.thresholds.get("", 0) <= 1:
            raise InputError("The scores are logits for each class, so --threshold is a probability, from 0 to 1.")
        by_default = DEFAULT_THRESHOLD if probabilities and (multi_label or len(columns) == 1) else None
        threshold = settings.thresholds.get("", by_default)
        thresholds = [each for name in columns if (each := settings.thresholds.get(name, threshold)) is not None]
        return cls(columns, multi_label, logits, probabilities, thresholds or None)

    @property
    def decides(self) -> bool:
        return self.thresholds is not None or self.probabilities

    def truth(self, cases: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Whether each case has each class, and whether that is known."""
        if self.multi_label:
            labels = columns_by_class(cases, "label")
            states = cases[[labels[name] for name in self.columns]].to_numpy(dtype=float)
            return states == 1, states >= 0
        names = read_labels(cases)
        truth = names.to_numpy()[:, None] == np.array(list(self.columns), dtype=object)
        return truth, np.broadcast_to(names.notna().to_numpy()[:, None], truth.shape)

    def scores(self, cases: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """A column for each class, and the same to rank by: log-odds stay apart where probabilities round to 1."""
        scores = cases[list(self.columns.values())].to_numpy(dtype=float)
        if not self.logits:
            return scores, scores
        others = [cases[[each for each in self.logits if each != column]] for column in self.columns.values()]
        with np.errstate(invalid="ignore"):  # a missing score stays missing
            odds = scores - np.column_stack([np.logaddexp.reduce(each.to_numpy(float), axis=1) for each in others])
            return np.exp(-np.logaddexp(0, -odds)), odds

    def called(self, scores: np.ndarray) -> np.ndarray:
        if self.thresholds is None:
            return scores.argmax(axis=1)[:, None] == np.arange(scores.shape[1])
        return scores >= np.array(self.thresholds)

    def describe(self) -> str:
        which = f"The positive class is {next(iter(self.columns))!r}. " if len(self.columns) == 1 else ""
        if self.logits:
            which += "The scores are read as logits, and a softmax turns them into probabilities. "
        if self.thresholds is None and self.probabilities:
            return f"{which}The class with the highest score counts as the prediction."
        if self.thresholds is None:
            return f"{which}The scores do not lie between 0 and 1, so only AUC is given. Set --threshold for more."
        if len(set(self.thresholds)) == 1:
            return f"{which}A score of {self.thresholds[0]:.10g} or more counts as positive."
        listed = ", ".join(f"{name} {each:.10g}" for name, each in zip(self.columns, self.thresholds, strict=True))
        return f"{which}A score counts as positive from these thresholds: {listed}."

    def fitted(self, cases: pd.DataFrame, metric: str, aim: float) -> dict[str, float]:
        """For each class, the threshold that just reaches the aim on these cases."""
        (truth, known), scores = self.truth(cases), self.scores(cases)[0]
        weights = 1 / np.asarray(cases.get("label_chance", np.ones(len(cases))), dtype=float)
        wanted, thresholds = metric == "sensitivity", {}
        for index, name in enumerate(self.columns):
            usable = known[:, index] & ~np.isnan(scores[:, index])
            rows = usable & (truth[:, index] == wanted)
            if rows.sum() < MIN_CASES_TO_FIT:
                raise InputError(
                    f"{locate(cases)}: the validation rows hold {rows.sum()} cases {'with' if wanted else 'without'} "
                    f"{name!r}, and fitting a {metric} takes {MIN_CASES_TO_FIT}. Give --threshold a number."
                )
            score = scores[rows, index]
            order = np.argsort(-score if wanted else score)
            reached = np.cumsum(weights[rows][order]) / weights[rows].sum()
            last, others = score[order][np.searchsorted(reached, aim - 1e-9)], scores[usable, index]
            below = others[others < last].max(initial=last - 1) if wanted else last
            above = last if wanted else others[others > last].min(initial=last + 1)
            thresholds[name] = round_between(below, above, last)
        return thresholds


def with_scores_of_labels(frame: pd.DataFrame, positive_label: str | None) -> pd.DataFrame:
    """The table with its `score:CLASS` named as its labels are, and a lone probability that of the positive class."""
    named = columns_by_class(frame, "score")
    labels = set(read_labels(frame).dropna()) if "label" in frame.columns else set()
    if labels and labels <= set(map(str, range(max(2, len(named))))):  # LABEL_1 is 1 only if both count from 0
        numbers = {name: class_key(name) for name in named if name.startswith("label_")}
        frame = frame.rename(columns={named[name]: score_column(number) for name, number in numbers.items()})
        named = columns_by_class(frame, "score")
    if len(named) != 1 or "score" in frame.columns or len(labels - set(named)) != 1:
        return frame
    ((own, column),), (other,) = named.items(), labels - set(named)
    carried = {label_name(cell) for cell in set(frame.get(POSITIVE_COLUMN, []))} & {own}
    if positive_class([own, other], label_name(positive_label) or min(carried, default=None)) != other:
        return frame
    scores = read_numbers(frame, column)
    if ((scores < 0) | (scores > 1)).any():
        raise InputError(
            f"{locate(frame)}: the positive class is {other!r}, but there is no score:{other}, and {column} is no "
            f"probability. Add that column, or pass --positive-label {own}."
        )
    return frame.assign(**{column: 1 - scores}).rename(columns={column: score_column(other)})


def round_between(below: float, above: float, near: float) -> float:
    """A short number near `near` that parts the two scores. It is saved, so it should be no patient's own score."""
    middle = float(np.clip((below + above) / 2, near - 0.005, near + 0.005))
    rounded = (round(middle, digits) for digits in range(2, 18 - int(math.log10(abs(middle) or 1))))
    return next((each for each in rounded if below < each < above), float(above))


def _logits(cases: pd.DataFrame, named: dict[str, str]) -> list[str]:
    """The columns, if they are logits. Each alone is then meaningless, as any amount may be added to a whole row."""
    scores = cases[list(named.values())].dropna().to_numpy(dtype=float)
    if len(named) < 2 or ((scores >= 0) & (scores <= 1)).all():
        return []
    if scores.min() >= 0:
        totals = scores.sum(axis=1)
        if np.ptp(totals) <= 0.05 * totals.max():  # percentages or votes
            return []
        if np.quantile(np.ptp(scores, axis=1), 0.9) > _WIDEST_LOGITS:
            raise InputError(
                f"{locate(cases)}: the scores run from {scores.min():g} to {scores.max():g}, and may be logits or "
                "separate ratings of each class. Save them as probabilities, from 0 to 1."
            )
    return list(named.values())


def _columns_by_class(cases: pd.DataFrame, positive_label: str | None) -> dict[str, str]:
    labels, named = read_labels(cases).dropna(), columns_by_class(cases, "score")
    if len(named) > 1 and (stray := set(labels) - set(named)):
        row = labels.index[labels == min(stray)][0]
        raise InputError(f"{locate(cases, row)}: the label is {min(stray)!r}, but there is no score:{min(stray)}.")
    if len(named) > 2 and positive_label is None:
        return named
    if len(named) == 1 and "score" not in cases.columns and positive_label is None:
        positive_label = next(iter(named))
        if len(others := sorted(set(labels) - set(named))) > 1:
            raise InputError(
                f"{locate(cases)}: the only score is that of {positive_label!r}, so a label is that or one other, "
                f"but there are {', '.join(others[:10])}. Correct the labels, or rename the column to score."
            )
    positive = _positive_class({*labels, *named} or {"positive"}, positive_label, locate(cases))
    if positive not in named and "score" not in cases.columns:
        raise InputError(f"{locate(cases)}: the positive class is {positive!r}, but there is no score:{positive}.")
    return {positive: named.get(positive, "score")}


def _positive_class(names: set[str], positive_label: str | None, table: str) -> str:
    if len(names) == 1:
        implied = (pair[1] for pair in NEGATIVE_AND_POSITIVE if names <= set(pair))
        if positive := label_name(positive_label) or next(implied, None):
            return positive
        raise InputError(f"{table}: Every label is {min(names)!r}. Name the positive class with --positive-label.")
    try:
        classes = label_classes(names, positive_label)
    except InputError as error:
        error.args = (f"{table}: {error}",)
        raise
    if len(classes) > 2:
        raise InputError(
            f"{table}: There are {len(classes)} labels ({', '.join(classes[:10])}) but one score. Correct the labels "
            "if there should be two; else give each class a column named score:CLASS."
        )
    return classes[-1]
