"""The domains, attributes and labelled rows that flags choose, alike for training and for evaluating."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from datasets import Dataset

from fairdomain_hf.data.facts import VOXELS_COLUMN
from fairdomain_hf.errors import InputError
from fairdomain_hf.tables.domains import named_domains
from fairdomain_hf.tables.groups import Bins, assign_groups, columns_of

Names = str | Sequence[str] | None


def sources_and_targets(
    source: Names, target: Names, domains: list[str], default_target: str | None, where: str
) -> tuple[list[str], list[str]]:
    """Without a target the layout's usual one is taken, and without sources every other domain."""
    sources, targets = (
        named_domains("--source", source, domains, where),
        named_domains("--target", target, domains, where),
    )
    if both := set(sources) & set(targets):
        raise InputError(f"{min(both)!r} is both a source and a target. Name it once.")
    if not targets and default_target in set(domains) - set(sources) and len(domains) > 1:
        targets = [str(default_target)]
    if targets:
        sources = sources or [domain for domain in domains if domain not in targets]
    return sources, targets


def refuse_absent_attributes(attributes: Sequence[str], known: Sequence[str], where: str) -> None:
    if absent := [column for column in columns_of(attributes) if column not in known]:
        choices = ", ".join(known) or "none"
        raise InputError(f"{where} has no attribute {absent[0]!r}. Choose with --attributes from: {choices}.")


def is_labelled(rows: Dataset, label: str) -> np.ndarray:
    """Whether each row has its `mask` or `label`. No picture is decoded."""
    return np.asarray(rows.with_format("arrow").select_columns(label)[:][label].is_valid())


def metadata(rows: Dataset) -> pd.DataFrame:
    """Every column but the pictures."""
    frame = rows.remove_columns(
        [name for name in ("image", "mask", VOXELS_COLUMN) if name in rows.column_names]
    ).to_pandas()
    return frame.reset_index(drop=True)


def groups_by_file(frame: pd.DataFrame, attribute: str, bins: Bins) -> pd.Series:
    """As `assign_groups`, but a message names the image, since a split's row numbers are not the table's."""
    return assign_groups(frame.set_index("file_name", drop=False), attribute, bins)
