"""Plain `datasets.Dataset`s, and rows of ours whose pictures or columns the user has changed."""

import hashlib
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import pandas as pd

from fairdomain_hf.data.cases import Case, LoadOptions, Problems, check_scaling
from fairdomain_hf.data.dataset_columns import SOURCE, Cell, DatasetColumns
from fairdomain_hf.data.facts import SLICE_COLUMNS, VOXELS_COLUMN, DatasetFacts
from fairdomain_hf.data.layouts.table import TableLayout
from fairdomain_hf.data.manifest import indexed_coding
from fairdomain_hf.data.reader import cell_case, is_deep, read_mask_cell
from fairdomain_hf.errors import InputError
from fairdomain_hf.tables.cells import cell_text
from fairdomain_hf.tables.flags import WHOLE_TABLE
from fairdomain_hf.tables.labels import SEPARATOR, label_column, label_name

_UNLABELLED = (-100, 255)  # as torch's losses and segmentation sets mark it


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
        self._names = list(facts.label_classes if facts else (classes or []) if options.reads_labels else [])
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
        elif classes and any("mask" in cells for cells in self._cells.values()):
            self.mask_classes = list(classes)

    def files(self) -> list[Path]:
        return self._paths

    def content(self) -> object:
        return self._digest.hexdigest(), self.whole

    def _inherit(self, facts: DatasetFacts) -> None:
        for name in ("simulated", "licence", "default_source", "default_target", "classes_declared", "rescaled"):
            setattr(self, name, getattr(facts, name))
        self.has_patient_ids, self.other_columns = facts.has_patient_ids, facts.other_columns
        self.grey_scaling = check_scaling(self.options.grey_scaling, facts.grey_scaling, facts.rescaled, "this dataset")
        self.positive_label, self.from_headers = facts.positive_label, facts.from_headers
        self.mask_classes, self.published = facts.mask_classes, True  # Repeated images were looked for already.
        self.coding = indexed_coding(facts.mask_classes) if facts.ignores_pixels else None

    def _frame(self, split: str, rows: datasets.Dataset, options: LoadOptions) -> pd.DataFrame:
        """A split's columns as text. Its pictures stay where they are."""
        columns = DatasetColumns(rows, options.columns)
        index = [f"{number} of {split}" if split else str(number) for number in range(len(rows))]
        frame = pd.DataFrame(index=index, dtype=object)
        cells: list[dict[str, Any]] = [{"number": number, "split": split} for number in range(len(rows))]
        for role in columns.pictures if options.reads_masks else ["image"]:
            for each, stored in zip(cells, columns.each_picture(role), strict=True):
                if key := self._key(stored):
                    each[role], each[f"{role}_key"] = partial(columns.picture, role, each["number"]), key
        for name, column in columns.names.items():
            if column in (*columns.pictures.values(), VOXELS_COLUMN):
                continue
            if name == "label":
                frame = frame.assign(**self._labels(columns))
            elif (name == "spacing" and not columns.is_plain(name)) or (self._sliced and name in SLICE_COLUMNS):
                values = columns.values(name)
                self._digest.update(repr(values).encode())
                for each, value in zip(cells, values, strict=True):
                    each[name] = value
            elif columns.is_plain(name):
                frame[name] = columns.text(name)
        self._cells |= dict(zip(index, cells, strict=True))
        return (frame.assign(split=split) if split else frame).astype(object)

    def _key(self, stored: Cell) -> str:
        """What tells a picture from others, wherever its row stands: its path, or a hash of its content."""
        if isinstance(stored, Path):
            self._paths.append(stored)
            key = os.fspath(stored)
        elif isinstance(stored, np.ndarray):
            key = hashlib.sha256(repr((stored.shape, stored.dtype)).encode() + stored.tobytes()).hexdigest()[:16]
        else:
            key = hashlib.sha256(stored).hexdigest()[:16] if stored else ""
        self._digest.update(key.encode() + b"\n")
        return key

    def _labels(self, columns: DatasetColumns) -> dict[str, list[str]]:
        """The column `label` by name, or a column for each finding."""
        values, feature, is_plain = columns.values("label"), columns.feature("label"), columns.is_plain("label")
        item = getattr(feature, "feature", feature)
        if isinstance(item, datasets.ClassLabel):
            if {*map(label_name, item.names)} - {*map(label_name, self._names)}:
                self._names = list(item.names)
            by_index = dict(enumerate(item.names)) | {-1: ""}
        else:
            by_index = dict(enumerate(self._names))
        if is_plain:
            if not all(value in by_index for value in values if value is not None and value not in (-1, -100)):
                return {"label": columns.text("label")}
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

    def _image_files(self) -> list[Path | None]:
        paths = {os.fspath(path): path for path in self._paths}
        return [paths.get(self._cells[row].get("image_key", "")) for row in self.table.index]

    def _case(self, where: str, number: object, row: dict[str, str], problems: Problems) -> Case:
        cells = self._cells[str(number)]
        if "image" not in cells:
            raise InputError("the image is missing. Filter out such rows.")
        image, mask, key = cells["image"], cells.get("mask"), cells["image_key"]
        if isinstance(stored := image(), Path):
            mask_path = mask and mask()
            case = self._file_case(
                where, row["file_name"] or key, stored, mask_path if isinstance(mask_path, Path) else None
            )
        else:
            name = row["file_name"] or "-".join(filter(None, [cells["split"], f"{cells['number']:06d}", key[:8]]))
            case = cell_case(where, name, image, self.grey_scaling)
            case.same_as, case.may_be_deep = key, is_deep(stored)
            if isinstance(stored, bytes):
                case.read_file = image
        if mask is not None:
            case.read_mask = case.read_mask or (lambda: read_mask_cell(mask()))
        case.spacing = cells.get("spacing") or case.spacing
        if all(name in cells for name in SLICE_COLUMNS):
            case.slice = cells["slice"], cells["slices"], cells["slice_spacing"]
        return case


def _is_flag(value: object) -> bool:
    return value in (0, 1, -1, None, *_UNLABELLED) or (isinstance(value, float) and math.isnan(value))
