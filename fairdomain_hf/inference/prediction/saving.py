"""One case's answer as files and as its columns of `predictions.csv`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from fairdomain_hf.colours import outline_colour
from fairdomain_hf.data.reader import MASKS_FOLDER, OUTLINES_FOLDER
from fairdomain_hf.images import case_name, draw_outlines, label_map_suffix, write_label_map
from fairdomain_hf.images.dicom_seg_writer import write_dicom_seg
from fairdomain_hf.scoring.audit.subject import MODEL_HASH
from fairdomain_hf.scoring.cases.optic_disc import cup_to_disc_ratio
from fairdomain_hf.scoring.metrics import mask_metrics
from fairdomain_hf.tables.labels import POSITIVE_COLUMN, PROBABILITY, THRESHOLD

SEG_FOLDER, _SEG_COLUMN = "dicom-seg", "seg_file_name"
_PREDICTED = ("prediction", "prediction_file_name", "prediction_values", "outline_file_name", "predicted_cdr", "score")
_LABEL_FREE = ("confidence", "unfamiliar")
_BY_CLASS = ("size:", f"{THRESHOLD}:", f"{PROBABILITY}:")


def result_columns(frame: pd.DataFrame) -> list[str]:
    """Those that would pass for a model's results. A plain `size` is the patient's; only `size:CLASS` is a result."""
    stems = (*_PREDICTED, _SEG_COLUMN, MODEL_HASH, POSITIVE_COLUMN, *_LABEL_FREE, *mask_metrics(), "reference_pixels")
    return [column for column in frame if column.partition(":")[0].strip() in stems or column.startswith(_BY_CLASS)]


def saved_names(files: Sequence[str], volumes: Sequence[bool]) -> list[Path]:
    """The name of each file's mask, in the folders that set it apart. No two match, whatever their case."""
    parents = {os.path.dirname(os.path.abspath(file)) for file in files if file}
    root, taken, names = os.path.commonpath(list(parents)) if parents else "", set(), []
    for file, is_volume in zip(files, volumes, strict=True):
        inner = os.path.relpath(file, root) if file else ""
        stem = os.path.join(os.path.dirname(inner), case_name(file))
        name, copy = stem, 1
        while name.casefold() in taken:
            copy += 1
            name = f"{stem}-{copy}"
        taken.add(name.casefold())
        names.append(Path(name + (label_map_suffix(file) if is_volume else ".png")))
    return names


def save_mask(
    mask: np.ndarray, classes: Sequence[str], folder: Path, name: Path, file: str, outlined: np.ndarray | None
) -> dict[str, Any]:
    """Save class indices: a volume's with the geometry of its `file`, a picture's with a palette that shows them."""
    # A comma or an equals sign in a class's name would break the coding.
    coding = ",".join(f"{index}={each.replace(',', '').replace('=', ' ')}" for index, each in enumerate(classes))
    columns: dict[str, Any] = {"prediction_file_name": (MASKS_FOLDER / name).as_posix(), "prediction_values": coding}
    if mask.ndim == 3:
        write_label_map(mask, _made_room(folder / MASKS_FOLDER / name), like=file)
        most = int(np.count_nonzero(mask, axis=(1, 2)).argmax())
        mask, outlined = mask[most], None if outlined is None else outlined[most]
        name = name.with_name(f"{case_name(name)}.png")
    else:
        picture, colours = Image.fromarray(mask), [(0, 0, 0), *map(outline_colour, range(1, len(classes)))]
        picture.putpalette([level for colour in colours for level in colour])
        picture.save(_made_room(folder / MASKS_FOLDER / name), compress_level=1, bits=8)
        if (ratio := cup_to_disc_ratio(mask, classes)) is not None:
            columns["predicted_cdr"] = ratio
    if outlined is not None:
        drawn = draw_outlines(outlined, mask, width=max(1, round(max(mask.shape) / 400)))
        Image.fromarray(drawn).save(_made_room(folder / OUTLINES_FOLDER / name), compress_level=1)
        columns["outline_file_name"] = (OUTLINES_FOLDER / name).as_posix()
    return columns


def save_dicom_seg(mask: np.ndarray, classes: Sequence[str], folder: Path, name: Path, file: str) -> dict[str, Any]:
    name = SEG_FOLDER / name.with_name(f"{case_name(name)}.dcm")
    write_dicom_seg(mask, classes, _made_room(folder / name), like=Path(file))
    return {_SEG_COLUMN: name.as_posix()}


def _made_room(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
