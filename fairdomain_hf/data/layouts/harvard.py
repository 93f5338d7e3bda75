"""Harvard-FairDomain, Harvard-FairSeg and Harvard-FairVLMed: one .npz file for each subject."""

import warnings
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PureWindowsPath

import numpy as np
import pandas as pd

from fairdomain_hf.data.cases import Case, Layout, LoadOptions, Problems
from fairdomain_hf.data.layouts.harvard_codes import CODES, FIELDS, KEY_ALIASES, UNKNOWN, Decoder, own_fields
from fairdomain_hf.data.layouts.harvard_release import SLO_KEYS, Keys, Release, first_key
from fairdomain_hf.data.layouts.npz import read_picture, read_scalars
from fairdomain_hf.data.splits import split_name
from fairdomain_hf.errors import InputError
from fairdomain_hf.images import MaskCoding, read_image
from fairdomain_hf.images.decoding import reading
from fairdomain_hf.images.masks import as_mask
from fairdomain_hf.images.runs import Runs
from fairdomain_hf.tables.cells import SPLIT_NAMES
from fairdomain_hf.tables.flags import respelled
from fairdomain_hf.tables.rows import read_table, rename_columns

_SUMMARY_COLUMN = "gpt4_summary"
_TABLE_COLUMNS = ("file_name", *FIELDS, "note", "text", _SUMMARY_COLUMN, "use")
_NEVER_READ = ("md", "tds")  # They give the diagnosis away.
# The sets share their file names, so only the values show that a table belongs to another one.
_TOLERATED_DISAGREEMENT = 0.2


@dataclass
class Subject:
    path: Path
    keys: list[str]
    scalars: dict[str, str]
    row: dict[str, str]  # of the summary table


class HarvardLayout(Layout):
    licence: str | None = "cc-by-nc-nd-4.0"
    published = threadsafe = True
    coding = MaskCoding.parse("0=background,-1=rim,-2=cup")
    other_columns = (_SUMMARY_COLUMN,)
    own_options = ("columns", "split_lists", "race_coding")

    def __init__(self, source: str, release: Release, options: LoadOptions) -> None:
        super().__init__(source, options)
        self.release = release
        self.name = release.kind.name
        self.label_classes = list(CODES["glaucoma"])
        if len(release.kind.views) == 2:
            self.default_source, self.default_target = (domain for domain, _, _ in release.kind.views)
        self.table = release.find("data_summary.csv", "metatabel.csv")
        self.summaries = release.find("gpt-4_summarized_notes.csv")
        self.lists = _split_lists(Path(options.split_lists)) if options.split_lists else []
        self.split_origin = "lists" if self.lists else "release"

    def files(self) -> list[Path]:
        return [*self.release.subjects, *self.lists, *filter(None, [self.table, self.summaries])]

    def cases(self, problems: Problems) -> list[Case]:
        rows, listed_splits = self._rows(), self._listed_splits(problems)
        subjects: dict[str, Subject] = {}
        for path in self.release.subjects:
            if path.stem in subjects:
                problems.add(f"{path}: this subject is also at {subjects[path.stem].path}. Keep one copy.")
            elif not self.lists or path.stem in listed_splits:
                with problems.noting(str(path)):
                    keys, scalars = read_scalars(path, (*FIELDS, *KEY_ALIASES, "pid"))
                    subjects[path.stem] = Subject(path, keys, scalars, rows.get(path.stem, {}))
        if self.lists and not subjects and not problems:
            problems.add(f"The lists in {self.options.split_lists} name no file of {self.source}.")
        decoder = self._decoder(list(subjects.values()))
        cases = []
        for stem, subject in subjects.items():
            with problems.noting(str(subject.path)):
                cases += self._cases_of(subject, decoder, listed_splits.get(stem))
        return cases

    def _rows(self) -> dict[str, dict[str, str]]:
        if self.table is None:
            if self.options.columns:
                raise InputError(f"{self.source} has no data_summary.csv for --columns to apply to.")
            return {}
        known = (*_TABLE_COLUMNS, *KEY_ALIASES)
        given = self.options.columns or {}
        if stray := given.keys() - set(known):
            raise InputError(f"--columns names {min(stray)}, but a Harvard table has: {', '.join(_TABLE_COLUMNS)}.")
        table = read_table(self.table)
        spellings = {header: name for header in table if (name := respelled(header, known)) not in table}
        table = table.rename(columns=spellings)
        columns = {ours: spellings.get(theirs, theirs) for ours, theirs in given.items()}
        names = columns.get("file_name", "file_name")
        names = names if names in table else table.columns[0]
        table = _by_stem(table, names)
        if self.summaries and _SUMMARY_COLUMN not in table:
            summaries = read_table(self.summaries)
            summaries = _by_stem(summaries, "file_name" if "file_name" in summaries else summaries.columns[0])
            table[_SUMMARY_COLUMN] = summaries.iloc[:, min(2, summaries.shape[1] - 1)]
        try:
            table = rename_columns(table.fillna(""), columns)
        except InputError as error:
            raise InputError(f"{self.table}: {error}") from None
        if not any(path.stem in table.index for path in self.release.subjects):
            warnings.warn(
                f"{self.table} is not used: its column {names!r} names none of the files, such as "
                f"{self.release.subjects[0].name}. Name the one that does with --columns file_name=NAME.",
                stacklevel=2,
            )
        elif unread := [header for header in table if header not in (*known, *_NEVER_READ, names)]:
            warnings.warn(
                f"{self.table}: the columns {', '.join(map(repr, unread))} are not read. If one stands for any of "
                f"{', '.join(_TABLE_COLUMNS)}, say so as in --columns note=NAME.",
                stacklevel=2,
            )
        return table.to_dict("index")

    def _listed_splits(self, problems: Problems) -> dict[str, str]:
        splits: dict[str, str] = {}
        for path in self.lists:
            split = SPLIT_NAMES[path.stem.lower()]
            with reading(path):
                names = path.read_text(encoding="utf-8-sig").split()
            if not names:
                problems.add(f"{path} is empty. Copy the list again, or remove it.")
            for name in names:
                if splits.setdefault(_stem(name), split) != split:
                    problems.add(f"{path}: {name} is in another list too. Keep it in one.")
        return splits

    def _decoder(self, subjects: list[Subject]) -> Decoder:
        pairs = [(own_fields(subject.scalars), own_fields(subject.row)) for subject in subjects]
        genders = [(stored.get("gender"), listed.get("gender")) for stored, listed in pairs]
        compared = [pair for pair in genders if pair[0] in ("0", "1") and pair[1] in CODES["gender"]]
        differing = sum(pair in (("0", "male"), ("1", "female")) for pair in compared)
        if differing > _TOLERATED_DISAGREEMENT * len(compared):
            raise InputError(
                f"{self.table} gives another gender than the files for {differing} of {len(compared)} subjects, so it "
                "belongs to another Harvard set. Put this set's own table there, or move it away."
            )
        public_keys = all(SLO_KEYS[0] in subject.keys for subject in subjects)
        try:
            return Decoder.for_dataset(pairs, public_keys, self.options.race_coding)
        except InputError as error:
            raise InputError(f"{self.source}: {error}") from None

    def _cases_of(self, subject: Subject, decoder: Decoder, listed_split: str | None) -> list[Case]:
        path, row = subject.path, subject.row
        columns = decoder.decode(own_fields(subject.scalars), own_fields(row))
        label = columns.pop("glaucoma", UNKNOWN)
        if _SUMMARY_COLUMN in row:
            columns[_SUMMARY_COLUMN] = row[_SUMMARY_COLUMN]
        folder_split = SPLIT_NAMES.get(path.parent.name.lower())
        return [
            Case(
                where=str(path),
                file_name=f"{path.parent.name}/{path.name}" if folder_split else path.name,
                read_image=partial(_read_image, path, _key(subject, image_keys), self.grey_scaling),
                read_mask=partial(self._read_mask, path, _key(subject, mask_keys)) if mask_keys else None,
                label=None if label == UNKNOWN else label,
                patient_id=subject.scalars.get("pid", path.stem),
                domain=domain,
                split=listed_split or folder_split or split_name(row.get("use", "")),
                text=row.get("text", row.get("note", "")),
                columns=columns,
            )
            for domain, image_keys, mask_keys in self.release.kind.views
        ]

    def _read_mask(self, path: Path, key: str) -> Runs:
        stored = as_mask(read_picture(path, key), f"{path}: {key}")
        runs = Runs.of(stored)
        if not self.options.mask_values and set(runs.distinct()) <= {0, 1, 2}:  # Saved as training labels.
            return runs.holding(-runs.values.astype(np.int8))
        return runs


def _read_image(path: Path, key: str, scaling: str) -> np.ndarray:
    """These sets are 8-bit whatever type holds them, so a dark image saved as floats must stay dark."""
    stored = read_picture(path, key)
    if stored.dtype != np.uint8 and stored.min() >= 0 and 1 < stored.max() <= 255:
        stored = stored.round().astype(np.uint8)
    return read_image(stored, scaling)


def _key(subject: Subject, names: Keys) -> str:
    if key := first_key(subject.keys, names):
        return key
    raise InputError(
        f"there is no key {' or '.join(names)}, only {', '.join(subject.keys)}. Keep the files of one set only."
    )


def _stem(name: str) -> str:
    return PureWindowsPath(name).stem


def _by_stem(table: pd.DataFrame, column: str) -> pd.DataFrame:
    stems = table[column].map(_stem)
    if stems.duplicated().any():
        row = stems.index[stems.duplicated()][0]
        raise InputError(f"{table.attrs['path']}, row {row}: {stems[row]} has a row above. Keep one.")
    return table.set_axis(stems.tolist())


def _split_lists(folder: Path) -> list[Path]:
    lists = [path for path in sorted(folder.glob("*.txt")) if path.stem.lower() in SPLIT_NAMES]
    if not lists:
        raise InputError(f"--split-lists {folder} should be a folder with train.txt and test.txt.")
    return lists
