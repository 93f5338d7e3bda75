"""The cases that `adapt` may use. Of the target, those are only its training rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from datasets import DatasetDict, concatenate_datasets

from fairdomain_hf.data import DatasetFacts, describe
from fairdomain_hf.data.case_rows import Cases
from fairdomain_hf.data.selecting import refuse_absent_attributes, sources_and_targets
from fairdomain_hf.errors import InputError, listed
from fairdomain_hf.inference.seen import SEEN_FILE, learned_labels, run_domains, unseen_cases
from fairdomain_hf.reports.wording import counted
from fairdomain_hf.scoring.cases.label_chances import CHANCE, CHOSEN, read_chances
from fairdomain_hf.scoring.cases.table import check_attributes
from fairdomain_hf.tables.cells import plain_text
from fairdomain_hf.trainers.adapt.protected_groups import attributes_in, small_group_notes
from fairdomain_hf.trainers.adapt.settings import AdaptSettings
from fairdomain_hf.trainers.engine.inputs import without_labels

MAX_UNLABELLED = 256
_ONLY_FITTED = "Those labels are trained on but not scored, since they would bias the scores."
_NO_RECORD = (
    f"The model lies apart from its run's {SEEN_FILE}, so it is not known whether it has learned from these patients. "
    "If it has, their scores flatter it."
)
_OTHER_SCANNER = (
    "The model learned from some of these patients' images on the old scanner, so new patients may score lower."
)


@dataclass(frozen=True)
class AdaptationData:
    """The target's cases, and those on which to measure what the old scanner loses.

    Attributes:
        labelled: the cases that are fitted on and, in their turn, held out.
        learned: labelled cases of patients whom the model has learned from. They are fitted on, and never scored.
        unlabelled: the cases of the patients who have no label at all, so that no held-out patient is among them.
        undrawn: the other cases that a plan drew the labelled ones from, for which those stand.
        old: labelled source cases that the model did not train on.
        sample: further cases of the target, without labels: the `undrawn` ones, which are scored anyway, or else some
            `unlabelled` ones. Where only `learned` cases are there, it is some of those.
        n_patients: the labelled patients who are scored.
    """

    facts: DatasetFacts
    domains: list[str]
    attributes: list[str]
    labelled: Cases | None
    learned: Cases | None
    unlabelled: Cases | None
    undrawn: Cases | None
    old: Cases | None
    sample: Cases | None
    n_patients: int
    notes: list[str]

    @cached_property
    def every_label(self) -> Cases | None:
        return self.labelled.followed_by(self.learned) if self.labelled else self.learned


def select_data(
    data: DatasetDict, settings: AdaptSettings, label: str, run: Path | None, where: str, was_trained_here: bool = False
) -> AdaptationData:
    """`label` is the task's column, and `run` the one that trained the model, if its folder is still there."""
    facts = describe(data)
    refuse_absent_attributes(settings.attributes or [], facts.attributes, where)
    cases = Cases(concatenate_datasets(list(data.values())))
    # Splits that we drew ourselves set nothing aside for the user.
    names = [name if facts.split_origin != "drawn" else "train" for name in data]
    split = np.repeat(names, [len(Cases(rows)) for rows in data.values()])
    frame, has_label = cases.frame, cases.have(label)
    sources, targets = _domains(settings, sorted(set(frame["domain"])), facts.default_target, where)
    is_target = frame["domain"].isin(targets).to_numpy()
    if not (usable := is_target & (split == "train")).any():
        raise InputError(f"{where} has no row of {', '.join(targets)} whose split is train. Only those are used.")
    chosen = usable & has_label
    if settings.labels is not None:
        chosen &= frame["patient_id"].isin(_drawn(frame["patient_id"][chosen], settings)).to_numpy()
    planned = usable & (frame.get(CHANCE, pd.Series("", frame.index)).map(plain_text) != "").to_numpy()
    notes = ["The images are simulated."] if facts.simulated else []
    notes += _unused_label_notes(frame["domain"][has_label & ~is_target], split[has_label & is_target & ~usable], facts)

    learned = np.zeros(len(frame), bool)
    if chosen.any():
        found = learned_labels(run, cases.select(chosen | planned), data, settings.same_patients)
        learned[chosen | planned] = False if found is None else found
        if found is None and was_trained_here:
            notes.append(_NO_RECORD)
    if count := frame["patient_id"][chosen & learned].nunique():
        notes.append(f"The model has learned from {counted(count, 'labelled patient')} already. {_ONLY_FITTED}")
    fresh, undrawn = chosen & ~learned, planned & ~chosen & ~learned
    scored = fresh.copy()
    if (fresh & planned).any():
        rows = fresh | undrawn
        asked = _asked_for(_named(frame[rows], where), fresh[rows])
        scored[rows] &= asked
        notes += _plan_notes(skipped=(asked & ~has_label[rows]).sum(), unasked=(fresh & ~scored).sum())

    attributes, bins = settings.attributes, settings.bins or {}
    if attributes is None:
        columns = [name for name in facts.attributes if name not in facts.from_headers or name in ("sex", "age")]
        attributes, unprotected = attributes_in(frame[usable], [*columns, "domain"], bins)
        notes += unprotected
    if scored.any():
        check_attributes(_named(frame[usable], where), replace(settings, attributes=attributes).for_scoring())
        notes += small_group_notes(frame[usable], scored[usable], attributes, bins)

    trained_on = set(sources) & set(run_domains(run, "source"))
    trained_patients = frame["patient_id"][frame["domain"].isin(trained_on) & has_label & (split == "train")]
    if frame["patient_id"][scored].isin(trained_patients).any():
        notes.append(_OTHER_SCANNER)
    if not settings.source:  # a third site is not the old scanner
        sources = sorted(trained_on) or sources
    old = frame["domain"].isin(sources).to_numpy() & has_label & ~_of_patients(frame, usable)
    held_back = next((old & (split == name) for name in ("validation", "test") if (old & (split == name)).any()), old)
    old_cases = _some(cases, held_back)
    if old_cases:
        old_cases = _some(old_cases, unseen_cases(run, old_cases, data, "validation", same_patients=True)[0])
    if old.any() and not old_cases:
        notes.append("The model trained on every labelled source patient, so what the old scanner loses is unknown.")
    unlabelled = usable & ~_of_patients(frame, chosen)
    others = np.flatnonzero(unlabelled if (unlabelled | fresh).any() else chosen)
    sample = np.random.default_rng(settings.seed).permutation(others)[:MAX_UNLABELLED]
    # Under --labels the other cases have labels too, and nothing may read them.
    blind = Cases(without_labels(cases.rows))
    return AdaptationData(
        facts,
        targets,
        attributes,
        labelled=_some(cases, fresh),
        learned=_some(cases, chosen & learned),
        unlabelled=_some(cases, unlabelled),
        undrawn=_some(blind, undrawn),
        old=old_cases,
        sample=_some(blind, undrawn if undrawn.any() else np.isin(cases.places, sample)),
        n_patients=frame["patient_id"][scored].nunique(),
        notes=notes,
    )


def _of_patients(frame: pd.DataFrame, rows: np.ndarray) -> np.ndarray:
    """All the cases of these rows' patients."""
    return frame["patient_id"].isin(frame["patient_id"][rows]).to_numpy()


def _asked_for(frame: pd.DataFrame, labelled: np.ndarray) -> np.ndarray:
    """The cases that count as drawn by their plan, as the audit reads it."""
    return read_chances(frame, labelled, frame["domain"].to_numpy(), skip_missing=True)[0][CHOSEN] == "true"


def _plan_notes(skipped: int, unasked: int) -> list[str]:
    notes = []
    if skipped:
        notes.append(f"The plan chose {counted(skipped, 'case')} without a label. If they are the hard ones, add them.")
    if unasked:
        notes.append(f"The plan did not choose {counted(unasked, 'labelled case')}. {_ONLY_FITTED}")
    return notes


def _unused_label_notes(other_domains: pd.Series, other_splits: np.ndarray, facts: DatasetFacts) -> list[str]:
    """From the domain of each label outside the target, and the split of each of the target's outside `train`."""
    notes = []
    if len(other_splits):
        note = (
            f"Only rows whose split is train are used, which leaves out {counted(len(other_splits), 'label')} of the "
            f"new scanner in {listed(other_splits)}."
        )
        if facts.split_origin == "partly drawn":
            note += " Rows with an empty split were given one by chance."
        notes.append(f"{note} Write train for those that you do not keep for a test.")
    if len(other_domains):
        notes.append(
            f"Only the labels of --target are learned from, which leaves out {counted(len(other_domains), 'label')} "
            f"of {listed(sorted(other_domains))}."
        )
    return notes


def _named(frame: pd.DataFrame, where: str) -> pd.DataFrame:
    """So that a message names the data and the image."""
    named = frame.set_index("file_name", drop=False)
    named.attrs["path"] = where
    return named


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
