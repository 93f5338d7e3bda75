"""The decision rule: how a classifier's scores become probabilities and decisions. It is stored as `decision.json`."""

import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import softmax

from fairdomain_hf.errors import InputError, listed
from fairdomain_hf.files import json_text, read_stored, write_file
from fairdomain_hf.tables.cells import locate, read_numbers
from fairdomain_hf.tables.groups import assign_groups, columns_of, group_key
from fairdomain_hf.tables.labels import UnclearPositiveError, columns_by_class, label_key
from fairdomain_hf.tables.rows import rename_columns
from fairdomain_hf.tasks import DEFAULT_THRESHOLD, MULTI_LABEL, NEGATIVE_AND_POSITIVE, Task, task_named

DECISION_FILE, FORMAT_VERSION = "decision.json", 1
_NEAREST = 1e-12  # to 0 or 1 that a probability's log-odds are taken
# What a table calls the positive class when it does not say which condition that is.
_ANY_POSITIVE = {positive for _, positive in NEGATIVE_AND_POSITIVE}
WITHOUT_RULE = "To do without the rule, pass --threshold none."

# Where a function takes `xp`, that is NumPy or torch, so that an exported graph computes just what a table gets.


def log_odds(probabilities: Any, xp: Any = np) -> Any:
    kept = probabilities.clip(_NEAREST, 1 - _NEAREST)
    return xp.log(kept) - xp.log(1 - kept)


def mirrored(threshold: Any) -> Any:
    """Of two classes, the threshold that the other one's probability reaches just when this one's does not."""
    return np.nextafter(1 - threshold, np.inf)


@dataclass(frozen=True)
class ClassRule:
    """What a rule does with one class's score.

    Attributes:
        threshold: the lowest score that is called positive. Of several classes, most have none.
        by_group: the groups that have a threshold of their own.
        knots, odds: the recalibration. The log-odds run straight from knot to knot, and are level beyond the ends.
    """

    threshold: float | None = None
    by_group: dict[str, float] = field(default_factory=dict)
    knots: list[float] = field(default_factory=list)
    odds: list[float] = field(default_factory=list)

    def recalibrated(self, places: Any, xp: Any = np) -> Any:
        """The probabilities at places on the scale of the knots. ONNX cannot interpolate, so ramps are added up."""
        starts, widths, rises = (
            xp.asarray(each, dtype=xp.float64) for each in (self.knots[:-1], np.diff(self.knots), np.diff(self.odds))
        )
        climbed = ((places[:, None] - starts) / widths.clip(min=_NEAREST)).clip(0, 1)
        return 1 / (1 + xp.exp(-self.odds[0] - (climbed * rises).sum(1)))


@dataclass(frozen=True)
class DecisionRule:
    """What `calibrate` returns. Its thresholds lie on the model's own scores, not on the recalibrated ones.

    Attributes:
        task: `classification` or `multi-label`.
        classes: a `ClassRule` for each class or finding. Of two classes, only the positive one has one.
        scale: the scores are `probabilities`, whose knots are log-odds; `logits` of the classes in `softmax_over`,
            which become probabilities first; or other `numbers`.
        attribute, bins: the attribute that the decision reads, if groups have thresholds of their own.
        goals: what the thresholds were fitted for, as `--threshold` names it.
        expected: for each class, what the rule is expected to give on the scanner that it was made for.
        notes: what that assumes.

    Example:
        >>> rule = DecisionRule("classification", {"sick": ClassRule(0.2)})
        >>> rule.decide(pd.DataFrame({"score": [0.1, 0.3]})).tolist()
        [False, True]
    """

    task: str
    classes: dict[str, ClassRule]
    scale: str = "probabilities"
    softmax_over: list[str] = field(default_factory=list)
    attribute: str | None = None
    bins: dict[str, list[float]] = field(default_factory=dict)
    goals: dict[str, float] = field(default_factory=dict)
    expected: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def decide(self, frame: pd.DataFrame) -> Any:
        """True or False for each row of a table of scores. With findings or several classes, a column for each."""
        table = rename_columns(frame, None)
        scores = self.scores_in(table)
        for note in self.unread_groups(table):
            warnings.warn(note, stacklevel=2)
        called = decisions(scores, self.thresholds(table), self.recalibrated(scores), self.classes_compete)
        return self._labelled(called, frame)

    def probabilities(self, frame: pd.DataFrame) -> Any:
        """The recalibrated probabilities of a table of scores, in the form that `decide` gives."""
        return self._labelled(self.recalibrated(self.scores_in(rename_columns(frame, None))), frame)

    def save(self, folder: str | Path) -> Path:
        """Write `decision.json`, and return its path. In a model's folder it becomes that model's default."""
        folder = Path(folder).expanduser()
        path = (folder / "model" if (folder / "model").is_dir() else folder) / DECISION_FILE
        write_file(path, json_text({"format_version": FORMAT_VERSION, **asdict(self)}))
        return path

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """From `decision.json`, from the folder that holds it, or from a run whose model has one."""
        path = Path(path).expanduser()
        path = path / "model" if (path / "model" / DECISION_FILE).is_file() else path
        path = path / DECISION_FILE if path.is_dir() else path
        stored = read_stored(path, FORMAT_VERSION)
        del stored["format_version"]
        try:
            stored["classes"] = {name: ClassRule(**each) for name, each in stored["classes"].items()}
            rule = cls(**stored)
            rule._check()
        except (AttributeError, KeyError, TypeError, ValueError):
            raise InputError(
                f"{path} is damaged, or is not a decision rule. Run `fairdomain calibrate` again."
            ) from None
        return rule

    def _check(self) -> None:
        """Raise whatever a rule raises that cannot decide."""
        for each in self.classes.values():
            numbers = [*each.knots, *each.odds, *each.by_group.values(), each.threshold or 0]
            if not np.isfinite(numbers).all() or len(each.knots) != len(each.odds) or (np.diff(each.knots) < 0).any():
                raise ValueError
            if each.threshold is None and not self.classes_compete:
                raise ValueError
        if not self.classes or self.scale not in ("probabilities", "logits", "numbers"):
            raise ValueError
        task_named(self.task)
        self.thresholds(pd.DataFrame(columns=columns_of([self.attribute] if self.attribute else [])))

    @property
    def classes_compete(self) -> bool:
        return len(self.classes) > 1 and task_named(self.task).classes_compete

    @property
    def recalibrates(self) -> bool:
        return any(each.knots for each in self.classes.values())

    @property
    def lasting_goals(self) -> dict[str, float]:
        """The goals for another scanner. An old threshold means nothing there, but the rate that it had does."""
        if self.goals and "" not in self.goals:
            return self.goals
        met = {name: each["goal"] for name, each in self.expected.items() if "goal" in each}
        suffixes = {name: f":{name}" if len(self.classes) > 1 else "" for name in met}
        return {goal["metric"] + suffixes[name]: goal["value"] for name, goal in met.items()}

    @classmethod
    def at(cls, threshold: float, task: Task, names: Sequence[str]) -> Self:
        """One threshold for a model's positive class, or for each of its findings."""
        if task.classes_compete and len(names) > 2:
            raise InputError(
                f"Each case gets one of {listed(names, 10)}, so one threshold decides nothing. Fit a rule with "
                "`fairdomain calibrate`, or leave --threshold out."
            )
        if not 0 <= threshold <= 1:
            raise InputError(f"A model's scores are probabilities, so --threshold is from 0 to 1, not {threshold:g}.")
        return cls(task.name, dict.fromkeys(["positive"] if task.classes_compete else names, ClassRule(threshold)))

    def for_model(self, task: Task, names: Sequence[str], positive: str | None) -> Self:
        """This rule with an entry for each of a model's classes, in their order and under their names."""
        own, keys = {label_key(name): each for name, each in self.classes.items()}, list(map(label_key, names))
        is_binary = task.needs_positive(names) and len(own) == 1
        if is_binary and (key := min(own)) in _ANY_POSITIVE and key not in keys:
            if positive is None:
                raise UnclearPositiveError(names)
            own = {label_key(positive): own[key]}
        fits = own.keys() == set(keys) if task.classes_compete and not is_binary else own.keys() <= set(keys)
        if not fits or self.task != task:
            raise InputError(
                f"The decision rule is for {listed(self.classes, 10)} ({self.task}), but the model predicts "
                f"{listed(names, 10)} ({task}). Run `fairdomain calibrate` on this model's predictions. {WITHOUT_RULE}"
            )
        if self.scale == "numbers":
            raise InputError(f"The decision rule was made for scores that are no probabilities. {WITHOUT_RULE}")
        other = ClassRule(DEFAULT_THRESHOLD)  # for a finding that had no labels to calibrate on
        if is_binary:
            (each,) = own.values()
            other = ClassRule(None, {}, *([-value for value in reversed(line)] for line in (each.knots, each.odds)))
        return replace(self, classes={name: own.get(key, other) for name, key in zip(names, keys, strict=True)})

    def for_table(self, task: Task, columns: dict[str, str], where: str) -> Self:
        """The part of this rule that concerns a table's score columns, under the names of their classes."""
        own = {label_key(name): each for name, each in self.classes.items()}
        if len(own) == len(columns) == 1:
            ((name, column),), (key,) = columns.items(), own
            if key in _ANY_POSITIVE or (column == "score" and label_key(name) in _ANY_POSITIVE):
                own = {label_key(name): own[key]}
        classes = {name: own[label_key(name)] for name in columns if label_key(name) in own}
        if not classes or self.task != task or (task.classes_compete and not len(classes) == len(own) == len(columns)):
            raise InputError(
                f"{where}: the decision rule is for {listed(self.classes, 10)} ({self.task}), but the scores are those "
                f"of {listed(columns, 10)} ({task}). Check --threshold and --positive-label."
            )
        return replace(self, classes=classes)

    def scores_in(self, table: pd.DataFrame) -> np.ndarray:
        """A table's scores, with a column for each of `classes`."""
        columns, needed = columns_by_class(table, "score"), self.softmax_over or list(self.classes)
        if len(needed) == 1 and "score" in table.columns:
            columns.setdefault(needed[0], "score")
        if lacking := [f"score:{name}" for name in needed if name not in columns]:
            raise InputError(f"{locate(table)} has no column {listed(lacking)}, which the rule decides on.")
        scores = np.column_stack([read_numbers(table, columns[name]) for name in needed])
        if (unscored := np.isnan(scores).any(axis=1)).any():
            raise InputError(f"{locate(table, table.index[unscored][0])}: a score is missing, so nothing is decided.")
        if self.softmax_over:
            are_chances = (scores >= 0).all() and np.allclose(scores.sum(axis=1), 1, atol=0.01)
            return (scores if are_chances else softmax(scores, axis=1))[
                :, [needed.index(name) for name in self.classes]
            ]
        if self.scale == "probabilities" and ((scores < 0) | (scores > 1)).any():
            raise InputError(f"{locate(table)}: the rule was made for scores from 0 to 1, and these lie outside.")
        return scores

    def thresholds(self, table: pd.DataFrame) -> np.ndarray:
        """Each row's threshold for each class, or NaN. A row whose group is unknown gets the shared one."""
        found = np.tile(np.array([each.threshold for each in self.classes.values()], float), (len(table), 1))
        keys = self._group_keys(table)
        for index, each in enumerate(self.classes.values()):
            for name, threshold in each.by_group.items():
                found[keys == group_key(self.attribute or "", name), index] = threshold
        return found

    @property
    def columns(self) -> list[str]:
        """The patient's columns that the decision reads."""
        return columns_of([self.attribute]) if self.attribute else []

    @property
    def groups(self) -> list[str]:
        """Those that have a threshold of their own."""
        return list(dict.fromkeys(name for each in self.classes.values() for name in each.by_group))

    def unread_groups(self, table: pd.DataFrame) -> list[str]:
        """A note, if the rule has thresholds by group and they serve no row of this table."""
        own = {group_key(self.attribute or "", name) for name in self.groups}
        if not own or not own.isdisjoint(self._group_keys(table)):
            return []
        return [
            f"The decision rule has thresholds by {self.attribute} ({listed(self.groups, 10)}), but no case is known "
            "to be in one of those groups, so each gets the shared threshold."
        ]

    def _group_keys(self, table: pd.DataFrame) -> np.ndarray:
        if not self.attribute or not set(self.columns) <= set(table.columns):
            return np.full(len(table), None)
        groups = assign_groups(table, self.attribute, self.bins)
        return groups.map({name: group_key(self.attribute, name) for name in groups.dropna().unique()}).to_numpy(object)

    def recalibrated(self, scores: Any, xp: Any = np) -> Any:
        """Probabilities, from scores with a column for each of `classes`."""
        places = scores if self.scale == "numbers" else log_odds(scores, xp)
        found = xp.stack(
            [
                each.recalibrated(places[:, index], xp) if each.knots else scores[:, index]
                for index, each in enumerate(self.classes.values())
            ],
            1,
        )
        return found / found.sum(1)[:, None] if self.classes_compete else found

    def _labelled(self, values: np.ndarray, frame: pd.DataFrame) -> Any:
        table = pd.DataFrame(values, frame.index, list(self.classes))
        return table if self.classes_compete or self.task == MULTI_LABEL else table.iloc[:, 0]


def decisions(scores: Any, thresholds: Any, probabilities: Any, compete: bool, xp: Any = np) -> Any:
    """Whether each case is given each class. Every array has a row for each case and a column for each class.

    A threshold of NaN stands for none. Where classes compete, one with a threshold is called just when it reaches it,
    and otherwise the likeliest other. A finding without one is called when it is likelier than not.
    """
    reached, missed = scores >= thresholds, scores < thresholds
    if not compete:
        return reached | (~missed & (probabilities >= DEFAULT_THRESHOLD))
    merit = xp.where(reached, probabilities + 2, xp.where(missed, probabilities - 2, probabilities))
    return merit.argmax(1)[:, None] == xp.arange(scores.shape[1])
