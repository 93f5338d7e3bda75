"""The labeller's worklist, and its way back to the plan that it came from."""

import os
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from fairdomain_hf.errors import InputError
from fairdomain_hf.scoring.cases.label_chances import CHANCE, CHOSEN
from fairdomain_hf.tables.cells import MISSING, cell_text, locate, per_value, resolve_path
from fairdomain_hf.tables.rows import read_table

PLAN_FILE, WORKLIST_FILE = "plan.csv", "worklist.csv"
CASE, PLAN = "plan_case", "plan_file_name"
SHOWN = ("file_name", "patient_id")  # what the labeller is told of a case


def is_worklist(table: pd.DataFrame) -> bool:
    return bool({CASE, PLAN} & set(table.columns)) and not {CHANCE, CHOSEN} & set(table.columns)


def with_plan(worklist: pd.DataFrame) -> pd.DataFrame:
    """All the plan's rows, with what was filled in on the worklist, and with absolute paths."""
    if CASE not in worklist.columns:
        raise InputError(f"{locate(worklist)} is a worklist without its column {CASE}, which ties it to its plan.")
    folder = Path(worklist.attrs.get("path", "")).parent
    keys = per_value(worklist[CASE], cell_text).str.lower()
    plan = _find_plan(worklist, keys, folder)
    for problem, wrong in (
        ("is not in the plan", ~keys.isin(plan[CASE]) | (keys == "")),
        ("repeats", keys.duplicated()),
    ):
        if wrong.any():
            raise InputError(
                f"{locate(worklist, wrong.idxmax())}: the {CASE} {keys[wrong].iloc[0]!r} {problem}. Keep one row for "
                "each case of the worklist, and leave that column as it was."
            )
    position = pd.Series(range(len(plan)), index=plan[CASE]).loc[keys].to_numpy()
    if "file_name" in worklist.columns and "file_name" in plan.columns:
        given, planned = (_last_names(each) for each in (worklist["file_name"], plan["file_name"].iloc[position]))
        if moved := [row for row, one, other in zip(worklist.index, given, planned, strict=True) if one != other]:
            raise InputError(
                f"{locate(worklist, moved[0])}: the file_name is not the one that was planned for this {CASE}. If "
                "the rows were sorted, sort all the columns together."
            )
    table = moved_paths(plan, Path(plan.attrs["path"]).parent)
    filled = worklist.drop(columns=[CASE, PLAN, *SHOWN], errors="ignore").map(cell_text)
    for column, cells in moved_paths(filled, folder).items():
        merged = (
            table[column].to_numpy(dtype=object, copy=True)
            if column in table
            else pd.Series([""] * len(table)).to_numpy(object)
        )
        merged[position] = cells.to_numpy(dtype=object)
        table[column] = pd.Series(merged, index=table.index, dtype=object)
    # A message then names the row that the user can find.
    rows = [f"{row} of {plan.attrs['path']}" for row in plan.index]
    for place, row in zip(position, worklist.index, strict=True):
        rows[place] = str(row)
    table = table.set_axis(pd.Index(rows, dtype=object))
    table.attrs = dict(worklist.attrs)
    return table


def moved_paths(table: pd.DataFrame, start: Path, to: Path | None = None) -> pd.DataFrame:
    """The table with its paths, which begin at `start`, made absolute or made to begin at `to`."""

    def moved(cell: object) -> str:
        if cell_text(cell).lower() in MISSING:
            return ""
        path = os.path.normpath(resolve_path(start.resolve(), cell_text(cell)))
        return Path(path if to is None else os.path.relpath(path, to.resolve())).as_posix()

    return table.assign(**{name: per_value(table[name], moved) for name in table.columns if name.endswith("file_name")})


def _last_names(cells: Iterable[object]) -> list[str]:
    return [cell_text(cell).replace("\\", "/").rpartition("/")[2].lower() for cell in cells]


def _find_plan(worklist: pd.DataFrame, keys: pd.Series, folder: Path) -> pd.DataFrame:
    """Beside the worklist, so that a folder can be moved; else where it was written."""
    stated = [resolve_path(folder, cell) for cell in sorted(set(map(cell_text, worklist.get(PLAN, []))) - {""})]
    for path in dict.fromkeys([folder / PLAN_FILE, *stated]):
        plan = read_table(path) if path.is_file() else pd.DataFrame()
        if {CASE, CHANCE} <= set(plan.columns) and keys[keys != ""].isin(plan[CASE]).any():
            return plan
    raise InputError(
        f"{locate(worklist)} is a worklist, but its plan is not at {stated[0] if stated else folder / PLAN_FILE}. Put "
        f"the {PLAN_FILE} that was written with it beside it."
    )
