"""Files, folders, tables and images in memory as cases, the same way for `load_dataset` and `predict`.

`datasets` is imported only when a `Dataset` is given, so that files are predicted without waiting for it.
"""

import io
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from fairdomain_hf.data.cases import Case
from fairdomain_hf.data.encoding import PLAIN_SUFFIXES
from fairdomain_hf.data.header_columns import HEADER_COLUMNS, header_columns
from fairdomain_hf.data.splits import split_name
from fairdomain_hf.errors import InputError
from fairdomain_hf.images import is_volume, read_image, read_mask, read_volume
from fairdomain_hf.images.decoding import as_picture, reading
from fairdomain_hf.images.folders import list_files, with_series_joined
from fairdomain_hf.images.formats import is_image, read_record
from fairdomain_hf.images.input_rule import InputRule
from fairdomain_hf.images.masks import as_mask
from fairdomain_hf.images.picture_files import PILLOW_FORMATS, decode_pillow
from fairdomain_hf.images.pictures import settled_scaling
from fairdomain_hf.images.voxels import read_voxels, without_further_channels
from fairdomain_hf.tables.cells import MISSING, cell_text, locate, resolve_path
from fairdomain_hf.tables.rows import TABLE_SUFFIXES, read_table, rename_columns

TABLE_NAMES = ("metadata.csv", "metadata.tsv", "metadata.xlsx", "metadata.jsonl", "metadata.csv.gz")
PATH_COLUMNS = ("file_name", "mask_file_name")
PREDICTIONS_FILE, MASKS_FOLDER, OUTLINES_FOLDER = "predictions.csv", "masks", "outlines"


def named_files(table: pd.DataFrame, folder: Path) -> dict[str, Path]:
    """The path of each cell that names an image or a mask."""
    if "file_name" not in table:
        raise InputError(
            f"{locate(table)}: there is no column file_name. The columns are: {', '.join(table)}. "
            "Name the one that holds the images with --columns file_name=NAME."
        )
    cells = (cell for column in PATH_COLUMNS for cell in table.get(column, []))
    return {cell: resolve_path(folder, cell) for cell in cells if cell.lower() not in MISSING}


def file_case(where: str, name: str, path: Path, scaling: str, is_volume: bool) -> Case:
    case = Case(where, name, _reader(path, scaling, is_volume), path=path, may_be_deep=True, is_volume=is_volume)
    if path.suffix.lower() in PLAIN_SUFFIXES:
        case.read_file = path.read_bytes
    return case


def _reader(path: Path, scaling: str, is_volume: bool) -> Callable[[], Any]:
    if channels := InputRule.named(scaling).channels:
        return partial(read_voxels, path, channels)
    return partial(read_volume if is_volume else read_image, path, scaling)


def scale_alike(cases: Sequence[Case], scaling: str) -> str:
    """Settle one input rule for the cases' files, and return its name."""
    paths = [case.path for case in cases if case.path and not case.read_file]  # A PNG or JPEG states nothing.
    if (settled := settled_scaling(scaling, paths)) != scaling:
        for case in cases:
            if case.path:
                case.read_image = _reader(case.path, settled, case.is_volume)
    return settled


def cell_case(where: str, name: str, cell: Callable[[], Any], scaling: str) -> Case:
    """`cell` gives a `Dataset`'s value as it is stored: a path, an encoded file or an array."""

    def read() -> np.ndarray:
        if (stored := cell()) is None:
            raise InputError("the image is missing. Filter out such rows.")
        with reading("the image"):
            return read_image(_opened(stored) if isinstance(stored, bytes) else _as_eight_bits(stored), scaling)

    return Case(where, name, read)


def read_mask_cell(stored: Any) -> np.ndarray:
    if isinstance(stored, Path):
        return read_mask(stored)
    with reading("the mask"):
        if isinstance(stored, bytes):
            stored = decode_pillow(_opened(stored), "the mask", as_labels=True)
        return as_mask(as_picture(stored, "the mask"), "the mask")


def is_deep(stored: bytes | np.ndarray) -> bool:
    """Whether a cell's image has more than 8 bits."""
    if isinstance(stored, np.ndarray):
        return _as_eight_bits(stored).dtype != np.uint8
    with reading("the image"):
        return _opened(stored).mode.startswith(("I", "F"))


def _opened(content: bytes) -> Image.Image:
    return Image.open(io.BytesIO(content), formats=PILLOW_FORMATS)


def _as_eight_bits(stored: Any) -> Any:
    """Nested lists of Python's whole numbers are stored in 64 bits, whatever they were."""
    if isinstance(stored, np.ndarray) and stored.dtype == np.int64 and 0 <= stored.min() <= stored.max() <= 255:
        return stored.astype(np.uint8)
    return stored


@dataclass
class Inputs:
    """Any mix of files, folders, tables and images in memory. A case that cannot be read says so when it is read.

    Args:
        scaling: the name of the input rule.
        series: whether a folder that holds the DICOM slices of one volume is that volume.
        columns: the tables' own names for our columns.
        split: the only split that is wanted of a table.
        headers: the columns to take from the files' headers, where no table has them.

    Attributes:
        where: how messages name all of it.
        rows: a row of text cells for each case, indexed by where it was named. The paths of files are absolute.
        notes: what was left out or added.
        from_headers: the columns that were taken from headers.
    """

    scaling: str
    series: bool
    columns: Mapping[str, str] | None = None
    split: str | None = None
    headers: Collection[str] = HEADER_COLUMNS
    where: str = "The input"
    cases: list[Case] = field(default_factory=list)
    rows: pd.DataFrame = field(default_factory=pd.DataFrame)
    notes: list[str] = field(default_factory=list)
    from_headers: list[str] = field(default_factory=list)
    _has_table: bool = False

    def gather(self, inputs: Any) -> "Inputs":
        is_one = isinstance(inputs, str | np.ndarray | pd.DataFrame) or hasattr(inputs, "column_names")
        items = list(inputs) if isinstance(inputs, Iterable) and not is_one else [inputs]
        if len(items) == 1 and isinstance(items[0], str | Path):
            self.where = str(items[0])
        parts = [self._add(item) for item in items]
        if not self.cases:
            raise InputError("Name image files, folders or a table to predict.")
        if (self.columns or self.split) and not self._has_table:
            raise InputError("--columns and --split are for a table, and none is named. Leave them out.")
        scale_alike(self.cases, self.scaling)
        self.rows = self._with_headers(pd.concat(parts)).fillna("")
        return self

    def _with_headers(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Where a table and a folder are both named, the table's columns win in its own rows."""
        shared = rows.drop(columns=[name for name in HEADER_COLUMNS if name in rows and rows[name].isna().any()])
        stated, notes = header_columns(shared.fillna(""), [case.path for case in self.cases], self.headers)
        self.notes += notes
        self.from_headers = [name for name in stated if name not in rows]
        for name, cells in stated.items():
            is_own = name in rows and name not in shared
            rows[name] = np.where(rows[name].isna(), cells, rows[name]) if is_own else cells
        return rows

    def _add(self, item: Any) -> pd.DataFrame:
        """Add an item's cases, and return their rows."""
        if isinstance(item, np.ndarray | Image.Image):
            name = f"{len(self.cases)}.png"
            self.cases.append(Case("", name, partial(read_image, item, self.scaling)))
            return pd.DataFrame({"file_name": [name]}, index=[""])
        if isinstance(item, pd.DataFrame):
            return self._add_table(rename_columns(item.map(cell_text), self.columns), Path())
        if hasattr(item, "column_names"):
            return pd.concat([self._add_dataset(rows) for rows in self._wanted_splits(item)])
        if not isinstance(item, str | os.PathLike):
            raise InputError(f"A {type(item).__name__} cannot be predicted. Give files, images, arrays or a Dataset.")
        path = Path(item).expanduser()
        if table := _table_at(path):
            return self._add_table(read_table(table, self.columns), table.parent)
        files, notes = images_below(path, self.series) if path.is_dir() else ([path], [])
        self.notes += notes
        files = without_further_channels(files, InputRule.named(self.scaling).channels or 1)
        return self._add_files(pd.DataFrame({"file_name": list(map(_absolute, files))}, index=[""] * len(files)))

    def _add_files(self, rows: pd.DataFrame) -> pd.DataFrame:
        for where, file in rows["file_name"].items():
            self.cases.append(file_case(str(where), file, Path(file), self.scaling, _is_readable_volume(file)))
        return rows

    def _add_table(self, table: pd.DataFrame, folder: Path) -> pd.DataFrame:
        self._has_table = True
        paths, where = named_files(table, folder), locate(table)
        table.index = pd.Index([locate(table, row) for row in table.index])
        if self.split and (table := table[_in_split(table, self.split)]).empty:
            raise InputError(f"{where} has no row whose split is {self.split}. Leave --split out to predict every row.")
        for column in set(PATH_COLUMNS) & set(table):
            table = table.assign(
                **{column: [_absolute(paths[cell]) if cell in paths else "" for cell in table[column]]}
            )
        return self._add_files(table)

    def _wanted_splits(self, dataset: Any) -> list[Any]:
        splits = dict(dataset) if isinstance(dataset, Mapping) else {self.split: dataset}
        if self.split and self.split not in splits:
            raise InputError(f"The dataset has no split {self.split}. It has: {', '.join(map(str, splits))}.")
        return [rows for name, rows in splits.items() if self.split in (None, name)]

    def _add_dataset(self, dataset: Any) -> pd.DataFrame:
        from fairdomain_hf.data.dataset_columns import DatasetColumns

        self._has_table = True
        columns, first = DatasetColumns(dataset, self.columns), len(self.cases)
        if {"slices", "slice_spacing"} <= columns.names.keys():
            raise InputError(
                "A dataset's slices lack their volume's geometry. Name the volumes' files, or their table."
            )
        cells = {name: columns.text(name) for name in columns.names if columns.is_plain(name)}
        numbers = range(len(dataset))
        if "file_name" in cells:
            names = cells["file_name"]
        elif "image" in cells:
            names = [_absolute(Path(path)) if path else "" for path in cells["image"]]
        else:
            names = [f"{first + number}.png" for number in numbers]
        table = pd.DataFrame({"file_name": names} | cells, index=[f"row {first + number}" for number in numbers])
        chosen = np.flatnonzero(_in_split(table, self.split)).tolist() if self.split and "split" in table else numbers
        for number in chosen:
            cell = partial(columns.picture, "image", number)
            case = cell_case(table.index[number], names[number], cell, self.scaling)
            case.path = Path(cells["image"][number]) if "image" in cells and cells["image"][number] else None
            case.version = f"{dataset._fingerprint} {number}"
            self.cases.append(case)
        return table.drop(columns=["image", "mask"], errors="ignore").iloc[list(chosen)]


def images_below(folder: Path, series: bool) -> tuple[list[Path], list[str]]:
    """The images or volumes below a folder, and a note on its other files."""
    found = _outside_earlier_predictions(list_files(folder, complete=True))
    images = list(filter(is_image, found))
    files = with_series_joined(images) if series else images
    documents = set(filter(_is_document, files))
    if len(documents) == len(files):
        raise InputError(f"{folder} holds no images and no metadata.csv. Name image files, a folder or a table.")
    notes = []
    if others := sorted(set(found) - set(images) | documents):
        notes.append(f"{len(others)} files in {folder} are no images and are left out, such as {others[0].name}.")
    return [file for file in files if file not in documents], notes


def _is_document(path: Path) -> bool:
    record = None if path.suffix.lower() in PLAIN_SUFFIXES else read_record(path)
    return record is not None and not record.is_scan


def _table_at(path: Path) -> Path | None:
    table = next((path / name for name in TABLE_NAMES if (path / name).is_file()), path)
    return table if table.name.lower().endswith(TABLE_SUFFIXES) and not table.is_dir() else None


def _is_readable_volume(file: str) -> bool:
    with suppress(InputError):
        return bool(file) and is_volume(file)
    return False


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
    tables = [file for file in files if file.name == PREDICTIONS_FILE]
    written = {table.parent / name for table in tables for name in (MASKS_FOLDER, OUTLINES_FOLDER)}
    return [file for file in files if written.isdisjoint(file.parents)]
