"""Inputs on their way through a model: those that are to be predicted, and those of `--reference`."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from fairdomain_hf.data.cache import stamp
from fairdomain_hf.data.cases import Case
from fairdomain_hf.data.header_columns import HEADER_COLUMNS
from fairdomain_hf.data.reader import Inputs
from fairdomain_hf.errors import InputError
from fairdomain_hf.images import FORMAT_1_SCALING
from fairdomain_hf.images.formats import source_files
from fairdomain_hf.images.voxels import channel_files
from fairdomain_hf.inference.answers import Answer
from fairdomain_hf.inference.embeddings import with_embeddings
from fairdomain_hf.inference.familiarity import MAX_REFERENCE_PATIENTS, MIN_PATIENTS, Reference, appearance
from fairdomain_hf.inference.model_inputs import told_frame
from fairdomain_hf.inference.predictor import Context, Predictor, PreparedCase, reading_threads
from fairdomain_hf.inference.settings import PredictionSettings
from fairdomain_hf.reports.wording import counted
from fairdomain_hf.scoring.cases.table import number_patients
from fairdomain_hf.tables.flags import WHOLE_TABLE, header_name
from fairdomain_hf.tables.patients import read_patients
from fairdomain_hf.threads import in_threads


@dataclass(frozen=True)
class Predicted:
    """One case's answer. Its `image`, `appearance` and `features` are there only if the settings need them."""

    row: int
    answer: Answer
    signs: dict[str, int]
    image: np.ndarray | None
    appearance: np.ndarray
    features: np.ndarray


@dataclass
class Job:
    """`rows` are the inputs' with the flags' values, `told` what the model reads of them, and `problems` by row."""

    predictor: Predictor
    settings: PredictionSettings
    given: Inputs
    rows: pd.DataFrame
    told: pd.DataFrame
    problems: dict[int, str] = field(default_factory=dict)

    @classmethod
    def of(cls, inputs: Any, predictor: Predictor, settings: PredictionSettings) -> Self:
        processor, stated = predictor.processor, _stated(settings, predictor)
        # A classifier, and a model from before volumes were read, take each DICOM slice as an image.
        series = predictor.model.task.takes_volumes and processor.grey_scaling != FORMAT_1_SCALING
        headers = [name for name in HEADER_COLUMNS if settings.dicom_headers and name not in stated]
        given = Inputs(processor.grey_scaling, series, settings.columns, settings.split, headers).gather(inputs)
        blank = [""] * len(given.rows)
        rows = given.rows.assign(
            **{name: [cell or value for cell in given.rows.get(name, blank)] for name, value in stated.items()}
        )
        unread = [] if predictor.model.config.reads_headers else set(given.from_headers) & set(processor.columns)
        told = told_frame(
            rows.drop(columns=[*unread]), processor, given.where, settings.withhold, settings.prompt_column
        )
        return cls(predictor, settings, given, rows, told)

    @property
    def volumes(self) -> list[bool]:
        return [case.is_volume for case in self.given.cases]

    @property
    def _compares(self) -> bool:
        return self.settings.reference is not None or self.settings.looks is not None

    @cached_property
    def threads(self) -> int:
        return reading_threads(any(self.volumes))

    @cached_property
    def _context(self) -> Context:
        return self.predictor.context(self.told.to_dict("records"))

    def stamp(self, rows: range, *others: object) -> str:
        """Changes with these rows' images, and with what the model is told of them."""
        cases = self.given.cases[rows.start : rows.stop]
        files = [file for case in cases if case.path for each in channel_files(case.path) for file in _sources(each)]
        held = [case.version or case.path or _digest(case) for case in cases]
        return stamp(files, rows, held, self.given.scaling, self.told.iloc[rows.start : rows.stop].to_csv(), *others)

    def run(self, rows: Iterable[int]) -> Iterator[Predicted]:
        """Each of these rows that can be read. The others go into `problems`."""
        predictor, batch_size = self.predictor, self.settings.batch_size or self.predictor.batch_size
        # While a GPU works on one batch or volume, the next is read.
        ahead = 0 if predictor.model.device.type == "cpu" else 1 if any(self.volumes) else batch_size
        cases = filter(None, in_threads(self._read, rows, self.threads, ahead))
        answers = predictor.predict(cases, [self._context], batch_size)
        plain = ((case, answer, np.empty(0)) for case, (answer,) in answers)
        for case, answer, features in with_embeddings(predictor.model, answers) if self._compares else plain:
            image, numbers = case.kept
            yield Predicted(case.row, answer, case.signs, image, numbers, features)

    def as_reference(self) -> Reference:
        """From one image of each patient, since a patient's images are more alike than a new patient's will be."""
        patients = number_patients(read_patients(self.rows.reset_index(drop=True), WHOLE_TABLE))
        drawn = pd.Series(patients).sample(frac=1, random_state=0).drop_duplicates().index[:MAX_REFERENCE_PATIENTS]
        shown = tqdm(sorted(drawn), "Reading the reference", unit="image", leave=False, disable=None)
        found = [(each.appearance, each.features) for each in self.run(shown)]
        if len(found) < MIN_PATIENTS:
            raise InputError(
                f"--reference has readable images of {counted(len(found), 'patient')}. It takes {MIN_PATIENTS}, and "
                f"200 are better. {next(iter(self.problems.values()), '')}".strip()
            )
        return Reference(*map(np.array, zip(*found, strict=True)))

    def _read(self, row: int) -> PreparedCase | None:
        case = self.given.cases[row]
        try:
            _check_name(case.file_name)
            if case.is_volume and not self.predictor.model.task.takes_volumes:
                raise InputError(
                    f"{case.file_name} is a volume, which can be segmented slice by slice, but not classified."
                )
            image = case.read_image()
            numbers = appearance(image if case.is_volume else image[None]) if self._compares else np.empty(0)
            kept = image if self.settings.outlines else None, numbers
            return self.predictor.shrink(row, image, case.is_volume, kept)
        except InputError as error:
            self.problems[row] = str(error)
            return None


def _stated(settings: PredictionSettings, predictor: Predictor) -> dict[str, str]:
    """What `--patient` and `--text` put into empty cells."""
    processor = predictor.processor
    stated = {header_name(name): value for name, value in (settings.patient or {}).items()}
    columns = dict.fromkeys([*processor.columns, *(predictor.rule.columns if predictor.rule else [])])
    if stray := stated.keys() - columns.keys():
        read = ", ".join(columns) or "no attribute"
        raise InputError(f"--patient names {min(stray)!r}, but the model reads {read}.")
    if settings.text:
        if not processor.text_length:
            raise InputError("--text is for a model that reads text: samed or lvit.")
        stated[header_name(settings.prompt_column or "text")] = settings.text
    return stated


def _sources(path: Path) -> list[Path]:
    with suppress(InputError):  # It is reported when it is read.
        return source_files(path)
    return [path]


def _digest(case: Case) -> str:
    with suppress(InputError):
        return hashlib.sha256(repr((image := case.read_image()).shape).encode() + image.tobytes()).hexdigest()
    return ""


def _check_name(file: str) -> None:
    if not file:
        raise InputError("file_name is empty. Name the image, or remove the row.")
    if file != encodable(file):
        raise InputError(f"{encodable(file)} has a name that no table can hold, as it is not UTF-8. Rename it.")


def encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
