"""A dataset's rows as cases. A case is one picture, or the adjacent rows that hold the slices of one volume."""

from typing import Any

import numpy as np
import pandas as pd
from datasets import Dataset, concatenate_datasets

from fairdomain_hf.data.facts import stored_facts
from fairdomain_hf.data.selecting import is_labelled, metadata
from fairdomain_hf.data.volumes import spread_evenly, volume_rows
from fairdomain_hf.images import read_image


class Cases:
    """`frame` has a row for each case, with every column but the pictures.

    `places` numbers the cases as they stood before any was selected.
    """

    def __init__(self, rows: Dataset, places: np.ndarray | None = None) -> None:
        facts = stored_facts(rows)
        self.rows, self.are_volumes, self._spans = rows, bool(facts and facts.volumes), volume_rows(rows)
        self._firsts = [span.start for span in self._spans]
        self._pictures = {name: rows.select_columns(name) for name in ("image", "mask") if name in rows.column_names}
        self.frame = metadata(rows).iloc[self._firsts].reset_index(drop=True)
        self.places = np.arange(len(self)) if places is None else places

    def __len__(self) -> int:
        return len(self._spans)

    def rows_of(self, case: int) -> range:
        return self._spans[case]

    def select(self, kept: np.ndarray) -> "Cases":
        if kept.all():
            return self
        rows = [row for case in np.flatnonzero(kept) for row in self._spans[case]]
        return Cases(self.rows.select(rows), self.places[np.flatnonzero(kept)])

    def followed_by(self, other: "Cases | None") -> "Cases":
        if not other:
            return self
        return Cases(concatenate_datasets([self.rows, other.rows]), np.concatenate([self.places, other.places]))

    def have(self, column: str) -> np.ndarray:
        """Whether each case has its `mask` or `label`."""
        if column not in self.rows.column_names:
            return np.zeros(len(self), bool)
        return is_labelled(self.rows, column)[self._firsts]

    def pictures(self, case: int, most: int | None = None) -> np.ndarray:
        """A stack of the case's picture or slices. With `most`, only so many slices are read."""
        rows = self._spans[case]
        chosen = [rows[place] for place in spread_evenly(len(rows), most)] if most else rows
        return np.stack([read_image(self._cell("image", row)) for row in chosen])

    def image(self, case: int) -> np.ndarray:
        return self.pictures(case) if self.are_volumes else self.pictures(case)[0]

    def mask(self, case: int) -> np.ndarray | None:
        masks = [self._cell("mask", row) for row in self._spans[case] if "mask" in self._pictures]
        if not masks or masks[0] is None:
            return None
        return np.stack(masks) if self.are_volumes else np.asarray(masks[0])

    def spacing(self, case: int) -> list[float] | None:
        within: Any = self.frame["spacing"][case] if "spacing" in self.frame else None
        steps = [*([self.frame["slice_spacing"][case]] if self.are_volumes else []), *np.atleast_1d(within)]
        return None if pd.isna(steps).any() else [float(step) for step in steps]

    def _cell(self, column: str, row: int) -> Any:
        return self._pictures[column][row][column]
