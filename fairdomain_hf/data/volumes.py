"""Find the rows that are slices of one volume."""

from typing import Any

import numpy as np

from fairdomain_hf.data.facts import VOXELS_COLUMN, stored_facts
from fairdomain_hf.errors import InputError
from fairdomain_hf.images.voxels import Voxels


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


def voxels_of(rows: Any, first: int) -> Voxels:
    """The values of the volume whose first slice is in this row."""
    if VOXELS_COLUMN not in rows.column_names:
        raise InputError(
            "A 3-D network reads a volume's own values, and these rows hold only 8-bit pictures. Load the volumes' "
            "files with grey_scaling='voxels', and change the rows by `filter` and `select` alone."
        )
    row = rows.select_columns(["file_name", VOXELS_COLUMN]).with_format(None)[first]
    return Voxels.from_bytes(row["file_name"], row[VOXELS_COLUMN])


def spread_evenly(count: int, most: int) -> list[int]:
    """The places of at most so many of a volume's slices."""
    return np.unique(((np.arange(most) + 0.5) * count / most).astype(int)).tolist()
