"""Find the rows that are slices of one volume."""

from typing import Any

import numpy as np

from fairdomain_hf.data.facts import stored_facts
from fairdomain_hf.errors import InputError


def volume_rows(rows: Any) -> list[range]:
    """The row numbers of each case of a split: a volume's slices in order, or an image's one row."""
    if not ((facts := stored_facts(rows)) and facts.volumes):
        return [range(number, number + 1) for number in range(len(rows))]
    table = rows.select_columns(["file_name", "slice", "slices"]).with_format("arrow")[:]
    names, slices, counts = (column.to_pylist() for column in table.columns)
    volumes: list[range] = []
    while (start := volumes[-1].stop if volumes else 0) < len(rows):
        stop = start + counts[start]
        if slices[start:stop] != list(range(counts[start])) or len(set(names[start:stop])) > 1:
            raise InputError(
                f"The slices of {names[start]} are not all there, in order, so it cannot be scored as a volume. "
                "Filter and shuffle by file_name, and not by slice."
            )
        volumes.append(range(start, stop))
    return volumes


def spread_evenly(count: int, most: int) -> list[int]:
    """The places of at most so many of a volume's slices."""
    return np.unique(((np.arange(most) + 0.5) * count / most).astype(int)).tolist()
