"""Which rows `calibrate` learns from, and which of them are the old scanner's."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fairdomain_hf.errors import InputError, listed
from fairdomain_hf.scoring.cases.reading import Table, open_table
from fairdomain_hf.scoring.cases.table import identified, labelled_rows, prepare_cases, rows_of_split, split_of
from fairdomain_hf.scoring.settings import CalibrationSettings
from fairdomain_hf.tables.cells import locate, per_value
from fairdomain_hf.tables.domains import named_domains, read_domains

OLD, NEW = "old", "new"
MIN_CASES = 50  # fewer cannot show where the scores lie


def source_and_target(
    given: Table | Sequence[Table], settings: CalibrationSettings
) -> tuple[pd.DataFrame, np.ndarray, np.ndarray, list[str]]:
    """The cases, which of them are the source's and which the target's, and notes."""
    tables = [open_table(each, settings.columns) for each in (given if isinstance(given, list | tuple) else [given])]
    if len(tables) not in (1, 2):
        raise InputError("Give one table, or two: the old scanner's, and then the new one's.")
    if len(tables) == 1:
        table, notes = identified(tables[0], settings.ids_within)
        source, target = _roles(table, settings, notes)
    else:
        table, notes = _joined(tables, settings)
        source, target = ((table["domain"] == name).to_numpy() for name in (OLD, NEW))
    source, target = _outside_the_test(table, source, target, settings.split, notes)
    cases, case_notes = prepare_cases(table[source | target], settings.for_reading(), settings.skip_missing)
    source, target = (cases.index.isin(table.index[rows]) for rows in (source, target))
    if target.sum() < MIN_CASES:
        raise InputError(
            f"{locate(table)}: the new scanner has {target.sum()} cases, and calibrating takes {MIN_CASES}."
        )
    return cases, source, target, notes + case_notes


def _roles(table: pd.DataFrame, settings: CalibrationSettings, notes: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Unless they are named, the domains in which every case is labelled are the source of those in which not."""
    domains = read_domains(table)
    names = list(domains.unique())
    sources, targets = (
        named_domains(f"--{role}", getattr(settings, role), names, locate(table)) for role in ("source", "target")
    )
    if both := set(sources) & set(targets):
        raise InputError(f"{min(both)!r} is both a source and a target. Name it once.")
    if not sources:
        cases = prepare_cases(table, settings.for_reading(), skip_missing=True)[0]
        labelled = pd.Series(labelled_rows(cases, settings.for_reading()), cases.index)
        complete = labelled.groupby(domains).all()
        sources = [name for name in names if complete.get(name) and name not in targets]
        if not targets and len(sources) == len(names):
            sources = []
    targets = targets or [name for name in names if name not in sources]
    if sources:
        notes.append(f"The rule is for {listed(targets)}, and is carried over from {listed(sources)}.")
    elif len(targets) > 1:
        notes.append(f"One rule serves {listed(targets)} together. For one scanner's own, name it with --target.")
    return domains.isin(sources).to_numpy(), domains.isin(targets).to_numpy()


def _joined(tables: list[pd.DataFrame], settings: CalibrationSettings) -> tuple[pd.DataFrame, list[str]]:
    """The first table as the domain `old`, and the second as `new`. Each numbers its own patients."""
    parts, notes = [], []
    for table, name, role in zip(tables, (OLD, NEW), ("source", "target"), strict=True):
        table, found = identified(table, settings.ids_within)
        domains = read_domains(table)
        chosen = named_domains(f"--{role}", getattr(settings, role), list(domains.unique()), locate(table))
        parts.append((table[domains.isin(chosen)] if chosen else table).assign(domain=name))
        notes += found
    if differing := [name for name in {*parts[0]} ^ {*parts[1]} if name.partition(":")[0] == "score"]:
        raise InputError(f"Only one of the two tables has {listed(sorted(differing))}. Name their scores alike.")
    joined = pd.concat(parts, ignore_index=True)
    joined.attrs = {"path": "The two tables"}
    return joined, list(dict.fromkeys(notes))


def _outside_the_test(
    table: pd.DataFrame, source: np.ndarray, target: np.ndarray, split: str | None, notes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Test rows are kept for judging the rule, and a model's scores on its own training rows flatter it."""
    if split is not None:
        rows = rows_of_split(table, split)
        return source & rows, target & rows
    if "split" not in table.columns:
        return source, target
    splits = per_value(table["split"], split_of).to_numpy()
    if (source & (splits == "train")).any() and (source & (splits != "train")).any():
        source = source & (splits != "train")
        notes.append("The old scanner's training rows are left out, since a model's scores on them flatter it.")
    if (target & (splits == "test")).any() and (target & (splits != "test")).any():
        target = target & (splits != "test")
        notes.append("The new scanner's test rows are left out, so that an audit of them can judge the rule.")
    elif (target & (splits == "test")).any():
        notes.append("The rule is fitted on rows whose split is test, so judge it on other patients.")
    return source, target
