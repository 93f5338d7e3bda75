"""Which rows a run may learn from and which it is audited on. What a method may not see is removed here."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from datasets import Dataset, DatasetDict

from fairdomain_hf.data import DatasetFacts, describe
from fairdomain_hf.data.selecting import (
    groups_by_file,
    is_labelled,
    metadata,
    refuse_absent_attributes,
    sources_and_targets,
)
from fairdomain_hf.errors import InputError
from fairdomain_hf.models import SEGMENTATION
from fairdomain_hf.scoring.cases import check_attributes
from fairdomain_hf.scoring.settings import Settings as AuditSettings
from fairdomain_hf.tables.groups import Bins, parse_names
from fairdomain_hf.trainers.runs.recipe import Recipe

LABEL_COLUMNS = ("mask", "label")


@dataclass
class Roles:
    """`target` is None unless the method adapts, and never has labels. `validation` holds source domains only."""

    facts: DatasetFacts
    sources: list[str]
    targets: list[str]
    source: Dataset
    target: Dataset | None
    validation: Dataset | None
    audited: Dataset
    unlabelled_in_audit: int

    def groups(self, attribute: str, bins: Bins) -> list[str]:
        """An attribute's groups, among the rows that the method sees."""
        seen = pd.concat([metadata(rows) for rows in (self.source, self.target) if rows is not None])
        if not (groups := sorted(set(groups_by_file(seen, attribute, bins).dropna()))):
            raise InputError(f"No training row has a known {attribute}. Fill the column, or leave the attribute out.")
        return groups


def assign_roles(data: DatasetDict, recipe: Recipe, task: str, adapts: bool, bins: Bins) -> Roles:
    facts = describe(data)
    frames = {split: metadata(rows) for split, rows in data.items()}
    sources, targets = _choose_domains(recipe, facts, sorted({name for f in frames.values() for name in f["domain"]}))
    for attribute in parse_names(recipe.attributes) + recipe.attributes_in_use:
        refuse_absent_attributes([attribute], facts.attributes, recipe.data)
        for frame in frames.values():
            groups_by_file(frame, attribute, bins)
    label = "mask" if task == SEGMENTATION else "label"

    def rows_in(split: str, domains: list[str]) -> np.ndarray:
        return np.flatnonzero(frames[split]["domain"].isin(domains)) if split in data else np.array([], dtype=int)

    def labelled(split: str, domains: list[str]) -> Dataset | None:
        rows = rows_in(split, domains)
        if len(rows):
            rows = rows[is_labelled(data[split], label)[rows]]
        return data[split].select(rows).remove_columns(list({*LABEL_COLUMNS} - {label})) if len(rows) else None

    source = labelled("train", sources)
    if source is None:
        raise InputError(
            f"{recipe.data} has no training row with a {label} in {', '.join(sources)}, and this model does {task}. "
            "Check --source and --model."
        )
    if len(source) < len(rows := rows_in("train", sources)):
        bare = sorted(set(frames["train"]["file_name"].iloc[rows]) - set(source["file_name"]))
        raise InputError(
            f"{len(rows) - len(source)} source training images have no {label}, such as {', '.join(bare[:3])}. "
            "Give them one, remove them, or put them in a domain of their own and name it with --target."
        )
    target = None
    if adapts:
        if not len(rows := rows_in("train", targets)):
            cure = f"{targets[0]} has no training images." if targets else "Name one with --target."
            raise InputError(f"--method {recipe.method} adapts to a target domain. {cure}")
        target = data["train"].select(rows).remove_columns(list(LABEL_COLUMNS))
    every_domain = sorted(set(frames[recipe.audit_split]["domain"])) if recipe.audit_split in data else []
    audited = labelled(recipe.audit_split, every_domain)
    if audited is None:
        raise InputError(f"{recipe.data} has no {recipe.audit_split} row with a {label}, so there is nothing to audit.")
    check_attributes(
        metadata(audited), AuditSettings(parse_names(recipe.attributes), {name: list(bins[name]) for name in bins})
    )
    unlabelled = len(data[recipe.audit_split]) - len(audited)
    return Roles(facts, sources, targets, source, target, labelled("validation", sources), audited, unlabelled)


def _choose_domains(recipe: Recipe, facts: DatasetFacts, domains: list[str]) -> tuple[list[str], list[str]]:
    sources, targets = sources_and_targets(recipe.source, recipe.target, domains, facts.default_target, recipe.data)
    if targets and not sources:
        raise InputError(f"The target cannot also be a source. {recipe.data} has the domains: {', '.join(domains)}.")
    return sources or domains, targets
