"""A layout's cases made whole (splits, classes, prompts), and checked against each other as their pixels are read."""

from collections import Counter
from collections.abc import Iterator, Sequence

from fairdomain_hf.data.cases import Case, Layout, LoadOptions, Problems
from fairdomain_hf.data.facts import SLICE_COLUMNS, DatasetFacts
from fairdomain_hf.data.pixels import PixelReader, Pixels
from fairdomain_hf.data.prompt_table import join_prompts
from fairdomain_hf.data.reader import scale_alike
from fairdomain_hf.data.splits import assign_splits, hold_out_validation
from fairdomain_hf.errors import InputError
from fairdomain_hf.images import IGNORE
from fairdomain_hf.tables.labels import label_classes, label_name
from fairdomain_hf.tasks import positive_class, task_named

_BOTH = {
    "mask": "if each outlines another structure, merge them into one label map",
    "label": "if both are findings, write them in one row as a|b",
}


class Catalogue:
    """Loading and `data inspect` both go through this, so they find the same problems."""

    def __init__(self, layout: Layout, stop_early: bool) -> None:
        self.layout = layout
        self.problems = Problems()
        self.repeats: list[str] = []  # the same picture in two splits
        self.mask_values: Counter[int] = Counter()  # in how many masks each stored value was met
        self._stop_early = stop_early
        self._rescaled = layout.rescaled
        self._first_with_image: dict[str, Case] = {}
        self._first_answers: dict[tuple[object, ...], tuple[Case, str]] = {}

        self.cases = layout.cases(self.problems)
        with self.problems.noting():
            layout.grey_scaling = scale_alike(self.cases, layout.grey_scaling)
        self.volumes = any(case.is_volume or case.slice for case in self.cases)
        self.has_patient_ids = any(case.patient_id for case in self.cases) and layout.has_patient_ids is not False
        drawn = sum(not case.split for case in self.cases)
        self.split_origin = "drawn" if drawn == len(self.cases) else "partly drawn" if drawn else layout.split_origin
        columns = dict.fromkeys(column for case in self.cases for column in case.columns)
        self.columns = [column for column in columns if not (self.volumes and column in SLICE_COLUMNS)]
        assign_splits(self.cases, self.problems, layout.notes)
        hold_out_validation(self.cases, layout.options.validation_share or 0)
        if layout.options.prompts:
            with self.problems.noting():
                join_prompts(self.cases, layout.options.prompts)
        self.label_classes, self.positive_label = self._label_classes()
        self._keep_to_task()
        self._checkpoint()
        self._reader = PixelReader(layout, self.cases, self.problems)
        self.coding = self._reader.coding
        self._checkpoint()

    def facts(self) -> DatasetFacts:
        """They are complete once every case has been read."""
        layout = self.layout
        named = bool(layout.coding or layout.mask_classes) and layout.classes_declared
        other_columns = [*layout.other_columns, *SLICE_COLUMNS] if self.volumes else layout.other_columns
        return DatasetFacts(
            mask_classes=self.coding.class_names if self.coding else [],
            classes_declared=self.coding is not None and (named or bool(layout.options.mask_values)),
            label_classes=self.label_classes,
            attributes=[column for column in self.columns if column not in other_columns],
            has_patient_ids=self.has_patient_ids,
            simulated=layout.simulated,
            default_source=layout.default_source,
            default_target=layout.default_target,
            licence=layout.licence,
            fingerprint="",
            layout=layout.name,
            split_origin=self.split_origin,
            positive_label=self.positive_label,
            multi_label=layout.multi_label,
            volumes=self.volumes,
            grey_scaling=layout.grey_scaling,
            rescaled=self._rescaled,
            ignores_pixels=bool(self.coding and IGNORE in map(self.coding.indices.get, self.mask_values)),
            other_columns=list(dict.fromkeys(other_columns)),
            from_headers=list(layout.from_headers),
            notes=list(layout.notes),
        )

    def read(self, cases: Sequence[Case]) -> Iterator[tuple[Case, Pixels]]:
        """The cases whose image can be read, with their pixels."""
        for case, (pixels, problems) in zip(cases, self._reader.read(cases), strict=True):
            self.problems += problems
            if pixels is not None:
                self._note(case, pixels)
            self._checkpoint()
            if pixels is not None:
                yield case, pixels

    def _checkpoint(self) -> None:
        if self._stop_early:
            self.problems.stop()

    def _label_classes(self) -> tuple[list[str], str | None]:
        options, known = self.layout.options, self.layout.label_classes
        if self.layout.multi_label:
            return list(known or []), None
        labels = {case.label for case in self.cases if case.label is not None}
        if not labels:
            return [], None
        try:
            if not (known and labels <= set(map(label_name, known))):
                names = label_classes(labels, options.positive_label)
            elif options.positive_label:
                names = label_classes(known, options.positive_label)
            else:  # The order in which a dataset declares its classes is often only that of the alphabet.
                positive = positive_class(known, self.layout.positive_label)
                return sorted(known, key=lambda name: name == positive), positive
        except InputError as error:
            if options.reads_labels:
                self.problems.add(error, self.layout.source)
            return sorted(labels), None
        return names, names[1] if len(names) == 2 else None

    def _keep_to_task(self) -> None:
        source, options = self.layout.source, self.layout.options
        if not options.reads_masks:
            for case in self.cases:
                case.read_mask = None
        if not self.cases and not self.problems:
            self.problems.add(f"{source} holds no images.")
        if self.volumes and (flat := [case for case in self.cases if not case.is_volume and not case.slice]):
            self.problems.add(f"{flat[0].where}: this is a single image, and others are volumes. Keep them apart.")
        if self.cases and not self.problems:
            with self.problems.noting():
                masks, labels = any(case.read_mask for case in self.cases), bool(self.label_classes)
                needless = not self.layout.labelled
                check_task(options, masks or needless, labels or needless, self.volumes, source)

    def _note(self, case: Case, pixels: Pixels) -> None:
        self.mask_values.update(pixels.mask_values)
        self._rescaled |= case.may_be_deep and pixels.file is None
        first = self._first_with_image.setdefault(pixels.image_hash, case)
        # Blank slices are alike by nature.
        if first.split != case.split and pixels.image.min() != pixels.image.max():
            self.repeats.append(
                f"{case.where}: {case.file_name} in {case.split} is the same image as {first.file_name} in "
                f"{first.split} ({first.where}). Remove one, or give both one patient and one split."
            )
        # With another prompt, an image may well have another answer.
        image = case.file_name, pixels.image_hash, case.slice, case.text
        label = case.label if self.layout.options.reads_labels else None
        label = str(case.findings) if case.findings else label
        for kind, answer in (("mask", pixels.mask_hash), ("label", label)):
            if answer:
                first, first_answer = self._first_answers.setdefault((kind, *image), (case, answer))
                if first_answer != answer:
                    self.problems.add(
                        f"{case.where}: {case.file_name} has another {kind} at {first.where}. "
                        f"Keep one or, {_BOTH[kind]}."
                    )


def check_task(options: LoadOptions, masks: bool, labels: bool, volumes: bool, source: str) -> None:
    if not options.task:
        return
    task = task_named(options.task)
    if not (masks if options.reads_masks else labels):
        raise InputError(
            f"{source} has no {task.label_column}s for {task}. A table gives them in `{task.table_column}`, or in the "
            f"column that --columns {task.table_column}=NAME names."
        )
    if volumes and not task.takes_volumes:
        raise InputError(f"{source} holds volumes, which can be segmented slice by slice, but not classified.")
