"""Files, folders and tables as one table with a row per image."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import pandas as pd

from fairdomain_hf.data.layouts import TABLE_NAMES
from fairdomain_hf.data.loading import parse_columns
from fairdomain_hf.data.sources import list_files
from fairdomain_hf.data.splits import split_name
from fairdomain_hf.errors import InputError
from fairdomain_hf.images.medical_files import is_dicom, is_nifti
from fairdomain_hf.tables.cells import MISSING, locate, resolve_path
from fairdomain_hf.tables.rows import read_table

PREDICTIONS_FILE, MASKS_FOLDER, OUTLINES_FOLDER = "predictions.csv", "masks", "outlines"
PATH_COLUMNS = ("file_name", "mask_file_name")
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls", ".ods", ".parquet", ".jsonl", ".ndjson", ".json")
_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".gif", ".ppm", ".pgm", ".npy", ".dcm")


def input_rows(
    inputs: Sequence[str | Path], columns: str | None = None, split: str | None = None
) -> tuple[pd.DataFrame, list[str]]:
    """The rows, with absolute paths and indexed by where each was named, and notes on what was left out."""
    parts, notes, has_table = [], [], False
    for path in (Path(name).expanduser() for name in inputs):
        table = next((path / name for name in TABLE_NAMES if (path / name).is_file()), path)
        if table.suffix.lower() in _TABLE_SUFFIXES and not table.is_dir():
            parts.append(_table_rows(table, columns, split))
            has_table = True
            continue
        files = [path]
        if path.is_dir():
            found = _outside_earlier_predictions(list_files(path, complete=True))
            files = [file for file in found if _is_image(file)]
            if not files:
                raise InputError(f"{path} holds no images and no metadata.csv. Name image files, a folder or a table.")
            if others := sorted(set(found) - set(files)):
                notes.append(f"{len(others)} files in {path} are no images and are left out, such as {others[0].name}.")
        parts.append(pd.DataFrame({"file_name": [_absolute(file) for file in files]}, index=[""] * len(files)))
    if not parts:
        raise InputError("Name image files, folders or a table to predict.")
    if (columns or split) and not has_table:
        raise InputError("--columns and --split are for a table, and none is named. Leave them out.")
    return pd.concat(parts).fillna(""), notes


def _table_rows(path: Path, columns: str | None, split: str | None) -> pd.DataFrame:
    table = read_table(path, parse_columns(columns))
    if "file_name" not in table:
        raise InputError(
            f"{path}: there is no column file_name. The columns are: {', '.join(table)}. "
            "Name the one that holds the images with --columns file_name=NAME."
        )
    table.index = pd.Index([locate(table, row) for row in table.index])
    if split:
        table = table[_in_split(table, split)]
        if table.empty:
            raise InputError(f"{path} has no row whose split is {split}. Leave --split out to predict every row.")
    for column in set(PATH_COLUMNS) & set(table):
        cells = [
            "" if cell.lower() in MISSING else _absolute(resolve_path(path.parent, cell)) for cell in table[column]
        ]
        table = table.assign(**{column: cells})
    return table


def _in_split(table: pd.DataFrame, split: str) -> list[bool]:
    chosen = []
    for where, cell in zip(table.index, table.get("split", [""] * len(table)), strict=True):
        try:
            chosen.append(cell.lower() not in MISSING and split_name(cell) == split)
        except InputError as error:
            raise InputError(f"{where}: {error}") from None
    return chosen


def _absolute(path: Path) -> str:
    """Links among the folders are followed. A file that is a link keeps its own name."""
    return os.path.join(os.path.realpath(path.parent), path.name)


def _outside_earlier_predictions(files: list[Path]) -> list[Path]:
    written = {
        file.parent / name
        for file in files
        if file.name == PREDICTIONS_FILE
        for name in (MASKS_FOLDER, OUTLINES_FOLDER)
    }
    return [file for file in files if written.isdisjoint(file.parents)]


def _is_image(path: Path) -> bool:
    if path.suffix.lower() in _IMAGE_SUFFIXES or is_nifti(path):
        return True
    with suppress(OSError):
        return path.name.upper() != "DICOMDIR" and is_dicom(path)
    return False
