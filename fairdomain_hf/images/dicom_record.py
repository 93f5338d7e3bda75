"""What a DICOM header states about the patient, the study and the scanner."""

import datetime
import hashlib
import re
from collections.abc import MutableSequence
from contextlib import suppress
from typing import Any

from fairdomain_hf.images.image_file import Record
from fairdomain_hf.tables.groups import age_in_years

_DATES = ("StudyDate", "AcquisitionDate", "SeriesDate", "ContentDate")
_LAST_DUMMY_YEAR = 1900  # Anonymisers write 19000101, 18000101 or 11111111.
_NO_SCANS = ("SR", "PR", "KO", "DOC", "REG", "SEG", "RTSTRUCT", "RTPLAN", "RTRECORD")


def record_of(dicom: Any) -> Record:
    patient, sex = _text(dicom, "PatientID"), _text(dicom, "PatientSex").upper()[:1]
    if _is_name(patient, _text(dicom, "PatientName")):
        patient = f"patient-{_digest(patient)}"
    study = _text(dicom, "StudyInstanceUID")
    age = _text(dicom, "PatientAge")
    coded_view: Any = next(iter(dicom.get("ViewCodeSequence") or []), {})
    return Record(
        is_scan=_text(dicom, "Modality") not in _NO_SCANS,
        patient_id=patient,
        study=study and f"study-{_digest(study)}",
        sex=sex if sex in ("F", "M", "O") else "",
        age=None if re.fullmatch("0+Y?", age) else age_in_years(age),  # An infant's is in days, weeks or months.
        birth_date=_date(dicom, "PatientBirthDate"),
        date=next(filter(None, (_date(dicom, tag) for tag in _DATES)), None),
        manufacturer=_text(dicom, "Manufacturer"),
        scanner_model=_text(dicom, "ManufacturerModelName"),
        software_version=_text(dicom, "SoftwareVersions"),
        view=_text(dicom, "ViewPosition") or _text(coded_view, "CodeMeaning"),
    )


def _text(dicom: Any, tag: str) -> str:
    value = dicom.get(tag) or ""
    parts = value if isinstance(value, MutableSequence) else [value]
    return " ".join(" ".join(map(str, parts)).replace("\0", " ").split())


def _date(dicom: Any, tag: str) -> datetime.date | None:
    with suppress(ValueError):
        date = datetime.date.fromisoformat(_text(dicom, tag).replace(".", ""))  # Old files write 1997.04.24.
        return date if date.year > _LAST_DUMMY_YEAR else None
    return None


def _is_name(patient_id: str, name: str) -> bool:
    """Whether the name was typed in as the id. A trial's code, which fills both, is one word or has digits."""
    words, names = (set(re.findall(r"[^\W_]+", text.casefold())) for text in (patient_id, name))
    return len(names) > 1 and names <= words and all(map(str.isalpha, names))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]
