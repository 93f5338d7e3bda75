"""A layout's cases made whole (splits, classes, prompts), and the checked reading of their pixels."""

import hashlib
from collections import Counter
from dataclasses import dataclass

import numpy as np

from fairdomain_hf.data.cases import Case, Layout, Problems
from fairdomain_hf.data.facts import DatasetFacts
from fairdomain_hf.data.prompt_table import join_prompts
from fairdomain_hf.data.splits import assign_splits, hold_out_validation
from fairdomain_hf.errors import InputError
from fairdomain_hf.images.masks import MaskCoding, values_in
from fairdomain_hf.tables.cells import label_classes


@dataclass
class Pixels:
    image: np.ndarray
    mask: np.ndarray | None  # class indices
    spacing: tuple[float, float] | None
    image_hash: str


class Catalogue:
    """Loading and `data inspect` both go through this, so they find the same problems."""

    def __init__(self, layout: Layout, stop_early: bool) -> None:
        self.layout = layout
        self.problems = Problems()
        self.repeats: list[str] = []  # the same picture in two splits
        self.mask_values: Counter[int] = Counter()  # in how many masks each stored value was met
        self._stop_early = stop_early
        self._first_with_image: dict[str, Case] = {}

        self.cases = layout.cases(self.problems)
        self.has_patient_ids = any(case.patient_id for case in self.cases)
        drawn = sum(not case.split for case in self.cases)
        self.split_origin = "drawn" if drawn == len(self.cases) else "partly drawn" if drawn else layout.split_origin
        self.columns = list(dict.fromkeys(column for case in self.cases for column in case.columns))
        assign_splits(self.cases, self.problems)
        hold_out_validation(self.cases, layout.options.validation_share or 0)
        if layout.options.prompts:
            with self.problems.noting():
                join_prompts(self.cases, layout.options.prompts)
        self.label_classes, self.positive_label = self._label_classes()
        self._keep_to_task()
        self._checkpoint()
        self.coding = self._coding()
        self._checkpoint()

    def facts(self) -> DatasetFacts:
        layout = self.layout
        declared = bool(layout.options.mask_values) or (layout.coding is not None and layout.classes_declared)
        return DatasetFacts(
            mask_classes=self.coding.class_names if self.coding else [],
            classes_declared=self.coding is not None and declared,
            label_classes=self.label_classes,
            attributes=[column for column in self.columns if column not in layout.text_columns],
            has_patient_ids=self.has_patient_ids,
            simulated=layout.simulated,
            default_source=layout.default_source,
            default_target=layout.default_target,
            licence=layout.licence,
            fingerprint="",
            layout=layout.name,
            split_origin=self.split_origin,
            positive_label=self.positive_label,
        )

    def read(self, case: Case) -> Pixels | None:
        """A case's pixels, or None if its image cannot be read."""
        image = mask = spacing = None
        with self.problems.noting(case.where):
            image = case.read_image()
            spacing = case.read_spacing() if case.read_spacing else None
        with self.problems.noting(case.where):
            mask = self._read_mask(case, image)
        self._checkpoint()
        return None if image is None else Pixels(image, mask, spacing, self._note_image(case, image))

    def _checkpoint(self) -> None:
        if self._stop_early:
            self.problems.stop()

    def _label_classes(self) -> tuple[list[str], str | None]:
        options = self.layout.options
        labels = {case.label for case in self.cases if case.label is not None}
        if not labels:
            return [], None
        known = self.layout.label_classes
        try:
            if known and labels <= set(known):
                names = label_classes(known, options.positive_label) if options.positive_label else known
            else:
                names = label_classes(labels, options.positive_label)
        except InputError as error:
            if options.task != "segmentation":
                self.problems.append(f"{self.layout.source}: {error}")
            return sorted(labels), None
        return names, names[1] if len(names) == 2 else None

    def _keep_to_task(self) -> None:
        source, task = self.layout.source, self.layout.options.task
        if not self.cases:
            self.problems.extend([] if self.problems else [f"{source} holds no images."])
        elif task == "classification":
            for case in self.cases:
                case.read_mask = None
            if not self.label_classes:
                self.problems.append(
                    f"{source} has no labels to classify. A table gives them in `label`, or in the column that "
                    "--columns label=NAME names."
                )
        elif task == "segmentation" and not any(case.read_mask for case in self.cases):
            self.problems.append(
                f"{source} has no masks to segment. A table gives them in `mask_file_name`, or in the column that "
                "--columns mask_file_name=NAME names."
            )

    def _coding(self) -> MaskCoding | None:
        if not any(case.read_mask for case in self.cases):
            return None
        if self.layout.options.mask_values:
            return MaskCoding.parse(self.layout.options.mask_values)
        if self.layout.coding:
            return self.layout.coding
        holders: dict[int, list[Case]] = {}
        for case in self.cases:
            if case.read_mask:
                with Problems().noting():  # An unreadable mask is reported when its case is read.
                    for value in values_in(case.read_mask()):
                        holders.setdefault(value, []).append(case)
        if holders.keys() == {0}:
            self.problems.append(f"Every mask of {self.layout.source} holds only 0. Export the masks again.")
        try:
            return MaskCoding.infer(holders, f"The masks of {self.layout.source}")
        except InputError as error:
            rarest = min(holders.values(), key=len)
            self.problems.append(f"{error} The rarest value is in {len(rarest)} of them, first at {rarest[0].where}.")
            return None

    def _read_mask(self, case: Case, image: np.ndarray | None) -> np.ndarray | None:
        if case.read_mask is None:
            return None
        stored = case.read_mask()
        self.mask_values.update(values_in(stored))
        if image is not None and stored.shape != image.shape[:2]:
            turned = " A mask belongs to the upright image, so turn it." if stored.T.shape == image.shape[:2] else ""
            raise InputError(
                f"the mask is {stored.shape[1]} x {stored.shape[0]}, but the image {case.file_name} is "
                f"{image.shape[1]} x {image.shape[0]}. Save the mask at its image's size.{turned}"
            )
        return self.coding.to_indices(stored, f"the mask of {case.file_name}") if self.coding else None

    def _note_image(self, case: Case, image: np.ndarray) -> str:
        grey = image.ndim == 3 and (image[..., 0] == image[..., 1]).all() and (image[..., 0] == image[..., 2]).all()
        content = np.ascontiguousarray(image[..., 0] if grey else image)
        image_hash = hashlib.sha256(repr(content.shape).encode() + content.tobytes()).hexdigest()
        first = self._first_with_image.setdefault(image_hash, case)
        if first.split != case.split and image.min() != image.max():  # Blank slices are alike by nature.
            self.repeats.append(
                f"{case.where}: {case.file_name} in {case.split} is the same image as {first.file_name} in "
                f"{first.split} ({first.where}). Remove one, or give both one patient and one split."
            )
        return image_hash
