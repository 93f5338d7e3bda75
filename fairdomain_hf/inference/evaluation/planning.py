"""The cases and classes that the settings of `fairdomain evaluate` choose."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from datasets import Dataset, DatasetDict, concatenate_datasets

from fairdomain_hf.data import describe
from fairdomain_hf.data.case_rows import Cases
from fairdomain_hf.data.selecting import refuse_absent_attributes, sources_and_targets
from fairdomain_hf.errors import InputError
from fairdomain_hf.inference.class_map import ClassMap
from fairdomain_hf.inference.evaluation.audit_plan import AuditPlan
from fairdomain_hf.inference.labels import LABELS
from fairdomain_hf.inference.model_inputs import checked_prompt_column
from fairdomain_hf.inference.settings import EVERY_SPLIT, EvaluationSettings
from fairdomain_hf.scoring.cases.table import check_attributes
from fairdomain_hf.scoring.disclosure import count_text
from fairdomain_hf.scoring.settings import AuditSettings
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
    if has_labels:
        classes = LABELS[TASKS[task]].between(facts, model_classes, settings.label_map)
    else:
        classes = ClassMap.by_name(model_classes, model_classes, model_classes)
    options = settings.audit_keywords() | {"skip_missing": settings.skip_missing}
    plan = AuditPlan(cases, facts, classes, split, attributes, bins, sources, targets, options)

    kept, notes = plan.unseen_by(run, data, domains, settings.same_patients, by_split=settings.fits_threshold)
    if not kept.any():
        raise InputError(
            f"{where} has no case under --split {split} that can test this run. {' '.join(notes)} "
            "To score its training images on purpose, use --split train."
        )
    plan = plan.keeping(kept, notes).scorable(label)
    named = plan.cases.frame.set_index("file_name", drop=False)
    named.attrs["path"] = where
    check_attributes(named, AuditSettings(attributes=attributes, bins=bins))
    if settings.prompt_column:
        checked_prompt_column(named, settings.prompt_column, where)
    return replace(plan, notes=[*plan.notes, *_notes(settings, plan, TASKS[task], data)])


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


def _notes(settings: EvaluationSettings, plan: AuditPlan, task: Task, data: DatasetDict) -> list[str]:
    notes = []
    if plan.facts.split_origin == "drawn" and plan.split == "test":
        notes.append(
            f"The data names no splits, so only a drawn test split is scored ({count_text(len(plan.cases))} of "
            f"{sum(len(Cases(rows)) for rows in data.values())} cases). If the model never trained on this data, use "
            "--split all."
        )
    if not plan.cases.have(task.label_column).any():
        cure = f"If a column holds them, name it with --columns {task.table_column}=NAME."
        notes.append(f"No case has a {task.label_column}. {cure}")
    if settings.label_map:
        pairs = ", ".join(f"{ours}={theirs}" for ours, theirs in settings.label_map.items())
        notes.append(f"The data's classes are mapped to the model's as {pairs}. Nothing was fine-tuned.")
    unscored = np.flatnonzero(plan.classes.of_data == len(plan.classes.names))
    if lacking := [plan.facts.label_classes[index] for index in unscored]:
        notes.append(f"The model does not predict {', '.join(lacking)}, so those findings are not scored.")
    if settings.prompt_column:
        notes.append(f"The prompts are those of the column {settings.prompt_column}.")
    return notes
