"""The decision rule: how a classifier's scores become probabilities and decisions. It is stored as `decision.json`."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import expit, logit, softmax

from fairdomain_hf.errors import InputError, listed
from fairdomain_hf.files import json_text, read_stored, write_file
from fairdomain_hf.tables.cells import locate, read_numbers
from fairdomain_hf.tables.groups import assign_groups, columns_of, group_key
from fairdomain_hf.tables.labels import columns_by_class
from fairdomain_hf.tables.rows import rename_columns
from fairdomain_hf.tasks import MULTI_LABEL, task_named

DECISION_FILE, FORMAT_VERSION = "decision.json", 1
_NEAREST = 1e-12  # to 0 or 1 that a probability's log-odds are taken


def log_odds(probabilities: np.ndarray) -> np.ndarray:
    return logit(np.clip(probabilities, _NEAREST, 1 - _NEAREST))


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
        called = decisions(scores, self.thresholds(table), self.recalibrated(scores), self.classes_compete)
        return self._labelled(called, frame)

    def probabilities(self, frame: pd.DataFrame) -> Any:
        """The recalibrated probabilities of a table of scores, in the form that `decide` gives."""
        return self._labelled(self.recalibrated(self.scores_in(rename_columns(frame, None))), frame)

    def save(self, folder: str | Path) -> Path:
        """Write `decision.json`, and return its path. In a model's folder it becomes that model's default."""
        path = Path(folder).expanduser() / DECISION_FILE
        write_file(path, json_text({"format_version": FORMAT_VERSION, **asdict(self)}))
        return path

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """From `decision.json`, or from the folder that holds it."""
        path = Path(path).expanduser()
        path = path / DECISION_FILE if path.is_dir() else path
        stored = read_stored(path, FORMAT_VERSION)
        del stored["format_version"]
        try:
            rule = cls(**stored | {"classes": {name: ClassRule(**each) for name, each in stored["classes"].items()}})
            scores = np.zeros((1, len(rule.classes)))
            decisions(scores, rule.thresholds(pd.DataFrame(index=[0])), rule.recalibrated(scores), rule.classes_compete)
        except (AttributeError, KeyError, TypeError, ValueError):
            raise InputError(
                f"{path} is damaged, or is not a decision rule. Run `fairdomain calibrate` again."
            ) from None
        return rule

    @property
    def classes_compete(self) -> bool:
        return len(self.classes) > 1 and task_named(self.task) != MULTI_LABEL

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
            return softmax(scores, axis=1)[:, [needed.index(name) for name in self.classes]]
        if self.scale == "probabilities" and ((scores < 0) | (scores > 1)).any():
            raise InputError(f"{locate(table)}: the rule was made for scores from 0 to 1, and these lie outside.")
        return scores

    def thresholds(self, table: pd.DataFrame) -> np.ndarray:
        """Each row's threshold for each class, or NaN. A row whose group is unknown gets the shared one."""
        found = np.tile(np.array([each.threshold for each in self.classes.values()], float), (len(table), 1))
        if self.attribute and set(columns_of([self.attribute])) <= set(table.columns):
            groups = assign_groups(table, self.attribute, self.bins)
            keys = groups.map({name: group_key(self.attribute, name) for name in groups.dropna().unique()})
            for index, each in enumerate(self.classes.values()):
                for name, threshold in each.by_group.items():
                    found[(keys == group_key(self.attribute, name)).to_numpy(), index] = threshold
        return found

    def recalibrated(self, scores: np.ndarray) -> np.ndarray:
        """Probabilities, from scores with a column for each of `classes`."""
        found = scores.astype(float)
        for index, each in enumerate(self.classes.values()):
            if each.knots:
                places = found[:, index] if self.scale == "numbers" else log_odds(found[:, index])
                found[:, index] = expit(np.interp(places, each.knots, each.odds))
        return found / found.sum(axis=1, keepdims=True) if self.classes_compete else found

    def _labelled(self, values: np.ndarray, frame: pd.DataFrame) -> Any:
        table = pd.DataFrame(values, frame.index, list(self.classes))
        return table if self.classes_compete or self.task == MULTI_LABEL else table.iloc[:, 0]


def decisions(scores: np.ndarray, thresholds: np.ndarray, probabilities: np.ndarray, compete: bool) -> np.ndarray:
    """Whether each case is given each class. Every array has a row for each case and a column for each class.

    Where classes compete, one with a threshold is called just when it reaches it, and otherwise the likeliest other.
    """
    reached = scores >= thresholds
    if not compete:
        return reached
    merit = probabilities + np.where(np.isnan(thresholds), 0, np.where(reached, 2, -2))
    return merit.argmax(axis=1)[:, None] == np.arange(scores.shape[1])
