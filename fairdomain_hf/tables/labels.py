"""A table's labels: one class for each row, or several findings. And the name of a class's score column."""

import math
import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from fairdomain_hf.errors import InputError, listed
from fairdomain_hf.tables.cells import MISSING, NUMBER, cell_text, locate, per_value, plain_text
from fairdomain_hf.tables.domains import read_domains
from fairdomain_hf.tables.groups import group_name
from fairdomain_hf.tables.unrecorded import is_unrecorded
from fairdomain_hf.tasks import NEGATIVE_AND_POSITIVE, NO_FINDING, affirms, class_key, positive_class

POSITIVE_COLUMN = "positive_label"
THRESHOLD, PROBABILITY = "threshold", "probability"  # with `:CLASS`, the columns that a decision rule supplies
BLANK_LABELS = {"negative": 0.0, "ignore": math.nan}
UNCERTAIN_LABELS = {"positive": 1.0, **BLANK_LABELS}
SEPARATOR = "|"
_UNCERTAIN = -1.0
_STATES = {
    **{name: float(state) for pair in NEGATIVE_AND_POSITIVE for state, name in enumerate(pair)},
    **dict.fromkeys(("-1", "uncertain", "u", "?", "equivocal"), _UNCERTAIN),
}


class UnclearPositiveError(InputError):
    """There are two `labels`, and their names do not say which is the positive one."""

    def __init__(self, labels: Sequence[str]) -> None:
        shown = listed(map(repr, labels))
        super().__init__(f"The labels are {shown}, and it is unclear which is positive. Name it with --positive-label.")
        self.labels = list(labels)


def score_column(name: str) -> str:
    return f"score:{name}"


def label_column(finding: str) -> str:
    return f"label:{finding}"


def positive_column(classes: Sequence[str], positive: str | None) -> dict[str, str]:
    """A table's lone score is that of its positive class. Where the names would say otherwise, a column confirms it."""
    return {POSITIVE_COLUMN: positive} if positive and positive_class(classes) not in (None, positive) else {}


def columns_by_class(frame: pd.DataFrame, stem: str) -> dict[str, str]:
    """Each column `stem:CLASS` by its class's name, in the table's order."""
    found: dict[str, str] = {}
    for column in frame.columns:
        start, _, rest = str(column).partition(":")
        if start.strip() == stem and rest.strip():
            name = label_name(rest) or plain_text(rest)
            if found.setdefault(name, column) != column:
                raise InputError(f"{locate(frame)}: {found[name]!r} and {column!r} name one class. Keep one of them.")
    return found


def label_name(value: object) -> str | None:
    """A label's class name, or None if it is missing. `1`, `1.0` and ` 1 ` are one class."""
    name = plain_text(value)
    if NUMBER.fullmatch(name) and (number := float(name.replace(",", "."))).is_integer():
        return str(int(number))
    return None if name in MISSING else name


def label_key(name: str) -> str:
    """What the spellings of a class share, in a model, a rule and a table."""
    return class_key(label_name(name) or plain_text(name))


def label_classes(values: Iterable[object], positive: object = None) -> list[str]:
    """Class names in index order. Of two classes, the positive one is last."""
    found = {name for value in set(values) if (name := label_name(value)) is not None}
    names = sorted(found, key=_in_order)
    shown = listed(map(repr, names), 10)
    told = {name for name in names if group_name(name, signed="-2" in found or "+" in found)}
    if (untold := found - told) and (told >= {"0", "1"} or any(told == {*pair} for pair in NEGATIVE_AND_POSITIVE)):
        raise InputError(
            f"The labels are {shown}. If {min(untold)} means no label, empty those cells; else name the classes."
        )
    _refuse_other_separators(found)
    if positive is not None:
        chosen = label_name(positive)
        if chosen not in names or len(names) > 2:
            raise InputError(f"--positive-label {positive} must be one of two labels, but the labels are {shown}.")
        return sorted(names, key=lambda name: name == chosen)
    if len(names) != 2:
        return names
    for first, second in (names, names[::-1]):
        if affirms(second, first):
            return [first, second]
    raise UnclearPositiveError(names)


def read_labels(frame: pd.DataFrame) -> pd.Series:
    """Each row's one class, None where it has none. Several findings in a cell are never taken for a class."""

    def one_class(value: object) -> str | None:
        if _is_list(cell_text(value)):
            raise InputError(f"the label {cell_text(value)!r} names several findings, where one class is needed.")
        return label_name(value)

    return per_value(_label_cells(frame), one_class, where=lambda row: locate(frame, row))


def is_multi_label(frame: pd.DataFrame) -> bool:
    """Whether the table has `label:FINDING` columns, or `a|b` in a cell of `label`."""
    if columns_by_class(frame, "label"):
        return True
    return "label" in frame.columns and any(map(_is_list, map(cell_text, _label_cells(frame).unique())))


def read_findings(
    frame: pd.DataFrame, blank: str | None = None, uncertain: str | None = None, findings: Sequence[str] = ()
) -> pd.DataFrame:
    """A column of floats for each finding: 1 where it is present, 0 where absent, NaN where it is not labelled.

    Args:
        frame: a table with `label:FINDING` columns, or with `a|b` in `label`.
        blank: what an empty cell means, `negative` or `ignore`. It is asked for if one occurs.
        uncertain: what -1 means, `positive`, `negative` or `ignore`. It is asked for if one occurs.
        findings: names that have a column even if no `a|b` cell holds them, such as those of the score columns.
    """
    for flag, given, meanings in (("blank", blank, BLANK_LABELS), ("uncertain", uncertain, UNCERTAIN_LABELS)):
        if given is not None and given not in meanings:
            raise InputError(f"--{flag}-labels is {' or '.join(meanings)}, not {given!r}.")
    columns = columns_by_class(frame, "label")
    states = _from_columns(frame, columns) if columns else _from_cells(frame, findings)
    is_blank = states.isna().to_numpy() & ~_never_labelled(frame, states)[:, None]
    values = states.to_numpy(dtype=float, copy=True)
    for flag, given, meanings, cells, called in (
        ("blank", blank, BLANK_LABELS, is_blank, "empty"),
        ("uncertain", uncertain, UNCERTAIN_LABELS, values == _UNCERTAIN, "marked uncertain"),
    ):
        if given is None and cells.any():
            row, position = np.argwhere(cells)[0]
            raise InputError(
                f"{locate(frame, frame.index[row])}: {columns.get(states.columns[position], 'label')} is {called}, "
                f"as labels are in {cells.any(axis=1).sum()} rows. Say what that means with --{flag}-labels "
                f"{' or '.join(meanings)}; ignore leaves such a label out."
            )
        values[cells] = meanings.get(given or "", math.nan)
    return pd.DataFrame(values, index=frame.index, columns=states.columns)


def _label_cells(frame: pd.DataFrame) -> pd.Series:
    """Lists cannot be hashed, and True is hashed as 1, so a column of several kinds is made text."""
    cells = frame["label"]
    return cells.map(cell_text) if cells.dtype == object and not pd.api.types.is_string_dtype(cells) else cells


def _refuse_other_separators(names: set[str]) -> None:
    """A comma is often part of one name, as in `carcinoma, ductal`, so all of its parts must be known."""
    for name in sorted(names):
        for mark, enough in ((";", any), (",", all)):
            if mark in name and enough(part.strip() in names for part in name.split(mark)):
                raise InputError(
                    f"The label {name!r} names several findings. Separate them with {SEPARATOR}, as in a|b."
                )


def _in_order(name: str) -> tuple[float, str]:
    return int(name) if re.fullmatch(r"-?\d+", name) else math.inf, name


def _parts(cell: str) -> list[str]:
    """What `a|b` lists, or `['a', 'b']`, as JSON, Parquet and pandas write a list."""
    if not (cell.startswith("[") and cell.endswith("]")):
        return cell.split(SEPARATOR)
    quoted = [single or double for single, double in re.findall(r"'([^']*)'|\"([^\"]*)\"", cell)]
    return (
        quoted or re.findall(r"[^\s,]+" if re.fullmatch(r"[-\d\s.,]*", cell[1:-1]) else "[^,]+", cell[1:-1]) or ["none"]
    )


def _is_list(cell: str) -> bool:
    return len(_parts(cell)) > 1 or cell == "[]"


def _from_columns(frame: pd.DataFrame, columns: dict[str, str]) -> pd.DataFrame:
    def state(value: object) -> float:
        name = label_name(value)
        if name is not None and name not in _STATES and (name == "-" or not is_unrecorded(name)):
            raise InputError(f"it is {cell_text(value)!r}. Write 1, 0, -1 for uncertain, or nothing.")
        return _STATES.get(name or "", math.nan)

    def read(column: str) -> np.ndarray:
        return per_value(frame[column], state, where=lambda row: f"{locate(frame, row)}, {column}").to_numpy(float)

    return pd.DataFrame({name: read(column) for name, column in columns.items()}, index=frame.index)


def _from_cells(frame: pd.DataFrame, findings: Sequence[str]) -> pd.DataFrame:
    if "label" not in frame.columns:
        raise InputError(f"{locate(frame)}: there is no column label, nor any label:FINDING.")
    codes, cells = pd.factorize(frame["label"].map(cell_text))
    named = [{name for part in _parts(cell) if (name := label_name(part))} for cell in cells]
    # A case that nobody read has no label, and is not one with a finding called `not recorded`.
    named = [set() if all(map(is_unrecorded, each)) and each.isdisjoint(findings) else each for each in named]
    if (
        any(named)
        and set().union(*named) <= {"-1", "0", "1"}
        and len({len(_parts(cell)) for cell in cells if cell}) == 1
    ):
        raise InputError(
            f"{locate(frame)}: a label such as {max(cells)!r} does not name its findings. Write their names, as in "
            "edema|mass, or give each a column label:FINDING."
        )
    known = [label_name(name) or name for name in findings]
    names = [*known, *sorted(set().union(*named) - {*known, *NO_FINDING}, key=_in_order)]
    _refuse_other_separators(set(names))
    states = np.array([[name in each if each else math.nan for name in names] for each in named], dtype=float)
    return pd.DataFrame(states.reshape(len(cells), len(names))[codes], index=frame.index, columns=names)


def _never_labelled(frame: pd.DataFrame, states: pd.DataFrame) -> np.ndarray:
    """Empty rows that nobody looked at: those that are not on the worklist, and a domain without any label."""
    empty = states.isna().all(axis=1)
    unseen = empty.groupby(read_domains(frame).to_numpy()).transform("all").to_numpy(bool)
    if "label_chance" in frame.columns and "to_label" not in frame.columns:
        return empty.to_numpy()

    def has_plan(column: str) -> np.ndarray:
        """A table of the old scanner may have been joined to the plan's."""
        filled = per_value(frame[column], cell_text) != ""
        return filled.groupby(read_domains(frame).to_numpy()).transform("any").to_numpy(bool)

    if "to_label" in frame.columns:
        unasked = (per_value(frame["to_label"], lambda cell: _STATES.get(label_name(cell) or "")) != 1).to_numpy()
        unseen = unseen | (unasked & has_plan("to_label"))
    if "plan_case" in frame.columns:
        unseen = unseen | ((per_value(frame["plan_case"], cell_text) == "").to_numpy() & has_plan("plan_case"))
    return empty.to_numpy() & unseen
