"""The way in: a path, a name or a dataset in memory, and the options that say how to read it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import pandas as pd
from datasets import Dataset, DatasetDict

from fairdomain_hf.data.builder import build, holds_our_pixels, label_feature
from fairdomain_hf.data.cases import SPLITS, Layout, LoadOptions, Problems, check_scaling
from fairdomain_hf.data.catalogue import check_task
from fairdomain_hf.data.dataset_columns import SOURCE
from fairdomain_hf.data.facts import ROW_COLUMNS, SLICE_COLUMNS, DatasetFacts, describe, stored_facts
from fairdomain_hf.data.layouts import open_layout
from fairdomain_hf.data.layouts.memory import MemoryLayout
from fairdomain_hf.errors import InputError
from fairdomain_hf.images import MaskCoding
from fairdomain_hf.scoring.cases.worklist import is_worklist, with_plan
from fairdomain_hf.settings import settings_from
from fairdomain_hf.tables.cells import SPLIT_NAMES
from fairdomain_hf.tables.flags import WHOLE_TABLE
from fairdomain_hf.tables.labels import label_name
from fairdomain_hf.tasks import CLASSIFICATION, SEGMENTATION, Task

Data: TypeAlias = str | os.PathLike[str] | Dataset | Mapping[str, Dataset] | pd.DataFrame


def load_dataset(path: Data = "simulated", **options: Any) -> DatasetDict:
    """Load and check a dataset as the splits `train`, `validation` and `test`, leaving out any that has no rows.

    Args:
        path: a folder, a table, a zip, a Hub dataset id, or `simulated[:patients=400,size=128,disparity=0.5,seed=0]`.
            Or a `Dataset` or `DatasetDict` with `image`, `mask` or `label`, and any attributes.
        task: `segmentation` or `classification`. It chooses within a release that has both.
        mask_values: the class of each stored value, such as `255=background,128=rim,0=cup`.
        columns: the table's own names for our columns, such as `label=dx,file_name=path`.
        options: the other flags of `fairdomain data inspect`, such as `positive_label` and `window`.

    Example:
        >>> data = load_dataset("simulated:patients=10,size=32")
        >>> data["train"][0]["mask"].size
        (32, 32)
    """
    return as_rows(path, **options)


def as_rows(
    data: Data, *, split: str | None = None, classes: Sequence[str] | None = None, labelled: bool = True, **given: Any
) -> DatasetDict:
    """`load_dataset`, with more arguments for trainers and commands. Rows that it gave before pass through.

    Args:
        split: the split that all rows of a single `Dataset` go to, in order. They may then lack labels.
        classes: the names of the indices that plain masks or labels hold.
        labelled: False lets the data lack the masks or labels of its task.
    """
    options, labelled = settings_from(LoadOptions, given), labelled and split is None
    if isinstance(data, str | os.PathLike):
        layout = open_layout(source := os.fspath(data), options)
        layout.labelled = labelled
        rows = build(layout)
    else:
        source, splits = SOURCE, _splits(data, split)
        facts = _shared_facts(splits)
        options = _still_to_apply(options, facts) if facts else options
        if facts and _is_unchanged(splits, facts, options, needs_labels=split is None):
            check_scaling(options.grey_scaling, facts.grey_scaling, facts.rescaled, "this dataset")
            _check_patients_apart(splits)
            rows = DatasetDict(splits)
        else:
            layout = MemoryLayout(splits, options, classes, facts)
            layout.whole, layout.labelled = split is None, labelled
            rows = build(layout)
    facts = describe(rows)  # Rows that were passed through or cached have not been held to the task yet.
    masks, labels = (bool(names) or not labelled for names in (facts.mask_classes, facts.label_classes))
    check_task(options, masks, labels, facts.volumes, source)
    return rows


def task_of(data: Data | DatasetFacts, **given: Any) -> Task:
    """The task that follows from the data: masks win over labels. No pixels are read."""
    if isinstance(data, DatasetFacts):
        masks, labels, findings = bool(data.mask_classes), bool(data.label_classes), data.multi_label
    else:
        layout: Layout
        options = settings_from(LoadOptions, given)
        if isinstance(data, str | os.PathLike):
            layout = open_layout(os.fspath(data), options)
        elif (facts := _shared_facts(splits := _splits(data, None))) and _is_unchanged(splits, facts, options):
            return task_of(facts)
        else:
            layout = MemoryLayout(splits, options, facts=facts)
        if layout.lists_masks:
            return SEGMENTATION
        cases = layout.cases(problems := Problems())
        masks = options.reads_masks and any(case.read_mask for case in cases)
        labels, findings = any(case.label for case in cases), layout.multi_label
        if not masks:  # They may only be misplaced.
            problems.stop()
    if not (masks or labels or findings):
        raise InputError(
            "The data has neither masks nor labels, so there is nothing to learn. A table gives them in "
            "`mask_file_name` or `label`, or in the column that --columns label=NAME names."
        )
    return SEGMENTATION if masks else CLASSIFICATION.with_findings(findings)


def _splits(data: Any, split: str | None) -> dict[str, Dataset]:
    """The datasets by our names of splits, or under "" if the rows are yet to be divided."""
    if isinstance(data, pd.DataFrame):
        data = with_plan(data) if is_worklist(data) else data
        data = Dataset.from_pandas(data.astype("string"), preserve_index=False)
    if not isinstance(data, Mapping):
        own = str(data.split) if stored_facts(data) and "split" not in data.column_names else None
        data = {split or (own if own in SPLITS else ""): data}
    splits: dict[str, Dataset] = {}
    for name, rows in data.items():
        if not isinstance(rows, Dataset):
            raise InputError(
                f"The data is a path, a Dataset or a DatasetDict, but not a {type(rows).__name__}. "
                "`datasets.Dataset.from_list` makes a Dataset of rows with `image` and `mask` or `label`."
            )
        if rows.format["type"] == "custom":
            raise InputError(f"{SOURCE} has a transform, which would be left out. Use `map`, or `with_format(None)`.")
        ours = name and (SPLIT_NAMES | {"eval": "validation"}).get(str(name).lower())
        if ours is None or ours in splits:
            raise InputError(f"{SOURCE} has the split {name!r}. Name its splits {', '.join(SPLITS)}, each once.")
        if len(rows):
            splits[ours] = rows.with_format(None) if rows.format["type"] or rows._format_columns else rows
    if not splits:
        raise InputError(f"{SOURCE} has no rows.")
    return {name: splits[name] for name in ("", *SPLITS) if name in splits}


def _shared_facts(splits: Mapping[str, Dataset]) -> DatasetFacts | None:
    """The facts of the rows that the splits were made from, if any came from us."""
    found = [facts for rows in splits.values() if (facts := stored_facts(rows))]
    for name in ("mask_classes", "grey_scaling", "volumes", "multi_label"):
        if len(values := {str(getattr(facts, name)) for facts in found}) > 1:
            raise InputError(f"{SOURCE}'s splits differ in {name}: {' and '.join(sorted(values))}. Load them together.")
    return found[0] if found else None


def _still_to_apply(options: LoadOptions, facts: DatasetFacts) -> LoadOptions:
    """A recipe may repeat the options with which the rows were loaded."""
    named = options.mask_values and MaskCoding.parse(options.mask_values).class_names == facts.mask_classes
    chosen = label_name(options.positive_label) == label_name(facts.positive_label)
    return replace(
        options,
        mask_values=None if named else options.mask_values,
        positive_label=None if chosen else options.positive_label,
    )


def _is_unchanged(
    splits: Mapping[str, Dataset], facts: DatasetFacts, options: LoadOptions, needs_labels: bool = True
) -> bool:
    if "" in splits or options.mask_values or options.columns or options.positive_label or options.prompts:
        return False
    if options.ids_within not in (None, WHOLE_TABLE):
        return False
    if options.validation_share and "validation" not in splits:
        return False
    first = next(iter(splits.values())).features
    needed = {*ROW_COLUMNS, *SLICE_COLUMNS} if facts.volumes else set(ROW_COLUMNS)
    if not needs_labels:
        needed -= {"mask", "label"}
    if needed - first.keys():
        return False
    if "label" in first and first["label"] != label_feature(facts.label_classes, facts.multi_label):
        return False
    alike = all(rows.features == first and stored_facts(rows) == facts for rows in splits.values())
    return alike and first["image"].decode and not first["image"].mode and all(map(holds_our_pixels, splits.values()))


def _check_patients_apart(splits: Mapping[str, Dataset]) -> None:
    seen: dict[str, str] = {}
    for name, rows in splits.items() if len(splits) > 1 else ():
        for patient in rows.select_columns("patient_id").with_format("arrow")[:]["patient_id"].unique().to_pylist():
            if seen.setdefault(patient, name) != name:
                raise InputError(
                    f"{SOURCE}: patient {patient} is in {seen[patient]} and in {name}. Divide the rows by patient_id, "
                    "or ask for a validation split with validation_share."
                )
