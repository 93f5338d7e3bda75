"""Score the pairs of mask files that a table names, one pair in memory at a time."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fairdomain_hf.errors import InputError
from fairdomain_hf.images import MaskCoding, read_image, read_mask, read_spacing
from fairdomain_hf.images.masks import PaletteWatch, values_in
from fairdomain_hf.scoring.cases import MASK_METRICS, columns_named
from fairdomain_hf.scoring.masks import Spacing, score_masks
from fairdomain_hf.tables.cells import cell_text, locate, read_spacings, resolve_path

MASK_COLUMNS = ["mask_file_name", "prediction_file_name"]

# Called with the case's name, its image file if there is one, the two masks, the scores and the class names.
OnCase = Callable[[str, Path | None, np.ndarray, np.ndarray, dict[str, float], list[str]], None]


def score_mask_files(
    frame: pd.DataFrame,
    folder: Path,
    mask_values: str | None = None,
    prediction_values: str | None = None,
    spacing: Spacing = None,
    on_case: OnCase | None = None,
) -> pd.DataFrame:
    """The table with the columns of `score_masks` added. A row that names no file gets no scores."""
    if spacing is not None and not (len(spacing) == 2 and all(0 < step < np.inf for step in spacing)):
        raise InputError("--spacing is the millimetres between rows and between columns, both above zero.")
    spacings: Sequence[Spacing] = [spacing] * len(frame) if spacing else read_spacings(frame)
    paths = {column: _paths(frame, column, folder) for column in ("file_name", *MASK_COLUMNS)}
    reference_coding, prediction_coding = _codings(frame, paths, mask_values, prediction_values)
    class_names = reference_coding.class_names
    to_reference_index = np.array([class_names.index(name) for name in prediction_coding.class_names], dtype=np.uint8)
    references, predictions = PaletteWatch(), PaletteWatch()
    rows: list[dict[str, float]] = []
    for row, stated, image, reference_path, prediction_path in zip(frame.index, spacings, *paths.values(), strict=True):
        if reference_path is None or prediction_path is None:
            rows.append({})
            continue
        with _at_row(frame, row):
            reference = reference_coding.to_indices(references.read_mask(reference_path), reference_path)
            prediction = prediction_coding.to_indices(predictions.read_mask(prediction_path), prediction_path)
            prediction = to_reference_index[prediction]
            image = image if image is not None and image.is_file() else None
            step = stated or read_spacing(reference_path)
            rows.append(score_masks(reference, prediction, class_names, step or _image_spacing(image, reference)))
            if on_case is not None:
                on_case((image or reference_path).name, image, reference, prediction, rows[-1], class_names)
    scores = pd.DataFrame(rows, index=frame.index).rename(columns=str.lower)
    if scores.empty:
        raise InputError(f"{locate(frame)}: no row has both a mask_file_name and a prediction_file_name.")
    scored = frame.drop(columns=columns_named(frame, *MASK_METRICS)).assign(**{name: scores[name] for name in scores})
    return scored if "file_name" in frame.columns else scored.assign(file_name=frame["mask_file_name"])


def _image_spacing(image: Path | None, reference: np.ndarray) -> Spacing:
    """The spacing in the image's header, which holds for the mask only if both lie on one grid."""
    spacing = read_spacing(image) if image is not None else None
    return spacing if image is not None and spacing and read_image(image).shape[:2] == reference.shape else None


def _paths(frame: pd.DataFrame, column: str, folder: Path) -> list[Path | None]:
    cells = map(cell_text, frame[column]) if column in frame.columns else [""] * len(frame)
    return [resolve_path(folder, cell) if cell else None for cell in cells]


def _codings(
    frame: pd.DataFrame, paths: dict[str, list[Path | None]], mask_values: str | None, prediction_values: str | None
) -> tuple[MaskCoding, MaskCoding]:
    def found_in(column: str) -> set[int]:
        found: set[int] = set()
        for row, path in zip(frame.index, paths[column], strict=True):
            with _at_row(frame, row):
                found.update(values_in(read_mask(path)) if path else [])
        return found

    if mask_values:
        reference = prediction = MaskCoding.parse(mask_values)
    else:
        reference = prediction = MaskCoding.infer(found_in("mask_file_name"), f"{locate(frame)}: the reference masks")
    if stated := prediction_values or _stated_coding(frame):
        prediction = MaskCoding.parse(stated)
        if not prediction_values and len(prediction.class_names) == len(reference.class_names):
            # The side whose classes are only numbered takes the other's names, if their order leaves no doubt.
            if not mask_values:
                reference = replace(reference, class_names=prediction.class_names)
            elif _is_numbered(prediction) and (
                len(reference.class_names) == 2 or reference.indices == prediction.indices
            ):
                prediction = replace(prediction, class_names=reference.class_names)
        if stray := set(prediction.class_names) - set(reference.class_names):
            where = "--prediction-values" if prediction_values else f"{locate(frame)}: prediction_values"
            raise InputError(
                f"{where} names {min(stray)!r}, but the references' classes are "
                f"{', '.join(reference.class_names)}. Use the same names in --mask-values."
            )
    elif not mask_values and len(reference.class_names) == 2:
        # One structure drawn as 0/255 and predicted as 0/1, or the other way round, can mean only one thing.
        found = found_in("prediction_file_name")
        prediction = MaskCoding.infer(found) if found in ({0, 1}, {0, 255}) else reference
    return reference, prediction


def _is_numbered(coding: MaskCoding) -> bool:
    return all(name == f"class_{index}" for index, name in enumerate(coding.class_names[1:], 1))


def _stated_coding(frame: pd.DataFrame) -> str | None:
    """The column `prediction_values`, which `fairdomain predict` writes."""
    stated = {cell_text(cell) for cell in frame.get("prediction_values", [])} - {""}
    if len(stated) > 1:
        raise InputError(f"{locate(frame)}: the rows differ in prediction_values. Audit each model's rows apart.")
    return min(stated, default=None)


@contextmanager
def _at_row(frame: pd.DataFrame, row: object) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{locate(frame, row)}: {error}") from None
