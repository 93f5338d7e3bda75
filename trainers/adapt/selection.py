"""The cases that `adapt` may use. Of the target, those are only its training rows."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from datasets import DatasetDict, concatenate_datasets

from fairdomain_hf.data import DatasetFacts, describe
from fairdomain_hf.data.case_rows import Cases
from fairdomain_hf.data.selecting import refuse_absent_attributes, sources_and_targets
from fairdomain_hf.errors import InputError
from fairdomain_hf.files import read_yaml
from fairdomain_hf.inference.seen import unseen_cases
from fairdomain_hf.scoring.cases.label_chances import CHANCE, CHOSEN
from fairdomain_hf.scoring.cases.table import check_attributes
from fairdomain_hf.tables.cells import plain_text
from fairdomain_hf.trainers.adapt.protected_groups import attributes_in, small_group_notes
from fairdomain_hf.trainers.adapt.settings import AdaptSettings
from fairdomain_hf.trainers.runs.folder import RECIPE_FILE


@dataclass(frozen=True)
class AdaptationData:
    """The target's cases, and those on which to measure what the old scanner loses.

    Attributes:
        unlabelled: the cases of the patients who have no label at all, so that no held-out patient is among them.
        undrawn: the other cases that a plan drew the labelled ones from, for which those stand.
        old: labelled source cases that the model did not train on.
    """

    facts: DatasetFacts
    domains: list[str]
    attributes: list[str]
    labelled: Cases | None
    unlabelled: Cases | None
    undrawn: Cases | None
    old: Cases | None
    notes: list[str]

    @property
    def n_patients(self) -> int:
        return self.labelled.frame["patient_id"].nunique() if self.labelled else 0


def select_data(data: DatasetDict, settings: AdaptSettings, label: str, run: Path | None, where: str) -> AdaptationData:
    """`label` is the task's column, and `run` the one that trained the model."""
    facts = describe(data)
    refuse_absent_attributes(settings.attributes or [], facts.attributes, where)
    cases = Cases(concatenate_datasets(list(data.values())))
    # Splits that we drew ourselves set nothing aside for the user.
    names = [name if facts.split_origin != "drawn" else "train" for name in data]
    split = np.repeat(names, [len(Cases(rows)) for rows in data.values()])
    frame, has_label = cases.frame, cases.have(label)
    sources, targets = _domains(settings, sorted(set(frame["domain"])), facts.default_target, where)
    usable = frame["domain"].isin(targets).to_numpy() & (split == "train")
    if not usable.any():
        raise InputError(f"{where} has no row of {', '.join(targets)} whose split is train. Only those are used.")
    chosen = usable & has_label
    if settings.labels is not None:
        chosen &= frame["patient_id"].isin(_drawn(frame["patient_id"][chosen], settings))
    others = usable & ~frame["patient_id"].isin(frame["patient_id"][chosen]).to_numpy()
    undrawn = usable & ~chosen & (frame[CHANCE].map(plain_text) != "" if CHANCE in frame else False)

    notes = ["The images are simulated."] if facts.simulated else []
    if CHOSEN in frame and (skipped := (frame[CHOSEN].map(plain_text) == "true") & usable & ~has_label).any():
        notes.append(f"The plan chose {skipped.sum()} cases that have no label. If they are the hard ones, add them.")
    attributes, bins = settings.attributes, settings.bins or {}
    if attributes is None:
        attributes, unprotected = attributes_in(frame[usable], [*facts.attributes, "domain"], bins)
        notes += unprotected
    check_attributes(_named(frame[chosen | undrawn], where), replace(settings, attributes=attributes).for_scoring())
    if chosen.any():
        notes += small_group_notes(frame[usable], chosen[usable], attributes, bins)
    if not settings.source:  # a third site is not the old scanner
        sources = sorted(set(sources) & set(_trained_on(run))) or sources
    old = frame["domain"].isin(sources).to_numpy() & has_label
    old &= ~frame["patient_id"].isin(frame["patient_id"][chosen | others]).to_numpy()
    held_back = next((old & (split == name) for name in ("validation", "test") if (old & (split == name)).any()), old)
    old_cases = _some(cases, held_back)
    if old_cases:
        old_cases = _some(old_cases, unseen_cases(run, old_cases, data, "validation", same_patients=True)[0])
    if old.any() and not old_cases:
        notes.append("The model trained on every labelled source patient, so what the old scanner loses is unknown.")
    labelled, unlabelled = _some(cases, chosen), _some(cases, others)
    return AdaptationData(facts, targets, attributes, labelled, unlabelled, _some(cases, undrawn), old_cases, notes)


def _named(frame: pd.DataFrame, where: str) -> pd.DataFrame:
    """So that a message names the data and the image."""
    named = frame.set_index("file_name", drop=False)
    named.attrs["path"] = where
    return named


def _trained_on(run: Path | None) -> list[str]:
    if run is None or not (run / RECIPE_FILE).exists():
        return []
    source = read_yaml(run / RECIPE_FILE).get("source") or []
    return source.split(",") if isinstance(source, str) else source


def _domains(settings: AdaptSettings, domains: list[str], usual: str | None, where: str) -> tuple[list[str], list[str]]:
    sources, targets = sources_and_targets(settings.source, settings.target, domains, usual, where)
    targets = targets or [domain for domain in domains if domain not in sources]
    if not targets or (len(targets) > 1 and not settings.target and not sources):
        raise InputError(f"{where} has the domains {', '.join(domains)}. Name the new scanner's with --target.")
    return sources, targets


def _drawn(patients: pd.Series, settings: AdaptSettings) -> Any:
    """Under one seed, a larger draw holds every smaller one."""
    distinct = np.unique(patients)
    if (settings.labels or 0) > len(distinct):
        raise InputError(f"--labels is {settings.labels}, but only {len(distinct)} training patients have a label.")
    return np.random.default_rng(settings.seed).permutation(distinct)[: settings.labels]


def _some(cases: Cases, kept: np.ndarray) -> Cases | None:
    return cases.select(np.asarray(kept)) if kept.any() else None
