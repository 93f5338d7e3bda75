"""What the values of an audit's references and predictions mean, and the signs that the two are coded unlike."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from fairdomain_hf.errors import InputError
from fairdomain_hf.files import read_json
from fairdomain_hf.images import IGNORE, MaskCoding, MaskSurvey
from fairdomain_hf.images.coding import format_values, parse_value_names
from fairdomain_hf.images.masks import StoredMask
from fairdomain_hf.images.runs import Runs
from fairdomain_hf.images.segments import Segments
from fairdomain_hf.scoring.cases.masks import overlaps
from fairdomain_hf.tables.cells import cell_text, locate
from fairdomain_hf.tasks import BACKGROUND, background_of, class_key, is_numbered

# The dataset.json of the references, and that of the predictions.
DATASET_COLUMNS = ("reference_dataset_json", "prediction_dataset_json")
_FLAG = "--prediction-values"

Regions = dict[str, list[int]]


@dataclass
class Codings:
    """Turns stored values into the references' class indices, and watches the predictions as they pass."""

    reference: MaskCoding
    prediction: MaskCoding
    stated: bool  # whether anything says how the predictions are coded
    regions: Regions = field(default_factory=dict)  # nnU-Net's overlapping classes, as sets of class indices
    by_number: bool = False  # the two sides' classes were paired by their numbers alone
    drawn: Segments = field(default_factory=lambda: Segments([]))  # those of the references
    predicted: Segments = field(default_factory=lambda: Segments([]))
    _predicted: MaskSurvey = field(default_factory=MaskSurvey)
    _references: MaskSurvey = field(default_factory=MaskSurvey)
    _swaps: Counter[tuple[int, int] | None] = field(default_factory=Counter)

    @classmethod
    def decide(
        cls,
        frame: pd.DataFrame,
        mask_values: str | None,
        prediction_values: str | None,
        infer: Callable[[], MaskCoding],
        files: Sequence[Sequence[Path | None]],
    ) -> "Codings":
        """`infer` reads all references, and is called only if nothing names their classes.

        `files` are the references and the predictions, whose headers may name their segments.
        """
        regions: Regions = {}
        drawn, predicted = map(Segments, files)
        own, theirs = (_only_value(frame, column) for column in DATASET_COLUMNS)
        if mask_values:
            reference = MaskCoding.parse(mask_values)
        elif own or theirs:
            reference, regions = read_dataset_json(Path(own or theirs))
        else:
            reference = drawn.coding() if drawn else infer()
        by_number = False
        if prediction_values:
            prediction, where = MaskCoding.parse(prediction_values, _FLAG), _FLAG
        elif column := _only_value(frame, "prediction_values"):
            where = f"{locate(frame)}: prediction_values"
            prediction = _coding_of_model(column, reference, where)
            if by_number := _agree_in_number(reference, prediction):
                # The coding whose classes are only numbered takes the other's names.
                if _is_numbered(prediction):
                    prediction = replace(prediction, class_names=reference.class_names)
                elif _is_numbered(reference) and not mask_values and not regions:
                    reference = replace(reference, class_names=prediction.class_names)
                else:
                    by_number = False
        elif (own or theirs) and (painted := _painted_labels(Path(theirs or own))):
            where = theirs or own
            coding = reference if mask_values else _coding_of_nnunet(Path(where), reference, regions)
            coding.check(painted.values(), where)
            prediction = replace(coding, indices={value: coding.indices[label] for value, label in painted.items()})
        elif own and theirs and not mask_values:
            prediction, where = _coding_of_nnunet(Path(theirs), reference, regions), theirs
        else:
            if not (predicted or mask_values or own or theirs):
                drawn.refuse_bare_numbers("the predictions", _FLAG)
            return cls(reference, predicted.by_number(reference), bool(predicted), regions, False, drawn, predicted)
        prediction = _in_classes_of(reference, prediction, where, regions)
        return cls(reference, prediction, True, regions, by_number, drawn, predicted)

    def reference_indices(self, mask: StoredMask, runs: Runs) -> np.ndarray:
        if not self.stated:
            self._references.add(mask.values, mask.geometry.path, runs.distinct())
        return _indices(self.drawn.coding_for(mask.geometry.path, self.reference), mask, runs, "--mask-values")

    def prediction_indices(self, mask: StoredMask) -> np.ndarray:
        runs, coding = Runs.of(mask.values), self.predicted.coding_for(mask.geometry.path, self.prediction)
        if not self.stated:
            found = self._predicted.add(mask.values, mask.geometry.path, runs.distinct())
            # One structure drawn as 0/255 and predicted as 0/1, or the other way round, can mean only one thing.
            binary = len(coding.class_names) == 2 and coding.indices.get(0) == 0
            if binary and found in ([0, 1], [0, 255], [1], [255]) and found[-1] not in coding.indices:
                coding = MaskCoding(coding.class_names, {0: 0, found[-1]: 1})
        flag = _FLAG if self.stated else f"--mask-values, or with {_FLAG} if the predictions are coded otherwise"
        return _indices(coding, mask, runs, flag)

    def watch(self, reference: np.ndarray, prediction: np.ndarray, dices: Sequence[float]) -> None:
        """Note whether a case's classes fit each other's places, and not their own."""
        if (self.stated and not self.by_number) or self.regions or len(dices) < 2:
            return
        missed, swap = 1 + np.flatnonzero(np.array(dices) < 0.1), None
        if len(missed) > 1:
            counts = overlaps(reference, prediction, IGNORE + 1)
            sizes = counts.sum(axis=1)[missed, None] + counts.sum(axis=0)[missed]
            if len(fits := np.argwhere(4 * counts[np.ix_(missed, missed)] > sizes)) > 1:
                swap = int(missed[fits[0, 0]]), int(missed[fits[0, 1]])
        self._swaps[swap] += 1

    def check(self, where: str) -> None:
        """After the last case, refuse predictions that seem to be coded unlike their references."""
        values, indices, names = self._predicted.values, self.reference.indices, self.reference.class_names
        swap = next((each for each, _ in self._swaps.most_common() if each), None)
        swap = swap if 2 * self._swaps[None] < self._swaps.total() else None
        if self.stated:
            if swap:
                raise InputError(
                    f"{where}: the predictions mostly have {names[swap[1]]} where the references have "
                    f"{names[swap[0]]}, as the classes were paired by number. Name them with --mask-values and {_FLAG}."
                )
            return
        meanings = {indices.get(value) for value in values}
        surround = self._predicted.surround if len(values) > 1 else min(values)
        if len(values) > 1 and len(meanings) == 1:
            sign = f"hold the values {format_values(values)}, which all mean one class in the references"
        elif None in meanings and len(values - {0}) > 1:
            sign = f"hold the values {format_values(values)}, and the references' coding lacks some"
        elif (
            surround is not None
            and (len(values) > 1 or surround == 0)
            and indices.get(surround, 1) != 0
            and any(self._references.surround == value for value, index in indices.items() if index == 0)
        ):
            sign = f"have {surround} round their edges, where the references have their background"
        elif swap:
            sign = f"mostly have {names[swap[1]]} where the references have {names[swap[0]]}, and miss both"
        else:
            return
        raise InputError(
            f"{where}: the predictions {sign}. Say how they are coded, even if it is like the references, "
            f"as in {_FLAG} {','.join(f'{index}={name}' for index, name in enumerate(names[:4]))}."
        )


def _indices(coding: MaskCoding, mask: StoredMask, runs: Runs, flag: str) -> np.ndarray:
    if mask.values.dtype == np.uint8 and all(coding.indices.get(value) == value for value in runs.distinct()):
        return mask.values  # A volume is worth not copying.
    return coding.to_indices(runs, mask.geometry.path, flag)


def _named_labels(path: Path) -> list[tuple[str, list[int]]]:
    """All but the background: from names with values or lists of them, or from version 1's values with names."""
    record = read_json(path)
    try:
        labels = record["labels"]
        if all(key.strip().isdigit() and isinstance(name, str) for key, name in labels.items()):
            pairs = [(name, [value]) for value, name in labels.items()]
        else:
            pairs = [(name, each if isinstance(each, list) else [each]) for name, each in labels.items()]
        classes = [(name.strip(), [_whole(value) for value in values]) for name, values in pairs]
    except (AttributeError, KeyError, TypeError, ValueError):
        raise InputError(
            f'{path} must give "labels" as in {{"background": 0, "liver": 1}}. Correct it, or pass --mask-values.'
        ) from None
    classes = [(name, values) for name, values in classes if values != [0]]
    if not all(name and values for name, values in classes):
        raise InputError(f"{path} has a label without a name or a value. Correct it, or pass --mask-values.")
    return classes


def read_dataset_json(path: Path) -> tuple[MaskCoding, Regions]:
    """The classes of nnU-Net's dataset.json, and its regions if they overlap."""
    classes = _named_labels(path)
    names = {value: name for name, values in classes for value in values}
    if len(names) == sum(len(values) for _, values in classes):
        return MaskCoding.named({0: BACKGROUND} | dict(sorted(names.items())), path), {}
    ignored = {value: name for value, name in names.items() if name == "ignore"}
    coding = MaskCoding.named({value: f"class_{value}" for value in sorted(names) if value} | ignored, path)
    return coding, {name: [coding.indices[value] for value in values] for name, values in classes if name != "ignore"}


def predicted_regions(path: Path) -> Regions:
    """If a model's dataset.json has regions: the values that its masks hold in each, in the order of its channels."""
    coding, regions = read_dataset_json(path)
    if not regions:
        return {}
    labels = _painted_labels(path) or {value: value for value in coding.indices}
    return {
        name: [value for value, label in labels.items() if coding.indices.get(label) in indices]
        for name, indices in regions.items()
    }


def _coding_of_nnunet(path: Path, reference: MaskCoding, regions: Regions) -> MaskCoding:
    """The labels of a model's dataset.json. With regions, each is the references' label in the same ones by name."""
    coding, its_regions = read_dataset_json(path)
    if not its_regions:
        return coding

    def within(index: int, named: Regions) -> frozenset[str]:
        return frozenset(name.lower() for name, indices in named.items() if index in indices)

    index_of = {within(index, regions): index for index in reversed(range(len(reference.class_names)))}
    scored = {value: within(index, its_regions) for value, index in coding.indices.items() if index != IGNORE}
    if stray := [value for value, names in scored.items() if names not in index_of]:
        raise InputError(
            f"By {path}, the value {stray[0]} is in the regions {', '.join(sorted(scored[stray[0]]))}, but no label of "
            f"the references is in just those. Give both the same regions, or name the values with {_FLAG}."
        )
    return MaskCoding(reference.class_names, {value: index_of[names] for value, names in scored.items()})


def _painted_labels(path: Path) -> dict[int, int] | None:
    """The label that each predicted value stands for, if regions_class_order makes any differ from its own.

    nnU-Net paints the regions one over another, each with its entry in that list.
    """
    record = read_json(path)
    if not isinstance(record, dict) or (order := record.get("regions_class_order")) is None:
        return None
    regions = [labels for name, labels in _named_labels(path) if name != "ignore"]
    try:
        steps = list(zip(map(_whole, order), regions, strict=True))
    except (TypeError, ValueError):
        raise InputError(f"{path}: regions_class_order must list a value for each of its regions.") from None
    painted = {0: 0}
    for place, (value, labels) in enumerate(steps):
        left = set(labels).difference(*regions[place + 1 :])
        if value in (left or labels):
            painted[value] = value
        elif left:
            painted[value] = min(left, key=lambda label: sum(label in each for each in regions))
        else:
            raise InputError(
                f"{path} lists a region before others that paint over all of it, as when its keys were sorted. "
                f"Put the labels in the order of regions_class_order, or name the predictions' values with {_FLAG}."
            )
    return None if all(value == label for value, label in painted.items()) else painted


def _whole(value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int | float | str) or not float(value).is_integer():
        raise ValueError(value)
    return int(float(value))


def _coding_of_model(text: str, reference: MaskCoding, where: str) -> MaskCoding:
    """From the names that a model gives its classes. Class 0 is its background, unless the references outline it."""
    names = parse_value_names(text, where)
    index = background_of(list(names.values()))
    background = 0 if index is None else list(names)[index]
    if index is None and class_key(names.get(0, "")) in map(class_key, reference.class_names[1:]):
        background = -1  # a value that no mask of a model holds
    names = {value: f"class_{class_key(name)}" if is_numbered(name) else name for value, name in names.items()}
    return MaskCoding.named(names | {background: BACKGROUND}, where)


def _agree_in_number(reference: MaskCoding, prediction: MaskCoding) -> bool:
    """Whether each side has one structure, or both number as many structures from 1 up."""
    if (count := len(reference.class_names)) != len(prediction.class_names):
        return False
    if _is_numbered(prediction) and reference.indices.get(0, 0) not in (0, IGNORE):  # its class 0 may be theirs
        return False
    values = {abs(value): index for value, index in reference.indices.items() if index != IGNORE}
    return count == 2 or values == {index: index for index in range(count)}


def _in_classes_of(reference: MaskCoding, prediction: MaskCoding, where: str, regions: Regions) -> MaskCoding:
    index_of = {name.lower(): index for index, name in enumerate(reference.class_names)}
    for region, indices in regions.items():  # A class that is named after a region is the part in no smaller one.
        index_of[region.lower()] = min(indices, key=lambda index: sum(index in each for each in regions.values()))
    if stray := [name for name in prediction.class_names if name.lower() not in index_of]:
        raise InputError(
            f"{where} names {min(stray)!r}, but the references' classes are {', '.join(reference.class_names)}. "
            f"Use the same names in --mask-values and {_FLAG}."
        )
    moved = {index: index_of[name.lower()] for index, name in enumerate(prediction.class_names)} | {IGNORE: IGNORE}
    by_value = {value: moved[index] for value, index in prediction.indices.items()}
    return replace(prediction, class_names=reference.class_names, indices=by_value)


def _is_numbered(coding: MaskCoding) -> bool:
    return all(map(is_numbered, coding.class_names[1:]))


def _only_value(frame: pd.DataFrame, column: str) -> str:
    stated = {cell_text(cell) for cell in frame.get(column, [])} - {""}
    if len(stated) > 1:
        raise InputError(f"{locate(frame)}: the rows differ in {column}. Audit each model's rows apart.")
    return min(stated, default="")
