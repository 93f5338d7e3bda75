"""What is known about a loaded dataset besides its rows."""

import hashlib
import json
from dataclasses import asdict, dataclass, replace

from datasets import DatasetDict

from fairdomain_hf.errors import InputError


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

    def to_json(self) -> str:
        return json.dumps(asdict(self))


def describe(dataset: DatasetDict) -> DatasetFacts:
    """The facts of a dataset from `load_dataset`, also after `filter`, `select` or `map`."""
    try:
        facts = DatasetFacts(**json.loads(next(iter(dataset.values())).info.description))
    except (ValueError, TypeError, StopIteration):
        raise InputError("This dataset did not come from fairdomain_hf.load_dataset. Load it with that.") from None
    # Each split starts with a hash of its content, and `datasets` derives a new one at every change.
    parts = [(name, split._fingerprint) for name, split in dataset.items()]
    return replace(facts, fingerprint=hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32])
