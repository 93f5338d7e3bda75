"""What `predict` would have said of masks that a model drew elsewhere: their sizes and, from nnU-Net, confidence."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from fairdomain_hf.errors import InputError
from fairdomain_hf.images import MaskCoding, MaskSurvey, case_name, read_geometry
from fairdomain_hf.images.coding import format_values
from fairdomain_hf.images.formats import holds_outlines
from fairdomain_hf.images.masks import StoredMask, open_mask
from fairdomain_hf.images.probabilities import sums_by_value
from fairdomain_hf.images.runs import Runs
from fairdomain_hf.images.segments import Segments
from fairdomain_hf.scoring.cases.confidence import soft_dice
from fairdomain_hf.scoring.cases.mask_codings import DATASET_COLUMNS, predicted_regions, read_dataset_json
from fairdomain_hf.scoring.cases.mask_files import at_row, paths_in
from fairdomain_hf.scoring.cases.mask_folders import pair_predictions
from fairdomain_hf.scoring.cases.table import signal_columns
from fairdomain_hf.tables.cells import locate

_FLAG = "--prediction-values"


@dataclass(frozen=True)
class _Structure:
    """A class or a region: the values that a mask has there, and the channels that hold its probability."""

    values: Sequence[int]
    channels: Sequence[int]


@dataclass(frozen=True)
class _Tally:
    counts: Mapping[int, int]  # the voxels of each value
    sums: np.ndarray | None  # at [c, v], the sum of channel c over the value v

    def columns(self, structures: Mapping[str, _Structure]) -> dict[str, float]:
        """Each one's soft Dice between its probabilities and its mask, and its share of the image."""
        confidences, sizes = {}, {}
        for name, structure in structures.items():
            values = [value for value in structure.values if value in self.counts]
            count = sum(self.counts[value] for value in values)
            sizes[f"size:{name.lower()}"] = count / sum(self.counts.values())
            if self.sums is not None:
                own = self.sums[[channel for channel in structure.channels if 0 <= channel < len(self.sums)]]
                confidences[f"confidence:{name.lower()}"] = soft_dice(own[:, values].sum(), own.sum(), count)
        return confidences | sizes


def with_predictions(
    frame: pd.DataFrame,
    predictions: str | Path | None,
    id: str | None = None,
    prediction_values: str | None = None,
    skip_missing: bool = False,
    chosen: np.ndarray | None = None,
    folder: Path | None = None,
) -> tuple[pd.DataFrame, list[str]]:
    """The `chosen` rows that have a mask in `predictions`, with the columns that `predict` writes, and notes.

    The table's own paths start at `folder`.
    """
    table, notes = pair_predictions(frame, predictions, id, skip_missing, chosen)
    folder = folder or Path(frame.attrs.get("path", "")).parent
    paths = list(map(Path, table["prediction_file_name"]))
    segments, survey, dataset = Segments(paths), MaskSurvey(), table[DATASET_COLUMNS[1]].iloc[0]
    regions = predicted_regions(Path(dataset)) if dataset else {}
    coding = segments.coding() if segments and not (prediction_values or dataset) else None
    if prediction_values:
        coding = MaskCoding.parse(prediction_values, _FLAG)
    elif dataset and not regions:
        coding = read_dataset_json(Path(dataset))[0]
    tallies = []
    for row, path, image in zip(table.index, paths, paths_in(table, "file_name", folder), strict=True):
        with at_row(table, row):
            mask = _whole_mask(path, image, segments, coding)
            runs = Runs.of(mask.values)
            values = survey.add(mask.values, path, runs.distinct())
            if coding:
                coding.check(values, path, _FLAG)
            counts = {value: int(runs.lengths[runs.values == value].sum()) for value in values}
            tallies.append(_Tally(counts, _probabilities(path, mask, counts, list(regions.values()))))
    if regions:
        structures = {name: _Structure(values, [channel]) for channel, (name, values) in enumerate(regions.items())}
    else:
        structures = _classes(coding or _inferred(survey, f"{locate(table)}: the predictions"))
    found = pd.DataFrame([tally.columns(structures) for tally in tallies])
    if prediction_values and coding:  # for the audit that follows a plan
        names = dict(enumerate(coding.class_names))
        pairs = (f"{format_values([value])}={names.get(index, 'ignore')}" for value, index in coding.indices.items())
        found["prediction_values"] = ",".join(pairs)
    if 0 < (lacking := sum(tally.sums is None for tally in tallies)) < len(tallies):
        notes.append(f"{lacking} predictions have no saved probabilities, and so no confidence.")
    # What another model said of these cases must not pass for this one's.
    stale = [column for column in signal_columns(table) if column.startswith("size:") or lacking < len(tallies)]
    table = table.drop(columns=[*stale, "prediction_values"], errors="ignore")
    table = table.assign(**{column: found[column].to_numpy() for column in found})  # A frame's own index may repeat.
    table.attrs = frame.attrs
    return table, notes


def _whole_mask(path: Path, image: Path | None, segments: Segments, coding: MaskCoding | None) -> StoredMask:
    """A size is a share of the image, so a mask that holds only a box of it is laid on that first."""
    grid = None
    if holds_outlines(path) or read_geometry(path).is_cropped:
        if image is None:
            raise InputError(f"{path} holds only a part of its image's grid. Name that image, in the column file_name.")
        grid = read_geometry(image)
    mask = open_mask(path, grid, coding)
    if grid:
        mask = StoredMask(grid.stored(mask.laid(grid)), grid)
    return replace(mask, values=segments.renumbered(path, mask.values, coding)) if coding else mask


def _probabilities(
    path: Path, mask: StoredMask, counts: Mapping[int, int], regions: list[list[int]]
) -> np.ndarray | None:
    """The sums of the layout that bears the mask out best. The right one does, since the mask was made from it."""
    if not (saved := path.with_name(f"{case_name(path)}.npz")).is_file():
        return None
    layouts = sums_by_value(saved, mask)
    channels = len(layouts[0])
    values_of = regions or [[channel] for channel in range(channels)]
    cells = [
        (channel, value) for channel, values in enumerate(values_of) for value in values if value and value in counts
    ]
    if len(values_of) == channels and (regions or max(counts) < channels):
        best = max(layouts, key=lambda sums: sum(sums[cell] for cell in cells))
        if sum(best[cell] for cell in cells) * max(channels, 2) >= sum(counts[value] for _, value in cells):
            return best
    raise InputError(
        f"{path} is not the mask that the probabilities in {saved.name} give. Keep nnU-Net's dataset.json with them, "
        "and predict the case again or remove that file."
    )


def _classes(coding: MaskCoding) -> dict[str, _Structure]:
    """Without regions, nnU-Net's channels are its labels."""
    values = {
        name: [value for value, each in coding.indices.items() if each == index]
        for index, name in enumerate(coding.class_names)
        if index
    }
    return {name: _Structure(own, own) for name, own in values.items()}


def _inferred(survey: MaskSurvey, where: str) -> MaskCoding:
    try:
        return survey.coding(where)
    except InputError as error:
        raise InputError(str(error).replace("--mask-values", _FLAG)) from None
