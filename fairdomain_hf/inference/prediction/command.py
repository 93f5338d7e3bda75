"""`fairdomain predict`: a model on files, folders, tables or images in memory."""

import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
from tqdm.auto import tqdm

from fairdomain_hf.data.reader import PATH_COLUMNS, PREDICTIONS_FILE, Inputs
from fairdomain_hf.errors import InputError
from fairdomain_hf.files import check_folder, write_folder
from fairdomain_hf.images import FORMAT_1_SCALING
from fairdomain_hf.inference.answers import Answer, Mask
from fairdomain_hf.inference.familiarity import summaries_of
from fairdomain_hf.inference.model_inputs import input_notes, told_frame
from fairdomain_hf.inference.prediction.saving import result_columns, save_mask, saved_names
from fairdomain_hf.inference.predictor import WORTH_TUNING, Context, Predictor, PreparedCase, reading_threads
from fairdomain_hf.inference.settings import PredictionSettings, refuse_model_folder
from fairdomain_hf.reports.wording import counted, printable
from fairdomain_hf.scoring.audit.findings import USUAL_UNFAMILIAR
from fairdomain_hf.scoring.cases.decision import DecisionRule
from fairdomain_hf.settings import settings_from
from fairdomain_hf.tables.flags import header_name
from fairdomain_hf.tables.labels import SEPARATOR, positive_column
from fairdomain_hf.tables.rows import write_table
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
        flags: the command's flags, such as `outlines=True`.

    Example:
        >>> predict("microsoft/resnet-18", "scans", "predicted").table[["file_name", "prediction", "confidence"]]
    """
    settings, folder = settings_from(PredictionSettings, flags), Path(output_dir).expanduser()
    refuse_model_folder(folder, model)
    check_folder(folder)
    predictor = Predictor.load(model, settings.device, processor, settings.window, settings.grey_scaling)
    predictor = replace(predictor, threshold=settings.threshold, positive_label=settings.positive_label)
    rule = predictor.rule
    if settings.outlines and predictor.model.task.answer != "mask":
        raise InputError("--outlines is for a model that draws masks. Leave it out.")
    positive = predictor.positive_class(settings.positive_label)
    # A classifier, and a model from before volumes were read, take each DICOM slice as an image.
    scaling = predictor.processor.grey_scaling
    series = predictor.model.task.takes_volumes and scaling != FORMAT_1_SCALING
    given = Inputs(scaling, series, settings.columns, settings.split).gather(inputs)
    volumes = [case.is_volume for case in given.cases]
    rows = _filled(given.rows, settings, predictor)
    told = told_frame(rows, predictor.processor, given.where, settings.withhold, settings.prompt_column)
    context, problems = predictor.context(told.to_dict("records")), dict[int, str]()
    predictor.prepare_for(WORTH_TUNING + len(rows) if any(volumes) else len(rows))
    with write_folder(folder, private=True) as stage:
        results = dict(_results(predictor, given, context, settings, stage, problems))
        failures = _failures(rows, problems)
        if not results:
            raise InputError(f"No image could be read. {failures['problem'].iloc[0]}")
        table = _carried_over(rows.iloc[list(results)], folder.resolve()).join(pd.DataFrame(list(results.values())))
        write_table(table, stage / PREDICTIONS_FILE)
        if problems:
            write_table(failures, stage / UNREADABLE_FILE)
    for note in [
        *given.notes,
        *input_notes(told.iloc[list(results)], predictor.processor),
        *([_deciding(rule, settings), *rule.unread_groups(told)] if rule else []),
        _familiarity(table, predictor),
        _unclear_positive(predictor, positive),
    ]:
        if note:
            print(printable(_encodable(note)))
    print(f"Predicted {counted(len(table), 'volume' if all(volumes) else 'image')}: {folder / PREDICTIONS_FILE}")
    if problems:
        for problem in failures["problem"].head(MAX_PROBLEMS_PRINTED):
            print(printable(problem), file=sys.stderr)
        print(f"{counted(len(problems), 'file')} could not be read: {folder / UNREADABLE_FILE}", file=sys.stderr)
    return Predictions(table, failures)


def _filled(rows: pd.DataFrame, settings: PredictionSettings, predictor: Predictor) -> pd.DataFrame:
    """The rows, with `--patient` and `--text` in their empty cells."""
    processor = predictor.processor
    given = {header_name(name): value for name, value in (settings.patient or {}).items()}
    columns = dict.fromkeys([*processor.columns, *(predictor.rule.columns if predictor.rule else [])])
    if stray := given.keys() - columns.keys():
        read = ", ".join(columns) or "no attribute"
        raise InputError(f"--patient names {min(stray)!r}, but the model reads {read}.")
    if settings.text:
        if not processor.text_length:
            raise InputError("--text is for a model that reads text: samed or lvit.")
        given[header_name(settings.prompt_column or "text")] = settings.text
    return rows.assign(
        **{name: [cell or value for cell in rows.get(name, [""] * len(rows))] for name, value in given.items()}
    )


def _results(
    predictor: Predictor,
    given: Inputs,
    context: Context,
    settings: PredictionSettings,
    folder: Path,
    problems: dict[int, str],
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each readable row with its columns, once its files are in `folder`. The other rows go into `problems`."""
    files, volumes = [case.file_name for case in given.cases], [case.is_volume for case in given.cases]
    classes, names = predictor.class_names, saved_names(files, volumes)
    positive = predictor.positive_class(settings.positive_label)
    reported = predictor.model.task.reported_classes(classes, positive)

    def read(row: int) -> PreparedCase | None:
        try:
            _check_name(files[row])
            if volumes[row] and not predictor.model.task.takes_volumes:
                raise InputError(
                    f"{files[row]} is a volume, which can be segmented slice by slice, but not classified."
                )
            image = given.cases[row].read_image()
        except InputError as error:
            problems[row] = str(error)
            return None
        return predictor.shrink(row, image, volumes[row], image if settings.outlines else None)

    def save(found: tuple[PreparedCase, list[Answer]]) -> tuple[int, dict[str, Any]]:
        case, (answer,) = found
        if isinstance(answer, Mask):
            columns = save_mask(answer.values, classes, folder, names[case.row], files[case.row], case.kept)
        else:
            columns = {"prediction": SEPARATOR.join(classes[index] for index in answer.called()) or "no finding"}
        return case.row, columns | answer.columns(classes, reported) | positive_column(classes, positive) | case.signs

    shown = tqdm(range(len(files)), "Predicting", unit="image", leave=False, disable=None)
    threads = reading_threads(any(volumes))
    cases = filter(None, in_threads(read, shown, threads))
    answers = predictor.predict(cases, [context], settings.batch_size or predictor.batch_size)
    return in_threads(save, answers, threads)


def _check_name(file: str) -> None:
    if not file:
        raise InputError("file_name is empty. Name the image, or remove the row.")
    if file != _encodable(file):
        raise InputError(f"{_encodable(file)} has a name that no table can hold, as it is not UTF-8. Rename it.")


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _deciding(rule: DecisionRule, settings: PredictionSettings) -> str:
    whose = "the model's own decision rule" if settings.threshold is None else "--threshold"
    return f"The predictions follow {whose}" + (f", which reads {rule.attribute}." if rule.attribute else ".")


def _familiarity(table: pd.DataFrame, predictor: Predictor) -> str | None:
    if not summaries_of(predictor.model):
        return "This model holds no summary of its training images, so images of another kind go unnoticed."
    if (count := int(table["unfamiliar"].sum())) <= USUAL_UNFAMILIAR * len(table):
        return None
    return (
        f"Warning: {count:,} of {counted(len(table), 'image')} {'is' if count == 1 else 'are'} unlike any that the "
        "model was trained on. Do not rely on a prediction whose column unfamiliar is 1."
    )


def _unclear_positive(predictor: Predictor, positive: str | None) -> str | None:
    if positive or not predictor.model.task.needs_positive(names := predictor.class_names):
        return None
    return (
        f"Nothing says whether {names[0]} or {names[1]} is the positive class, so each has a score. Name it with "
        "--positive-label, here or in `plan` and `audit`."
    )


def _carried_over(rows: pd.DataFrame, folder: Path) -> pd.DataFrame:
    """The input's columns, with paths that start from `folder`. Those that would pass for results are renamed."""
    table = rows.reset_index(drop=True)
    for column in set(PATH_COLUMNS) & set(table):
        table[column] = [
            Path(os.path.relpath(cell, folder)).as_posix() if os.path.isabs(cell) else cell for cell in table[column]
        ]
    for column in result_columns(table):
        name = f"input_{column}"
        while name in table:
            name = f"input_{name}"
        table = table.rename(columns={column: name})
    return table


def _failures(rows: pd.DataFrame, problems: dict[int, str]) -> pd.DataFrame:
    records = [
        (_encodable(rows["file_name"].iloc[row]), ": ".join(filter(None, [rows.index[row], problem])))
        for row, problem in sorted(problems.items())
    ]
    return pd.DataFrame(records, columns=["file_name", "problem"])
