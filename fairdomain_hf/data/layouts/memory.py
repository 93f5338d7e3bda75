"""Plain `datasets.Dataset`s, and rows of ours whose pictures or columns the user has changed."""

import hashlib
import io
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
from PIL import Image

from fairdomain_hf.data.cases import Case, LoadOptions, Problems, check_scaling
from fairdomain_hf.data.facts import SLICE_COLUMNS, DatasetFacts
from fairdomain_hf.data.layouts.table import TableLayout
from fairdomain_hf.data.manifest import indexed_coding
from fairdomain_hf.errors import InputError
from fairdomain_hf.images import read_image, read_mask
from fairdomain_hf.images.decoding import as_picture, reading
from fairdomain_hf.images.masks import as_mask
from fairdomain_hf.images.picture_files import PILLOW_FORMATS, decode_pillow
from fairdomain_hf.tables.cells import MISSING, cell_text
from fairdomain_hf.tables.flags import WHOLE_TABLE
from fairdomain_hf.tables.labels import SEPARATOR, UnclearPositiveError, label_classes, label_column, label_name
from fairdomain_hf.tables.rows import rename_columns

SOURCE = "The dataset"
_PICTURE_COLUMNS = {
    "image": ("image", "file_name"),
    "mask": ("mask", "mask_file_name", "annotation", "label", "labels"),
}
_HEALTHY = ("normal", "healthy", "benign", "control", "negative")
_UNLABELLED = (-100, 255)  # as torch's losses and segmentation sets mark it

Cell = Path | bytes | np.ndarray | None


class MemoryLayout(TableLayout):
    name = "datasets"

    def __init__(
        self,
        splits: Mapping[str, datasets.Dataset],
        options: LoadOptions,
        classes: Sequence[str] | None = None,
        facts: DatasetFacts | None = None,
    ) -> None:
        """The split "" is one that is yet to be divided. `facts` are those of the rows that these were made from."""
        self._cells: dict[str, dict[str, Any]] = {}  # by row: how to get at what is not text
        self._paths: list[Path] = []
        self._digest = hashlib.sha256(repr((classes, facts and replace(facts, fingerprint=""))).encode())
        self._names = list(facts.label_classes if facts else [] if options.task == "segmentation" else classes or [])
        self._sliced = bool(facts and facts.volumes)
        table = pd.concat([self._frame(split, rows, options) for split, rows in splits.items()]).fillna("")
        table.attrs["path"] = SOURCE
        self._digest.update(table.to_json(force_ascii=True).encode())
        if facts:  # What was open about their labels and patients was settled when they were loaded.
            ids_within = options.ids_within or (WHOLE_TABLE if options.link_patients else None)
            options = replace(options, blank_labels="ignore", ids_within=ids_within)
        super().__init__(SOURCE, table, options)
        self.label_classes = self._names or None
        if facts:
            self._inherit(facts)
        elif classes and options.task != "classification" and any(cells["mask"] for cells in self._cells.values()):
            self.mask_classes = list(classes)

    def files(self) -> list[Path]:
        return self._paths

    def content(self) -> object:
        return self._digest.hexdigest(), self.whole

    def _inherit(self, facts: DatasetFacts) -> None:
        check_scaling(self.options.grey_scaling, facts.grey_scaling, facts.rescaled, "this dataset")
        for name in ("simulated", "licence", "default_source", "default_target", "classes_declared", "rescaled"):
            setattr(self, name, getattr(facts, name))
        self.has_patient_ids, self.other_columns = facts.has_patient_ids, facts.other_columns
        self.grey_scaling = self.options.grey_scaling or facts.grey_scaling
        self.mask_classes, self.published = facts.mask_classes, True  # Repeated images were looked for already.
        self.coding = indexed_coding(facts.mask_classes) if facts.ignores_pixels else None

    def _frame(self, split: str, rows: datasets.Dataset, options: LoadOptions) -> pd.DataFrame:
        """A split's columns as text. Its pictures stay where they are."""
        try:
            headers = rename_columns(pd.DataFrame([rows.column_names], columns=rows.column_names), options.columns)
        except InputError as error:
            raise InputError(f"{SOURCE}: {error}") from None
        theirs: dict[str, str] = headers.iloc[0].to_dict()
        arrow = rows.with_format("arrow")
        pictures = {role: _picture_column(names, theirs, rows.features) for role, names in _PICTURE_COLUMNS.items()}
        if pictures["image"] is None:
            raise InputError(
                f"{SOURCE} has no column `image`, only: {', '.join(rows.column_names)}. Name the one that holds the "
                "pictures or their paths, as in columns='image=NAME'."
            )
        if "label" not in theirs and "labels" in theirs:
            theirs["label"] = theirs.pop("labels")
        index = [f"{number} of {split}" if split else str(number) for number in range(len(rows))]
        frame = pd.DataFrame(index=index, dtype=object)
        cells: list[dict[str, Any]] = [{"number": number, "split": split} for number in range(len(rows))]
        for role, column in pictures.items():
            wanted = column and (role == "image" or options.task != "classification")
            single = arrow.select_columns(column) if wanted else None
            for each, key in zip(cells, self._keys(single) if wanted else [None] * len(rows), strict=True):
                each[role], each[f"{role}_key"] = key and partial(_cell_at, single, each["number"]), key
        for name, column in theirs.items():
            feature = rows.features[column]
            if column in pictures.values() or (_is_nested(feature) and name not in ("label", "spacing")):
                continue
            values = arrow.select_columns(column)[:][column].to_pylist()
            if name == "label":
                frame = frame.assign(**self._labels(values, feature))
            elif (name == "spacing" and _is_nested(feature)) or (self._sliced and name in SLICE_COLUMNS):
                self._digest.update(repr(values).encode())
                for each, value in zip(cells, values, strict=True):
                    each[name] = value
            else:
                frame[name] = _as_text(values, feature)
        self._cells |= dict(zip(index, cells, strict=True))
        return (frame.assign(split=split) if split else frame).astype(object)

    def _keys(self, column: datasets.Dataset) -> Iterator[str | None]:
        """What tells each picture from others, wherever its row stands: its path, or a hash of its content."""
        for batch in column.iter(16):
            for position in range(len(batch)):
                cell = _cell(batch.column(0).slice(position, 1).combine_chunks())
                if isinstance(cell, Path):
                    self._paths.append(cell)
                    key = os.fspath(cell)
                elif isinstance(cell, np.ndarray):
                    key = hashlib.sha256(repr((cell.shape, cell.dtype)).encode() + cell.tobytes()).hexdigest()[:16]
                else:
                    key = hashlib.sha256(cell).hexdigest()[:16] if cell else ""
                self._digest.update(key.encode() + b"\n")
                yield key or None

    def _labels(self, values: list[Any], feature: Any) -> dict[str, list[str]]:
        """The column `label` by name, or a column for each finding."""
        item = getattr(feature, "feature", feature)
        if isinstance(item, datasets.ClassLabel):
            if {*map(label_name, item.names)} - {*map(label_name, self._names)}:
                self._names = list(item.names) if _is_nested(feature) else _positive_last(item.names)
            by_index = dict(enumerate(item.names)) | {-1: ""}
        else:
            by_index = dict(enumerate(self._names))
        if not _is_nested(feature):
            if not all(value in by_index for value in values if value is not None and value not in (-1, -100)):
                return {"label": _as_text(values, feature)}
            return {"label": [by_index.get(value, "") for value in values]}
        given = [row for row in values if row is not None]
        width = len(self._names) or len(given[0] if given else [])
        is_flags = not isinstance(item, datasets.ClassLabel) and all(
            len(row) == width and all(_is_flag(value) for value in row) for row in given
        )
        if not is_flags:  # Each row lists its findings. The last separator marks even one as a list.
            listed = (row if row is None else [by_index.get(value, value) for value in row] for row in values)
            return {
                "label": ["" if row is None else SEPARATOR.join(map(str, [*(row or ["none"]), ""])) for row in listed]
            }
        self._names = self._names or [str(position) for position in range(width)]
        states = [[None if value in _UNLABELLED else value for value in row or [None] * width] for row in values]
        return {label_column(name): [cell_text(row[at]) for row in states] for at, name in enumerate(self._names)}

    def _case(self, where: str, number: object, row: dict[str, str], problems: Problems) -> Case:
        cells = self._cells[str(number)]
        if cells["image"] is None:
            raise InputError("the image is missing. Filter out such rows.")
        image, mask, key = cells["image"], cells["mask"], cells["image_key"]
        if isinstance(path := image(), Path):
            mask_path = mask and mask()
            case = self._file_case(
                where, row["file_name"] or key, path, mask_path if isinstance(mask_path, Path) else None
            )
        else:
            name = row["file_name"] or "-".join(filter(None, [cells["split"], f"{cells['number']:06d}", key[:8]]))
            case = Case(where, name, lambda: _read_image(image(), self.grey_scaling), same_as=key)
            case.may_be_deep = isinstance(path, np.ndarray) and _as_eight_bits(path).dtype != np.uint8
            if isinstance(path, bytes):
                case.read_file, case.may_be_deep = image, not _is_eight_bit(path)
        if mask is not None:
            case.read_mask = case.read_mask or (lambda: _read_mask(mask()))
        case.spacing = cells.get("spacing") or case.spacing
        if all(name in cells for name in SLICE_COLUMNS):
            case.slice = cells["slice"], cells["slices"], cells["slice_spacing"]
        return case


def _picture_column(names: Sequence[str], theirs: Mapping[str, str], features: datasets.Features) -> str | None:
    """Segmentation sets on the Hub often keep their masks under `label` or `annotation`."""
    for name in names:
        if name in theirs and (name in names[:2] or _is_picture(features[theirs[name]])):
            return theirs[name]
    return None


def _is_nested(feature: Any) -> bool:
    return not isinstance(feature, datasets.Value | datasets.ClassLabel)


def _is_picture(feature: Any) -> bool:
    rows_of_pixels = hasattr(getattr(feature, "feature", None), "feature")
    return rows_of_pixels or isinstance(feature, datasets.Image | datasets.Array2D | datasets.Array3D)


def _is_flag(value: object) -> bool:
    return value in (0, 1, -1, None, *_UNLABELLED) or (isinstance(value, float) and math.isnan(value))


def _as_text(values: list[Any], feature: Any) -> list[str]:
    if isinstance(feature, datasets.ClassLabel):
        return ["" if value is None or value < 0 else feature.int2str(value) for value in values]
    return [cell_text(value) for value in values]


def _positive_last(names: Sequence[str]) -> list[str]:
    """Of two declared classes the second is the positive one, unless their names say otherwise."""
    if len(names) != 2:
        return list(names)
    try:
        first_is_positive = label_classes(names)[-1] == label_name(names[0])
    except UnclearPositiveError:
        first_is_positive = label_name(names[1]) in _HEALTHY and label_name(names[0]) not in _HEALTHY
    return list(names[::-1] if first_is_positive else names)


def _cell_at(column: datasets.Dataset, number: int) -> Cell:
    return _cell(column[number].column(0).combine_chunks())


def _cell(one: pa.Array) -> Cell:
    """The single value of a column of pictures, in whichever form it was stored."""
    values, shape = getattr(one, "storage", one), []
    if values.null_count:
        return None
    while hasattr(values.type, "value_type"):
        if len(lengths := pa.compute.list_value_length(values).unique()) != 1:
            raise InputError(f"{SOURCE} holds a picture that is empty, or whose rows differ in length.")
        shape.append(lengths[0].as_py())
        values = values.flatten()
    if shape:
        return values.to_numpy(zero_copy_only=False).reshape(shape)
    value = values[0].as_py()
    value = value.get("bytes") or value.get("path") if isinstance(value, dict) else value
    if not isinstance(value, str | bytes | None):
        raise InputError(f"{SOURCE} holds {str(value)[:40]} where a picture, an array or a path should be.")
    return value if not isinstance(value, str) else None if value.lower() in MISSING else Path(value).expanduser()


def _as_eight_bits(array: np.ndarray) -> np.ndarray:
    """Nested lists of Python's whole numbers are stored in 64 bits, whatever they were."""
    return array.astype(np.uint8) if array.dtype == np.int64 and 0 <= array.min() <= array.max() <= 255 else array


def _opened(content: bytes) -> Image.Image:
    return Image.open(io.BytesIO(content), formats=PILLOW_FORMATS)


def _is_eight_bit(content: bytes) -> bool:
    with reading("the image"):
        return not _opened(content).mode.startswith(("I", "F"))


def _read_image(cell: Any, scaling: str) -> np.ndarray:
    with reading("the image"):
        return read_image(_opened(cell) if isinstance(cell, bytes) else _as_eight_bits(cell), scaling)


def _read_mask(cell: Any) -> np.ndarray:
    if isinstance(cell, Path):
        return read_mask(cell)
    with reading("the mask"):
        stored = decode_pillow(_opened(cell), "the mask", as_labels=True) if isinstance(cell, bytes) else cell
        return as_mask(as_picture(stored, "the mask"), "the mask")
