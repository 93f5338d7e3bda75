"""Check a user's table and reduce it to the rows and columns that an audit reads, which are those of `cases.csv`."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from fairdomain_hf.errors import InputError
from fairdomain_hf.scoring.settings import Settings
from fairdomain_hf.tables.cells import (
    MISSING,
    NEGATIVE_AND_POSITIVE,
    cell_text,
    label_classes,
    label_name,
    locate,
    plain_text,
    read_numbers,
)
from fairdomain_hf.tables.groups import assign_groups, columns_of, group_name

MAX_GROUPS = 50
MASK_METRICS = ("dice", "iou", "hd95")
_MASK_FACTS = ("reference_pixels", "mask_height", "mask_width", "mask_row_mm", "mask_column_mm", "cdr_error")
_UNDEFINED_AT_TIMES = ("cdr_error", "mask_row_mm", "mask_column_mm")


def columns_named(frame: pd.DataFrame, *stems: str) -> list[str]:
    """The columns `stem` and `stem:CLASS`."""
    return [column for stem in stems for column in frame.columns if column.partition(":")[0] == stem]


def class_of(column: str) -> str | None:
    return column.partition(":")[2].strip() or None


def prepare_cases(frame: pd.DataFrame, settings: Settings, skip_missing: bool) -> tuple[pd.DataFrame, list[str]]:
    """The cases, with numbers as floats and all else as text, and what the reader should be told about them."""
    if frame.empty:
        raise InputError(f"{locate(frame)} has no rows to audit.")
    check_attributes(frame, settings)
    numbers = settings.values or _score_columns(frame)
    labelled = not settings.values and bool(columns_named(frame[numbers], "score"))
    words = [column for column in ("patient_id", "domain", "file_name") if column in frame.columns]
    words += ["label"] * labelled + columns_of(settings.attributes)
    cases = pd.DataFrame(
        {column: [cell_text(cell) for cell in frame[column].tolist()] for column in words},
        index=frame.index,
        dtype=object,
    )
    cases = cases.assign(**{column: read_numbers(frame, column) for column in numbers})
    cases.attrs = frame.attrs

    missing = cases[[column for column in numbers if settings.values or column not in _UNDEFINED_AT_TIMES]].isna()
    if labelled:
        missing["label"] = _per_value(cases["label"], label_name).isna()
    incomplete = missing.any(axis=1).to_numpy()
    notes = []
    if incomplete.any():
        if not skip_missing or incomplete.all():
            first = int(incomplete.argmax())
            raise InputError(
                f"{locate(frame, frame.index[first])}: {missing.iloc[first].idxmax()} is missing "
                f"({incomplete.sum()} of {len(frame)} rows are incomplete). Fill it in, or leave such rows out with "
                "--skip-missing. A model that fails on hard cases looks better without them."
            )
        notes.append(f"{incomplete.sum()} of {len(frame)} rows lack a score or a label and are left out.")
        cases = cases[~incomplete]
    return cases, notes + _patient_notes(cases)


def check_attributes(frame: pd.DataFrame, settings: Settings) -> None:
    for attribute in settings.attributes:
        try:
            count = assign_groups(frame, attribute, settings.bins).nunique()
        except InputError as error:
            raise InputError(f"{locate(frame)}: {error}") from None
        if count > MAX_GROUPS:
            raise InputError(
                f"{locate(frame)}: {attribute!r} has {count} groups, and at most {MAX_GROUPS} can be compared. If it "
                f"holds numbers, cut it into bands with --bins {attribute}=EDGE,EDGE; else merge its rare groups."
            )


def split_domains(cases: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Each domain's cases, under its commonest spelling. Like groups, domains match whatever their case."""
    if "domain" not in cases.columns:
        return {"all": cases}
    keys = _per_value(cases["domain"], group_name).fillna("")
    if keys.nunique() > MAX_GROUPS:
        raise InputError(f"{locate(cases)}: there are {keys.nunique()} domains, and the most is {MAX_GROUPS}.")
    unknown = "unknown" if keys.any() else "all"
    return {part["domain"].mode()[0] if key else unknown: part for key, part in cases.groupby(keys.to_numpy())}


def patient_ids(cases: pd.DataFrame) -> pd.Series:
    """The ids, None where there is none. As in a dataset, those that differ only in case are one."""
    if "patient_id" not in cases.columns:
        return pd.Series(None, index=cases.index, dtype=object)
    ids, keys = cases["patient_id"], _per_value(cases["patient_id"], plain_text)
    spellings = dict(sorted(zip(keys, ids, strict=True)))  # sorted, so that the order of the rows plays no part
    return keys.map(spellings).astype(object).where(~keys.isin(MISSING), None)


def number_patients(ids: pd.Series) -> np.ndarray:
    """A number from 0 for each row's patient, whatever the order of the rows. A row without an id is a patient."""
    codes, known = pd.factorize(ids, sort=True)
    nameless = codes < 0
    codes[nameless] = len(known) + np.arange(nameless.sum())
    return codes


def read_labels(cases: pd.DataFrame) -> np.ndarray:
    return _per_value(cases["label"], label_name).to_numpy()


def score_columns_by_class(cases: pd.DataFrame, positive_label: str | None) -> dict[str, str]:
    """The column that scores each class. With two classes, only the positive one is listed."""
    labels = read_labels(cases)
    columns = {label_name(class_of(column)) or "": column for column in columns_named(cases, "score")}
    named = [name for name in columns if name]
    if len(named) > 1 and (stray := set(labels) - set(named)):
        row = cases.index[labels == min(stray)][0]
        raise InputError(f"{locate(cases, row)}: the label is {min(stray)!r}, but there is no score:{min(stray)}.")
    if len(named) > 2 and positive_label is None:
        return {name: columns[name] for name in named}
    if len(named) == 1 and "" not in columns and positive_label is None:
        positive_label = named[0]
    try:
        positive = _positive_class({*labels, *named}, positive_label)
    except InputError as error:
        raise InputError(f"{locate(cases)}: {error}") from None
    if positive not in columns and "" not in columns:
        raise InputError(f"{locate(cases)}: the positive class is {positive!r}, but there is no score:{positive}.")
    return {positive: columns.get(positive) or columns[""]}


def _positive_class(names: set[str], positive_label: str | None) -> str:
    if len(names) == 1:
        implied = (pair[1] for pair in NEGATIVE_AND_POSITIVE if names <= set(pair))
        if positive := label_name(positive_label) or next(implied, None):
            return positive
        raise InputError(f"Every label is {min(names)!r}. Name the positive class with --positive-label.")
    classes = label_classes(names, positive_label)
    if len(classes) > 2:
        raise InputError(
            f"There are {len(classes)} labels ({', '.join(classes[:10])}) but one score. Correct the labels if there "
            "should be two; else give each class a column named score:CLASS."
        )
    return classes[-1]


def _score_columns(frame: pd.DataFrame) -> list[str]:
    columns = columns_named(frame, *MASK_METRICS)
    if columns:
        columns += columns_named(frame, *_MASK_FACTS)
    if "label" in frame.columns:
        columns += columns_named(frame, "score")
    if not columns:
        raise InputError(
            f"{locate(frame)} has nothing to score. It needs label and score, or mask_file_name and "
            f"prediction_file_name, or --values COLUMN. Its columns are: {', '.join(frame.columns)}. "
            "Other names are mapped as in --columns label=dx,score=prob."
        )
    return columns


def _patient_notes(cases: pd.DataFrame) -> list[str]:
    nameless = int(patient_ids(cases).isna().sum())
    caution = "If patients have several images, the intervals are too narrow."
    if nameless == len(cases):
        return [f"There is no patient_id, so each row counts as a patient. {caution}"]
    return [f"{nameless} rows have no patient_id, and each counts as a patient. {caution}"] if nameless else []


def _per_value(column: pd.Series, name: Callable[[object], str | None]) -> pd.Series:
    return column.map({value: name(value) for value in column.unique()}).astype(object)
