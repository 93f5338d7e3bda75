"""The reference and the watched tables, as cases with a day, a patient and a weight."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from fairdomain_hf.errors import InputError, listed
from fairdomain_hf.scoring.cases.classes import Classification
from fairdomain_hf.scoring.cases.label_chances import CHANCE, CHOSEN, read_chosen
from fairdomain_hf.scoring.cases.reading import Table, open_table
from fairdomain_hf.scoring.cases.table import (
    check_attributes,
    columns_named,
    identified,
    labelled_rows,
    number_patients,
    patient_ids,
    rows_of_split,
    signal_columns,
    typed_cases,
)
from fairdomain_hf.scoring.monitor.settings import MonitorSettings
from fairdomain_hf.tables.cells import cell_text, locate, read_numbers
from fairdomain_hf.tables.dates import read_dates
from fairdomain_hf.tables.domains import read_domains
from fairdomain_hf.tables.flags import parse_columns
from fairdomain_hf.tables.labels import columns_by_class, read_labels
from fairdomain_hf.tables.rows import rename_columns

DATE, LABEL_DATE = "date", "label_date"
UNDATED = -(10**6)  # the day of a row without a date, long before any other


@dataclass(frozen=True)
class Rows:
    """Every array has an entry for each row of the tables. Days are counted from 1970."""

    cases: pd.DataFrame
    domain: np.ndarray
    patient: np.ndarray
    day: np.ndarray
    label_day: np.ndarray
    label_weight: np.ndarray  # for how many cases a label stands. It is 0 where there is none to use
    usual_weight: np.ndarray  # the mean of 1 / label_chance, on that scanner and day
    planned: np.ndarray  # whether it has a label_chance
    notes: list[str]


def iso(day: int) -> str:
    return str(np.datetime64(int(day), "D"))


def day_of(date: str) -> int:
    return int(np.datetime64(date, "D").astype(int))


def opened(frame: Table, settings: MonitorSettings) -> pd.DataFrame:
    """A plan and `changed.csv` have our names already, so --columns passes over what they have renamed."""
    table = open_table(frame)
    columns = parse_columns(settings.columns).items()
    try:
        return rename_columns(table, {ours: theirs for ours, theirs in columns if theirs in table or ours not in table})
    except InputError as error:
        raise InputError(f"{locate(table)}: {error}") from None


def reference_rows(table: pd.DataFrame, settings: MonitorSettings) -> Rows:
    table = table[rows_of_split(table, settings.split)] if settings.split else table
    return _rows(_with_dice(table, settings), settings, "the reference")


def watched_rows(
    tables: Sequence[pd.DataFrame], reference: Rows, classification: Classification | None, settings: MonitorSettings
) -> Rows:
    """The reference alone says how labels and scores are read, so that new rows change nothing about old ones."""
    for table in tables:
        if DATE not in table.columns:
            raise InputError(
                f"{locate(table)} has no column {DATE}. If the day of each scan has another name, say so, as in "
                f"--columns {DATE}=study_date. Its columns are: {', '.join(table.columns)}."
            )
    table = _joined([_with_dice(table, settings) for table in tables])
    notes: list[str] = []
    if classification:
        table = _with_labels_like(reference.cases, table, classification, notes)
        if len(classification.columns) == 1 and not classification.multi_label:
            settings = replace(settings, positive_label=next(iter(classification.columns)))
    rows = _rows(table, settings, "the watched rows")
    rows.notes.extend(notes)
    scores = [*classification.columns.values(), *classification.logits] if classification else []
    if lacking := [column for column in scores if column not in rows.cases.columns]:
        raise InputError(f"{locate(table)} has no column {listed(lacking)}, which the reference has.")
    if (undated := rows.day == UNDATED).any():
        if not settings.skip_missing or undated.all():
            raise InputError(
                f"{locate(table, table.index[undated][0])}: {DATE} is missing ({undated.sum()} of {len(table)} rows "
                "have none). Fill it in, or leave such rows out with --skip-missing."
            )
        rows.notes.append(f"{undated.sum():,} rows have no {DATE} and are left out.")
    if late := np.count_nonzero(rows.label_weight[_days(table, LABEL_DATE, settings) == UNDATED]):
        rows.notes.append(
            f"{late:,} labels have no {LABEL_DATE}, and count from the day of the scan. If labels are added later, "
            "an alarm may then appear under an earlier date."
        )
    return replace(rows, day=np.where(_planned_again(rows), UNDATED, rows.day)) if len(tables) > 1 else rows


def _with_labels_like(
    reference: pd.DataFrame, table: pd.DataFrame, classification: Classification, notes: list[str]
) -> pd.DataFrame:
    """The table with the reference's columns of labels, which may still be empty."""
    if findings := columns_by_class(reference, "label").values():
        if "label" in table.columns and not columns_by_class(table, "label") and any(map(cell_text, table["label"])):
            return table  # its cells list the findings
        return table.assign(**{column: "" for column in findings if column not in table.columns})
    if not (accepted := set(read_labels(reference).dropna())):
        notes.append("The reference has no labels, so sensitivity and specificity are not watched.")
        return table.drop(columns=columns_named(table, "label"))
    if "label" not in table.columns:
        return table
    labels, known = read_labels(table).dropna(), {*accepted, *classification.columns}
    if len(known) > 1 and len(stray := labels[~labels.isin(known)]):
        raise InputError(
            f"{locate(table, stray.index[0])}: the label is {stray.iloc[0]!r}, but those of the reference are "
            f"{listed(map(repr, sorted(known)), 10)}. Write it alike, or leave it empty until it is known."
        )
    return table


def _planned_again(rows: Rows) -> np.ndarray:
    """The rows that a plan among the tables holds too. A case is known by its patient, day and predictions."""
    if not rows.planned.any():
        return rows.planned
    predicted = rows.cases[[*columns_named(rows.cases, "patient_id", "score"), *signal_columns(rows.cases)]]
    keys = pd.util.hash_pandas_object(predicted.assign(domain=rows.domain, day=rows.day), index=False)
    return ~rows.planned & keys.isin(keys[rows.planned]).to_numpy()


def _joined(tables: list[pd.DataFrame]) -> pd.DataFrame:
    if len(tables) == 1:
        return tables[0]
    names = [table.attrs.get("path", f"table {number}") for number, table in enumerate(tables, 1)]
    joined = pd.concat(tables, ignore_index=True)
    joined.index = pd.Index(
        [f"{row} of {name}" for name, each in zip(names, tables, strict=True) for row in each.index]
    )
    joined.attrs = {"path": "The tables"}
    return joined


def _with_dice(table: pd.DataFrame, settings: MonitorSettings) -> pd.DataFrame:
    if "prediction_file_name" not in table.columns or not any(map(cell_text, table.get("mask_file_name", []))):
        return table
    from fairdomain_hf.scoring.cases.mask_files import score_mask_files  # with it come the readers of pictures

    return score_mask_files(table, Path(table.attrs.get("path", "")).parent, settings.mask_values)


def _rows(table: pd.DataFrame, settings: MonitorSettings, name: str) -> Rows:
    if table.empty:
        raise InputError(f"There is no row in {name}.")
    reading = settings.for_reading()
    table, notes = identified(table, settings.ids_within)
    check_attributes(table, reading)
    day, label_day = _days(table, DATE, settings), _days(table, LABEL_DATE, settings)
    # A row in which every finding is empty is still waiting for its label, unless it says when that came.
    cases, *_ = typed_cases(table.assign(**{CHOSEN: label_day != UNDATED}), reading)
    domain, ids = read_domains(cases).to_numpy(), patient_ids(cases)
    if nameless := int(ids.isna().sum()):
        notes.append(
            f"{nameless:,} of the {len(ids):,} rows in {name} have no patient_id, and each counts as a patient. If "
            "patients have several images, false alarms are more common than is stated."
        )
    inverse, chosen = _inverse_chances(table)
    usual = pd.Series(inverse).groupby([domain, day]).transform("mean").fillna(1).to_numpy()
    labelled = labelled_rows(cases, reading)
    if unasked := int((labelled & ~chosen).sum()):
        notes.append(f"{unasked:,} labels in {name} are of cases that a plan did not choose, and are not used.")
    weight = np.nan_to_num(inverse, nan=1) * (labelled & chosen)
    known = np.maximum(day, label_day)
    return Rows(cases, domain, number_patients(ids), day, known, weight, usual, ~np.isnan(inverse), notes)


def _days(table: pd.DataFrame, column: str, settings: MonitorSettings) -> np.ndarray:
    if column not in table.columns:
        return np.full(len(table), UNDATED)
    dates = read_dates(table, column, settings.date_order)
    return np.where(np.isnat(dates), UNDATED, dates.astype(np.int64))


def _inverse_chances(table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """`1 / label_chance`, NaN for a row that no plan has seen, and whether a row's label may be used.

    Each row is read alone. An audit also checks the chances against the labels, but here some are always on their way.
    """
    chance = read_numbers(table, CHANCE) if CHANCE in table.columns else np.full(len(table), np.nan)
    if (wrong := (chance <= 0) | (chance > 1)).any():
        raise InputError(
            f"{locate(table, table.index[wrong][0])}: {CHANCE} is {chance[wrong][0]:g}. It must be above 0 and at "
            "most 1, or empty."
        )
    chosen = read_chosen(table) | ~(chance < 1) if CHOSEN in table.columns else np.ones(len(table), dtype=bool)
    return 1 / chance, chosen
