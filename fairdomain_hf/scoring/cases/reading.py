"""Which rows and columns of a user's table an audit takes, and for what."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from fairdomain_hf.errors import InputError
from fairdomain_hf.scoring.cases.classes import Classification
from fairdomain_hf.scoring.cases.label_chances import CHANCE, CHOSEN
from fairdomain_hf.scoring.cases.table import SIZE, prepare_cases, rows_of_split, split_of
from fairdomain_hf.scoring.cases.worklist import is_worklist, with_plan
from fairdomain_hf.scoring.metrics import structure_metrics
from fairdomain_hf.scoring.settings import AuditSettings
from fairdomain_hf.tables.acquisition import predicted_from_headers
from fairdomain_hf.tables.cells import cell_text, locate, per_value
from fairdomain_hf.tables.domains import named_domains, read_domains
from fairdomain_hf.tables.groups import edges_of
from fairdomain_hf.tables.rows import read_table, rename_columns

Table: TypeAlias = pd.DataFrame | str | Path

_MOST_COVARIATES, _MOST_KINDS = 12, 12
# These are about the model or the files, so they could only seem to explain a gap.
_NO_COVARIATES = (
    *("predict", "input_", "label", "score", "correct", "mask", "image", "outline", "plan_", "split", "spacing"),
    *("slice", "text", "error", "loss", "reference_", "confidence", "unfamiliar", "look_distance", CHOSEN, CHANCE),
)


def open_table(frame: Table, columns: Mapping[str, str] | None = None, values: Collection[str] = ()) -> pd.DataFrame:
    """A table with our headers. A filled-in worklist gives its labels and `values` to the rows of its plan."""
    if isinstance(frame, str | Path):
        table = read_table(frame, columns)
    else:
        table = rename_columns(pd.DataFrame(frame), columns)
        table.attrs = getattr(frame, "attrs", {})
    return with_plan(table, values) if is_worklist(table) else table


def audited_rows(table: pd.DataFrame, settings: AuditSettings) -> tuple[np.ndarray, list[str]]:
    """The rows of the chosen split, else all. A threshold that is fitted needs the validation rows for itself."""
    splits = per_value(table["split"], split_of) if "split" in table.columns else pd.Series(None, index=table.index)
    split, rows = settings.split, np.ones(len(table), dtype=bool)
    if settings.aim:
        rows = (splits != "validation").to_numpy()
        if rows.all() or not rows.any() or split_of(split) == "validation":
            raise InputError(
                f"{locate(table)}: an aim for --threshold is fitted on rows whose split is validation, and judged on "
                "other rows, since it would flatter those that it was fitted on. Give both, or give a number."
            )
        if split is None and (splits == "test").any():
            return rows_of_split(table, "test"), ["The test split is audited."]
    if split is not None:
        return rows_of_split(table, split), []
    found = sorted(splits[rows].dropna().unique())
    mixed = f"The rows of several splits ({', '.join(found[:5])}) are audited together. Choose one with --split."
    return rows, [mixed] if len(found) > 1 else []


def fit_thresholds(
    table: pd.DataFrame, audited: np.ndarray, cases: pd.DataFrame, settings: AuditSettings
) -> tuple[AuditSettings, list[str]]:
    """The settings, with thresholds that reach the aim on the source's validation patients who are not audited."""
    assert settings.aim is not None
    rows, domains = rows_of_split(table, "validation"), read_domains(table)
    if settings.source:
        sources = domains.isin(named_domains("--source", settings.source, list(domains.unique()), locate(table)))
        rows = rows & sources.to_numpy() if sources[rows].any() else rows
    shared = np.zeros(len(table), dtype=bool)
    for column in {"patient_id", "file_name"} & set(table.columns):
        names = per_value(table[column], cell_text)
        shared |= rows & names.isin(set(names[audited]) - {""}).to_numpy()
    if not (rows & ~shared).any():
        raise InputError(f"{locate(table)}: every validation patient is audited too. Split the rows by patient.")
    classification = Classification.of(cases, settings)
    if classification is None:
        raise InputError(f"{locate(table)}: --threshold is for a classifier's label and score.")
    ungrouped = replace(settings, attributes=[], adjust_for=[])
    validation, _ = prepare_cases(table[rows & ~shared], ungrouped, settings.skip_missing)
    metric, aim = settings.aim
    thresholds = classification.fitted(validation, metric, aim)
    notes = [f"The threshold is fitted for a {metric} of {aim:g} on {len(validation)} validation cases."]
    if shared.any():
        notes.append("Validation cases of patients who are audited too are not used for that.")
    if len(thresholds) == 1:
        thresholds = {"": next(iter(thresholds.values()))}
    return replace(settings, fitted=thresholds), notes


def covariates_of(table: pd.DataFrame, cases: pd.DataFrame, settings: AuditSettings) -> pd.DataFrame | None:
    """The other columns that read as attributes do: a few kinds, an age, or a size."""
    if not settings.attributes:
        return None
    barred = (*_NO_COVARIATES, *structure_metrics())
    others = [name for name in table.columns if name not in cases.columns and not name.startswith(barred)]
    others = [name for name in others if name not in predicted_from_headers(table.columns)]
    found = {}
    for name in (name for name in others if ":" not in name and "*" not in name and "file_name" not in name):
        try:
            count = table[name].nunique()
        except TypeError:  # lists or pictures
            continue
        if 1 < count <= _MOST_KINDS or name == SIZE or edges_of(name, settings.bins):
            found[name] = per_value(table[name].loc[cases.index], cell_text)
    return pd.DataFrame(dict(list(found.items())[:_MOST_COVARIATES]), index=cases.index) if found else None
