"""Read and write users' tables, the same way for audits and datasets."""

import bz2
import csv
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from pathlib import Path
from typing import IO, Any
from zipfile import BadZipFile, ZipFile

import chardet
import pandas as pd

from fairdomain_hf.errors import InputError
from fairdomain_hf.files import parse_json, write_file
from fairdomain_hf.tables.cells import NUMBER, cell_text
from fairdomain_hf.tables.flags import PADDING, header_name

_UNREAD_SUFFIXES = (".xls", ".ods", ".numbers", ".json")
_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".parquet", ".jsonl", ".ndjson", *_UNREAD_SUFFIXES)
_PACKED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zip")
# By these endings a path is taken for a table and not for an image. Any other name is read as delimited text.
TABLE_SUFFIXES = tuple(suffix + packed for suffix in _SUFFIXES for packed in ("", *_PACKED_SUFFIXES))
MAX_UNPACKED_BYTES = 2**30
_DELIMITERS = "\t;,|"  # in order of preference: a header such as `age, years;sex` holds a comma as text
_FORMULA = re.compile(r"'*\s*[=+\-@]")
_TOTAL = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)

Rows = dict[int, list[str]]  # by the row number that the user sees; the header is among them


def read_table(path: str | Path, columns: Mapping[str, str] | None = None) -> pd.DataFrame:
    """A CSV, TSV, xlsx, Parquet or JSON Lines file as trimmed strings, indexed by the row numbers that the user sees.

    It may be compressed. `columns` maps our names to the user's. The path is kept in `attrs["path"]` for messages.
    """
    path = Path(path)
    readers = {".xlsx": _sheet_rows, ".xlsm": _sheet_rows, ".parquet": _parquet_rows}
    readers |= {".jsonl": _json_rows, ".ndjson": _json_rows}
    try:
        name, data = _unpacked(path) if path.suffix.lower() in _PACKED_SUFFIXES else (path.name, path.read_bytes())
        if (suffix := Path(name).suffix.lower()) in (*_UNREAD_SUFFIXES, *_PACKED_SUFFIXES, ".tar"):
            raise InputError("cannot read this format. Save it as CSV, TSV, xlsx, Parquet or JSON Lines (.jsonl).")
        frame = _to_frame(readers.get(suffix, _delimited_rows)(data))
        frame = rename_columns(frame, columns)
    except OSError as error:
        raise InputError(f"{path}: cannot open the table ({error.strerror or error}).") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (
        ValueError,
        KeyError,
        EOFError,
        BadZipFile,
        NotImplementedError,
        csv.Error,
        zlib.error,
        lzma.LZMAError,
    ) as error:
        raise InputError(f"{path}: the file is damaged or is not what its name says ({error}).") from None
    frame.attrs["path"] = str(path)
    return frame


def rename_columns(frame: pd.DataFrame, columns: Mapping[str, str] | None = None) -> pd.DataFrame:
    """Normalise the headers, then give our names to the columns that `columns` points at."""
    frame = frame.rename(columns=header_name)
    if frame.columns.has_duplicates:
        raise InputError(f"two columns are named {frame.columns[frame.columns.duplicated()][0]!r}. Rename one.")
    chosen = {header_name(ours): header_name(theirs) for ours, theirs in (columns or {}).items()}
    for ours, theirs in chosen.items():
        if theirs not in frame.columns:
            raise InputError(f"there is no column {theirs!r} to use as {ours}. The columns are: {', '.join(frame)}.")
    renamed = set(chosen.values()) - {"file_name"}  # `patient_id=file_name` makes each image a patient
    return frame.drop(columns=list(renamed)).assign(**{ours: frame[theirs] for ours, theirs in chosen.items()})


def write_table(frame: pd.DataFrame, path: str | Path, private: bool = True) -> None:
    """Write a CSV that only its owner can read, unless it holds no cases and is not `private`.

    Text that a spreadsheet would run as a formula gets an apostrophe, which `read_table` removes.
    """
    writer = csv.writer(text := io.TextIOWrapper(content := io.BytesIO(), "utf-8-sig", newline=""))
    writer.writerow(_guarded(name) for name in frame.columns)
    writer.writerows([_guarded(cell) for cell in row] for row in frame.itertuples(index=False, name=None))
    text.flush()
    write_file(path, content.getvalue(), private=private)


def _guarded(value: object) -> str:
    text = cell_text(value)
    return f"'{text}" if _FORMULA.match(text) and not NUMBER.fullmatch(text) else text


def _unguarded(cell: str) -> str:
    cell = cell.strip(PADDING)
    return cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell


def _unpacked(path: Path) -> tuple[str, bytes]:
    """The name and the content of the one file that is compressed in another."""
    if path.suffix.lower() != ".zip":
        import pyarrow

        openers: dict[str, Callable[[Path], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
        with openers.get(path.suffix.lower(), partial(pyarrow.input_stream, compression="zstd"))(path) as stream:
            return path.stem, _within_limit(stream)
    with ZipFile(path) as archive:
        files = [
            each for each in archive.infolist() if not each.is_dir() and not Path(each.filename).name.startswith(".")
        ]
        if len(files) != 1 or files[0].flag_bits & 1:
            raise InputError("a zipped table must be the only file in its zip, and have no password. Unpack it.")
        with archive.open(files[0]) as stream:
            return files[0].filename, _within_limit(stream)


def _within_limit(stream: IO[bytes]) -> bytes:
    content = bytearray()
    while chunk := stream.read(2**22):
        content += chunk
        if len(content) > MAX_UNPACKED_BYTES:
            raise InputError(f"it holds over {MAX_UNPACKED_BYTES / 2**30:g} GiB. Unpack it, or split the table.")
    return bytes(content)


def _text(data: bytes, newline: str | None) -> IO[str]:
    encoding = chardet.detect(data, max_bytes=len(data) + 1, prefer_superset=True)["encoding"]
    if encoding is None:
        raise InputError("this is not a text table. Save it as CSV in UTF-8, or as xlsx.")
    return io.TextIOWrapper(io.BytesIO(data), encoding, newline=newline)


def _delimited_rows(data: bytes) -> Rows:
    text = _text(data, newline="")
    # Only the header is sniffed: the data may hold decimal commas and free text.
    header = re.search(rf"[^\r\n{_DELIMITERS}]*[{_DELIMITERS}][^\r\n]*", text.read(100_000))
    text.seek(0)
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_DELIMITERS)
    delimiter = sniffer.sniff(re.sub(r'"[^"]*"', "", header[0]) + "|", _DELIMITERS).delimiter if header else ","
    rows: Rows = {}
    unguarded = lru_cache(2**14)(_unguarded)  # so that equal cells are one string in memory
    try:
        for row in csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=True):
            row[:] = map(unguarded, row)
            rows[len(rows) + 1] = row
    except csv.Error as error:
        raise InputError(f"row {len(rows) + 1} has a stray or unclosed quote ({error}). Correct it.") from None
    return rows


def _sheet_rows(data: bytes) -> Rows:
    import openpyxl

    book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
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


def _parquet_rows(data: bytes) -> Rows:
    import pyarrow.parquet

    table = pyarrow.parquet.ParquetFile(io.BytesIO(data)).read()
    columns = [[cell_text(cell) for cell in column.to_pylist()] for column in table.columns]
    return dict(enumerate([table.column_names, *map(list, zip(*columns, strict=True))]))


def _json_rows(data: bytes) -> Rows:
    records: dict[int, dict[str, Any]] = {}
    for number, line in enumerate(_text(data, newline=None), 1):
        if line.strip(PADDING):
            try:
                record = parse_json(line.strip(PADDING), f"row {number}")
                records[number] = {header_name(key): value for key, value in record.items()}
            except (ValueError, AttributeError):
                raise InputError(f"row {number} is not a whole JSON object. Write one object on each line.") from None
    header = list(dict.fromkeys(key for record in records.values() for key in record))
    return {0: header} | {number: [cell_text(record.get(key)) for key in header] for number, record in records.items()}


def _filled(row: list[str]) -> int:
    return len(row) - row.count("")


def _to_frame(rows: Rows) -> pd.DataFrame:
    first = next((number for number, row in rows.items() if any(row)), None)
    if first is None:
        raise InputError("the table is empty.")
    # Titles above the header fill one cell.
    start = next((number for number, row in rows.items() if _filled(row) > 1), first)
    header = rows[start]
    body = {number: row for number, row in rows.items() if number > start and any(row) and row != header}
    if not body:
        raise InputError("the table has a header but no rows.")
    named = [position for position, name in enumerate(header) if name]
    # A first column without a name is the index that pandas and R write.
    nameless = [position for position in range(1, named[-1]) if not header[position]]
    for number, row in body.items():
        if len(row) <= named[-1] or any(row[named[-1] + 1 :]) or any(map(row.__getitem__, nameless)):
            raise _misshapen(number, row, start, header)
    last = body[max(body)]
    if _TOTAL.fullmatch(last[named[0]]) and sum(row[named[0]] == last[named[0]] for row in body.values()) == 1:
        raise InputError(f"row {max(body)} ({last[named[0]]!r}) sums up the table and is no case. Remove it.")
    cells = {position: [row[position] for row in body.values()] for position in named}
    return pd.DataFrame(cells, list(body), dtype=object).set_axis([header[position] for position in named], axis=1)


def _misshapen(number: int, row: list[str], start: int, header: list[str]) -> InputError:
    return InputError(
        f"row {number} has {len(row)} cells, but the header in row {start} names {_filled(header)} columns. Keep one "
        "header row that names every column, remove notes above and below the table, and quote cells that hold "
        "the separator."
    )
