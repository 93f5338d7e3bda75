"""Which rows a run may learn from and which it is audited on. What a method may not see is removed here."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from datasets import Dataset, DatasetDict, concatenate_datasets

from fairdomain_hf.data import DatasetFacts, describe
from fairdomain_hf.data.selecting import (
    groups_by_file,
    is_labelled,
    metadata,
    refuse_absent_attributes,
    sources_and_targets,
)
from fairdomain_hf.errors import InputError
from fairdomain_hf.models import Task
from fairdomain_hf.scoring.cases.table import check_attributes
from fairdomain_hf.scoring.settings import AuditSettings
from fairdomain_hf.trainers.engine.base import FairTrainer
from fairdomain_hf.trainers.engine.inputs import without_labels
from fairdomain_hf.trainers.runs.recipe import Recipe


@dataclass
class Roles:
    """`target` is None unless the method adapts, and never has labels. `validation` holds source domains only.

    `audited` has every row of the audit's split, labelled or not, and those of an unlabelled target with none there.
    """

    facts: DatasetFacts
    sources: list[str]
    targets: list[str]
    source: Dataset
    target: Dataset | None
    validation: Dataset | None
    audited: Dataset

    def seen(self) -> pd.DataFrame:
        """The rows that the method sees, without their pictures."""
        return pd.concat([metadata(rows) for rows in (self.source, self.target) if rows is not None], ignore_index=True)


def assign_roles(data: DatasetDict, recipe: Recipe, task: Task, method: type[FairTrainer]) -> Roles:
    facts, label, where, bins = describe(data), task.label_column, recipe.data_name, recipe.cuts()
    frames = {split: metadata(rows) for split, rows in data.items()}
    sources, targets = _choose_domains(recipe, facts, sorted({name for f in frames.values() for name in f["domain"]}))
    for attribute in [*(recipe.attributes or ()), *recipe.attributes_in_use]:
        refuse_absent_attributes([attribute], facts.attributes, where)
        for frame in frames.values():
            groups_by_file(frame, attribute, bins)

    def rows_in(split: str, domains: list[str]) -> np.ndarray:
        return np.flatnonzero(frames[split]["domain"].isin(domains)) if split in data else np.array([], dtype=int)

    def labelled(split: str, domains: list[str]) -> Dataset | None:
        rows = rows_in(split, domains)
        if len(rows):
            rows = rows[is_labelled(data[split], label)[rows]]
        return without_labels(data[split].select(rows), but=label) if len(rows) else None

    source = labelled("train", sources)
    if source is None:
        raise InputError(
            f"{where} has no training row with a {label} in {', '.join(sources)}, and this model does {task}. "
            "Check --source and --model."
        )
    if len(source) < len(rows := rows_in("train", sources)):
        bare = sorted(set(frames["train"]["file_name"].iloc[rows]) - set(source["file_name"]))
        raise InputError(
            f"{len(rows) - len(source)} source training images have no {label}, such as {', '.join(bare[:3])}. "
            "Give them one, remove them, or put them in a domain of their own and name it with --target."
        )
    target = None
    if method.adapts and (targets or method.needs_target):
        if not len(rows := rows_in("train", targets)):
            cure = f"{targets[0]} has no training images." if targets else "Name one with --target."
            raise InputError(f"--method {recipe.method} adapts to a target domain. {cure}")
        target = without_labels(data["train"].select(rows))
    every_domain = sorted(set(frames[recipe.audit_split]["domain"])) if recipe.audit_split in data else []
    if (scored := labelled(recipe.audit_split, every_domain)) is None:
        raise InputError(f"{where} has no {recipe.audit_split} row with a {label}, so there is nothing to audit.")
    check_attributes(metadata(scored), AuditSettings(attributes=recipe.attributes or [], bins=bins))
    absent = [name for name in targets if name not in every_domain]
    others = [
        data[split].select(rows)
        for split in data
        if len(rows := rows_in(split, absent)) and not is_labelled(data[split], label)[rows].any()
    ]
    audited = concatenate_datasets([data[recipe.audit_split], *others]) if others else data[recipe.audit_split]
    return Roles(facts, sources, targets, source, target, labelled("validation", sources), audited)


def _choose_domains(recipe: Recipe, facts: DatasetFacts, domains: list[str]) -> tuple[list[str], list[str]]:
    where = recipe.data_name
    sources, targets = sources_and_targets(recipe.source, recipe.target, domains, facts.default_target, where)
    if targets and not sources:
        raise InputError(f"The target cannot also be a source. {where} has the domains: {', '.join(domains)}.")
    return sources or domains, targets
