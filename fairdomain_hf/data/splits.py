"""Give every case a split, with no patient in two."""

import hashlib
import re
import unicodedata
from collections.abc import Sequence

from fairdomain_hf.data.cases import SPLITS, Case, Problems
from fairdomain_hf.errors import InputError
from fairdomain_hf.tables.cells import SPLIT_NAMES, plain_text

_TRAIN_BELOW, _VALIDATION_BELOW = 0.7, 0.8


def split_name(cell: str) -> str:
    """A split as we spell it, or "" for an empty cell."""
    if cell and cell.lower() not in SPLIT_NAMES:
        raise InputError(f"the split is {cell!r}. Write one of {', '.join(SPLITS)}, or leave it empty to draw one.")
    return SPLIT_NAMES.get(cell.lower(), "")


def _drawing_key(patient_id: str) -> str:
    """`007` and `7.0` are drawn alike. Never change this: it would move the patients of stored runs."""
    key = unicodedata.normalize("NFKC", patient_id).casefold()
    number = re.fullmatch(r"0*(\d+)(?:[.,]0)?", key)
    return number[1] if number else key


def _position(key: str) -> float:
    return int.from_bytes(hashlib.sha256(key.encode()).digest()[:8]) / 2**64


def drawn_split(patient_id: str) -> str:
    """70/10/20 by a hash of the id alone, so a patient stays put whatever the seed, row order or other rows."""
    position = _position(_drawing_key(patient_id))
    return "train" if position < _TRAIN_BELOW else "validation" if position < _VALIDATION_BELOW else "test"


def assign_splits(cases: list[Case], problems: Problems, notes: Sequence[str] = ()) -> None:
    """A case with no patient is its own. One with no split joins its patient's other cases, or has it drawn.

    `notes` say how the patients were read, if not as written.
    """
    spellings: dict[str, str] = {}
    placed: dict[str, Case] = {}
    for case in cases:
        patient_id = case.patient_id or case.same_as or case.file_name
        case.patient_id = spellings.setdefault(plain_text(patient_id), patient_id)
        if case.split and (first := placed.setdefault(case.patient_id, case)).split != case.split:
            problems.add(_in_two_splits(case, first, notes))
    for case in cases:
        if not case.split:
            case.split = placed[case.patient_id].split if case.patient_id in placed else drawn_split(case.patient_id)


def _in_two_splits(case: Case, first: Case, notes: Sequence[str]) -> str:
    message = (
        f"{case.where}: patient {case.patient_id} is in {case.split} here, but in {first.split} at "
        f"{first.where}. Put all of a patient's images in one split."
    )
    if case.domain != first.domain:
        message += " If they are two people, since each site numbers its own patients, give --ids-within domain."
    if notes:
        message += f" {' '.join(notes)} --link-patients false takes only patient_id."
    return message


def hold_out_validation(cases: list[Case], share: float) -> None:
    """Unless there is a validation split, move a share of the training patients to one, by their ids alone."""
    if all(case.split != "validation" for case in cases):
        for case in cases:
            if case.split == "train" and _position(f"validation {_drawing_key(case.patient_id)}") < share:
                case.split = "validation"
