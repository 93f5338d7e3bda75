"""`fairdomain predict`: a trained model on files, folders or a table."""

import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from tqdm.auto import tqdm

from fairdomain_hf.data.cases import SPLITS
from fairdomain_hf.data.output import new_folder
from fairdomain_hf.errors import InputError
from fairdomain_hf.images import OUTLINE_COLOURS, draw_outlines, read_image
from fairdomain_hf.inference.evaluation.command import refuse_model_folder
from fairdomain_hf.inference.evaluation.settings import InferenceSettings
from fairdomain_hf.inference.model_inputs import input_notes, told_frame
from fairdomain_hf.inference.prediction.inputs import (
    MASKS_FOLDER,
    OUTLINES_FOLDER,
    PATH_COLUMNS,
    PREDICTIONS_FILE,
    input_rows,
)
from fairdomain_hf.inference.predictor import Context, Predictor, default_batch_size
from fairdomain_hf.reports.wording import counted, printable
from fairdomain_hf.scoring import cup_to_disc_ratio
from fairdomain_hf.scoring.cases import MASK_METRICS, columns_named
from fairdomain_hf.settings import setting, settings_from
from fairdomain_hf.tables.cells import parse_pairs
from fairdomain_hf.tables.rows import header_name, write_table

UNREADABLE_FILE = "unreadable.csv"
OUR_COLUMNS = ("prediction", "score", "prediction_file_name", "prediction_values", "outline_file_name", "predicted_cdr")
MAX_PROBLEMS_PRINTED = 10


@dataclass
class PredictionSettings(InferenceSettings):
    columns: str | None = setting(None, "the table's own names for our columns, such as file_name=path")
    split: str | None = setting(None, "predict only the table's rows of this split", choices=SPLITS)
    patient: str | None = setting(None, "attributes for the images that have none of their own, such as sex=F,age=71")
    text: str | None = setting(None, "the prompt of the images that have none of their own")
    outlines: bool = setting(False, "also save each image with the outlines of its mask")


@dataclass(frozen=True)
class Predictions:
    """The contents of `predictions.csv` and of `unreadable.csv`."""

    table: pd.DataFrame
    unreadable: pd.DataFrame


def predict(
    model: str | Path, inputs: str | Path | Sequence[str | Path], output_dir: str | Path, **flags: Any
) -> Predictions:
    """Do what `fairdomain predict` does. `inputs` are image files, folders or tables."""
    settings, folder = settings_from(PredictionSettings, flags), Path(output_dir).expanduser()
    inputs = [inputs] if isinstance(inputs, str | Path) else list(inputs)
    refuse_model_folder(folder, model)
    rows, notes = input_rows(inputs, settings.columns, settings.split)
    predictor = Predictor.load(model, settings.device)
    if settings.outlines and not predictor.segments:
        raise InputError("--outlines is for a model that draws masks. Leave it out.")
    rows, where = _filled(rows, settings, predictor), str(inputs[0]) if len(inputs) == 1 else "The input"
    told = told_frame(rows, predictor.processor, where, settings.withhold, settings.prompt_column)
    context = predictor.context(told.to_dict("records"))

    files = list(rows["file_name"])
    problems: dict[int, str] = {}
    results: dict[int, dict[str, Any]] = {}
    names, classes = saved_names(files), predictor.model.config.class_names
    with new_folder(folder) as stage:
        for row, image, prediction in _predicted(predictor, files, context, settings, problems):
            if predictor.segments:
                results[row] = _save_mask(prediction, image, classes, stage, names[row])
            else:
                results[row] = _class_columns(prediction, classes)
        failures = _failures(rows, problems)
        if not results:
            raise InputError(f"No image could be read. {failures['problem'].iloc[0]}")
        found = pd.DataFrame(list(results.values()))
        table = _carried_over(rows.iloc[list(results)], folder.resolve()).join(found)
        write_table(table, stage / PREDICTIONS_FILE)
        if problems:
            write_table(failures, stage / UNREADABLE_FILE)
    for note in [*notes, *input_notes(told.iloc[list(results)], predictor.processor)]:
        print(printable(_encodable(note)))
    print(f"Predicted {counted(len(table), 'image')}: {folder / PREDICTIONS_FILE}")
    if problems:
        for problem in failures["problem"].head(MAX_PROBLEMS_PRINTED):
            print(printable(problem), file=sys.stderr)
        print(f"{counted(len(problems), 'file')} could not be read: {folder / UNREADABLE_FILE}", file=sys.stderr)
    return Predictions(table, failures)


def saved_names(files: Sequence[str]) -> list[Path]:
    """A PNG's name for each file, in the folders that set it apart. No two match, whatever their case."""
    parents = {os.path.dirname(file) for file in files if file}
    root, taken, names = os.path.commonpath(list(parents)) if parents else "", set(), []
    for file in files:
        stem = os.path.splitext(os.path.relpath(file, root))[0] if file else ""
        name, copy = f"{stem}.png", 1
        while name.casefold() in taken:
            copy += 1
            name = f"{stem}-{copy}.png"
        taken.add(name.casefold())
        names.append(Path(name))
    return names


def _filled(rows: pd.DataFrame, settings: PredictionSettings, predictor: Predictor) -> pd.DataFrame:
    """The rows, with `--patient` and `--text` in their empty cells."""
    processor = predictor.processor
    given = {header_name(name): value for name, value in parse_pairs(settings.patient).items()}
    if stray := given.keys() - set(processor.columns):
        read = ", ".join(processor.columns) or "no attribute"
        raise InputError(f"--patient names {min(stray)!r}, but the model reads {read}.")
    if settings.text:
        if not processor.text_length:
            raise InputError("--text is for a model that reads text: samed or lvit.")
        given[header_name(settings.prompt_column or "text")] = settings.text
    return rows.assign(
        **{name: [cell or value for cell in rows.get(name, [""] * len(rows))] for name, value in given.items()}
    )


def _predicted(
    predictor: Predictor, files: list[str], context: Context, settings: PredictionSettings, problems: dict[int, str]
) -> Iterator[tuple[int, np.ndarray | None, np.ndarray]]:
    """Each readable row, its image if outlines need it, and its prediction. The other rows go into `problems`."""

    def readable() -> Iterator[tuple[int, np.ndarray | None, np.ndarray, tuple[int, ...]]]:
        for row, file in enumerate(tqdm(files, "Predicting", unit="image", leave=False, disable=None)):
            try:
                image = _read(file)
            except InputError as error:
                problems[row] = str(error)
            else:
                yield row, image if settings.outlines else None, predictor.shrink(image), image.shape[:2]

    size = settings.batch_size or default_batch_size(predictor.model.task, predictor.processor.image_size)
    waiting = readable()
    while batch := list(islice(waiting, size)):
        rows, images, shrunk, sizes = zip(*batch, strict=True)
        for row, image, (prediction,) in zip(
            rows, images, predictor.predict(shrunk, sizes, [context[rows]]), strict=True
        ):
            yield row, image, prediction


def _read(file: str) -> np.ndarray:
    if not file:
        raise InputError("file_name is empty. Name the image, or remove the row.")
    if file != _encodable(file):
        raise InputError(f"{_encodable(file)} has a name that no table can hold, as it is not UTF-8. Rename it.")
    return read_image(file)


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _save_mask(
    mask: np.ndarray, image: np.ndarray | None, classes: list[str], folder: Path, name: Path
) -> dict[str, Any]:
    """The file holds class indices. Its palette only makes them visible in a viewer."""
    picture = Image.fromarray(mask)
    colours = [(0, 0, 0), *islice(cycle(OUTLINE_COLOURS), len(classes) - 1)]
    picture.putpalette([level for colour in colours for level in colour])
    columns: dict[str, Any] = {
        "prediction_file_name": _save(picture, folder, MASKS_FOLDER / name),
        "prediction_values": ",".join(f"{index}={each}" for index, each in enumerate(classes)),
    }
    if image is not None:
        outlined = draw_outlines(image, mask, width=max(1, round(max(mask.shape) / 400)))
        columns["outline_file_name"] = _save(Image.fromarray(outlined), folder, OUTLINES_FOLDER / name)
    if (ratio := cup_to_disc_ratio(mask, classes)) is not None:
        columns["predicted_cdr"] = ratio
    return columns


def _save(picture: Image.Image, folder: Path, name: Path) -> str:
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    picture.save(folder / name, compress_level=3)
    return name.as_posix()


def _class_columns(probabilities: np.ndarray, classes: list[str]) -> dict[str, Any]:
    """Of two classes only the positive one has a column, which tells the audit which it is."""
    scored = list(zip(classes, probabilities.tolist(), strict=True))[1 if len(classes) == 2 else 0 :]
    return {"prediction": classes[int(probabilities.argmax())]} | {f"score:{name}": chance for name, chance in scored}


def _carried_over(rows: pd.DataFrame, folder: Path) -> pd.DataFrame:
    """The input's columns, with paths that start from `folder`. Those that would pass for results are renamed."""
    table = rows.reset_index(drop=True)
    for column in set(PATH_COLUMNS) & set(table):
        table[column] = [cell and Path(os.path.relpath(cell, folder)).as_posix() for cell in table[column]]
    for column in columns_named(table, *OUR_COLUMNS, *MASK_METRICS):
        name = f"input_{column}"
        while name in table:
            name = f"input_{name}"
        table = table.rename(columns={column: name})
    return table


def _failures(rows: pd.DataFrame, problems: dict[int, str]) -> pd.DataFrame:
    records = [
        (_encodable(rows["file_name"].iloc[row]), ": ".join(filter(None, [rows.index[row], problem])))
        for row, problem in problems.items()
    ]
    return pd.DataFrame(records, columns=["file_name", "problem"])
