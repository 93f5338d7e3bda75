"""A plain `datasets.Dataset`'s columns under our names: pictures as they are stored, and the others as text."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa

from fairdomain_hf.errors import InputError
from fairdomain_hf.tables.cells import MISSING, cell_text
from fairdomain_hf.tables.rows import rename_columns

SOURCE = "The dataset"
# Segmentation sets on the Hub often keep their masks under `label` or `annotation`.
_PICTURE_COLUMNS = {
    "image": ("image", "file_name"),
    "mask": ("mask", "mask_file_name", "annotation", "label", "labels"),
}

Cell = Path | bytes | np.ndarray | None


class DatasetColumns:
    """Nothing is decoded by `datasets`, which would clip deep images and change a palette's labels.

    Attributes:
        names: the dataset's own name for each of ours.
        pictures: its own names of the columns that hold the `image` and, if it has one, the `mask`.
    """

    def __init__(self, rows: datasets.Dataset, columns: Mapping[str, str] | None) -> None:
        try:
            headers = rename_columns(pd.DataFrame([rows.column_names], columns=rows.column_names), columns)
        except InputError as error:
            raise InputError(f"{SOURCE}: {error}") from None
        self.names: dict[str, str] = headers.iloc[0].to_dict()
        self._arrow, self._features = rows.with_format("arrow"), rows.features
        self.pictures = {role: found for role, names in _PICTURE_COLUMNS.items() if (found := self._holder(names))}
        if "image" not in self.pictures:
            raise InputError(
                f"{SOURCE} has no column `image`, only: {', '.join(rows.column_names)}. Name the one that holds the "
                "pictures or their paths, as in columns='image=NAME'."
            )
        self._picture_rows = {role: self._arrow.select_columns(column) for role, column in self.pictures.items()}
        if "label" not in self.names and "labels" in self.names:
            self.names["label"] = self.names.pop("labels")

    def feature(self, name: str) -> Any:
        return self._features[self.names[name]]

    def is_plain(self, name: str) -> bool:
        """Whether each cell is one number, text or class."""
        return isinstance(self.feature(name), datasets.Value | datasets.ClassLabel)

    def values(self, name: str) -> list[Any]:
        return self._arrow.select_columns(self.names[name])[:].column(0).to_pylist()

    def text(self, name: str) -> list[str]:
        if isinstance(feature := self.feature(name), datasets.ClassLabel):
            return ["" if value is None or value < 0 else feature.int2str(value) for value in self.values(name)]
        return [cell_text(value) for value in self.values(name)]

    def picture(self, role: str, number: int) -> Cell:
        return _cell(self._picture_rows[role][number].column(0).combine_chunks())

    def each_picture(self, role: str) -> Iterator[Cell]:
        for batch in self._picture_rows[role].iter(16):
            for position in range(len(batch)):
                yield _cell(batch.column(0).slice(position, 1).combine_chunks())

    def _holder(self, names: tuple[str, ...]) -> str | None:
        """Past the first two names, a column counts only if it is seen to hold pictures."""
        for name in names:
            if name in self.names and (name in names[:2] or _is_picture(self.feature(name))):
                return self.names[name]
        return None


def _is_picture(feature: Any) -> bool:
    rows_of_pixels = hasattr(getattr(feature, "feature", None), "feature")
    return rows_of_pixels or isinstance(feature, datasets.Image | datasets.Array2D | datasets.Array3D)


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
