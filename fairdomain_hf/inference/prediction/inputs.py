"""Files, folders, tables and images in memory as one table, with a row for each image or volume."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from fairdomain_hf.data.sources import TABLE_NAMES
from fairdomain_hf.data.splits import split_name
from fairdomain_hf.errors import InputError
from fairdomain_hf.images import is_volume
from fairdomain_hf.images.decoding import reading
from fairdomain_hf.images.folders import list_files, with_series_joined
from fairdomain_hf.images.formats import is_image
from fairdomain_hf.inference.settings import PredictionSettings
from fairdomain_hf.tables.cells import MISSING, cell_text, locate, resolve_path
from fairdomain_hf.tables.rows import read_table, rename_columns

PREDICTIONS_FILE, MASKS_FOLDER, OUTLINES_FOLDER = "predictions.csv", "masks", "outlines"
PATH_COLUMNS = ("file_name", "mask_file_name")
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls", ".ods", ".parquet", ".jsonl", ".ndjson", ".json")


@dataclass
class Inputs:
    """What is to be predicted.

    Attributes:
        where: how messages name all of it.
        rows: text cells, indexed by where each row was named. The paths of files are absolute.
        images: for each row, a function that gives its file or its pixels.
        volumes: for each row, whether it is a volume.
        notes: what was left out.
    """

    where: str
    rows: pd.DataFrame = field(default_factory=pd.DataFrame)
    images: list[Callable[[], Any]] = field(default_factory=list)
    volumes: list[bool] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def gather_inputs(inputs: Any, settings: PredictionSettings, series: bool) -> Inputs:
    """With `series`, a folder that holds the DICOM slices of one volume is that volume."""
    is_one = isinstance(inputs, str | np.ndarray | pd.DataFrame) or hasattr(inputs, "column_names")
    items, parts, has_table = list(inputs) if isinstance(inputs, Iterable) and not is_one else [inputs], [], False
    found = Inputs(str(items[0]) if len(items) == 1 and isinstance(items[0], str | Path) else "The input")
    for item in items:
        images: list[Callable[[], Any]] | None = None
        if isinstance(item, np.ndarray | Image.Image):
            part = pd.DataFrame({"file_name": [f"{len(found.images)}.png"]}, index=[""])
            images = [partial(lambda image: image, item)]
        elif isinstance(item, pd.DataFrame):
            cells = rename_columns(item.map(cell_text), settings.columns)
            part, has_table = _table_rows(cells, Path(), settings.split), True
        elif hasattr(item, "column_names"):
            (part, images), has_table = _dataset_rows(item, settings, len(found.images)), True
        elif not isinstance(item, str | os.PathLike):
            raise InputError(f"A {type(item).__name__} cannot be predicted. Give files, images, arrays or a Dataset.")
        elif table := _table_at(path := Path(item).expanduser()):
            part, has_table = _table_rows(read_table(table, settings.columns), table.parent, settings.split), True
        else:
            files = _images_in(path, series, found.notes) if path.is_dir() else [path]
            part = pd.DataFrame({"file_name": [_absolute(file) for file in files]}, index=[""] * len(files))
        found.images += images or [partial(Path, file) for file in part["file_name"]]
        found.volumes += [not images and _is_volume(file) for file in part["file_name"]]
        parts.append(part)
    if not found.images:
        raise InputError("Name image files, folders or a table to predict.")
    if (settings.columns or settings.split) and not has_table:
        raise InputError("--columns and --split are for a table, and none is named. Leave them out.")
    found.rows = pd.concat(parts).fillna("")
    return found


def _table_at(path: Path) -> Path | None:
    table = next((path / name for name in TABLE_NAMES if (path / name).is_file()), path)
    return table if table.suffix.lower() in _TABLE_SUFFIXES and not table.is_dir() else None


def _images_in(folder: Path, series: bool, notes: list[str]) -> list[Path]:
    found = _outside_earlier_predictions(list_files(folder, complete=True))
    files = [file for file in found if is_image(file)]
    if not files:
        raise InputError(f"{folder} holds no images and no metadata.csv. Name image files, a folder or a table.")
    if others := sorted(set(found) - set(files)):
        notes.append(f"{len(others)} files in {folder} are no images and are left out, such as {others[0].name}.")
    return with_series_joined(files) if series else files


def _is_volume(path: str | Path) -> bool:
    """A file that cannot be read is none, and is reported when its turn comes."""
    with suppress(InputError):
        return bool(path) and is_volume(path)
    return False


def _dataset_rows(
    dataset: Any, settings: PredictionSettings, first: int
) -> tuple[pd.DataFrame, list[Callable[[], Any]]]:
    """The plain columns of a `Dataset`, or of the splits of a `DatasetDict`, and its images."""
    from datasets import ClassLabel, Value, concatenate_datasets  # files are predicted without waiting for this

    splits = dict(dataset) if isinstance(dataset, Mapping) else {settings.split: dataset}
    if settings.split and settings.split not in splits:
        raise InputError(f"The dataset has no split {settings.split}. It has: {', '.join(map(str, splits))}.")
    rows = concatenate_datasets([part for name, part in splits.items() if settings.split in (None, name)])
    if "image" not in rows.column_names:
        raise InputError(f"The dataset needs a column `image`. It has: {', '.join(rows.column_names)}.")
    if "slices" in rows.column_names and "slice_spacing" in rows.column_names:
        raise InputError("A dataset's slices lack their volume's geometry. Name the volumes' files, or their table.")
    cells = {}
    for name, feature in rows.features.items():
        if isinstance(feature, ClassLabel):
            cells[name] = ["" if index is None or index < 0 else feature.names[index] for index in rows[name]]
        elif isinstance(feature, Value) and name not in ("image", "mask"):
            cells[name] = [cell_text(cell) for cell in rows[name]]
    table = rename_columns(pd.DataFrame(cells, index=[f"row {row}" for row in range(len(rows))]), settings.columns)
    if isinstance(rows.features["image"], Value) and "file_name" not in table:
        table["file_name"] = [_absolute(Path(path)) if path else "" for path in rows["image"]]
    names = table.pop("file_name") if "file_name" in table else [f"{first + row}.png" for row in range(len(rows))]
    table.insert(0, "file_name", list(names))
    chosen = (
        np.flatnonzero(_in_split(table, settings.split)) if settings.split and "split" in table else range(len(rows))
    )
    pictures = rows.with_format(None).select_columns("image")
    return table.iloc[list(chosen)], [partial(_image_of, pictures, int(row)) for row in chosen]


def _image_of(pictures: Any, row: int) -> Any:
    with reading(f"The image of row {row}"):
        image = pictures[row]["image"]
    return np.asarray(image) if isinstance(image, list) else image


def _table_rows(table: pd.DataFrame, folder: Path, split: str | None) -> pd.DataFrame:
    where = locate(table)
    if "file_name" not in table:
        raise InputError(
            f"{where}: there is no column file_name. The columns are: {', '.join(table)}. "
            "Name the one that holds the images with --columns file_name=NAME."
        )
    table.index = pd.Index([locate(table, row) for row in table.index])
    if split:
        table = table[_in_split(table, split)]
        if table.empty:
            raise InputError(f"{where} has no row whose split is {split}. Leave --split out to predict every row.")
    for column in set(PATH_COLUMNS) & set(table):
        cells = ["" if cell.lower() in MISSING else _absolute(resolve_path(folder, cell)) for cell in table[column]]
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
