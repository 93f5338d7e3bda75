"""The labeller's worklist, and its way back to the plan that it came from.

The sheet may have been sorted, cut, added to and moved. It gives the labels, and all else is the plan's.
"""

import math
import os
import warnings
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from fairdomain_hf.errors import InputError
from fairdomain_hf.scoring.cases.label_chances import CHANCE, CHOSEN
from fairdomain_hf.scoring.cases.table import columns_named
from fairdomain_hf.scoring.metrics import structure_metrics
from fairdomain_hf.tables.cells import MISSING, cell_text, locate, name_of, per_value, resolve_path
from fairdomain_hf.tables.labels import columns_by_class
from fairdomain_hf.tables.patients import case_column, patient_column
from fairdomain_hf.tables.rows import read_table

PLAN_FILE, WORKLIST_FILE = "plan.csv", "worklist.csv"
CASE, PLAN, ROW = "plan_case", "plan_file_name", "row"
_MASK, _PREDICTION = "mask_file_name", "prediction_file_name"


def is_worklist(table: pd.DataFrame) -> bool:
    if {CHANCE, CHOSEN} & set(table.columns):  # a plan, unless every row is from its worklist
        return PLAN in table.columns and all(map(cell_text, table[PLAN]))
    return bool({CASE, PLAN} & set(table.columns))


def naming_columns(plan: pd.DataFrame) -> list[str]:
    """What the labeller is told of a case."""
    names = ("file_name", patient_column(plan), case_column(plan), "id", "case_id", "image_id", ROW)
    return [name for name in dict.fromkeys(names) if name is not None and name in plan.columns]


def with_plan(worklist: pd.DataFrame, values: Collection[str] = ()) -> pd.DataFrame:
    """All the plan's rows, with the worklist's labels and with absolute paths. The columns `values` count as labels.

    Only the rows that came back keep their `plan_case`, so that a deleted row is not taken for one without findings.
    """
    if not any(map(cell_text, worklist.get(CASE, []))):
        raise InputError(f"{locate(worklist)} is a worklist without its column {CASE}, which ties it to its plan.")
    sheet, folder = worklist.map(cell_text), Path(worklist.attrs.get("path", "")).parent
    sheet.attrs = dict(worklist.attrs)
    plan, start = _find_plan(sheet, folder)
    position = _positions(sheet, plan)
    given = columns_named(sheet, "label", "label_date", _MASK, *structure_metrics())
    given += list(sheet.columns.intersection(list(values)))
    _check_cases(sheet, plan, position)
    _check_other_columns(sheet, plan.iloc[position], [*given, CASE, PLAN, "file_name"])

    table = moved_paths(plan, start).assign(**{CASE: plan[CASE].where(np.isin(np.arange(len(plan)), position), "")})
    labels = moved_paths(sheet[list(dict.fromkeys(given))], folder)
    _refuse_predictions_as_masks(labels, table)
    for column in labels.columns:
        table[column] = _filled_in(table.get(column, pd.Series("", table.index)), labels, column, position)
    # A message then names the row that the user can find.
    rows = [f"{row} of {plan.attrs['path']}" for row in plan.index]
    for place, row in zip(position, sheet.index, strict=True):
        rows[place] = str(row)
    table = table.set_axis(pd.Index(rows, dtype=object))
    table.attrs = dict(worklist.attrs)
    return table


def moved_paths(table: pd.DataFrame, start: Path, to: Path | None = None) -> pd.DataFrame:
    """The table with its paths, which begin at `start`, made absolute or made to begin at `to`."""

    start, to = start.resolve(), to and to.resolve()

    def moved(cell: object) -> str:
        if cell_text(cell).lower() in MISSING:
            return ""
        path = os.path.normpath(resolve_path(start, cell_text(cell)))
        return Path(path if to is None else os.path.relpath(path, to)).as_posix()

    return table.assign(**{name: per_value(table[name], moved) for name in table.columns if name.endswith("file_name")})


def _find_plan(sheet: pd.DataFrame, folder: Path) -> tuple[pd.DataFrame, Path]:
    """The plan beside the worklist, else the one that it names, and the folder at which the plan's paths start.

    That is where the plan was written, unless it has left that folder and its files have come along.
    """
    stated = [resolve_path(folder, cell) for cell in sorted(set(sheet.get(PLAN, [])) - {""})]
    keys, found = set(sheet[CASE].str.lower()) - {""}, {}
    for path in dict.fromkeys(each.resolve() for each in [folder / PLAN_FILE, *stated]):
        plan = read_table(path) if os.path.isfile(path) else pd.DataFrame()
        if {CASE, CHANCE} <= set(plan.columns) and plan[CASE].isin(keys).any():
            found[path.parent] = plan
    if not found:
        raise InputError(
            f"{locate(sheet)} is a worklist, but its plan is not at {stated[0] if stated else folder / PLAN_FILE}. Put "
            f"the {PLAN_FILE} that was written with it beside it."
        )
    plan = next(iter(found.values()))
    files = [cell for name in (_PREDICTION, "file_name") if name in plan.columns for cell in plan[name].head(1)]
    starts = [*reversed(found), *(path.parent for path in stated if not os.path.exists(path))]
    return plan, max(starts, key=lambda start: sum(os.path.exists(resolve_path(start, cell)) for cell in files))


def _positions(sheet: pd.DataFrame, plan: pd.DataFrame) -> np.ndarray:
    """Where each row of the sheet is in the plan."""
    keys, planned = sheet[CASE].str.lower(), plan[CASE]
    for table, problem, wrong in (
        (sheet, "is not in the plan", ~keys.isin(planned) | (keys == "")),
        (sheet, "repeats", keys.duplicated()),
        (plan, "repeats", planned.duplicated() & (planned != "")),
    ):
        if wrong.any():
            raise InputError(
                f"{locate(table, wrong.idxmax())}: the {CASE} {table[CASE][wrong].iloc[0]!r} {problem}. Keep one row "
                "for each case of the worklist, and leave that column as it was."
            )
    return pd.Series(range(len(plan)), index=planned).loc[keys].to_numpy()


def _check_cases(sheet: pd.DataFrame, plan: pd.DataFrame, position: np.ndarray) -> None:
    """Refuse a row that names another case than its key does. An id that a spreadsheet has garbled names none."""
    for column in sheet.columns.intersection(naming_columns(plan)):
        if column == "file_name":
            wrong = _other_files(sheet[column], plan[column], position)
        else:
            given, planned = (per_value(table[column], _id_of) for table in (sheet, plan))
            wrong = (given.to_numpy() != planned.to_numpy()[position]) & given.isin(set(planned) - {""}).to_numpy()
        if wrong.any():
            raise InputError(
                f"{locate(sheet, sheet.index[wrong][0])}: the {column} is not the one that was planned for this "
                f"{CASE}, which is {plan[column].iloc[position[wrong][0]]}. If the rows were sorted, sort all the "
                "columns together."
            )


def _id_of(cell: str) -> str:
    return name_of(cell).lstrip("0") or name_of(cell)[:1]


def _other_files(given: pd.Series, planned: pd.Series, position: np.ndarray) -> np.ndarray:
    """Files may have been moved, so paths are compared by as much of their end as tells the planned ones apart."""

    def from_the_end(cell: str) -> tuple[str, ...]:
        return tuple(part for part in reversed(cell.lower().replace("\\", "/").split("/")) if part.strip("."))

    paths = list(map(from_the_end, planned))
    depth, count = 1, len(set(paths))
    while len({path[:depth] for path in paths}) < count:
        depth += 1
    pairs = (
        zip(from_the_end(cell), paths[place][:depth], strict=False) for cell, place in zip(given, position, strict=True)
    )
    return np.array([any(one != other for one, other in parts) for parts in pairs])


def _check_other_columns(sheet: pd.DataFrame, planned: pd.DataFrame, read: list[str]) -> None:
    """`planned` has the plan's row for each of the sheet's."""
    predictions = columns_named(sheet, "score", _PREDICTION)
    for column in sheet.columns.difference(read):
        if column in planned.columns and all(map(_agree, sheet[column], planned[column])):
            continue
        if column in predictions and any(sheet[column]):
            raise InputError(
                f"{locate(sheet)}: its {column} is not the plan's, and a worklist gives only labels. Remove that "
                "column. To score another model on these labels, give the worklist to `fairdomain evaluate`."
            )
        if column in planned.columns:
            warnings.warn(
                f"{locate(sheet)}: its {column} is not the plan's, and is not read. To correct it, edit {PLAN_FILE}.",
                stacklevel=2,
            )
    findings = set(columns_by_class(sheet, "label"))
    asked = columns_by_class(planned, "label").keys() & columns_by_class(planned, "score").keys()
    if findings and (deleted := sorted(asked - findings)):  # beside the plan's labels, it would read as empty cells
        raise InputError(f"{locate(sheet)} has no column label:{deleted[0]}. Put it back, and fill it in.")


def _agree(given: str, planned: str) -> bool:
    """Whether the cell is empty, or is the plan's as a spreadsheet may have saved it."""
    with suppress(ValueError):
        if math.isclose(float(given.replace(",", ".")), float(planned.replace(",", ".")), rel_tol=1e-5, abs_tol=1e-6):
            return True
    return name_of(given) in (*MISSING, name_of(planned))


def _filled_in(held: pd.Series, labels: pd.DataFrame, column: str, position: np.ndarray) -> pd.Series:
    cells = held.to_numpy(dtype=object, copy=True)
    for row, place, cell in zip(labels.index, position, labels[column], strict=True):
        if cells[place].lower() in MISSING:
            cells[place] = cell
        elif not _agree(cell, cells[place]):
            raise InputError(
                f"{locate(labels, row)}: {column} is {cell!r}, but the plan holds {cells[place]!r} for this case. To "
                f"label the cases afresh, remove the column {column} from {PLAN_FILE}."
            )
    return pd.Series(cells, index=held.index, dtype=object)


def _refuse_predictions_as_masks(masks: pd.DataFrame, plan: pd.DataFrame) -> None:
    """A file that serves several cases, such as an empty mask, may be a reference too, but not for all of them."""

    def identity(path: str) -> tuple[int, int] | None:
        with suppress(OSError, ValueError):
            found = os.stat(path)
            return found.st_dev, found.st_ino
        return None

    if _MASK not in masks.columns:
        return
    given = list(map(identity, masks[_MASK]))
    for column, what in ((_PREDICTION, "the model's own prediction"), ("file_name", "an image of the plan")):
        uses = Counter(filter(None, map(identity, plan.get(column, []))))
        is_one_file = len(uses) == 1 and set(given) - {None} == set(uses)
        for row, path, file in zip(masks.index, masks[_MASK], given, strict=True):
            if file and (uses[file] == 1 or is_one_file):
                raise InputError(
                    f"{locate(masks, row)}: the mask {path} is {what}. Keep the labeller's masks in a folder of their "
                    f"own, write their paths from the worklist's folder, and leave {PLAN_FILE} where it was written."
                )
