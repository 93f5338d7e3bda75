"""Read and write users' tables, the same way for audits and datasets."""

import csv
import io
import json
import math
import re
import unicodedata
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import chardet
import numpy as np
import pandas as pd

from fairdomain_hf.errors import InputError

MISSING = frozenset({"", "unknown", "n/a", "#n/a", "na", "nan", "null"})
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "val", "valid", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
NEGATIVE_AND_POSITIVE = [
    ("0", "1"),
    ("-1", "1"),
    ("no", "yes"),
    ("n", "y"),
    ("false", "true"),
    ("negative", "positive"),
    ("neg", "pos"),
    ("absent", "present"),
    ("normal", "abnormal"),
]
UNCLEAR_THOUSANDS = "which may hold decimals or thousands. Save it without thousands separators."

_DELIMITERS = "\t;,|"  # in order of preference: a header such as `age, years;sex` holds a comma as text
_COMPOUND_HEADERS = ("patient_id", "file_name", "mask_file_name", "prediction_file_name", "prediction_values")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_FORMULA = re.compile(r"'*\s*[=+\-@]")
_TOTAL = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)
_PADDING = " \t\r\n\0\u00a0\u200b\u3000\ufeff"

Rows = dict[int, list[str]]  # by the row number that the user sees; the header is among them


def read_table(path: str | Path, columns: Mapping[str, str] | None = None) -> pd.DataFrame:
    """A CSV, TSV, xlsx, Parquet or JSON Lines file as trimmed strings, indexed by the row numbers that the user sees.

    `columns` maps our names to the user's. The path is kept in `attrs["path"]` for later messages.
    """
    path = Path(path)
    readers = {".xlsx": _sheet_rows, ".xlsm": _sheet_rows, ".parquet": _parquet_rows}
    readers |= {".jsonl": _json_rows, ".ndjson": _json_rows}
    if path.suffix.lower() in {".xls", ".ods", ".numbers", ".json", ".zip", ".gz"}:
        raise InputError(f"{path}: cannot read this format. Save it as CSV, TSV, xlsx, Parquet or JSON Lines (.jsonl).")
    try:
        frame = _to_frame(readers.get(path.suffix.lower(), _delimited_rows)(path))
        frame = rename_columns(frame, columns)
    except OSError as error:
        raise InputError(f"{path}: cannot open the table ({error.strerror or error}).") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (ValueError, KeyError, BadZipFile, csv.Error) as error:
        raise InputError(f"{path}: the file is damaged or is not what its name says ({error}).") from None
    frame.attrs["path"] = str(path)
    return frame


def header_name(header: object) -> str:
    """A header, trimmed and lower-cased. `Patient ID` and the like are our `patient_id`."""
    name = " ".join(unicodedata.normalize("NFC", str(header)).strip(_PADDING).lower().split())
    return respelled(name, _COMPOUND_HEADERS)


def respelled(header: str, names: Iterable[str]) -> str:
    """The one of `names` from which a header differs only in spaces, dashes, dots and underscores, else the header."""
    letters = re.sub(r"[ _.-]", "", header)
    return next((name for name in names if name.replace("_", "") == letters), header)


def rename_columns(frame: pd.DataFrame, columns: Mapping[str, str] | None = None) -> pd.DataFrame:
    """Normalise the headers, then give our names to the columns that `columns` points at."""
    frame = frame.rename(columns=header_name)
    if frame.columns.has_duplicates:
        raise InputError(f"two columns are named {frame.columns[frame.columns.duplicated()][0]!r}. Rename one.")
    chosen = {header_name(ours): header_name(theirs) for ours, theirs in (columns or {}).items()}
    for ours, theirs in chosen.items():
        if theirs not in frame.columns:
            raise InputError(f"there is no column {theirs!r} to use as {ours}. The columns are: {', '.join(frame)}.")
    return frame.drop(columns=list(chosen.values())).assign(**{ours: frame[theirs] for ours, theirs in chosen.items()})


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
    else:
        cells = (plain_text(cell).replace("\u2212", "-") for cell in frame[column].tolist())
        filled = {position: cell for position, cell in enumerate(cells) if cell not in MISSING}
        percent = all(cell.endswith("%") for cell in filled.values())
        filled = {position: cell.rstrip("% ") if percent else cell for position, cell in filled.items()}
        unclear = unclear_thousands(filled.values())
        numbers = np.full(len(frame), np.nan)
        for position, cell in filled.items():
            if not _NUMBER.fullmatch(cell):
                raise refuse(position, "which is not a number. Write a plain number or leave the cell empty.")
            if cell in unclear:
                raise refuse(position, UNCLEAR_THOUSANDS)
            numbers[position] = float(cell.replace(",", ".")) / (100 if percent else 1)
    if np.isinf(numbers).any():
        raise refuse(int(np.isinf(numbers).argmax()), "which is not a finite number. Correct or remove the row.")
    return numbers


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


def parse_pairs(text: str | None) -> dict[str, str]:
    """`"a=b,c=d"` as `{"a": "b", "c": "d"}`."""
    pairs: dict[str, str] = {}
    for pair in filter(str.strip, (text or "").split(",")):
        key, _, value = (part.strip() for part in pair.partition("="))
        if not key or not value or key in pairs:
            raise InputError(f"Cannot read {text!r} at {pair.strip()!r}. Write name=value,name=value, each name once.")
        pairs[key] = value
    return pairs


def write_table(frame: pd.DataFrame, path: str | Path) -> None:
    """Write a CSV. Text that a spreadsheet would run as a formula gets an apostrophe, which `read_table` removes."""
    with open(path, "w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(_guarded(name) for name in frame.columns)
        writer.writerows([_guarded(cell) for cell in row] for row in frame.itertuples(index=False, name=None))


def label_name(value: object) -> str | None:
    """A label's class name, or None if it is missing. `1`, `1.0` and ` 1 ` are one class."""
    name = plain_text(value)
    if _NUMBER.fullmatch(name) and (number := float(name.replace(",", "."))).is_integer():
        return str(int(number))
    return None if name in MISSING else name


def label_classes(values: Iterable[object], positive: object = None) -> list[str]:
    """Class names in index order. Of two classes, the positive one is last."""
    found = {name for value in set(values) if (name := label_name(value)) is not None}
    names = sorted(found, key=lambda name: (int(name) if re.fullmatch(r"-?\d+", name) else math.inf, name))
    listed = ", ".join(map(repr, names[:10])) + (", ..." if len(names) > 10 else "")
    if names[:3] == ["-1", "0", "1"]:
        raise InputError(f"The labels are {listed}. If -1 means no label, empty those cells; else name the classes.")
    if positive is not None:
        chosen = label_name(positive)
        if chosen not in names or len(names) > 2:
            raise InputError(f"--positive-label {positive} must be one of two labels, but the labels are {listed}.")
        return sorted(names, key=lambda name: name == chosen)
    if len(names) != 2:
        return names
    for first, second in (names, names[::-1]):
        if (first, second) in NEGATIVE_AND_POSITIVE or re.fullmatch(rf"(no|non|not)[ _-]?{re.escape(second)}", first):
            return [first, second]
    raise InputError(f"The labels are {listed}, and it is unclear which is positive. Name it with --positive-label.")


def cell_text(value: object) -> str:
    """Any cell as trimmed text, empty if it is missing."""
    if value is None or value is pd.NA or value is pd.NaT or (isinstance(value, float) and math.isnan(value)):
        return ""
    return str(value).strip(_PADDING)


def plain_text(value: object) -> str:
    """A cell in the form in which names are matched: lower case, single spaces, one Unicode spelling."""
    return " ".join(unicodedata.normalize("NFKC", cell_text(value)).lower().split())


def _guarded(value: object) -> str:
    text = cell_text(value)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def unclear_thousands(cells: Iterable[str]) -> set[str]:
    """Cells such as `1,234` whose mark the rest of the column does not show to be the decimal mark."""
    marked = {cell for cell in cells if "," in cell or "." in cell}
    if not any("," in cell for cell in marked):
        return set()
    doubtful = {cell for cell in marked if re.fullmatch(r"[+-]?[1-9]\d{0,2}[.,]\d{3}", cell)}
    decimal_marks = {"," if "," in cell else "." for cell in marked - doubtful}
    return {cell for cell in doubtful if decimal_marks != {cell[-4]}}


def _text(path: Path) -> str:
    data = path.read_bytes()
    encoding = chardet.detect(data, max_bytes=len(data) + 1, prefer_superset=True)["encoding"]
    if encoding is None:
        raise InputError("this is not a text table. Save it as CSV in UTF-8, or as xlsx.")
    return data.decode(encoding)


def _delimited_rows(path: Path) -> Rows:
    text = _text(path)
    # Only the header is sniffed: the data may hold decimal commas and free text.
    header = re.search(rf"[^\r\n{_DELIMITERS}]*[{_DELIMITERS}][^\r\n]*", text[:100_000])
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_DELIMITERS)
    delimiter = sniffer.sniff(re.sub(r'"[^"]*"', "", header[0]) + "|", _DELIMITERS).delimiter if header else ","
    rows: Rows = {}
    try:
        for row in csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True):
            cells = (cell.strip(_PADDING) for cell in row)
            rows[len(rows) + 1] = [cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell for cell in cells]
    except csv.Error as error:
        raise InputError(f"row {len(rows) + 1} has a stray or unclosed quote ({error}). Correct it.") from None
    return rows


def _sheet_rows(path: Path) -> Rows:
    import openpyxl

    book = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
    sheets = {}
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # some writers record a wrong size
        rows = [[cell_text(cell) for cell in row] for row in sheet.iter_rows(values_only=True)]
        width = max(map(len, rows), default=0)
        if sheet.sheet_state == "visible" and any(map(any, rows)):
            sheets[sheet.title] = {number: row + [""] * (width - len(row)) for number, row in enumerate(rows, 1)}
    # A cover or a sheet of notes is a single column.
    tables = {title: rows for title, rows in sheets.items() if max(map(_filled, rows.values())) > 1} or sheets
    if len(tables) > 1:
        raise InputError(f"several sheets hold tables ({', '.join(tables)}). Save the one you mean as its own file.")
    return next(iter(tables.values()), {})


def _parquet_rows(path: Path) -> Rows:
    import pyarrow.parquet

    table = pyarrow.parquet.ParquetFile(path).read()
    columns = [[cell_text(cell) for cell in column.to_pylist()] for column in table.columns]
    return dict(enumerate([table.column_names, *map(list, zip(*columns, strict=True))]))


def _json_rows(path: Path) -> Rows:
    records: dict[int, dict[str, Any]] = {}
    for number, line in enumerate(io.StringIO(_text(path), newline=None), 1):
        if line.strip(_PADDING):
            try:
                record = json.loads(line.strip(_PADDING))
                records[number] = {header_name(key): value for key, value in record.items()}
            except (ValueError, AttributeError):
                raise InputError(f"row {number} is not a whole JSON object. Write one object on each line.") from None
    header = list(dict.fromkeys(key for record in records.values() for key in record))
    return {0: header} | {number: [cell_text(record.get(key)) for key in header] for number, record in records.items()}


def _filled(row: list[str]) -> int:
    return len(row) - row.count("")


def _to_frame(all_rows: Rows) -> pd.DataFrame:
    rows = {number: row for number, row in all_rows.items() if any(row)}
    if not rows:
        raise InputError("the table is empty.")
    # Titles above the header fill one cell.
    start = next((number for number, row in rows.items() if _filled(row) > 1), min(rows))
    header = rows[start]
    body = {number: row for number, row in rows.items() if number > start and row != header}
    if not body:
        raise InputError("the table has a header but no rows.")
    named = [position for position, name in enumerate(header) if name]
    for number, row in body.items():
        # A first column without a name is the index that pandas and R write.
        if len(row) <= named[-1] or any(cell and not name for cell, name in zip(row[1:], header[1:], strict=False)):
            raise _misshapen(number, row, start, header)
        if any(row[len(header) :]):
            raise _misshapen(number, row, start, header)
    last = body[max(body)]
    if _TOTAL.fullmatch(last[named[0]]) and sum(row[named[0]] == last[named[0]] for row in body.values()) == 1:
        raise InputError(f"row {max(body)} ({last[named[0]]!r}) sums up the table and is no case. Remove it.")
    cells = [[row[position] for position in named] for row in body.values()]
    return pd.DataFrame(cells, index=list(body), columns=[header[position] for position in named], dtype=object)


def _misshapen(number: int, row: list[str], start: int, header: list[str]) -> InputError:
    return InputError(
        f"row {number} has {len(row)} cells, but the header in row {start} names {_filled(header)} columns. Keep one "
        "header row that names every column, remove notes above and below the table, and quote cells that hold "
        "the separator."
    )
