"""Who is one patient, the same way for splits, audits and comparisons."""

import os
import re
from collections.abc import Iterator
from decimal import Decimal

import numpy as np
import pandas as pd

from fairdomain_hf.errors import InputError, did_you_mean
from fairdomain_hf.tables.cells import MISSING, cell_text, locate, per_value, plain_text
from fairdomain_hf.tables.domains import read_domains
from fairdomain_hf.tables.flags import WHOLE_TABLE, header_name
from fairdomain_hf.tables.groups import age_in_years, group_key, group_name
from fairdomain_hf.tables.unrecorded import is_unrecorded

_ID = r"(id|uid|uuid|guid|no|nr|num|number|code|key|identifier|hash|idx|index|barcode)"
_HIDDEN = r"(anon(ymi[sz]ed)?|deid(entified)?|hash(ed)?|masked|pseudo)"
# Headers are matched on their letters alone. A patient comes before a part of one, such as a study or a lesion.
_PATIENT = re.compile(
    rf"({_HIDDEN}|study|src|unique|u|bcr)?((patient|subject|participant|person|individual|donor)({_ID}|name|mrn)?"
    rf"|(pat|pt|subj|sub){_ID}|{_ID}(patient|subject)|pid|mrn|empi|eid|rid|(medicalrecord|nhs|chart)(number|no)"
    rf"|pseudonym){_HIDDEN}?|{_HIDDEN}id"
)
# A `SeriesNumber` or a `lesion_no` counts within each patient, so those parts need an id.
_PARTS = (
    *(rf"{part}(instance)?{_ID}" for part in ("case", "study", "exam", "encounter", "accession")),
    *(rf"{part}(instance)?u?id" for part in ("lesion", "series", "scan", "volume", "slide")),
)
_ANSWERS = {*MISSING, "yes", "no", "y", "n", "true", "false", "0", "control", "patient", "case"}  # are no ids
_FEWEST_PARTS = 10  # With fewer values, a `study_id` names a trial, and an `exam_number` a patient's visit.
_CASE = re.compile(r"(image|img|case|study|exam|scan|series|sop|dicom)(instance)?(u?id|name|path)|(file)?path")
_NAMED_IN_PATH = re.compile(
    r"(?<![a-z])(patient|subject|participant|person|subj|sub|pat|pt)([-_ ]?id)?([-_ ][a-z]*)?\d+(?:[a-f]+\d+)*",
    re.IGNORECASE,
)
_FEWEST_FOLDERS = 20  # Fewer numbered folders are likelier to be batches or classes than patients.
_SITE = re.compile(r"domain|(site|hospital|cent(er|re)|institution|clinic)(id|name|code)?")
_TRAITS = re.compile(r"(patient)?(sex|gender|race|birthdate|dateofbirth|dob|birthyear|yearofbirth|age)")
_WHOLE_NUMBER = re.compile(r"0*(\d+)(?:[.,]00?)?")
_SCIENTIFIC = re.compile(r"\d(?:[.,](\d+)e\+?|e\+)(\d{1,2})")  # but not `3e12`, which may be hexadecimal
_SPREADSHEET_DIGITS = 11  # It writes a whole number in full up to this length.
_YEARS_APART, _LONGEST_WAIT = 10, 25
_PLAIN_TRAITS = {"female", "male", "white", "black", "asian"}
_CHANCE_MISMATCH = 0.25  # Strangers differ in sex half of the time, and two records of one patient hardly ever.
FEWEST_MISMATCHES = 3


def patient_key(value: object) -> str:
    """What stays of an id when a spreadsheet takes `007` for the number `7.0`. Empty if there is no id."""
    key = plain_text(value).casefold()
    if number := _WHOLE_NUMBER.fullmatch(key):
        return number[1]
    if written := _SCIENTIFIC.fullmatch(key):
        digits, power = len(written[1] or ""), int(written[2])
        is_round = digits <= 1 and power < _SPREADSHEET_DIGITS  # R writes the id 100000 as 1e+05
        if (digits < power and not is_round) or power > 15:
            raise InputError(
                f"the patient id {cell_text(value)} was cut to scientific notation, so different patients may now "
                "share it. Export the table again with the ids as text."
            )
        return str(int(Decimal(key.replace(",", "."))))
    return key if re.search(r"\d", key) or not is_unrecorded(key) else ""


def patient_column(frame: pd.DataFrame, in_paths: bool = True) -> str | None:
    """`patient_id`, or else the column that stands in for it: `subject_id` or the like, or a `lesion_id` that repeats.

    Of several, the one with the fewest values is taken, since it keeps the most rows together. The last resort is a
    column of paths that name patients, unless `in_paths` is false.
    """
    if "patient_id" in frame.columns and _has_ids(frame["patient_id"]):
        return "patient_id"
    letters = {column: _letters(column) for column in frame.columns if column != "patient_id"}
    found = [column for column, name in letters.items() if _PATIENT.fullmatch(name) and _has_ids(frame[column])]
    found = [column for column in found if len(set(per_value(frame[column], plain_text)) - _ANSWERS) > 1]
    for part in _PARTS:
        for column, name in letters.items():
            if not found and re.fullmatch(part, name):
                ids = per_value(frame[column], plain_text)
                ids = ids[~ids.isin(MISSING)]
                fewest = _FEWEST_PARTS if name.startswith(("study", "exam", "encounter")) else 2
                if fewest <= ids.nunique() < len(ids):
                    found.append(column)
    if not found and "id" in frame.columns and _repeats_within_parts(frame, "id"):
        return "id"
    if not found and in_paths and (paths := _path_column(frame)) and _patients_in_paths(frame, paths) is not None:
        return paths
    return min(found, key=lambda column: frame[column].nunique(), default=None)


def case_column(frame: pd.DataFrame) -> str | None:
    """The column that names each case in place of a `file_name`. A plain `id` may be just the row's position."""
    for column in (name for name in frame.columns if _CASE.fullmatch(_letters(name))):
        if (names := per_value(frame[column], cell_text)).all() and names.is_unique:
            return column
    return None


def read_patients(frame: pd.DataFrame, ids_within: str | None = None, in_paths: bool = True) -> pd.Series:
    """Each row's patient, None where it names none. Call it on the whole table, with all its columns.

    Spellings of one id get one of them, whatever the order of the rows. One id is one person, at whichever site: that
    can never put a patient into two splits. If the table's own records say otherwise, `ids_within` must settle it.
    `attrs["notes"]` says what was read otherwise than as written.
    """
    column = patient_column(frame, in_paths)
    if column is None:
        return pd.Series([None] * len(frame), index=frame.index, dtype=object)
    named = _patients_in_paths(frame, column) if column == _path_column(frame) else None
    cells = per_value(frame[column], cell_text) if named is None else named
    keys = per_value(cells, patient_key, where=lambda row: locate(frame, row))
    padded = cells.str.fullmatch(r"0\d+").to_numpy(bool)
    if cells[padded].nunique() == 1:  # Zeros are not this column's habit, so no spreadsheet took them off the others.
        keys = keys.mask(padded, cells)
    spelling: dict[str, str] = {}
    for key, cell in zip(keys.tolist(), cells.tolist(), strict=True):
        if key and cell > spelling.get(key, ""):
            spelling[key] = cell
    ids = pd.Series(list(map(spelling.get, keys.tolist())), index=frame.index, dtype=object)
    notes = [] if column == "patient_id" else [f"There is no patient_id, so rows with one {column} are one patient."]
    if named is not None:
        notes = [
            f"There is no patient_id, so the patient's name or folder in {column} tells which rows are one patient."
        ]
    if ids_within is None:
        _refuse_contradictions(frame, ids)
    elif (site_column := header_name(ids_within)) != WHOLE_TABLE:
        ids = _numbered_by_site(frame, ids, site_column)
        notes.append(f"Each {site_column} numbers its own patients, so equal ids elsewhere count as other people.")
    ids.attrs = {"notes": notes}
    return ids


def _letters(header: object) -> str:
    return re.sub(r"[^a-z]", "", str(header).lower())


def _path_column(frame: pd.DataFrame) -> str | None:
    names = ("file_name", case_column(frame) if "file_name" not in frame.columns else None, "mask_file_name")
    return next((name for name in names if name in frame.columns), None)


def _patients_in_paths(frame: pd.DataFrame, column: str) -> pd.Series | None:
    """`patient00001` or `sub-01` within each path, else its numbered folder. None unless that joins some rows."""
    paths = per_value(frame[column], lambda cell: cell_text(cell).replace("\\", "/"))
    root = os.path.commonprefix([path for path in paths if path]).rfind("/") + 1  # noqa: RUF071
    named = per_value(paths, lambda path: found[0] if (found := _NAMED_IN_PATH.search(path, root)) else "")
    if not named.any():
        folders = per_value(paths, lambda path: path.rpartition("/")[0])
        named = next((each for each in _numbered_folders(folders) if _may_be_people(frame, each)), named)
    known = named[named != ""]
    return named if 1 < known.nunique() < len(known) else None


def _numbered_folders(folders: pd.Series) -> Iterator[pd.Series]:
    """Each row's folder at every depth that has many numbered ones, from the top."""
    parts = {folder: folder.split("/") for folder in set(folders)}
    for depth in range(max(map(len, parts.values()), default=0)):
        numbered = {
            folder: each for folder, each in parts.items() if re.search(r"\d", "".join(each[depth : depth + 1]))
        }
        if len({each[depth] for each in numbered.values()}) >= _FEWEST_FOLDERS:
            yield folders.map({folder: "/".join(each[: depth + 1]) for folder, each in numbered.items()}).fillna("")


def _may_be_people(frame: pd.DataFrame, folders: pd.Series) -> bool:
    """A folder for each class is no patient's, nor is one that holds both sexes."""

    def kinds(column: str) -> pd.Series:
        return per_value(frame[column], group_name).groupby(folders.to_numpy()).nunique()

    if "label" in frame.columns and frame["label"].nunique() == folders.nunique() and (kinds("label") == 1).all():
        return False
    sexes = (column for column in frame.columns if _letters(column).endswith(("sex", "gender")))
    return all((kinds(column) > 1).mean() < _CHANCE_MISMATCH for column in sexes)


def _repeats_within_parts(frame: pd.DataFrame, column: str) -> bool:
    """A plain row number may start afresh in each split or domain, but never repeats within one."""
    cells = pd.DataFrame({name: per_value(frame[name], plain_text) for name in {column, "split", "domain"} & {*frame}})
    cells = cells[~cells[column].isin(MISSING)]
    return cells[column].nunique() >= _FEWEST_PARTS and bool(cells.duplicated().any())


def _has_ids(column: pd.Series) -> bool:
    return any(plain_text(cell) not in MISSING for cell in column)


def _numbered_by_site(frame: pd.DataFrame, ids: pd.Series, column: str) -> pd.Series:
    """Of the sites that share ids, all but the first get `SITE/ID`. Stored runs drew their splits by these names."""
    if column not in frame.columns:
        hint = did_you_mean(column, [*frame.columns, WHOLE_TABLE])
        raise InputError(f"--ids-within {column}: {locate(frame)} has no such column.{hint}")
    sites = read_domains(frame, column)
    if (unplaced := (ids.notna() & (per_value(frame[column], cell_text) == "")).to_numpy()).any():
        raise InputError(f"{locate(frame, frame.index[unplaced][0])}: {column} is empty, but --ids-within needs it.")
    later = set(sorted(set(_shared_ids(ids, sites)["site"]))[1:])
    named = [f"{site}/{each}" if each and site in later else each for site, each in zip(sites, ids, strict=True)]
    return pd.Series(named, index=frame.index, dtype=object)


def _refuse_contradictions(frame: pd.DataFrame, ids: pd.Series) -> None:
    for column in (name for name in frame.columns if _SITE.fullmatch(_letters(name))):
        sites = read_domains(frame, column)
        if found := contradictions(frame, ids, sites):
            trait, here, there = found[0]
            cells = frame[trait]
            raise InputError(
                f"{locate(frame, frame.index[here])}: patient {ids.iloc[here]} has the {trait} {cells.iloc[here]} at "
                f"{sites.iloc[here]}, but {cells.iloc[there]} at {sites.iloc[there]} (row {frame.index[there]}). "
                f"If each {column} numbers its own patients, give --ids-within {column}. If an id is one person "
                f"everywhere, correct the {trait} or give --ids-within {WHOLE_TABLE}."
            )


def contradictions(frame: pd.DataFrame, ids: pd.Series, sites: pd.Series) -> list[tuple[str, int, int]]:
    """The trait and the positions of two rows, wherever one id's sex, race, age or birth differs between sites.

    A few among many are slips of the pen, and are left out.
    """
    traits = [column for column in frame.columns if _TRAITS.fullmatch(_letters(column))]
    if not traits or sites.nunique() < 2:
        return []
    shared = _shared_ids(ids, sites)
    shared["first"] = shared.groupby("id")["position"].transform("first")
    found = []
    for trait in traits:
        values = _trait(frame[trait].iloc[shared["position"]]).set_axis(shared["position"])
        for _, later in shared[shared["position"] != shared["first"]].groupby("site"):
            pairs = later.assign(here=values[later["first"]].to_numpy(), there=values[later["position"]].to_numpy())
            pairs = pairs.dropna()
            differing = pairs[_differs(trait, pairs["here"], pairs["there"])]
            fewest = 1 if _letters(trait).endswith(("sex", "gender")) else FEWEST_MISMATCHES
            if len(differing) >= max(fewest, _CHANCE_MISMATCH * len(pairs)):
                found += [(trait, here, there) for here, there in differing[["first", "position"]].to_numpy().tolist()]
        if found:
            break
    return found


def _shared_ids(ids: pd.Series, sites: pd.Series) -> pd.DataFrame:
    """For each id that several sites use, its first row at each of them, in the order of the sites."""
    rows = pd.DataFrame({"site": sites.to_numpy(), "id": ids.to_numpy(), "position": np.arange(len(ids))})
    rows = rows.dropna().drop_duplicates(["site", "id"])
    return rows[rows["id"].duplicated(keep=False)].sort_values("site", kind="stable")


def _trait(column: pd.Series) -> pd.Series:
    """Ages and years of birth as numbers, and all else by name."""
    name = _letters(column.name).removeprefix("patient")
    if name == "age":
        return per_value(column, age_in_years).astype(float)
    if name in ("sex", "gender", "race"):
        return per_value(column, lambda value: (group := group_name(value)) and group_key(name, group))
    return per_value(column, cell_text).str.extract(r"((?:19|20)\d\d)")[0].astype(float)


def _differs(trait: str, here: pd.Series, there: pd.Series) -> pd.Series:
    if _letters(trait).endswith("age"):  # The same patients may all be years older on the new scanner.
        older = here - there
        return (older - np.clip(older.median(), -_LONGEST_WAIT, _LONGEST_WAIT)).abs() > _YEARS_APART
    if pd.api.types.is_float_dtype(here):
        return here != there
    comparable = _PLAIN_TRAITS | (set(here) & set(there))  # A value that only one site uses may be its own code.
    return (here != there) & here.isin(comparable) & there.isin(comparable)
