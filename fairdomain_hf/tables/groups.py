"""Turn attribute values into group names, the same way for audits, training and prediction."""

import math
import re
from bisect import bisect_right
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import pairwise

import pandas as pd

from fairdomain_hf.errors import InputError
from fairdomain_hf.tables.cells import (
    NUMBER,
    SENTINELS,
    UNCLEAR_THOUSANDS,
    name_of,
    per_value,
    plain_text,
    unclear_thousands,
)
from fairdomain_hf.tables.flags import INTERSECTION
from fairdomain_hf.tables.unrecorded import is_unrecorded

DEFAULT_BINS = {"age": [60.0]}
OLDEST_AGE = 125

_ORIGIN = ("race", "ethnicity", "ethnic")
_TRAITS = (*_ORIGIN, "sex", "gender", "language", "religion", "nationality", "marital")
_SEXES = {
    **dict.fromkeys(("f", "female", "fem", "woman", "women", "w"), "female"),
    **dict.fromkeys(("m", "male", "man", "men"), "male"),
    **dict.fromkeys(("o", "other"), "other"),
}
_SHORT_FORMS = {"y": "yes", "true": "yes", "n": "no", "false": "no", "f": "female", "m": "male"}
_RACES = {
    **_SHORT_FORMS,
    **dict.fromkeys(("caucasian", "white or caucasian", "white/caucasian"), "white"),
    **dict.fromkeys(("black or african american", "black/african american", "african american"), "black"),
    **dict.fromkeys(("hispanic or latino", "hispanic/latino"), "hispanic"),
    **dict.fromkeys(("not hispanic or latino", "not hispanic/latino", "not hispanic"), "non hispanic"),
}
_AGE = re.compile(r"(\d+(?:[.,]\d+)?) ?(?:(y|yo|y/o|yrs?|years?)|(m|mos?|months?)|(w|wks?|weeks?)|(d|days?))?( old)?")
_AGE_HEADER = re.compile(
    r"(patients?|pt|subject|anchor|approx)?age(approx|at(?!.*(day|week|month))[a-z]+)?((in)?(y|yrs?|years?))?"
)
_PER_YEAR = (1, 12, 365.25 / 7, 365.25)

Bins = Mapping[str, Sequence[float]]


def columns_of(attributes: Iterable[str]) -> list[str]:
    """The columns that the attributes read: `race*sex` reads two."""
    return list(dict.fromkeys(column for attribute in attributes for column in attribute.split(INTERSECTION)))


def group_name(value: object, signed: bool = False) -> str | None:
    """A value's group, or None if it is unknown. So are -1, -9 and -99, unless the column is `signed`."""
    name = name_of(value)
    if signed and name == "-":
        return name
    return None if is_unrecorded(name) or (not signed and re.fullmatch(r"-(1|9+)([.,]0+)?", name)) else name


def group_key(column: str, name: str) -> str:
    """What the names of one group share: `f` and `female`, `y` and `yes`, or `non-hispanic` and `non hispanic`."""
    if _is_about(column, *_TRAITS):
        name = re.sub(r"(?<=[a-z])[_-](?=[a-z])", " ", name)
    synonyms = _SEXES if is_sex(column) else _RACES if _is_about(column, *_ORIGIN) else _SHORT_FORMS
    return synonyms.get(name, name)


def age_in_years(value: object) -> float | None:
    """An age written as `58`, `58 years` or DICOM's `058Y` and `072M`. None if it is no age that a patient can have."""
    years = _years(name_of(value))
    return years if years is not None and years <= OLDEST_AGE else None


def is_signed(column: str, values: Iterable[object], bins: Bins | None = None) -> bool:
    """Whether -1 is a number in a column: it is cut at or below 0, or holds other numbers below 0.

    Beside `+`, a `-` is a value too.
    """
    if is_age(column) or _is_about(column, "age"):
        return False
    names = set(map(name_of, values))
    below = {number for number in map(_number, names) if number is not None and number < 0} - {*SENTINELS}
    return bool(below) or "+" in names or min(edges_of(column, bins), default=1) <= 0


def is_age(column: str) -> bool:
    """Whether a header means the patient's age in years, as `Patient Age`, `Age (years)` and `age_at_scan` do."""
    return bool(_AGE_HEADER.fullmatch(re.sub(r"[ _.,'()\[\]-]", "", column)))


def is_sex(column: str) -> bool:
    return _is_about(column, "sex", "gender")


def edges_of(column: str, bins: Bins | None) -> list[float]:
    """Where a column is cut, in order. Empty if it is not."""
    return sorted((bins or {}).get(column, DEFAULT_BINS["age"] if is_age(column) else []))


def bins_behind(groups: Mapping[str, Sequence[str]], bins: Bins | None) -> dict[str, list[float]]:
    """The edges that go with a model's groups under each attribute. An age that it took as written has none."""
    found = {
        name: list(edges) for name, edges in {**DEFAULT_BINS, **(bins or {})}.items() if name in columns_of(groups)
    }
    for column in (name for name in columns_of(groups) if _is_cut_unasked(name, bins)):
        own = (name for attribute, names in groups.items() if column in columns_of([attribute]) for name in names)
        edges, parts = edges_of(column, bins), {part for name in own for part in name.split(" & ")}
        found[column] = edges if band_names(edges)[0] in parts or parts <= {*band_names(edges)} else []
    return found


def band_names(edges: Sequence[float]) -> list[str]:
    """Names of the bands around sorted edges. An edge belongs to the band above it."""
    return [f"under {edges[0]:g}", *(f"{low:g} to under {high:g}" for low, high in pairwise(edges)), f"{edges[-1]:g}+"]


def group_of(column: str, value: object, bins: Bins | None = None, signed: bool = False) -> str | None:
    """One column's value as a group: its band if the column is cut into bins, else its name."""
    name = "na" if (column, name_of(value)) == ("domain", "na") else group_name(value, signed)
    edges = edges_of(column, bins)
    if name and (edges or _is_about(column, *_TRAITS)) and is_unrecorded(name, of_a_person=True):
        return None
    if name == "u" and is_sex(column):
        return None
    if name is None or not edges or name in band_names(edges):
        return name
    # Anonymised records cap the age, as in 90+ or >89.
    capped = re.fullmatch(r"(?:>=?|≥|over) ?(\d+)y?|(\d+)y? ?(?:\+|(?:or|and) (?:older|over|above))", name)
    if capped and int(capped[1] or capped[2]) >= edges[-1]:
        return band_names(edges)[-1]
    if (below := re.fullmatch(r"(?:<|under) ?(\d+)y?", name)) and 0 < int(below[1]) <= edges[0]:
        return band_names(edges)[0]
    number = _number(name)
    if _in_years(column, edges):
        number = _years(name) if number is None else number
        if number is not None and not 0 <= number <= OLDEST_AGE:
            return None
    if number is None:
        raise InputError(
            f"{column!r} is cut into bands, but {value!r} is not a number. Write a number or leave the cell empty; "
            "if the column already holds bands, give it another name."
        )
    return band_names(edges)[bisect_right(edges, number)]


def match_group(
    column: str, value: object, known: Collection[str], bins: Bins | None = None, signed: bool = False
) -> str | None:
    """As `group_of`, but in the spelling of the `known` groups, such as those that a model was trained with."""
    if not edges_of(column, bins) and name_of(value) in known:
        return name_of(value)
    name = group_of(column, value, bins, signed)
    return name and next((each for each in known if group_key(column, each) == group_key(column, name)), name)


def assign_groups(frame: pd.DataFrame, attribute: str, bins: Bins | None = None) -> pd.Series:
    """Each row's group under an attribute, None where unknown. An intersection is unknown if any part is.

    A cell is read in the light of its column, so call this on the whole table and take the rows of a part afterwards.
    """
    parts = [_column_groups(frame, column, bins) for column in attribute.split(INTERSECTION)]
    if len(parts) == 1:
        return parts[0]
    return pd.Series([intersect(row) for row in zip(*parts, strict=True)], index=frame.index, dtype=object)


def intersect(names: Sequence[str | None]) -> str | None:
    known = [name for name in names if name is not None]
    return " & ".join(known) if len(known) == len(names) else None


def _column_groups(frame: pd.DataFrame, column: str, bins: Bins | None) -> pd.Series:
    if column not in frame.columns:
        raise InputError(f"There is no column {column!r}. The columns are: {', '.join(map(str, frame.columns))}.")
    values = frame[column].unique()
    if _is_cut_unasked(column, bins) and all(age_in_years(value) is None for value in values):
        bins = {column: []}  # it holds bands of its own
    edges = edges_of(column, bins)
    unclear = unclear_thousands(map(plain_text, values)) if edges else set()
    signed = is_signed(column, values, bins)

    def read(value: object) -> str | None:
        if unclear and plain_text(value) in unclear:
            raise InputError(f"{column} is {value!r}, {UNCLEAR_THOUSANDS}")
        return group_of(column, value, bins, signed)

    names = per_value(frame[column], read)
    if _in_years(column, edges):
        _check_years(frame[column])
    # Where a group is spelled in several ways, it gets its usual name if that is among them, else the longest.
    spellings = sorted(names.dropna().unique(), key=lambda name: (name == group_key(column, name), len(name), name))
    chosen = {group_key(column, name): name for name in spellings}
    return per_value(names, lambda name: chosen[group_key(column, name)] if isinstance(name, str) else None)


def _is_cut_unasked(column: str, bins: Bins | None) -> bool:
    return is_age(column) and column not in {**DEFAULT_BINS, **(bins or {})}


def _check_years(ages: pd.Series) -> None:
    """A few impossible ages are slips, and 999 is a code. Many are in another unit, which would misplace the rest."""
    numbers = per_value(ages, lambda value: _number(name_of(value))).astype(float)
    over = numbers[numbers > OLDEST_AGE]
    if len(over) and (len(over) == numbers.count() > 1 or (over.nunique() > 5 and len(over) > 0.05 * numbers.count())):
        raise InputError(
            f"row {over.index[0]}: {ages.name} is {over.iloc[0]:g}, and {len(over)} ages are above {OLDEST_AGE}. Write "
            f"them in years or, if they are in another unit, cut them in that, as in --bins {ages.name}=720."
        )


def _number(name: str) -> float | None:
    return number if NUMBER.fullmatch(name) and math.isfinite(number := float(name.replace(",", "."))) else None


def _years(name: str) -> float | None:
    if not (age := _AGE.fullmatch(name)):
        return None
    per_year = next((count for count, unit in zip(_PER_YEAR, age.groups()[1:5], strict=True) if unit), 1)
    return float(age[1].replace(",", ".")) / per_year


def _in_years(column: str, edges: Sequence[float]) -> bool:
    other_unit = _is_about(column, "days", "weeks", "months", "gestational", "gap", "difference")
    in_years = is_age(column) or (_is_about(column, "age") and not other_unit)
    return in_years and bool(edges) and 0 < edges[0] <= edges[-1] <= OLDEST_AGE


def _is_about(column: str, *words: str) -> bool:
    return any(word.removeprefix("patient") in words for word in re.findall("[a-z]+", column))
