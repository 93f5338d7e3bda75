"""3D Slicer's segments. From case to case a segment keeps its name, but not its number."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from fairdomain_hf.errors import InputError
from fairdomain_hf.images.coding import MaskCoding
from fairdomain_hf.images.decoding import optional_module, reading
from fairdomain_hf.tasks import class_key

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
        if unnamed := [path for path, segments in self._files.items() if not segments]:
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

    def coding_for(self, path: Path, coding: MaskCoding) -> MaskCoding:
        """The coding of one file. A segment whose name is no class goes by its number, if that leaves no doubt."""
        if not (segments := self._files.get(path)):
            return coding
        by_name = {class_key(name): index for index, name in enumerate(coding.class_names)}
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
        return MaskCoding(coding.class_names, indices)

    def renumbered(self, path: Path, stored: np.ndarray, coding: MaskCoding) -> np.ndarray:
        """A file's mask in the values that `coding` gives to its segments."""
        own = self.coding_for(path, coding)
        if own == coding:
            return stored
        values = {index: value for value, index in coding.indices.items()}
        table = np.array([values.get(index, 0) for index in range(256)])
        return table.astype(np.result_type(*map(np.min_scalar_type, (table.min(), table.max()))))[
            own.to_indices(stored, path)
        ]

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
