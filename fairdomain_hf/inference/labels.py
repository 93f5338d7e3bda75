"""A dataset's labels in a model's classes, for each task: to score the model on them, and to train it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from datasets import ClassLabel, Dataset

from fairdomain_hf.data.case_rows import Cases
from fairdomain_hf.data.facts import DatasetFacts, describe
from fairdomain_hf.data.selecting import metadata
from fairdomain_hf.errors import InputError, listed
from fairdomain_hf.inference.class_map import ClassMap, LabelMap
from fairdomain_hf.tables.labels import label_column, positive_column
from fairdomain_hf.tasks import (
    CLASSIFICATION,
    IGNORE,
    MULTI_LABEL,
    NO_FINDING,
    SEGMENTATION,
    Task,
    class_key,
    is_numbered,
)

Names = Sequence[str]


class ClassLabels:
    """One class for each image. The other tasks change what differs."""

    task: Task = CLASSIFICATION

    def between(self, facts: DatasetFacts, model: Names, label_map: LabelMap) -> ClassMap:
        """For a model that may have been trained on other classes than the data's."""
        if facts.multi_label:
            raise InputError(
                "The data has several findings for an image, but this model chooses one class. Give the table a column "
                "label with one class in each row."
            )
        return ClassMap.between(facts.label_classes, model, False, label_map)

    def by_name(self, data: Names, model: Names) -> ClassMap:
        """For a model and the data that it was trained on. A label that the model lacks is not scored."""
        return ClassMap.by_name(model, data, model, otherwise=len(model))

    def names_in(self, rows: Dataset, model: Names) -> Names:
        """What the numbers in these rows' labels stand for."""
        feature = rows.features.get("label")
        return feature.names if isinstance(feature, ClassLabel) else model

    def reference(self, cases: Cases, case: int, classes: ClassMap) -> np.ndarray | None:
        """What a case's answer is scored against as soon as it is there."""
        return None

    def columns(self, cases: Cases, classes: ClassMap) -> dict[str, Any]:
        """The labels as an audit reads them, in the scored classes."""
        labelled, cells = _labelled_cells(cases)
        places = classes.of_data[cells.astype(int)]
        if stray := sorted(set(cells[places == len(classes.names)])):
            label = cases.rows.features["label"].int2str(int(stray[0]))
            raise InputError(f"The model has no class {label!r} to score. It predicts {', '.join(classes.names)}.")
        labels = np.full(len(cases), None)
        labels[labelled] = np.array(classes.names)[places]
        return {"label": labels, **positive_column(classes.names, classes.names[-1])}

    def targets(self, rows: Dataset, model: Names) -> np.ndarray | None:
        """What a loss takes for each row, all of which have labels. None if they are read with the images."""
        self._refuse_other_task(describe(rows))
        labels = np.array(metadata(rows)["label"].tolist())
        return self._places(rows, model, np.unique(labels).astype(int))[labels.astype(int)]

    def absent_classes(self, rows: Dataset, model: Names) -> list[str]:
        """The model's classes that no label has, and that training on these rows would teach it to give up."""
        found = set(np.asarray(self.targets(rows, model)))
        return [name for index, name in enumerate(model) if index not in found]

    def _refuse_other_task(self, facts: DatasetFacts) -> None:
        if (theirs := self.task.with_findings(facts.multi_label)) != self.task:
            raise InputError(f"The data has {theirs.labelling}, and the model does {self.task}.")

    def _places(self, rows: Dataset, model: Names, found: Any) -> np.ndarray:
        """The model's index of each of the data's classes. It must know those that are `found`."""
        facts = describe(rows)
        places = self.by_name(facts.label_classes, model).of_data.astype(np.int64)
        if unknown := [facts.label_classes[index] for index in found if places[index] == len(model)]:
            raise InputError(f"The data has the label {unknown[0]!r}. The model has {listed(model, 10)}.")
        return places


class FindingLabels(ClassLabels):
    task = MULTI_LABEL

    def between(self, facts: DatasetFacts, model: Names, label_map: LabelMap) -> ClassMap:
        return ClassMap.of_findings(facts.label_classes, model, label_map)

    def names_in(self, rows: Dataset, model: Names) -> Names:
        return describe(rows).label_classes or model

    def columns(self, cases: Cases, classes: ClassMap) -> dict[str, Any]:
        labelled, cells = _labelled_cells(cases)
        if cells.ndim == 1:  # A table with one finding in every row reads as plain classes.
            cells = np.eye(len(classes.of_data))[cells.astype(int)]
        states = np.full((len(cases), len(classes.names) + 1), np.nan)
        states[np.ix_(labelled, classes.of_data)] = cells
        return {label_column(name): states[:, index] for index, name in enumerate(classes.names)}

    def targets(self, rows: Dataset, model: Names) -> np.ndarray:
        facts, states = describe(rows), np.array(metadata(rows)["label"].tolist(), float)
        named = [index for index, name in enumerate(facts.label_classes) if class_key(name) not in NO_FINDING]
        if facts.multi_label or len(named) == len(facts.label_classes):
            named = list(range(len(facts.label_classes)))
            self._refuse_other_task(facts)
        else:  # No case has two findings, so the table reads as plain classes, one of which is that of the healthy.
            states = np.eye(len(facts.label_classes))[states.astype(int)]
        findings = np.full((len(rows), len(model)), IGNORE, np.int64)
        findings[:, self._places(rows, model, named)[named]] = np.nan_to_num(states[:, named], nan=IGNORE)
        return findings

    def absent_classes(self, rows: Dataset, model: Names) -> list[str]:
        """Findings do not compete, and a rare one is absent from most samples."""
        return []


class MaskLabels(ClassLabels):
    task = SEGMENTATION

    def between(self, facts: DatasetFacts, model: Names, label_map: LabelMap) -> ClassMap:
        return ClassMap.between(facts.mask_classes, model, True, label_map)

    def by_name(self, data: Names, model: Names) -> ClassMap:
        """A structure that the model lacks is scored too, as one that it misses."""
        return ClassMap.by_name(data, data, model)

    def names_in(self, rows: Dataset, model: Names) -> Names:
        """A class beyond the model's is one that its training rows lacked, and counts as background."""
        return model

    def reference(self, cases: Cases, case: int, classes: ClassMap) -> np.ndarray | None:
        mask = cases.mask(case)
        return None if mask is None else classes.reference(mask)

    def columns(self, cases: Cases, classes: ClassMap) -> dict[str, Any]:
        return {}

    def targets(self, rows: Dataset, model: Names) -> None:
        """Masks hold indices, so the classes that they name must be the model's, in its order."""
        facts = describe(rows)
        data = facts.mask_classes
        if len(data) == len(model) == 2 and (is_numbered(data[1]) or is_numbered(model[1])):
            return
        own = model[1:] if facts.classes_declared else map(str, range(1, len(model)))
        if any(class_key(theirs) != class_key(name) for theirs, name in zip(data[1:], own, strict=False)):
            raise other_masks(data, model)

    def absent_classes(self, rows: Dataset, model: Names) -> list[str]:
        cases = Cases(rows)
        found = {index for case in range(len(cases)) for index in np.unique(np.asarray(cases.mask(case)))}
        return [name for index, name in enumerate(model) if index not in found]


LABELS = {each.task: each for each in (ClassLabels(), FindingLabels(), MaskLabels())}


def other_masks(data: Names, model: Names) -> InputError:
    return InputError(
        f"The model predicts {listed(model, 10)}, but the masks have {listed(data, 10)}. Name the data's classes "
        "alike, with --mask-values."
    )


def _labelled_cells(cases: Cases) -> tuple[np.ndarray, np.ndarray]:
    labelled = np.flatnonzero(cases.have("label"))
    return labelled, np.array(cases.frame["label"][labelled].tolist() if len(labelled) else [])
