"""Check a user's table and reduce it to the rows and columns that an audit reads, which are those of `cases.csv`."""

import re

import numpy as np
import pandas as pd

from fairdomain_hf.errors import InputError, did_you_mean
from fairdomain_hf.scoring.cases.classes import rule_columns, with_scores_of_labels
from fairdomain_hf.scoring.cases.decision import DecisionRule
from fairdomain_hf.scoring.cases.label_chances import CHANCE, CHOSEN, read_chances
from fairdomain_hf.scoring.metrics import mask_metrics, structure_metrics
from fairdomain_hf.scoring.settings import AuditSettings
from fairdomain_hf.tables.cells import SPLIT_NAMES, cell_text, locate, per_value, read_numbers
from fairdomain_hf.tables.domains import read_domains
from fairdomain_hf.tables.flags import WHOLE_TABLE
from fairdomain_hf.tables.groups import assign_groups, columns_of, group_name
from fairdomain_hf.tables.labels import (
    POSITIVE_COLUMN,
    columns_by_class,
    is_multi_label,
    label_column,
    label_name,
    read_findings,
    read_labels,
)
from fairdomain_hf.tables.looks import LOOK, LOOK_DISTANCE
from fairdomain_hf.tables.patients import case_column, read_patients
from fairdomain_hf.tasks import MULTI_LABEL, NO_FINDING

MAX_GROUPS = 50
SIZE = "size"
_MASK_FACTS = ("reference_pixels", "mask_height", "mask_width")
_UNDEFINED_AT_TIMES = ("mask_depth", "mask_row_mm", "mask_column_mm", "mask_slice_mm", "nsd_tolerance")


def columns_named(frame: pd.DataFrame, *stems: str) -> list[str]:
    """The columns `stem` and `stem:CLASS`."""
    return [column for stem in stems for column in frame.columns if column.partition(":")[0] == stem]


def class_of(column: str) -> str | None:
    return column.partition(":")[2].strip() or None


def reference_column(column: str) -> str:
    """`reference_pixels:cup` for `dice:cup`."""
    return ":".join(["reference_pixels", *column.split(":", 1)[1:]])


def signal_columns(frame: pd.DataFrame) -> list[str]:
    """What a model says of a case without its label. A plain `size` is the user's own column."""
    return [column for column in columns_named(frame, "confidence", SIZE, "unfamiliar") if column != SIZE]


def has_findings(frame: pd.DataFrame, settings: AuditSettings) -> bool:
    """Whether each score is a finding's own, and does not compete with the others.

    It may be that no case has two. Then a confidence for each score shows it, healthy cases that have no score, or
    the rule that is to decide.
    """
    scored = columns_by_class(frame, "score").keys()
    if isinstance(settings.threshold, DecisionRule) and settings.threshold.task == MULTI_LABEL:
        return True
    if is_multi_label(frame) or scored & columns_by_class(frame, "confidence").keys():
        return True
    if len(scored) < 2 or "label" not in frame.columns or not scored.isdisjoint(NO_FINDING):
        return False
    labels = set(per_value(frame["label"], label_name))
    return not labels.isdisjoint(NO_FINDING) and not labels.isdisjoint(scored)


def identified(frame: pd.DataFrame, ids_within: str | None = WHOLE_TABLE) -> tuple[pd.DataFrame, list[str]]:
    """The table with one spelling of each patient and domain, which only all its rows and columns can tell.

    By default its patients count as settled. For a user's table, pass their `ids_within`, even if that is None.
    """
    frame = frame if frame.index.is_unique else frame.reset_index(drop=True)
    ids, domains = read_patients(frame, ids_within), read_domains(frame)
    notes = ids.attrs.get("notes", [])
    if "file_name" in frame.columns and ids.isna().any():
        names = per_value(frame["file_name"], cell_text)
        files = (domains + "/" + names).where(ids.isna() & (names != ""))
        if (repeated := files.notna() & files.duplicated(keep=False)).any():
            ids, notes = ids.mask(repeated, files), [*notes, "Rows with one file_name count as one patient."]
    read = {"patient_id": ids.fillna("")} if ids.notna().any() or "patient_id" in frame.columns else {}
    read |= {"domain": domains} if "domain" in frame.columns else {}
    return frame.assign(**read), notes


def split_of(cell: object) -> str | None:
    name = group_name(cell)
    return name and SPLIT_NAMES.get(name, name)


def rows_of_split(frame: pd.DataFrame, split: str) -> np.ndarray:
    splits = per_value(frame["split"], split_of) if "split" in frame.columns else pd.Series(dtype=object)
    if split_of(split) not in (found := sorted(splits.dropna().unique())):
        raise InputError(f"{locate(frame)} has no split {split!r}. Its splits are: {', '.join(found) or 'none'}.")
    return (splits == split_of(split)).to_numpy()


def prepare_cases(frame: pd.DataFrame, settings: AuditSettings, skip_missing: bool) -> tuple[pd.DataFrame, list[str]]:
    """The cases of an `identified` table, with numbers as floats and all else as text, and notes for the reader."""
    if frame.empty:
        raise InputError(f"{locate(frame)} has no rows to audit.")
    check_attributes(frame, settings)
    cases, outcomes, scores, notes = typed_cases(frame, settings)
    blank = cases[outcomes].isna()
    if "label" in outcomes:
        blank["label"] = read_labels(cases).isna()
    labelled = labelled_rows(cases, settings)
    domains = read_domains(cases).to_numpy()
    if len(set(domains)) > MAX_GROUPS:
        raise InputError(f"{locate(cases)}: there are {len(set(domains))} domains, and the most is {MAX_GROUPS}.")
    # A domain without any label is shown by what the model said of it, if it said anything.
    expected = pd.Series(labelled).groupby(domains).transform("any").to_numpy() | (not scores + signal_columns(cases))
    if CHANCE in frame.columns:
        chances, chance_notes = read_chances(frame, labelled, domains, skip_missing)
        if (chances[CHANCE] < 1).any():
            cases, notes = cases.assign(**chances), notes + chance_notes
            unasked = labelled & (chances[CHOSEN] == "false")
            cases.loc[unasked, outcomes] = np.nan
            labelled = labelled & ~unasked
            expected = labelled | (
                expected & pd.Series(chances[CHANCE] == 1).groupby(domains).transform("all").to_numpy()
            )
    # The user has said what a finding's blank label means.
    required = [column for column in outcomes if not column.startswith("label:")]
    missing = pd.concat([blank[required] & expected[:, None], cases[scores].isna()], axis=1)
    for column in [] if settings.values else columns_named(missing, *structure_metrics()):
        # An organ that is in neither mask has no score.
        missing[column] &= cases.get(reference_column(column), np.nan) != 0
    cases, missing_notes = _complete(cases, missing, skip_missing)
    return cases, notes + missing_notes + _patient_notes(cases)


def labelled_rows(cases: pd.DataFrame, settings: AuditSettings) -> np.ndarray:
    """The cases that have a label, a value or a reference mask, even if that is empty and gives no score."""
    if settings.values:
        return cases[settings.values].notna().any(axis=1).to_numpy(dtype=bool)
    findings = list(columns_by_class(cases, "label").values())
    labelled = cases[[*columns_named(cases, *structure_metrics()), *findings]].notna().any(axis=1)
    labelled |= cases[columns_named(cases, "reference_pixels")].eq(0).any(axis=1)
    if "label" in cases.columns and columns_named(cases, "score") and not findings:
        labelled |= read_labels(cases).notna()
    return labelled.to_numpy(dtype=bool)


def typed_cases(frame: pd.DataFrame, settings: AuditSettings) -> tuple[pd.DataFrame, list[str], list[str], list[str]]:
    """The columns that an audit reads, which of them need a label, which are a classifier's scores, and notes."""
    masks = [] if settings.values else columns_named(frame, *structure_metrics())
    outcomes, optional = settings.values, []
    if masks:
        outcomes = [*masks, *columns_named(frame, *_MASK_FACTS)]
        of_images = [name for name, computed in mask_metrics().items() if computed.of_image]
        optional = columns_named(frame, *_UNDEFINED_AT_TIMES, *of_images)
    has_labels = bool(columns_named(frame, "label"))
    scores = [] if settings.values or (masks and not has_labels) else columns_named(frame, "score")
    signals = {column: _signal(frame, column) for column in signal_columns(frame) if column not in outcomes}
    signals = {column: values for column, values in signals.items() if values is not None}
    if not outcomes and not scores and (not signals or (has_labels and "prediction_file_name" not in frame.columns)):
        raise InputError(
            f"{locate(frame)} has nothing to score. It needs label and score, or mask_file_name and "
            f"prediction_file_name, or --values COLUMN. Its columns are: {', '.join(frame.columns)}. "
            "Other names are mapped as in --columns label=dx,score=prob."
        )
    labels: dict[str, np.ndarray] = {}
    notes: list[str] = []
    if scores and has_findings(frame, settings):
        labels, scores, notes = _findings(frame, settings)
    elif scores:
        frame = with_scores_of_labels(frame, settings.positive_label)
        scores = columns_named(frame, "score")
        labels = {"label": per_value(frame["label"], cell_text).to_numpy() if has_labels else np.full(len(frame), "")}
        if not has_labels and not signals:
            notes.append("There is no column label. If the labels have another name, say so, as in --columns label=dx.")
    named = (
        "patient_id",
        "domain",
        "file_name",
        POSITIVE_COLUMN,
        *columns_of([*settings.attributes, *settings.adjust_for]),
        *([LOOK_DISTANCE] if LOOK in settings.attributes else []),
    )
    words = {column: per_value(frame[column], cell_text) for column in named if column in frame.columns}
    if "file_name" not in words and (column := case_column(frame)):  # by which `compare` pairs cases
        words["file_name"] = per_value(frame[column], cell_text)
    numbers = [*outcomes, *optional, *scores]
    cases = pd.DataFrame(signals | words | labels, index=frame.index)
    cases = cases[[*words, *(name for name in cases.columns if name not in words)]]
    cases = cases.astype(dict.fromkeys([*words, *{"label"} & labels.keys()], object))
    cases = cases.assign(**{column: read_numbers(frame, column) for column in numbers})
    cases.attrs = frame.attrs
    supplied, rule_notes = rule_columns(frame, cases, settings)
    return cases.assign(**supplied), [*outcomes, *labels], scores, notes + rule_notes


def _signal(frame: pd.DataFrame, column: str) -> np.ndarray | None:
    """None for a column of the user's own that has such a name, such as a reader's confidence in words."""
    try:
        values = read_numbers(frame, column)
    except InputError:
        return None
    return None if np.isnan(values).all() else values


def _findings(frame: pd.DataFrame, settings: AuditSettings) -> tuple[dict[str, np.ndarray], list[str], list[str]]:
    scored = columns_by_class(frame, "score")
    labels = columns_by_class(frame, "label")
    spelled = {re.sub(r"[ _-]", "", name): name for name in scored if name not in labels}
    alike = {column: spelled.get(re.sub(r"[ _-]", "", name), name) for name, column in labels.items()}
    frame = frame.rename(columns={column: label_column(name) for column, name in alike.items()})
    if not columns_named(frame, "label"):
        frame = frame.assign(label="")
    if CHANCE in frame.columns and CHOSEN not in frame.columns:  # its empty rows are those that were not drawn
        frame = frame.assign(**{CHOSEN: "false"})
    states = read_findings(frame, settings.blank_labels, settings.uncertain_labels, list(scored))
    shared = [name for name in scored if name in states.columns]
    if not shared:
        raise InputError(
            f"{locate(frame)}: a case may have several findings ({', '.join(states.columns[:10])}), so each needs a "
            "column score:FINDING, named as in the labels."
        )
    for name in (name for name in states.columns if name not in scored and not re.search(r"\d", name)):
        # In a cell, a misspelt finding would count as absent.
        if not labels and (hint := did_you_mean(name, scored, 0.85)):
            raise InputError(f"{locate(frame)}: a label names {name!r}, but there is no score:{name}.{hint}")
    if settings.blank_labels != "ignore":  # as -1, an ignored label is read the same way from cases.csv
        states = states.mask(states.isna() & states.notna().any(axis=1).to_numpy()[:, None], -1.0)
    notes = [
        f"These findings have no {lack}, and are not audited: {', '.join(names[:20])}."
        for lack, found in (("score", states.columns), ("label", scored))
        if (names := [name for name in found if name not in shared])
    ]
    return {label_column(name): states[name].to_numpy() for name in shared}, [scored[name] for name in shared], notes


def _complete(cases: pd.DataFrame, missing: pd.DataFrame, skip_missing: bool) -> tuple[pd.DataFrame, list[str]]:
    """A row goes only if none of its scores can be taken. Otherwise it is left out of those that it lacks."""
    incomplete = missing.any(axis=1).to_numpy()
    if not incomplete.any():
        return cases, []
    classified = ["label", *columns_named(missing, "score")] if "label" in missing.columns else []
    lacks = missing.drop(columns=[*classified, *_MASK_FACTS, *columns_named(missing, *_MASK_FACTS)], errors="ignore")
    if classified:
        lacks = lacks.assign(label=missing[classified].any(axis=1))
    useless = lacks.all(axis=1).to_numpy()
    if not skip_missing or useless.all():
        first = int(incomplete.argmax())
        raise InputError(
            f"{locate(cases, cases.index[first])}: {missing.iloc[first].idxmax()} is missing "
            f"({incomplete.sum()} of {len(cases)} rows are incomplete). Fill it in, or leave out what is missing with "
            "--skip-missing. A model that fails on hard cases looks better without them."
        )
    notes = []
    if useless.any():
        notes.append(f"{useless.sum()} of {len(cases)} rows lack a score or a label and are left out.")
    if len(counts := lacks[~useless].sum().loc[lambda each: each > 0]):
        listed = ", ".join(f"{column} {count}" for column, count in counts.head(10).items())
        notes.append(f"Some rows lack only some scores, and are left out of those alone: {listed}.")
    return cases[~useless], notes


def check_attributes(frame: pd.DataFrame, settings: AuditSettings) -> None:
    for column in columns_of(settings.adjust_for):
        if column not in frame.columns and column != SIZE:
            raise InputError(f"{locate(frame)}: --adjust-for names {column!r}. The columns are: {', '.join(frame)}.")
    for attribute in settings.attributes:
        try:
            count = assign_groups(frame, attribute, settings.bins).nunique()
        except InputError as error:
            raise InputError(f"{locate(frame)}: {error}") from None
        if count > MAX_GROUPS:
            raise InputError(
                f"{locate(frame)}: {attribute!r} has {count} groups, and at most {MAX_GROUPS} can be compared. If it "
                f"holds numbers, cut it into bands with --bins {attribute}=EDGE,EDGE; else merge its rare groups."
            )


def patient_ids(cases: pd.DataFrame) -> pd.Series:
    """The ids of `identified` cases, None where there is none."""
    ids = cases.get("patient_id", pd.Series("", index=cases.index)).astype(object)
    return ids.where(ids != "", None)


def number_patients(ids: pd.Series) -> np.ndarray:
    """A number from 0 for each row's patient, whatever the order of the rows. A row without an id is a patient."""
    codes, known = pd.factorize(ids, sort=True)
    nameless = codes < 0
    codes[nameless] = len(known) + np.arange(nameless.sum())
    return codes


def _patient_notes(cases: pd.DataFrame) -> list[str]:
    nameless = int(patient_ids(cases).isna().sum())
    caution = "If patients have several images, the intervals are too narrow."
    if nameless == len(cases):
        return [f"There is no patient_id, so each row counts as a patient. {caution}"]
    return [f"{nameless} rows have no patient_id, and each counts as a patient. {caution}"] if nameless else []
