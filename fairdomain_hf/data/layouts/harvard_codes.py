"""The Harvard sets' codes for demographics and diagnosis, in their public and their legacy form."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fairdomain_hf.errors import InputError
from fairdomain_hf.tables.groups import group_name

# A value's position is its code. -1 is unknown.
CODES = {
    "gender": ("female", "male"),
    "race": ("asian", "black", "white"),
    "ethnicity": ("non-hispanic", "hispanic"),
    "language": ("english", "spanish", "other"),
    "maritalstatus": ("married or partnered", "single", "divorced", "widowed", "legally separated"),
    "glaucoma": ("normal", "glaucoma"),
}
RACE_CODINGS = {
    "public": {"0": "asian", "1": "black", "2": "white"},
    "legacy": {"2": "asian", "3": "black", "7": "white"},
}
KEY_ALIASES = {"male": "gender", "hispanic": "ethnicity", "marriagestatus": "maritalstatus"}
FIELDS = ("age", *CODES)
UNKNOWN = "unknown"

_SPELLINGS = {
    "race": {"black or african american": "black", "white or caucasian": "white"},
    "language": {"other languages": "other", "others": "other"},
    "glaucoma": {"no": "normal", "yes": "glaucoma"},
}
_OLDEST_IN_YEARS = 150
_DAYS_A_YEAR = 365

Fields = Mapping[str, str]


def own_fields(stored: Fields) -> dict[str, str]:
    """The values that we read from a file or a table's row, under one name each."""
    renamed = {KEY_ALIASES.get(key, key): value for key, value in stored.items()}
    return {field: group_name(renamed[field]) or UNKNOWN for field in FIELDS if field in renamed}


@dataclass(frozen=True)
class Decoder:
    """The two choices that no single file can settle."""

    races: Mapping[str, str]
    age_in_days: bool

    @classmethod
    def for_dataset(cls, subjects: Sequence[tuple[Fields, Fields]], public_keys: bool, chosen: str | None) -> "Decoder":
        """`subjects` pairs each file's fields with those of its row in the summary table."""
        in_days = any((_number(stored.get("age", "")) or 0) > _OLDEST_IN_YEARS for stored, _ in subjects)
        if chosen not in (None, *RACE_CODINGS):
            raise InputError(f"--race-coding is {' or '.join(RACE_CODINGS)}, not {chosen!r}.")
        return cls(RACE_CODINGS[chosen or _race_coding(subjects, public_keys, in_days)], in_days)

    def decode(self, stored: Fields, listed: Fields) -> dict[str, str]:
        """A subject's fields as names. The file's own value counts; the table fills in what it lacks."""
        fields = {**listed, **stored}
        return {
            field: self._age(fields[field], field in stored) if field == "age" else self.name(field, fields[field])
            for field in FIELDS
            if field in fields
        }

    def name(self, field: str, value: str) -> str:
        codes = self.races if field == "race" else {str(code): name for code, name in enumerate(CODES[field])}
        name = codes.get(value) or _SPELLINGS.get(field, {}).get(value, value)
        if _number(name) is not None or (field == "glaucoma" and name not in (*CODES[field], UNKNOWN)):
            known = ", ".join(f"{code} {meaning}" for code, meaning in codes.items())
            raise InputError(f"{field} is {value}, but the codes are {known} and -1 unknown. Correct the file.")
        return name

    def _age(self, value: str, from_file: bool) -> str:
        age = _number(value)
        if age is None and value != UNKNOWN:
            raise InputError(f"age is {value!r}, which is not a number. Correct the file.")
        if age is None or age < 0:
            return UNKNOWN
        in_days = self.age_in_days if from_file else age > _OLDEST_IN_YEARS
        return f"{age / _DAYS_A_YEAR if in_days else age:g}"


def _race_coding(subjects: Sequence[tuple[Fields, Fields]], public_keys: bool, age_in_days: bool) -> str:
    found = {{**listed, **stored}.get("race", UNKNOWN) for stored, listed in subjects}
    shown = {name for name, codes in RACE_CODINGS.items() if (found - {"2"}) & codes.keys()}
    if len(shown) > 1:
        raise InputError(
            f"race has the codes {', '.join(sorted(found))}, which mix the public coding (0, 1, 2) with the legacy "
            "one (2, 3, 7), so 2 could be White or Asian. Keep the files of one release only."
        )
    if shown or "2" not in found:
        return next(iter(shown), "public")
    spelled = {listed.get("race", "") for stored, listed in subjects if stored.get("race") == "2"}
    spelled = {_SPELLINGS["race"].get(race, race) for race in spelled}
    shown = {name for name, codes in RACE_CODINGS.items() if codes["2"] in spelled}
    # Old key names alone prove nothing: the authors' own loader keeps them beside the public codes.
    if not shown and public_keys != age_in_days:
        shown = {"public" if public_keys else "legacy"}
    if len(shown) != 1:
        raise InputError(
            "race is 2 in every file, which is White in the public coding and Asian in the legacy one. "
            "Put the release's data_summary.csv beside the files, or pass --race-coding public or legacy."
        )
    return shown.pop()


def _number(text: str) -> float | None:
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return None
