"""What is known about a loaded dataset besides its rows."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from fairdomain_hf.errors import InputError

ROW_COLUMNS = ("image", "mask", "label", "file_name", "patient_id", "domain", "text", "spacing")
SLICE_COLUMNS = ("slice", "slices", "slice_spacing")
VOXELS_COLUMN = "stored_voxels"  # for a 3-D network, a volume's own values, in the row of its first slice


@dataclass(frozen=True)
class DatasetFacts:
    mask_classes: list[str]  # background first; empty without masks
    classes_declared: bool  # named by the layout or by --mask-values, not inferred from the values found
    label_classes: list[str]
    attributes: list[str]
    has_patient_ids: bool
    simulated: bool
    default_source: str | None
    default_target: str | None
    licence: str | None
    fingerprint: str  # of the content, wherever the files lie and whenever they were written
    layout: str = ""
    split_origin: str = "given"
    positive_label: str | None = None  # None unless there are two classes and it is clear which is positive
    multi_label: bool = False  # `label_classes` are findings, and a row's label has a 1, 0 or NaN for each
    volumes: bool = False  # each row is a slice
    grey_scaling: str = "robust"
    rescaled: bool = False  # whether `grey_scaling` may have played a part
    ignores_pixels: bool = False
    other_columns: list[str] = field(default_factory=list)  # in every row, but no attributes
    from_headers: list[str] = field(default_factory=list)  # the columns that files gave, and no table
    notes: list[str] = field(default_factory=list)  # what was read otherwise than as written

    def to_json(self) -> str:
        return json.dumps(asdict(self))


def stored_facts(rows: Any) -> DatasetFacts | None:
    """The facts that a split of ours carries along, or None for any other `Dataset`."""
    try:
        return DatasetFacts(**json.loads(rows.info.description))
    except (ValueError, TypeError, AttributeError, RecursionError):
        return None


def describe(dataset: Any) -> DatasetFacts:
    """The facts of what `load_dataset` gave, or of one of its splits, also after `filter`, `select` or `map`."""
    splits = dataset if isinstance(dataset, Mapping) else {str(getattr(dataset, "split", "")): dataset}
    first: Any = next(iter(splits.values()), None)
    if (facts := stored_facts(first)) is None:
        raise InputError("This dataset did not come from fairdomain_hf.load_dataset. Pass it through that first.")
    # Each split starts with a hash of its content, and `datasets` derives a new one at every change.
    parts = [(name, split._fingerprint) for name, split in splits.items()]
    others = (*ROW_COLUMNS, VOXELS_COLUMN, *facts.other_columns)
    return replace(
        facts,
        fingerprint=hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32],
        attributes=[name for name in first.column_names if name not in others],
    )
