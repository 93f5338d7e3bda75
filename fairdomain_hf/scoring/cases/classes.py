"""How a classifier's labels and scores are read, and where its threshold lies."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairdomain_hf.errors import InputError
from fairdomain_hf.scoring.cases.decision import DecisionRule, decisions, mirrored
from fairdomain_hf.scoring.settings import AuditSettings
from fairdomain_hf.tables.cells import locate, read_numbers
from fairdomain_hf.tables.labels import (
    POSITIVE_COLUMN,
    PROBABILITY,
    THRESHOLD,
    columns_by_class,
    label_classes,
    label_key,
    label_name,
    read_labels,
    score_column,
)
from fairdomain_hf.tasks import CLASSIFICATION, DEFAULT_THRESHOLD, NEGATIVE_AND_POSITIVE, class_key, positive_class

MIN_CASES_TO_FIT = 10
_WIDEST_LOGITS = 30  # Scores that are never negative and often lie further apart may be ratings out of 100.


@dataclass(frozen=True)
class Classification:
    """How the scores are read. It is decided on the whole table, so that every domain gets the same metrics."""

    columns: dict[str, str]  # by class. Of two classes, only the positive one
    multi_label: bool
    logits: list[str]  # the columns that go through a softmax together
    probabilities: bool
    thresholds: list[float] | None  # for the cases that carry none
    carries_thresholds: bool
    is_recalibrated: bool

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
        carried = (any(f"{stem}:{name}" in cases.columns for name in columns) for stem in (THRESHOLD, PROBABILITY))
        return cls(columns, multi_label, logits, probabilities, thresholds or None, *carried)

    @property
    def decides(self) -> bool:
        return self.thresholds is not None or self.carries_thresholds or self.has_chances

    @property
    def has_chances(self) -> bool:
        return self.probabilities or self.is_recalibrated

    @property
    def compete(self) -> bool:
        """Under one number for several classes, each is judged against the rest."""
        return len(self.columns) > 1 and not self.multi_label and self.thresholds is None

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

    def carried(self, cases: pd.DataFrame, stem: str) -> np.ndarray:
        """Each case's `threshold` or `probability` for each class, or NaN."""
        return cases.reindex(columns=[f"{stem}:{name}" for name in self.columns]).to_numpy(dtype=float)

    def chances(self, cases: pd.DataFrame, scores: np.ndarray) -> np.ndarray:
        """The recalibrated probabilities, and the scores where there are none."""
        carried = self.carried(cases, PROBABILITY)
        return np.where(np.isnan(carried), scores, carried)

    def called(self, cases: pd.DataFrame, scores: np.ndarray) -> np.ndarray:
        carried = self.carried(cases, THRESHOLD)
        thresholds = np.where(np.isnan(carried), self.thresholds or np.nan, carried)
        return decisions(scores, thresholds, self.chances(cases, scores), self.compete) & ~np.isnan(scores)

    def describe(self, cases: pd.DataFrame) -> str:
        which = f"The positive class is {next(iter(self.columns))!r}. " if len(self.columns) == 1 else ""
        if self.logits:
            which += "The scores are read as logits, and a softmax turns them into probabilities. "
        if self.is_recalibrated:
            which += "Calibration is judged on the recalibrated probabilities. "
        if not self.decides:
            return f"{which}The scores do not lie between 0 and 1, so only AUC is given. Set --threshold for more."
        carried = self.carried(cases, THRESHOLD)
        used = pd.DataFrame(np.where(np.isnan(carried), self.thresholds or np.nan, carried), columns=[*self.columns])
        spans = {
            name: f"{each.min():.10g}" + ("" if each.nunique() == 1 else f" to {each.max():.10g}, by case")
            for name, each in used.dropna(axis=1, how="all").items()
        }
        if not spans:
            best = "probability" if self.is_recalibrated else "score"
            return f"{which}The class with the highest {best} counts as the prediction."
        if used.stack().nunique() == 1 and not self.compete:
            return f"{which}A score of {min(spans.values())} or more counts as positive."
        listed = ", ".join(f"{name} {span}" for name, span in spans.items())
        rest = " Otherwise the likeliest other class counts as the prediction." if self.compete else ""
        return f"{which}A score counts as positive from these thresholds: {listed}.{rest}"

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
            below = others[others < last].max(initial=last - (abs(last) or 1) / 2) if wanted else last
            above = last if wanted else others[others > last].min(initial=last + 1)
            thresholds[name] = round_between(below, above, last)
        return thresholds


def with_scores_of_labels(frame: pd.DataFrame, positive_label: str | None) -> pd.DataFrame:
    """The table with its `score:CLASS` named as its labels are, and a lone probability that of the positive class."""
    named = columns_by_class(frame, "score")
    labels = set(read_labels(frame).dropna()) if "label" in frame.columns else set()
    if labels and labels <= set(map(str, range(max(2, len(named))))):  # LABEL_1 is 1 only if both count from 0
        for stem in ("score", THRESHOLD, PROBABILITY):
            numbered = {name: each for name, each in columns_by_class(frame, stem).items() if name.startswith("label_")}
            frame = frame.rename(columns={each: f"{stem}:{class_key(name)}" for name, each in numbered.items()})
        named = columns_by_class(frame, "score")
    if len(named) != 1 or "score" in frame.columns or len(labels - set(named)) != 1:
        return frame
    ((own, column),), (other,) = named.items(), labels - set(named)
    carried = own if own in map(label_name, set(frame.get(POSITIVE_COLUMN, []))) else None
    if positive_class([own, other], label_name(positive_label) or carried) != other:
        return frame
    scores = read_numbers(frame, column)
    if ((scores < 0) | (scores > 1)).any():
        raise InputError(
            f"{locate(frame)}: the positive class is {other!r}, but there is no score:{other}, and {column} is no "
            f"probability. Add that column, or pass --positive-label {own}."
        )
    turned = {column: 1 - scores}
    for stem, turn in ((THRESHOLD, mirrored), (PROBABILITY, lambda chances: 1 - chances)):
        if found := columns_by_class(frame, stem).get(own):
            turned[f"{stem}:{other}"] = turn(read_numbers(frame, found))
    return frame.assign(**turned).rename(columns={column: score_column(other)})


def rule_columns(
    table: pd.DataFrame, cases: pd.DataFrame, settings: AuditSettings
) -> tuple[dict[str, np.ndarray], list[str]]:
    """The cases' `threshold:CLASS` and `probability:CLASS`, and notes.

    A saved rule supplies them. Without --threshold they are those of the `table` that the cases were read from.
    """
    rule, stems = settings.threshold, (THRESHOLD, PROBABILITY)
    if isinstance(rule, dict) or (rule is None and not any(columns_by_class(table, stem) for stem in stems)):
        return {}, []
    classification = Classification.of(cases, settings)
    if classification is None and rule:
        raise InputError(f"{locate(table)}: a decision rule is for a classifier's scores, and there are none.")
    if classification is None:
        return {}, []
    if rule:
        return _supplied(rule, table, cases, classification)
    found = {}
    for stem in stems:
        for name, column in _carried_columns(table, stem, classification).items():
            values = read_numbers(table, column)
            if stem == PROBABILITY and (wrong := (values < 0) | (values > 1)).any():
                raise InputError(f"{locate(table, table.index[wrong][0])}: {stem}:{name} is not from 0 to 1.")
            if not np.isnan(values).all():
                found[f"{stem}:{name}"] = values
    if found and not classification.probabilities:
        _refuse_blanks(found, table, classification, cases)
    return found, []


def _supplied(
    rule: DecisionRule, table: pd.DataFrame, cases: pd.DataFrame, classification: Classification
) -> tuple[dict[str, np.ndarray], list[str]]:
    task = CLASSIFICATION.with_findings(classification.multi_label)
    rule = rule.for_table(task, classification.columns, locate(table))
    if classification.logits if rule.scale == "numbers" else not classification.probabilities:
        raise InputError(f"{locate(table)}: the decision rule was made for scores on another scale than these.")
    places = [list(classification.columns).index(name) for name in rule.classes]
    supplied = {THRESHOLD: rule.thresholds(table)}
    if rule.recalibrates:
        supplied[PROBABILITY] = rule.recalibrated(classification.scores(cases)[0][:, places])
    found = {
        f"{stem}:{name}": values
        for stem, each in supplied.items()
        for name, values in zip(rule.classes, each.T, strict=True)
        if not np.isnan(values).all()
    }
    if not classification.probabilities:
        _refuse_blanks(found, table, classification, cases)
    return found, rule.unread_groups(table)


def _carried_columns(table: pd.DataFrame, stem: str, classification: Classification) -> dict[str, str]:
    """The table's `threshold:CLASS` or `probability:CLASS` for each class that is scored."""
    own = {label_key(name): column for name, column in columns_by_class(table, stem).items()}
    found = {name: own[label_key(name)] for name in classification.columns if label_key(name) in own}
    if found or len(own) != 1 or len(classification.columns) > 1 or classification.multi_label:
        return found
    ((key, column),), ((positive, score),) = own.items(), classification.columns.items()
    if score == "score" and "positive" in (key, positive):  # as it is called until there are labels
        return {positive: column}
    if stem == THRESHOLD:  # the cases would be judged at 0.5
        raise InputError(
            f"{locate(table)} has {column}, but the positive class is {positive!r}. Rename the column, or pass "
            "--positive-label or --threshold."
        )
    return {}


def _refuse_blanks(
    found: dict[str, np.ndarray], table: pd.DataFrame, classification: Classification, cases: pd.DataFrame
) -> None:
    """Scores that are no probabilities have no usual threshold to fall back on, and cannot stand in for one."""
    stems = {column.partition(":")[0] for column in found}
    for stem in sorted(stems - {THRESHOLD} if classification.compete else stems):
        for name, score in classification.columns.items():
            if (blank := np.isnan(found.get(f"{stem}:{name}", np.nan)) & cases[score].notna().to_numpy()).any():
                raise InputError(f"{locate(table, table.index[blank][0])}: {stem}:{name} is missing.")


def round_between(below: float, above: float, near: float) -> float:
    """A short number near `near` that parts the two scores. It is saved, so it should be no patient's own score."""
    middle = float(np.clip((below + above) / 2, near - 0.005, near + 0.005))
    rounded = (round(middle, digits) + 0.0 for digits in range(2, 18 - int(math.log10(abs(middle) or 1))))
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
