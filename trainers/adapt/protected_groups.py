"""The attributes whose groups `adapt` protects, and what it says of those that it cannot."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fairdomain_hf.data.selecting import groups_by_file
from fairdomain_hf.errors import InputError, listed
from fairdomain_hf.inference.prediction.saving import result_columns
from fairdomain_hf.scoring.cases.table import MAX_GROUPS
from fairdomain_hf.scoring.stats.power import MIN_PATIENTS_SHOWN
from fairdomain_hf.tables.groups import Bins

MAX_NUMBERED_GROUPS = 12  # More numbers than these are a quantity, which has groups only once it is cut into bands.


def attributes_in(frame: pd.DataFrame, columns: Sequence[str], bins: Bins) -> tuple[list[str], list[str]]:
    """Those of the columns that divide the cases into groups, and a note on those that vary but cannot be read so."""
    found, unread = [], []
    for column in columns:
        if column in result_columns(frame) or column.endswith("file_name"):
            continue
        try:
            names = groups_by_file(frame, column, bins).dropna()
        except InputError:
            unread.append(column)
            continue
        is_number = pd.to_numeric(names.str.replace(",", "."), errors="coerce").notna().mean() > 0.5
        if names.nunique() > (MAX_NUMBERED_GROUPS if is_number else MAX_GROUPS) or (len(names) > 1 and names.is_unique):
            unread.append(column)
        elif names.nunique() > 1 or 0 < len(names) < len(frame):
            found.append(column)
    if not unread:
        return found, []
    note = (
        f"No groups are protected by {listed(unread, 10)}, whose values do not read as a few groups. To protect them, "
        "cut numbers into bands with --bins, or name the columns with --attributes."
    )
    return found, [note]


def small_group_notes(frame: pd.DataFrame, scored: np.ndarray, attributes: Sequence[str], bins: Bins) -> list[str]:
    """On the groups of which few or no patients are among the `scored` cases."""
    small = []
    for attribute in attributes:
        names = groups_by_file(frame, attribute, bins).to_numpy()
        counts = frame["patient_id"].where(scored).groupby(names).nunique()
        small += [f"{attribute} = {name}" for name in counts.index[counts < MIN_PATIENTS_SHOWN]]
    if not small:
        return []
    return [
        f"Fewer than {MIN_PATIENTS_SHOWN} labelled patients have {listed(small, 10)}, so a loss there could go unseen. "
        "Label more of them."
    ]
