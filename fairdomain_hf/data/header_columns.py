"""Columns from the headers of the files that a table names."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

import pandas as pd

from fairdomain_hf.data.encoding import PLAIN_SUFFIXES
from fairdomain_hf.images.formats import read_record
from fairdomain_hf.images.image_file import Record
from fairdomain_hf.tables.acquisition import ACQUISITION_COLUMNS
from fairdomain_hf.tables.groups import OLDEST_AGE, is_age, is_sex
from fairdomain_hf.tables.patients import patient_column
from fairdomain_hf.tables.unrecorded import is_unrecorded

HEADER_COLUMNS = ("patient_id", "sex", "age", *ACQUISITION_COLUMNS, "view")
_DUMMY_ID = re.compile(r"(anon(ym\w*)?|de-?identified|removed|hidden|dummy)?[ _-]?(patient)?[ _-]?(id)?|[0x*#_ -]+")
_MOST_STUDIES = 20  # If all files have one id and there are more studies than these, it is nobody's.
_MOST_BORN_TOGETHER = 4


def header_columns(
    table: pd.DataFrame, paths: Sequence[Path | None], wanted: Collection[str] = HEADER_COLUMNS
) -> tuple[dict[str, list[str]], list[str]]:
    """The columns that the rows' files state and the table lacks, and notes on them."""
    found = [read_record(path) if path and path.suffix.lower() not in PLAIN_SUFFIXES else None for path in paths]
    if not wanted or not any(found):
        return {}, []
    records, notes = [record or Record() for record in found], list[str]()
    columns = {"age": _ages(records), "date": [record.date.isoformat() if record.date else "" for record in records]}
    if "patient_id" in wanted and patient_column(table, in_paths=False) is None:
        columns["patient_id"], notes = _patients(records, table)
    for name in set(HEADER_COLUMNS) - {"patient_id", *columns}:
        columns[name] = [getattr(record, name) for record in records]
    own = {
        "sex" if is_sex(name) else "age" if is_age(name) else name for name in map(str, table) if name != "patient_id"
    }
    lacking = [name for name in HEADER_COLUMNS if name in wanted and name in columns and name not in own]
    if stated := [name for name in lacking if any(columns[name])]:
        notes.insert(0, f"The DICOM headers give {', '.join(stated)}.")
    return {name: columns[name] for name in lacking if name in stated or name in ACQUISITION_COLUMNS}, notes


def _patients(records: Sequence[Record], table: pd.DataFrame) -> tuple[list[str], list[str]]:
    """Without a usable id, a study stands for the patient, unless the paths name patients."""
    given = [record.patient_id for record in records]
    ids = _unshared(["" if _is_dummy(each) else each for each in given], records)
    notes = []
    if count := sum(bool(before) and not after for before, after in zip(given, ids, strict=True)):
        notes.append(f"The patient id of {count:,} files is a dummy that different patients share, and is not used.")
    if not any(ids) and patient_column(table):
        return ids, notes
    studies = _unshared([record.study for record in records], records)
    unnamed = [study for each, study in zip(ids, studies, strict=True) if study and not each]
    if len(unnamed) > len(set(unnamed)) > 1:
        ids = [each or study for each, study in zip(ids, studies, strict=True)]
        notes.append("Where a file names no patient, the files of one study are one patient.")
    return ids, notes


def _is_dummy(patient_id: str) -> bool:
    return bool(_DUMMY_ID.fullmatch(patient_id.lower())) or is_unrecorded(patient_id.lower(), of_a_person=True)


def _unshared(ids: Sequence[str], records: Sequence[Record]) -> list[str]:
    """Without the ids that are seen to stand for several people. One slip is forgiven, unless all have that id."""
    files = defaultdict(list)
    for each, record in zip(ids, records, strict=True):
        if each:
            files[each].append(record)
    shared, slips = set(), 1 if len(files) > 1 else 0
    for each, own in files.items():
        studies = list({record.study or place: record for place, record in enumerate(own)}.values())
        compared = studies if len(studies) > 1 else own
        other_sex = min(sum(record.sex == sex for record in compared) for sex in "FM")
        other_births = len({record.birth_date for record in own if _has_birth_date(record)}) - 1
        if max(other_sex, other_births) > slips or (len(files) == 1 and len(studies) > _MOST_STUDIES):
            shared.add(each)
    return ["" if each in shared else each for each in ids]


def _has_birth_date(record: Record) -> bool:
    """Some anonymisers write the study's date there."""
    return record.birth_date is not None and record.birth_date != record.date


def _ages(records: Sequence[Record]) -> list[str]:
    """In whole years, or in whole months under two years. A finer age, beside the date, would give the birth date."""
    born = [record for record in records if record.birth_date]
    all_born_together = len({record.birth_date for record in born}) == 1
    is_dummy = all_born_together and len({record.patient_id for record in born}) > _MOST_BORN_TOGETHER
    ages = []
    for record in records:
        months = None if record.age is None else int(record.age * 12 + 1e-6)
        birth, date = record.birth_date, record.date
        if months is None and birth and date and birth < date and not is_dummy:
            months = 12 * (date.year - birth.year) + date.month - birth.month - (date.day < birth.day)
        if months is None or months > 12 * OLDEST_AGE:
            ages.append("")
        else:
            ages.append(f"{round(months / 12, 2) if months < 24 else months // 12:g}")
    return ages
