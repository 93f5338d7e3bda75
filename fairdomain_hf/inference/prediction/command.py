"""`fairdomain predict`: a model on files, folders, tables or images in memory."""

import os
import sys
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import pandas as pd

from fairdomain_hf import __version__
from fairdomain_hf.data.cache import stamp
from fairdomain_hf.data.reader import PATH_COLUMNS, PREDICTIONS_FILE
from fairdomain_hf.errors import InputError
from fairdomain_hf.images.dicom_seg_writer import check_seg_sources
from fairdomain_hf.inference.answers import Mask
from fairdomain_hf.inference.familiarity import Reference
from fairdomain_hf.inference.looks import LookFinder
from fairdomain_hf.inference.model_inputs import input_notes
from fairdomain_hf.inference.prediction.job import Job, Predicted, encodable
from fairdomain_hf.inference.prediction.parts import Outcome, Parts, check_output, cut, own_gpu
from fairdomain_hf.inference.prediction.saving import SEG_FOLDER, result_columns, save_dicom_seg, save_mask, saved_names
from fairdomain_hf.inference.predictor import WORTH_TUNING, Predictor
from fairdomain_hf.inference.settings import PredictionSettings, refuse_model_folder
from fairdomain_hf.models.hashing import weights_hash
from fairdomain_hf.reports.wording import counted, printable
from fairdomain_hf.scoring.audit.findings import USUAL_UNFAMILIAR
from fairdomain_hf.scoring.audit.subject import MODEL_HASH
from fairdomain_hf.scoring.cases.decision import DecisionRule
from fairdomain_hf.settings import settings_from
from fairdomain_hf.tables.labels import SEPARATOR, positive_column
from fairdomain_hf.tables.rows import read_table, write_table
from fairdomain_hf.threads import in_threads

UNREADABLE_FILE = "unreadable.csv"
MAX_PROBLEMS_PRINTED = 10


@dataclass(frozen=True)
class Predictions:
    """The contents of `predictions.csv` and of `unreadable.csv`."""

    table: pd.DataFrame
    unreadable: pd.DataFrame


def predict(model: Any, inputs: Any, output_dir: str | Path, processor: Any = None, **flags: Any) -> Predictions:
    """Do what `fairdomain predict` does.

    Args:
        model: a run's folder, a model's folder, a Hub id, a model object, or a module from `wrap`.
        inputs: a file, a folder, a table, a PIL image, an array, a `DataFrame` or a `Dataset`, or a list of such.
        output_dir: a new folder.
        processor: the image processor of a model object that was not loaded from a folder that holds one.
        flags: the command's flags, such as `outlines=True` or `looks=12`. `reference` takes all that `inputs` does.

    Example:
        >>> predict("microsoft/resnet-18", "scans", "predicted").table[["file_name", "prediction", "confidence"]]
    """
    settings, folder = settings_from(PredictionSettings, flags), Path(output_dir).expanduser()
    refuse_model_folder(folder, model)
    check_output(folder)
    device = settings.device or (own_gpu() if isinstance(model, str | Path) else None)
    predictor = Predictor.load(model, device, processor, settings.window, settings.grey_scaling)
    predictor = replace(predictor, threshold=settings.threshold, positive_label=settings.positive_label)
    rule = predictor.rule
    if (settings.outlines or settings.dicom_seg) and predictor.model.task.answer != "mask":
        flag = "--outlines" if settings.outlines else "--dicom-seg"
        raise InputError(f"{flag} is for a model that draws masks. Leave it out.")
    positive = predictor.positive_class(settings.positive_label)
    job = Job.of(inputs, predictor, settings)
    rows = job.rows
    if settings.looks and settings.looks > len(rows):
        raise InputError(f"--looks {settings.looks} takes more than {counted(len(rows), 'image')}. Ask for fewer.")
    if settings.dicom_seg:
        check_seg_sources([case.path for case in job.given.cases])
    model_hash = weights_hash(predictor.model)  # before it is tuned
    predictor.prepare_for(WORTH_TUNING + len(rows) if any(job.volumes) else len(rows))
    reference, compared_with = (None, "") if settings.reference is None else _reference(job)
    names = saved_names([case.file_name for case in job.given.cases], job.volumes)
    done_by = _settled(predictor, settings, model_hash, compared_with)
    parts = Parts(folder, {job.stamp(each, names[each.start : each.stop], done_by): each for each in cut(job.volumes)})
    written, readable = None, list[int]()
    with parts.cleared():
        parts.compute(partial(_outcome, job, names, reference))
        with parts.joined() as (stage, outcomes):
            written, readable = _write_tables(job, outcomes, stage, folder, model_hash)
    if written is None:
        return _written_by_another(folder, rows.columns)
    table, failures = written.table, written.unreadable
    for note in [
        *job.given.notes,
        *input_notes(job.told.iloc[readable], predictor.processor),
        *([_deciding(rule, settings), *rule.unread_groups(job.told)] if rule else []),
        _familiarity(table, reference),
        _unclear_positive(predictor, positive),
        settings.dicom_seg and f"The files in {folder / SEG_FOLDER} carry their patients' names, ids and birth dates.",
    ]:
        if note:
            print(printable(encodable(note)))
    print(f"Predicted {counted(len(table), 'volume' if all(job.volumes) else 'image')}: {folder / PREDICTIONS_FILE}")
    if len(failures):
        for problem in failures["problem"].head(MAX_PROBLEMS_PRINTED):
            print(printable(problem), file=sys.stderr)
        print(f"{counted(len(failures), 'file')} could not be read: {folder / UNREADABLE_FILE}", file=sys.stderr)
    return written


def _settled(predictor: Predictor, settings: PredictionSettings, *others: str) -> str:
    """All that the results follow from, but for the images. A killed job may go on elsewhere, or in smaller batches."""
    model, flags = predictor.model, replace(settings, device=None, batch_size=None, reference=None)
    stored = model.config.to_json_string(use_diff=False), predictor.processor.to_json_string()
    layers = [type(layer).__name__ for layer in model.modules()]
    return stamp([], __version__, layers, *stored, predictor.rule, flags, *others)


def _write_tables(
    job: Job, outcomes: Iterable[Outcome], stage: Path, folder: Path, model_hash: str
) -> tuple[Predictions, list[int]]:
    """Also returns the rows that could be read."""
    readable, frames = list[int](), []
    with TemporaryFile(dir=stage) as scratch:
        finder = LookFinder(scratch)
        for outcome in outcomes:
            readable += outcome.results
            frames += [pd.DataFrame(list(outcome.results.values()))] if outcome.results else []
            job.problems |= outcome.problems
            for vector in outcome.vectors:
                finder.add(vector)
        failures = _failures(job.rows, job.problems)
        if not readable:
            raise InputError(f"No image could be read. {failures['problem'].iloc[0]}")
        found = pd.concat(frames, ignore_index=True)
        if job.settings.looks:
            found = found.join(finder.columns(job.settings.looks))
    table = _carried_over(job.rows.iloc[readable], folder.resolve(), found.columns).join(found)
    table[MODEL_HASH] = model_hash
    write_table(table, stage / PREDICTIONS_FILE)
    if len(failures):
        write_table(failures, stage / UNREADABLE_FILE)
    return Predictions(table, failures), readable


def _written_by_another(folder: Path, given: Collection[str]) -> Predictions:
    table, failed = read_table(folder / PREDICTIONS_FILE).reset_index(drop=True), folder / UNREADABLE_FILE
    for column in table.columns.difference([*given, "prediction", MODEL_HASH]):
        if not column.startswith("input_"):
            with suppress(ValueError):
                table[column] = table[column].replace("", np.nan).astype(float)
    return Predictions(table, read_table(failed) if failed.exists() else pd.DataFrame(columns=["file_name", "problem"]))


def _reference(job: Job) -> tuple[Reference, str]:
    """With its stamp."""
    settings = replace(job.settings, columns=None, split=None)
    try:
        old = Job.of(settings.reference, job.predictor, settings)
    except InputError as error:
        aside = ", which --columns does not apply to" if job.settings.columns else ""
        raise InputError(f"--reference{aside}: {error}") from None
    reference = old.as_reference()
    if old.problems:
        left_out = f"Left out of the reference: {counted(len(old.problems), 'file')}. {min(old.problems.values())}"
        print(printable(encodable(left_out)), file=sys.stderr)
    return reference, old.stamp(range(len(old.rows)))


def _outcome(job: Job, names: Sequence[Path], reference: Reference | None, rows: range, folder: Path) -> Outcome:
    """Predict these rows, and put their files into `folder` under `names`."""
    predictor, files = job.predictor, {row: job.given.cases[row].file_name for row in rows}
    classes, vectors = predictor.class_names, []
    positive = predictor.positive_class(job.settings.positive_label)
    reported = predictor.model.task.reported_classes(classes, positive)

    def compared(case: Predicted) -> Predicted:
        if job.settings.looks:
            vectors.append(np.concatenate([case.appearance, case.features]))
        if reference:
            return replace(case, signs={"unfamiliar": int(reference.is_unfamiliar(case.appearance, case.features))})
        return case

    def save(case: Predicted) -> tuple[int, dict[str, Any]]:
        if isinstance(answer := case.answer, Mask):
            columns = save_mask(answer.values, classes, folder, names[case.row], files[case.row], case.image)
            if job.settings.dicom_seg:
                try:
                    columns |= save_dicom_seg(answer.values, classes, folder, names[case.row], files[case.row])
                except InputError as error:  # Its other results stand.
                    job.problems[case.row] = str(error)
        else:
            columns = {"prediction": SEPARATOR.join(classes[index] for index in answer.called()) or "no finding"}
        return case.row, columns | answer.columns(classes, reported) | positive_column(classes, positive) | case.signs

    results = dict(in_threads(save, map(compared, job.run(rows)), job.threads))
    return Outcome(
        results, {row: job.problems[row] for row in rows if row in job.problems}, np.array(vectors, np.float32)
    )


def _deciding(rule: DecisionRule, settings: PredictionSettings) -> str:
    whose = "the model's own decision rule" if settings.threshold is None else "--threshold"
    return f"The predictions follow {whose}" + (f", which reads {rule.attribute}." if rule.attribute else ".")


def _familiarity(table: pd.DataFrame, reference: Reference | None) -> str | None:
    if "unfamiliar" not in table:
        return (
            "This model holds no summary of its training images, so images of another kind go unnoticed. "
            "To have them marked, name some usual scans with --reference."
        )
    if (count := int(table["unfamiliar"].sum())) <= USUAL_UNFAMILIAR * len(table):
        return None
    usual = "those of the reference" if reference else "any that the model was trained on"
    return (
        f"Warning: {count:,} of {counted(len(table), 'image')} {'is' if count == 1 else 'are'} unlike {usual}. "
        "Do not rely on a prediction whose column unfamiliar is 1."
    )


def _unclear_positive(predictor: Predictor, positive: str | None) -> str | None:
    if positive or not predictor.model.task.needs_positive(names := predictor.class_names):
        return None
    return (
        f"Nothing says whether {names[0]} or {names[1]} is the positive class, so each has a score. Name it with "
        "--positive-label, here or in `plan` and `audit`."
    )


def _carried_over(rows: pd.DataFrame, folder: Path, written: Collection[str]) -> pd.DataFrame:
    """The input's columns, with paths that start from `folder`. Those that would pass for results are renamed."""
    table = rows.reset_index(drop=True)
    for column in set(PATH_COLUMNS) & set(table):
        table[column] = [
            Path(os.path.relpath(cell, folder)).as_posix() if os.path.isabs(cell) else cell for cell in table[column]
        ]
    for column in dict.fromkeys([*result_columns(table), *table.columns.intersection(written)]):
        name = f"input_{column}"
        while name in table:
            name = f"input_{name}"
        table = table.rename(columns={column: name})
    return table


def _failures(rows: pd.DataFrame, problems: dict[int, str]) -> pd.DataFrame:
    records = [
        (encodable(rows["file_name"].iloc[row]), ": ".join(filter(None, [rows.index[row], problem])))
        for row, problem in sorted(problems.items())
    ]
    return pd.DataFrame(records, columns=["file_name", "problem"])
