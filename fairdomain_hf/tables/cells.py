"""A table's cells as text, numbers and paths."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fairdomain_hf.errors import InputError
from fairdomain_hf.tables.flags import PADDING

MISSING = frozenset({"", "unknown", "n/a", "#n/a", "na", "nan", "null"})
SENTINELS = (-1, -9, -99, -999, -9999)  # what records write for a number that is not known
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "val", "valid", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
UNCLEAR_THOUSANDS = "which may hold decimals or thousands. Save it without thousands separators."
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_PLAIN_NUMBER = re.compile(r"(-?[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?)?")  # as programs write it, or an empty cell
_FEWEST_FRACTIONS = 10


def locate(frame: pd.DataFrame, row: object = None) -> str:
    """The start of a message: the table's file if it has one, and the row."""
    table = frame.attrs.get("path", "the table")
    return table if row is None else f"{table}, row {row}"


def read_numbers(frame: pd.DataFrame, column: str) -> np.ndarray:
    """A column as floats, NaN where it is empty. Decimal commas and a column of percentages are understood."""
    if column not in frame.columns:
        raise InputError(f"{locate(frame)}: there is no column {column!r}. The columns are: {', '.join(frame)}.")

    def refuse(position: int, problem: str) -> InputError:
        cell = str(frame[column].iloc[position])
        return InputError(f"{locate(frame, frame.index[position])}: {column} is {cell!r}, {problem}")

    if pd.api.types.is_numeric_dtype(frame[column]):
        numbers = frame[column].to_numpy(dtype=float, na_value=np.nan, copy=True)
    elif all(isinstance(cell, str) and _PLAIN_NUMBER.fullmatch(cell) for cell in frame[column].tolist()):
        numbers = np.fromiter((float(cell or "nan") for cell in frame[column].tolist()), float)
    else:
        cells = (plain_text(cell) for cell in frame[column].tolist())
        filled = {position: cell for position, cell in enumerate(cells) if cell not in MISSING}
        percent = all(cell.endswith("%") for cell in filled.values())
        filled = {position: cell.rstrip("% ") if percent else cell for position, cell in filled.items()}
        unclear = unclear_thousands(filled.values())
        numbers = np.full(len(frame), np.nan)
        for position, cell in filled.items():
            if not NUMBER.fullmatch(cell):
                raise refuse(position, "which is not a number. Write a plain number or leave the cell empty.")
            if cell in unclear:
                raise refuse(position, UNCLEAR_THOUSANDS)
            numbers[position] = float(cell.replace(",", ".")) / (100 if percent else 1)
    if np.isinf(numbers).any():
        raise refuse(int(np.isinf(numbers).argmax()), "which is not a finite number. Correct or remove the row.")
    if (coded := _codes_among_fractions(numbers)).any():
        problem = "where all other values lie from 0 to 1. If it stands for a missing value, leave such cells empty."
        raise refuse(int(coded.argmax()), problem)
    return numbers


def _codes_among_fractions(numbers: np.ndarray) -> np.ndarray:
    """Where a column of probabilities or overlaps holds a -1 or a 999, as programs write for a case that failed."""
    coded = np.isin(numbers, (*SENTINELS, 999, 9999))
    if coded.any():
        others = np.unique(numbers[~coded & ~np.isnan(numbers)])
        coded &= len(others) >= _FEWEST_FRACTIONS and others[0] >= 0 and others[-1] <= 1
    return coded


def read_spacings(frame: pd.DataFrame) -> list[tuple[float, float] | None]:
    """Each row's millimetres between rows and between columns of pixels, where the column `spacing` states them."""
    steps = read_numbers(frame, "spacing").tolist() if "spacing" in frame.columns else [np.nan] * len(frame)
    for row, step in zip(frame.index, steps, strict=True):
        if step <= 0:
            cure = "Write the millimetres between pixels, or nothing."
            raise InputError(f"{locate(frame, row)}: spacing is {step:g}. {cure}")
    return [None if np.isnan(step) else (step, step) for step in steps]


def resolve_path(folder: Path, cell: str) -> Path:
    """The file that a cell names, relative to the table's folder, with either kind of separator."""
    return folder / cell.strip().replace("\\", "/")


def per_value(
    column: pd.Series, read: Callable[[Any], object], where: Callable[[object], str] = "row {}".format
) -> pd.Series:
    """`read` of each cell, called once for each value. A refusal is given the first row that holds the value."""
    codes, values = pd.factorize(column.to_numpy() if column.dtype == object else column, use_na_sentinel=False)
    results = np.empty(len(values), dtype=object)
    for code, value in enumerate(values):
        try:
            results[code] = read(value)
        except InputError as error:
            raise InputError(f"{where(column.index[codes == code][0])}: {error}") from None
    return pd.Series(results[codes], index=column.index, dtype=object)


def cell_text(value: object) -> str:
    """Any cell as trimmed text, empty if it is missing."""
    if value is None or value is pd.NA or value is pd.NaT or (isinstance(value, float) and math.isnan(value)):
        return ""
    return str(value).strip(PADDING)


def plain_text(value: object) -> str:
    """A cell in the form in which names are matched: lower case, single spaces, one Unicode spelling."""
    return " ".join(unicodedata.normalize("NFKC", cell_text(value)).replace("\u2212", "-").lower().split())


def name_of(value: object) -> str:
    """What the spellings of a group or a domain share. Codes with a gap among them are saved as floats: 1.0 is 1."""
    return re.sub(r"^(-?\d+)[.,]0$", r"\1", plain_text(value).removesuffix("."))


def unclear_thousands(cells: Iterable[str]) -> set[str]:
    """Cells such as `1,234` whose mark the rest of the column does not show to be the decimal mark."""
    marked = {cell for cell in cells if "," in cell or "." in cell}
    if not any("," in cell for cell in marked):
        return set()
    doubtful = {cell for cell in marked if re.fullmatch(r"[+-]?[1-9]\d{0,2}[.,]\d{3}", cell)}
    decimal_marks = {"," if "," in cell else "." for cell in marked - doubtful}
    return {cell for cell in doubtful if decimal_marks != {cell[-4]}}
