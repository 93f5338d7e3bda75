"""The segments of 3D Slicer and of DICOM. From case to case a segment keeps its name, but not its number."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from fairdomain_hf.errors import InputError
from fairdomain_hf.images.coding import MaskCoding, structure_key
from fairdomain_hf.images.decoding import optional_module, reading
from fairdomain_hf.images.formats import holds_outlines, open_file
from fairdomain_hf.images.outlines import OutlineFile
from fairdomain_hf.tasks import IGNORE, class_key, is_numbered

_UNNAMED = re.compile(r"segment[ _]?\d+|", re.IGNORECASE)


class Segments:
    """The named segments of a set of mask files. It is false if no file has any.

    Example:
        `segments = Segments(paths)`, and then `segments.coding_for(path, segments.coding()).to_indices(mask)`.
    """

    def __init__(self, paths: Iterable[Path | None]) -> None:
        self._files = {path: _read_segments(path) for path in paths if path}
        self._values: dict[str, Counter[int]] = defaultdict(Counter)  # by class: in how many files it has each value
        self._spellings: dict[str, str] = {}
        for segments in self._files.values():
            for value, name in segments.items():
                self._values[class_key(name)][value] += 1
                self._spellings.setdefault(class_key(name), name)

    def __bool__(self) -> bool:
        return bool(self._values)

    def coding(self) -> MaskCoding:
        """A class for each name, in the order of their usual numbers."""
        if unnamed := [path for path, segments in self._files.items() if not (segments or holds_outlines(path))]:
            self.refuse_bare_numbers(str(unnamed[0]), "--mask-values")
        keys = sorted(self._values, key=lambda key: (self._values[key].most_common(1)[0][0], key))
        if self._shared_value():
            return MaskCoding.named({value: self._spellings[key] for value, key in enumerate(keys, 1)}, "The segments")
        names = {value: self._spellings[key] for key in keys for value in self._values[key]}
        return MaskCoding.named(names, "The segments")

    def refuse_bare_numbers(self, where: str, flag: str) -> None:
        """A mask without names follows the segments' numbers only if each of those has one meaning."""
        if shared := self._shared_value():
            value, first, second = shared
            raise InputError(
                f"The segment numbered {value} is {first} in some masks and {second} in others, so it is not clear "
                f"what {value} means in {where}. Say so, as in {flag} {value}={first}."
            )

    def by_number(self, coding: MaskCoding) -> MaskCoding:
        """Where nobody has named the classes, segments go by their numbers, if each has one and no two share it."""
        numbers = {name: list(self._values[key]) for key, name in self._spellings.items()}
        is_steady = all(
            len(values) == 1 and coding.indices.get(values[0], IGNORE) != IGNORE for values in numbers.values()
        )
        if (
            coding.structures
            or self._shared_value()
            or not is_steady
            or not all(map(is_numbered, coding.class_names[1:]))
        ):
            return coding
        classes = {name: coding.class_names[coding.indices[values[0]]] for name, values in numbers.items()}
        return replace(coding, structures={structure_key(name): structure_key(each) for name, each in classes.items()})

    def coding_for(self, path: Path, coding: MaskCoding) -> MaskCoding:
        """The coding of one file. A segment whose name is no class goes by its number, if that leaves no doubt."""
        if not (segments := self._files.get(path)) or holds_outlines(path):  # Those are drawn in `coding`'s values.
            return coding
        by_name = {class_key(name): index for index, name in enumerate(coding.class_names)}
        stated = {key: coding.class_of_structure(key) for key in self._values if coding.structures}
        by_name |= {key: index for key, index in stated.items() if index is not None}
        taken = {by_name[key] for key in self._values if key in by_name}
        indices = dict(coding.indices)
        for value, name in segments.items():
            meanings = {coding.indices.get(each) for each in self._values[class_key(name)]}
            if class_key(name) in by_name:
                indices[value] = by_name[class_key(name)]
            elif len(meanings) > 1 or meanings & taken:
                raise InputError(
                    f"{path} has the segment {name!r}, which is none of {', '.join(coding.class_names[1:])}, and its "
                    "number means different things in different masks. Name it in --mask-values, or rename it."
                )
        return replace(coding, indices=indices)

    def renumbered(self, path: Path, stored: np.ndarray, coding: MaskCoding) -> np.ndarray:
        """A file's mask in the values that `coding` gives to its segments."""
        own = self.coding_for(path, coding)
        return stored if own == coding else coding.to_values(own.to_indices(stored, path))

    def _shared_value(self) -> tuple[int, str, str] | None:
        first: dict[int, str] = {}
        for key, values in self._values.items():
            for value in values:
                if first.setdefault(value, key) != key:
                    return value, self._spellings[first[value]], self._spellings[key]
        return None


def _read_segments(path: Path) -> dict[int, str]:
    """Each segment's name by its value. Slicer's own names, such as Segment_1, say nothing."""
    header: dict[str, str] = {}
    if holds_outlines(path):
        with suppress(InputError), reading(path):
            file = open_file(path)
            assert isinstance(file, OutlineFile)
            return file.names
    if path.suffix.lower() == ".nrrd":
        with suppress(InputError), reading(path):  # The fault is reported when the mask is read.
            header = optional_module("nrrd", path, package="pynrrd").read_header(str(path))
    names = {
        int(value): header.get(f"{field.removesuffix('_LabelValue')}_Name", "").strip()
        for field, value in header.items()
        if re.fullmatch(r"Segment\d+_LabelValue", field) and value.strip().isdigit()
    }
    if all(map(_UNNAMED.fullmatch, names.values())):
        return {}
    return {value: name or f"class_{value}" for value, name in names.items()}
