"""Any model as a `FairModel`, any dataset as our rows, and the two in agreement."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from datasets import ClassLabel, Dataset, Value

from fairdomain_hf import data as loading
from fairdomain_hf.data.facts import stored_facts
from fairdomain_hf.data.laterality import names_a_side, swapped_by_mirroring
from fairdomain_hf.data.selecting import groups_by_file, is_labelled, metadata, refuse_absent_attributes
from fairdomain_hf.errors import InputError
from fairdomain_hf.images import IGNORE
from fairdomain_hf.images.input_rule import FORMAT_2_SCALING
from fairdomain_hf.inference.labels import LABELS, other_masks
from fairdomain_hf.inference.predictor import Predictor
from fairdomain_hf.models import FairModel, FairProcessor, present, task_of
from fairdomain_hf.models.foreign.stock import StockModel
from fairdomain_hf.models.parts.class_layers import unnamed
from fairdomain_hf.models.processing.processor import RARE_GROUPS
from fairdomain_hf.models.processing.templates import default_template
from fairdomain_hf.scoring.disclosure import nameable_groups
from fairdomain_hf.settings import settings_from
from fairdomain_hf.tables.groups import Bins, columns_of, is_signed
from fairdomain_hf.tables.patients import patient_key
from fairdomain_hf.trainers.engine.batches import Pool
from fairdomain_hf.trainers.engine.environments import DOMAINS, MAX_ENVIRONMENTS, STYLES, Environments
from fairdomain_hf.trainers.engine.patches import pool_of

LABEL_COLUMNS = ("mask", "label")
MIRRORED_MASKS = 200


def own_settings(settings_class: Any, given: Any) -> Any:
    """A copy, since a trainer fills in what was left as None."""
    if given is None or isinstance(given, Mapping):
        return settings_from(settings_class, given or {})
    if not isinstance(given, settings_class):
        raise InputError(f"This takes {settings_class.__name__} or a dict of them, not {type(given).__name__}.")
    return replace(given)


def rows_for(model: FairModel, processor: FairProcessor, data: Any, split: str, own_names: bool = False) -> Dataset:
    """A dataset as our rows, in order. Whole numbers in a plain one are the model's classes, unless `own_names`."""
    if not isinstance(data, Dataset):
        raise InputError(f"A trainer takes a datasets.Dataset with an `image` column, not a {type(data).__name__}.")
    classes = None if own_names else Predictor(model, processor).numbered_classes
    options = {"classes": classes, "grey_scaling": processor.grey_scaling}
    return loading.as_rows(data, task=model.task.name, split=split, **options)[split]


def without_labels(rows: Dataset, but: str | None = None) -> Dataset:
    unwanted = [name for name in LABEL_COLUMNS if name != but and name in rows.column_names]
    return rows.remove_columns(unwanted) if unwanted else rows


def check_source(source: Dataset, label: str, attributes: list[str]) -> None:
    if label not in source.column_names or not is_labelled(source, label).all():
        raise InputError(f"Every row of the train_dataset needs a {label}. Give the others as the target_dataset.")
    refuse_absent_attributes(attributes, loading.describe(source).attributes, "The train_dataset")


def refuse_shared_patients(source: Dataset, validation: Dataset) -> None:
    if all(loading.describe(rows).has_patient_ids for rows in (source, validation)):
        trained, scored = (set(map(patient_key, metadata(rows)["patient_id"])) for rows in (source, validation))
        if shared := trained & scored:
            raise InputError(
                f"{len(shared)} patients are in the train_dataset and in the eval_dataset, which would choose the "
                "checkpoint that knows them by heart. Divide the rows by patient_id."
            )


def labelled_pool(rows: Dataset, model: FairModel, processor: FairProcessor) -> Pool:
    """Every row must have a label. Labels are matched to the model's classes by name."""
    rows = without_labels(rows, but=model.task.label_column)
    return pool_of(rows, processor, LABELS[model.task].targets(rows, model.config.class_names))


def refuse_further_classes(source: Pool, classes: list[str]) -> None:
    found = loading.describe(source.rows).mask_classes
    if source.has_masks and len(found) > len(classes) and highest_class(source) >= len(classes):
        raise other_masks(found, classes)


def highest_class(pool: Pool) -> int:
    return max(int(mask.max(initial=0, where=mask != IGNORE)) for mask in pool.masks())


def trainable(model: Any, processor: Any, data: Dataset) -> tuple[FairModel, FairProcessor, Dataset]:
    """Any model as a `FairModel`, and its source rows.

    A model whose classes have no names takes the data's, and so does a stock one that is given by its name.
    """
    is_given_by_name = isinstance(model, str | PathLike)
    model, processor = present(model, processor, training=True, task=task_of(model) or loading.task_of(data))
    if (facts := stored_facts(data)) and facts.rescaled:
        processor = processor.settled_by(facts.grey_scaling)
        # Format 2 saved its default also for a model that was never trained here.
        is_open = processor.grey_scaling == FORMAT_2_SCALING and not model.config.training_images
        processor = processor.replace(grey_scaling=facts.grey_scaling) if is_open else processor
    model, rows = _with_classes_of(data, model, processor, is_given_by_name)
    if positive := loading.describe(rows).positive_label:
        model.config.positive_label = model.task.positive_among(model.config.class_names, positive)
    return model, processor, rows


def _with_classes_of(
    data: Dataset, model: FairModel, processor: FairProcessor, is_given_by_name: bool
) -> tuple[FairModel, Dataset]:
    own, takes_new_head = model.config.class_names, is_given_by_name and isinstance(model, StockModel)
    if not (takes_new_head or unnamed(own)):
        return model, rows_for(model, processor, data, "train")
    label = data.features.get(model.task.label_column)
    own_names = isinstance(label, Value) and "string" in label.dtype
    if takes_new_head and model.card_source is None:  # A bare 0 and 1 are not two of another's 1,000 classes.
        with suppress(InputError):  # Such as masks with 255, which only a list of classes explains.
            own_names |= len(_classes_of(rows_for(model, processor, data, "train", True), model)) != len(own)
    rows = rows_for(model, processor, data, "train", own_names)
    if unnamed(own) and isinstance(label, ClassLabel):  # The rows may have moved the positive class to the end.
        model = model.with_classes(label.names)
    task = model.task.with_findings(True) if loading.describe(rows).multi_label else model.task
    return model.with_classes(_classes_of(rows, model), task), rows


def _classes_of(rows: Dataset, model: FairModel) -> list[str]:
    own, found = model.config.class_names, model.task.classes_in(facts := loading.describe(rows))
    are_bare_numbers = model.task.logit_axes and not facts.classes_declared and len(found) == len(own)
    return own if not found or (are_bare_numbers and not unnamed(own)) else found


def groups_to_read(seen: pd.DataFrame, attribute: str, bins: Bins, pool_rare: bool = True) -> list[str]:
    """An attribute's groups among the rows that a method sees. A model is shared, so small ones get no name in it."""
    groups = groups_by_file(seen, attribute, bins).reset_index(drop=True)
    if not (found := sorted(set(groups.dropna()))):
        raise InputError(f"No training row has a known {attribute}. Fill the column, or leave the attribute out.")
    named = nameable_groups(groups, seen.get("patient_id")) if pool_rare else found
    return named if len(named) == len(found) else [*named, RARE_GROUPS]


def with_parts(
    model: FairModel,
    wishes: Mapping[str, Any],
    fia: Sequence[str],
    dafn: Sequence[str],
    groups_of: Callable[[str], list[str]],
) -> FairModel:
    """The model with the heads that a method `wishes` for in its `model_defaults`, and with FIA and DAFN.

    It keeps the parts that it has already.
    """
    if "head_count" in wishes and wishes["head_count"] != getattr(model.config, "head_count", 1):
        model = model.with_heads(wishes["head_count"])
    for name, value in wishes.items():
        if getattr(model.config, name, None) != value:
            raise InputError(f"This method needs a model with {name} = {value}, which {model.display_name} is not.")
    for part, wanted in (("fia", fia), ("dafn", dafn)):
        has = list(getattr(model.config, f"{part}_groups"))
        if wanted and has and sorted(wanted) != has:
            names = ",".join(has)
            raise InputError(f"The model already reads {names} through {part.upper()}. Say --{part} {names}.")
        if wanted and not has:
            known = model.config.attribute_groups
            model = getattr(model, f"with_{part}")({name: known.get(name) or groups_of(name) for name in wanted})
    return model


def reason_not_to_mirror(source: Pool, target: Pool | None, classes: list[str]) -> str | None:
    if names_a_side(classes):
        return "a class names a side"
    if names_a_side([*source.prompts, *(target.prompts if target else ())]):
        return "a prompt names a side"
    if not source.has_masks:
        return None
    chosen = np.random.default_rng(0).permutation(len(source))[:MIRRORED_MASKS]
    return swapped_by_mirroring(source.sideways_masks(np.sort(chosen)), classes)


def processor_for(model: FairModel, processor: FairProcessor, seen: pd.DataFrame, bins: Bins) -> FairProcessor:
    """A copy that gives the model its groups, and a prompt for rows without text."""
    groups = model.config.attribute_groups
    new = [
        column
        for column in columns_of(groups)
        if column in seen and column not in columns_of(processor.attribute_groups)
    ]
    signed = [*processor.signed, *(column for column in new if is_signed(column, seen[column].unique(), bins))]
    template = processor.prompt_template or (default_template(model.config.class_names) if model.prompted else None)
    return processor.replace(attribute_groups=groups, bins=bins, signed=signed, prompt_template=template)


def environments_for(rule: str | None, fewest: int, source: Dataset, bins: Bins) -> Environments | None:
    """By default the source's domains, or looks of it if it has only one. None for a method that needs none."""
    if not fewest:
        return None
    frame, facts = metadata(source).set_index("file_name", drop=False), loading.describe(source)
    rule = rule or (DOMAINS if frame["domain"].nunique() > 1 else STYLES)
    if "label" in frame and not facts.multi_label and frame["label"].notna().all():
        frame["label"] = [facts.label_classes[label] for label in frame["label"]]
    else:
        frame = frame.drop(columns="label", errors="ignore")
    environments = Environments.build(rule, frame, bins)
    if not fewest <= len(environments) <= MAX_ENVIRONMENTS:
        raise InputError(
            f"This method needs {fewest} to {MAX_ENVIRONMENTS} environments, and --environments {rule} gives "
            f"{len(environments)}. Try --environments {STYLES}, or --bins for a number."
        )
    return environments
