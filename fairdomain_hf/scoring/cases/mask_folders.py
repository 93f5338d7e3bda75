"""Pair a folder of references and one of predictions, as nnU-Net or MONAI leave them, with a table's rows by id."""

import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from fairdomain_hf.errors import InputError, did_you_mean, listed
from fairdomain_hf.images import case_name
from fairdomain_hf.images.folders import images_in, is_clutter
from fairdomain_hf.images.formats import known_suffix, known_suffixes
from fairdomain_hf.scoring.cases.mask_codings import DATASET_COLUMNS
from fairdomain_hf.scoring.cases.mask_files import IMAGE_COLUMN
from fairdomain_hf.scoring.cases.worklist import naming_columns
from fairdomain_hf.tables.cells import cell_text, locate
from fairdomain_hf.tables.flags import header_name
from fairdomain_hf.tables.patients import patient_column, patient_key

_NAMED = 20
# Where a name may go on past its case's id: at nnU-Net's first channel, or at a word such as MONAI's _seg or _trans.
_ENDING = re.compile(r"(?=((?:_0000)?(?:[_.-][^\W\d_].*)?)$)")


def pair_masks(
    frame: pd.DataFrame,
    references: str | Path,
    predictions: str | Path | None,
    id: str | None = None,
    skip_missing: bool = False,
    chosen: np.ndarray | None = None,
) -> tuple[pd.DataFrame, list[str]]:
    """The `chosen` rows that have masks, with the columns that name their files, and notes for the report.

    The notes only count what is left out, since reports hold no ids. Warnings and errors name it.
    """
    if predictions is None:
        raise InputError("--references and --predictions go together: name the folder of the model's masks too.")
    references, predictions = Path(references).absolute(), Path(predictions).absolute()
    truths, guesses = _masks_in(references, "--references"), _masks_in(predictions, "--predictions")
    if references.samefile(predictions):
        raise InputError(f"--references and --predictions are both {references}. Name the model's own folder.")
    truths, column, cases = _by_row(frame, id, truths)
    cells = [cell_text(cell) for cell in frame[column]]
    guesses = _without_ending(guesses, [*truths, *cells])
    predicted = dict(zip(truths, _matches(truths, guesses), strict=True))
    chosen = np.ones(len(frame), dtype=bool) if chosen is None else np.asarray(chosen, dtype=bool)
    # Rows that a plan left unlabelled have no reference, and still count.
    unlabelled = cases.isna().to_numpy() & ("label_chance" in frame.columns)
    spare = guesses.keys() - set(predicted.values()) - set(_matches(np.array(cells)[unlabelled | ~chosen], guesses))
    faults = {
        f"References with no prediction in {predictions.name}": [
            case for case in cases[chosen].dropna() if predicted[case] is None
        ],
        f"References with no row that has their {column}": sorted(truths.keys() - set(cases)),
    }
    strays = {
        f"Rows with no reference in {references.name}": [
            cell or f"row {row}"
            for row, cell in pd.Series(cells, frame.index)[chosen & cases.isna() & ~unlabelled].items()
        ],
        "Predictions with no reference": sorted(spare),
    }
    paired = chosen & np.array([bool(case and predicted[case]) for case in cases], dtype=bool)
    notes = _left_out(frame, faults | strays, not paired.any() or (any(faults.values()) and not skip_missing))

    kept = paired | (chosen & unlabelled)
    table, names = frame[kept].copy(), cases[kept].tolist()
    table.attrs = frame.attrs
    table["mask_file_name"] = [str(truths[name]) if name else "" for name in names]
    table["prediction_file_name"] = [str(guesses[predicted[name] or ""]) if name else "" for name in names]
    if "file_name" not in table.columns or column == "file_name":
        ids = np.array(cells)[kept].tolist()
        table["file_name"] = [truths[name].name if name else cell for name, cell in zip(names, ids, strict=True)]
        images = _images_beside(references)
        table[IMAGE_COLUMN] = [str(images.get(name, "")) for name in names]
    notes += _name_patients(table, column)
    # nnU-Net keeps dataset.json beside its labels' folder, and copies it in among its predictions.
    for name, folders in zip(DATASET_COLUMNS, ([references, references.resolve().parent], [predictions]), strict=True):
        table[name] = next((str(path) for folder in folders if (path := folder / "dataset.json").is_file()), "")
    return table, notes


def pair_predictions(
    frame: pd.DataFrame, predictions: str | Path | None, id: str | None, skip_missing: bool, chosen: np.ndarray | None
) -> tuple[pd.DataFrame, list[str]]:
    """The same for a folder of predictions that has no references yet."""
    if predictions is None:
        raise InputError("--id is for a folder of masks. Name that with --predictions.")
    predictions = Path(predictions).absolute()
    guesses, column, cases = _by_row(frame, id, _masks_in(predictions, "--predictions"))
    chosen = np.ones(len(frame), dtype=bool) if chosen is None else np.asarray(chosen, dtype=bool)
    spare, paired = sorted(guesses.keys() - set(cases)), chosen & cases.notna().to_numpy()
    unmatched = {
        f"Predictions with no row that has their {column}": spare,
        f"Rows with no prediction in {predictions.name}": [
            cell_text(cell) or f"row {row}" for row, cell in frame[column][chosen & ~paired].items()
        ],
    }
    notes = _left_out(frame, unmatched, not paired.any() or bool(spare and not skip_missing))
    table, dataset = frame[paired].copy(), predictions / "dataset.json"
    table.attrs = frame.attrs
    table["prediction_file_name"] = [str(guesses[name]) for name in cases[paired]]
    table[DATASET_COLUMNS[1]] = str(dataset) if dataset.is_file() else ""
    notes += _name_patients(table, column)
    if not any(table[name].equals(table[column]) for name in naming_columns(table)) and "case_id" not in table:
        table["case_id"] = table[column]  # A worklist tells the labeller this.
    return table, notes


def _by_row(frame: pd.DataFrame, id: str | None, masks: Mapping[str, Path]) -> tuple[dict[str, Path], str, pd.Series]:
    """The masks by their cases' names, the column that holds those, and each row's name if it has a mask."""
    candidates = [header_name(id)] if id is not None and header_name(id) in frame.columns else frame.columns
    masks = _without_ending(masks, {cell_text(cell) for name in candidates for cell in frame[name]})
    column = _id_column(frame, id, masks)
    cases = pd.Series(_matches(map(cell_text, frame[column]), masks), index=frame.index, dtype=object)
    _refuse_repeats(frame, column, cases)
    return masks, column, cases


def _left_out(frame: pd.DataFrame, unmatched: Mapping[str, list[str]], refuse: bool) -> list[str]:
    unmatched = {what: ids for what, ids in unmatched.items() if ids}
    named = " ".join(f"{what}: {listed(ids, _NAMED)}." for what, ids in unmatched.items())
    if refuse:
        raise InputError(
            f"{locate(frame)}: the ids do not all match. {named} Correct the ids or add what is missing. "
            "--skip-missing leaves such cases out, but a model that fails on hard cases looks better without them."
        )
    if unmatched:
        warnings.warn(f"Some cases are left out. {named}", stacklevel=3)
    return [f"{what} are left out: {len(ids)} of them." for what, ids in unmatched.items()]


def _name_patients(table: pd.DataFrame, column: str) -> list[str]:
    if patient_column(table) is not None:
        return []
    table["patient_id"] = table[column]
    return [f"There is no patient_id, so each {column} counts as a patient."]


def _masks_in(folder: Path, flag: str) -> dict[str, Path]:
    try:
        paths = images_in(folder)
        for case in sorted(folder.iterdir()):  # MONAI makes a folder for each case, and names the mask after it.
            if case.is_dir() and not is_clutter(case.name):
                paths += [path for path in images_in(case) if path.name.startswith(case.name)]
    except OSError as error:
        raise InputError(f"{flag} {folder} is no folder that can be read ({error.strerror}).") from None
    if not paths:
        raise InputError(f"{flag} {folder} holds no masks. Their names end in {', '.join(known_suffixes())}.")
    masks: dict[str, Path] = {}
    for path in paths:
        if (first := masks.setdefault(case_name(path), path)) != path:
            raise InputError(f"There are two masks for one case: {first} and {path}. Remove one.")
    return masks


def _without_ending(masks: Mapping[str, Path], ids: Iterable[str]) -> dict[str, Path]:
    """The masks by their names less one ending: the one that leaves the most ids, which may be none."""
    keys = {_key(each) for each in ids}
    counts = Counter(
        found[1] for name in masks for found in _ENDING.finditer(name, 1) if _key(name[: found.start()]) in keys
    )
    best = sorted(ending for ending, count in counts.items() if count == max(counts.values()))
    if not best or "" in best:
        return dict(masks)
    fitting = [{name.removesuffix(end): path for name, path in masks.items() if name.endswith(end)} for end in best]
    if rivals := [each for each in fitting if set(each.values()) != set(fitting[0].values())]:
        first, second = (min(each.values()) for each in (fitting[0], rivals[0]))
        raise InputError(f"Masks named like {first} and like {second} both fit the ids. Keep one kind in the folder.")
    return {name: path for name, path in masks.items() if not name.endswith(best[0])} | fitting[0]


def _images_beside(references: Path) -> dict[str, Path]:
    """nnU-Net's imagesTs, beside labelsTs, with the first channel of each case."""
    folder = references.with_name(references.name.replace("labels", "images", 1))
    paths = images_in(folder) if folder != references and folder.is_dir() else []
    return {case_name(path).removesuffix("_0000"): path for path in paths}


def _key(name: str) -> str:
    if suffix := known_suffix(name):
        name = name.replace("\\", "/").rpartition("/")[2].removesuffix(suffix)
    try:
        return patient_key(name)
    except InputError:  # An id that a spreadsheet cut short matches nothing, and is named as such.
        return name


def _matches(ids: Iterable[str], names: Collection[str]) -> list[str | None]:
    """Each id's name: the same text, else the only one that differs just in case, suffix or a number's zeros."""
    keys = {name: _key(name) for name in names}
    counts = Counter(keys.values())
    by_key = {key: name for name, key in keys.items() if key and counts[key] == 1}
    # A table may name each case by its image, which nnU-Net ends in the number of its channel.
    by_key = {_key(f"{name}_0000"): name for name in by_key.values()} | by_key
    return [str(each) if each in keys else by_key.get(_key(str(each))) for each in ids]


def _id_column(frame: pd.DataFrame, given: str | None, truths: Mapping[str, Path]) -> str:
    columns = ", ".join(frame.columns)
    if given is not None:
        if header_name(given) not in frame.columns:
            hint = did_you_mean(header_name(given), frame.columns)
            raise InputError(f"--id {given}: {locate(frame)} has no such column.{hint} Its columns are: {columns}.")
        return header_name(given)
    pairings = {column: tuple(_matches(map(cell_text, frame[column]), truths)) for column in frame.columns}
    fitting = {column: found for column, found in pairings.items() if 2 * len(set(found) - {None}) > len(truths)}
    if len(set(fitting.values())) != 1:
        raise InputError(
            f"{locate(frame)}: name the column that holds the cases' ids, such as {min(truths)}, with --id. "
            f"The columns are: {columns}."
        )
    return next(iter(fitting))


def _refuse_repeats(frame: pd.DataFrame, column: str, cases: pd.Series) -> None:
    if (repeated := (cases.notna() & cases.duplicated()).to_numpy()).any():
        case = cases[repeated].iloc[0]
        first, second = frame.index[(cases == case).to_numpy()][:2]
        raise InputError(f"{locate(frame, second)}: the {column} {case} is in row {first} too. Give each case one row.")
