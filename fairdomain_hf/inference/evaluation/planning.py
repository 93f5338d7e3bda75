"""The cases and classes that the settings of `fairdomain evaluate` choose."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from datasets import Dataset, DatasetDict, concatenate_datasets

from fairdomain_hf.data import DatasetFacts, describe
from fairdomain_hf.data.case_rows import Cases
from fairdomain_hf.data.selecting import refuse_absent_attributes, sources_and_targets
from fairdomain_hf.errors import InputError
from fairdomain_hf.inference.class_map import ClassMap
from fairdomain_hf.inference.evaluation.audit_plan import AuditPlan
from fairdomain_hf.inference.model_inputs import checked_prompt_column
from fairdomain_hf.inference.seen import unseen_cases
from fairdomain_hf.inference.settings import EVERY_SPLIT, EvaluationSettings
from fairdomain_hf.scoring.cases.table import check_attributes
from fairdomain_hf.scoring.disclosure import count_text
from fairdomain_hf.scoring.settings import Settings as AuditSettings
from fairdomain_hf.tables.domains import named_domains
from fairdomain_hf.tasks import TASKS, Task


def plan_evaluation(
    settings: EvaluationSettings,
    data: DatasetDict,
    task: str,
    model_classes: Sequence[str],
    where: str = "The data",
    run: Path | None = None,
) -> AuditPlan:
    """Refuse all that can be refused without the model's weights.

    `where` names the data in messages. What the model's `run` learned from is left out.
    """
    facts, label = describe(data), TASKS[task].label_column
    has_labels = any(Cases(rows).have(label).any() for rows in data.values())
    is_plan = "test" not in data and any("label_chance" in rows.column_names for rows in data.values())
    whole = is_plan or (not has_labels and facts.split_origin == "drawn")  # such rows were never meant to be divided
    split = EVERY_SPLIT if whole and settings.split == "test" else settings.split
    cases = Cases(_rows(data, split, where, with_validation=settings.fits_threshold))
    every_domain = sorted(set(cases.frame["domain"]))
    domains = named_domains("--domains", settings.domains, every_domain, f"{where}, under --split {split},")
    domains = domains or every_domain
    sources, targets = sources_and_targets(
        settings.source, settings.target, domains, facts.default_target, "What is scored"
    )
    attributes, bins = settings.attributes or [], settings.bins or {}
    refuse_absent_attributes(attributes, facts.attributes, where)
    classes = _classes(facts if has_labels else None, TASKS[task], model_classes, settings)
    options = settings.audit_keywords() | {"skip_missing": settings.skip_missing}
    plan = AuditPlan(cases, facts, classes, split, attributes, bins, sources, targets, options)

    kept, notes = _testing(plan, domains, data, run, settings)
    if not kept.any():
        raise InputError(
            f"{where} has no case under --split {split} that can test this run. {' '.join(notes)} "
            "To score its training images on purpose, use --split train."
        )
    plan = plan.keeping(kept, notes).scorable(label)
    named = plan.cases.frame.set_index("file_name", drop=False)
    named.attrs["path"] = where
    check_attributes(named, AuditSettings(attributes, bins))
    if settings.prompt_column:
        checked_prompt_column(named, settings.prompt_column, where)
    return replace(plan, notes=[*plan.notes, *_notes(settings, plan, TASKS[task], data)])


def _testing(
    plan: AuditPlan, domains: list[str], data: DatasetDict, run: Path | None, settings: EvaluationSettings
) -> tuple[np.ndarray, list[str]]:
    """The cases of these domains that the run did not learn from, and notes on those that it did."""
    frame, notes = plan.cases.frame, []
    chosen, unseen = frame["domain"].isin(domains).to_numpy(), np.zeros(len(frame), bool)
    related = frame["patient_id"].isin(frame["patient_id"][chosen])  # their other images may be ones that the run saw
    roles = frame["split"] if settings.fits_threshold else pd.Series(plan.split, frame.index)
    for role in roles[related].unique():
        part = (related & (roles == role)).to_numpy()
        unseen[part], found = unseen_cases(run, plan.cases.select(part), data, role, settings.same_patients)
        notes += found
    return chosen & unseen, list(dict.fromkeys(notes))


def _rows(data: DatasetDict, split: str, where: str, with_validation: bool) -> Dataset:
    """With the validation rows if a threshold is to be fitted on them. The column `split` then tells them apart."""
    if split not in (*data, EVERY_SPLIT):
        raise InputError(f"{where} has no {split} split. Choose --split {' or '.join([*data, EVERY_SPLIT])}.")
    names = list(data) if split == EVERY_SPLIT else [split]
    if not with_validation:
        return concatenate_datasets([data[name] for name in names])
    if "validation" not in data or names == ["validation"]:
        raise InputError(
            f"That --threshold is fitted on a validation split, and {where} has none apart from the cases to score. "
            "Give it one with --validation-share, or name the threshold as a number."
        )
    roles = dict.fromkeys(names, "test") | {"validation": "validation"}
    return concatenate_datasets([data[name].add_column("split", [roles[name]] * len(data[name])) for name in roles])


def _classes(facts: DatasetFacts | None, task: Task, model: Sequence[str], settings: EvaluationSettings) -> ClassMap:
    """Data without labels has no `facts` that matter, and takes the model's classes."""
    if facts is None:
        return ClassMap.by_name(model, model, model)
    if not task.exclusive:
        return ClassMap.of_findings(facts.label_classes, model, settings.label_map)
    if facts.multi_label and not task.has_masks:
        raise InputError(
            "The data has several findings for an image, but this model chooses one class. Give the table a column "
            "label with one class in each row."
        )
    names = facts.mask_classes if task.has_masks else facts.label_classes
    return ClassMap.between(names, model, task.has_masks, settings.label_map, facts.positive_label)


def _notes(settings: EvaluationSettings, plan: AuditPlan, task: Task, data: DatasetDict) -> list[str]:
    notes = []
    if plan.facts.split_origin == "drawn" and plan.split == "test":
        notes.append(
            f"The data names no splits, so only a drawn test split is scored ({count_text(len(plan.cases))} of "
            f"{sum(len(Cases(rows)) for rows in data.values())} cases). If the model never trained on this data, use "
            "--split all."
        )
    if not plan.cases.have(task.label_column).any():
        column = "mask_file_name" if task.has_masks else "label"
        notes.append(
            f"No case has a {task.label_column}. If a column holds them, name it with --columns {column}=NAME."
        )
    if settings.label_map:
        pairs = ", ".join(f"{ours}={theirs}" for ours, theirs in settings.label_map.items())
        notes.append(f"The data's classes are mapped to the model's as {pairs}. Nothing was fine-tuned.")
    if not task.exclusive and (
        lacking := [name for name in plan.facts.label_classes if name not in plan.classes.names]
    ):
        notes.append(f"The model does not predict {', '.join(lacking)}, so those findings are not scored.")
    if settings.prompt_column:
        notes.append(f"The prompts are those of the column {settings.prompt_column}.")
    return notes
