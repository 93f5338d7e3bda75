"""What DICOM SEG and RTSTRUCT share: named structures that may overlap, drawn plane by plane on another file's grid."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from fairdomain_hf.errors import InputError, listed
from fairdomain_hf.images.coding import ANY_OTHER, MaskCoding
from fairdomain_hf.images.dicom import DicomFile, storage_class
from fairdomain_hf.images.geometry import Geometry, lengths
from fairdomain_hf.images.image_file import ImageFile, Record
from fairdomain_hf.images.placement import lay
from fairdomain_hf.tasks import BACKGROUND, IGNORE

FLAGS = "--mask-values (or a prediction's --prediction-values)"
NAME_THE_IMAGE = "Name the series that it was drawn on, in the column file_name."
# In slices. A series may be uneven by a fifth of its step.
_OFF_PLANE = 0.25
# In millimetres. One slice states its thickness, but its neighbours may be nearer than that.
_SAME_PLANE = 0.2

# A structure's number, a slice of the canvas, and what the structure covers there.
Plane = tuple[int, int, np.ndarray]


class OutlineFile(ImageFile):
    storage_classes: tuple[str, ...]
    is_volume = False

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return storage_class(path) in cls.storage_classes

    @classmethod
    def record(cls, path: Path) -> Record:
        return DicomFile.record(path)

    @cached_property
    def header(self) -> Any:
        return DicomFile.read_header(self.path)

    @property
    @abstractmethod
    def names(self) -> dict[int, str]:
        """Each structure's name by its number."""

    @property
    @abstractmethod
    def series(self) -> frozenset[str]:
        """The UIDs of the series that it says it was drawn on."""

    @abstractmethod
    def planes(self, numbers: list[int], grid: Geometry, fraction: float | None) -> tuple[Geometry, Iterator[Plane]]:
        """A canvas whose voxels are among the grid's and whose third axis crosses the planes, and those planes."""

    def values(self) -> np.ndarray:
        raise InputError(f"{self.path} holds outlines, and no image. Name it as a mask.")

    def drawn(self, grid: Geometry, coding: MaskCoding | None) -> np.ndarray:
        """A label map on the stored grid, in the values of `coding` or else in the structures' own numbers."""
        if self.series and grid.uids and not self._is_drawn_on(grid):
            raise InputError(
                f"{self.path} was drawn on the series {min(self.series)}, but {grid.path} belongs to another. Pair it "
                "with its own. If an anonymiser changed the UIDs, convert the image to NIfTI, which has none."
            )
        if grid.rival and not np.allclose(grid.rival.affine, grid.affine, atol=0.01):  # type: ignore[arg-type]
            raise InputError(f"The header of {grid.path} gives two grids for {self.path} to lie on. {NAME_THE_IMAGE}")
        if coding is None:
            classes = {number: index for index, number in enumerate(self.names, 1)}
            coding = MaskCoding([BACKGROUND, *self.names.values()], {0: 0} | classes)
        else:
            classes = self._classes(coding)
        canvas, planes = self.planes(sorted(classes, key=classes.__getitem__), grid, coding.fraction)
        painted = np.zeros(canvas.sides, dtype=np.uint8, order="F")
        for number, index, covered in planes:
            plane = painted[:, :, index]
            under = plane[covered]
            table = np.full(IGNORE + 1, classes[number], dtype=np.uint8)
            for other in np.flatnonzero(np.bincount(under)).tolist():
                table[other] = self._where_both(other, classes[number], coding)
            plane[covered] = table[under]
        return coding.to_values(grid.stored(lay(painted, canvas, grid)))

    def _is_drawn_on(self, grid: Geometry) -> bool:
        return not self.series.isdisjoint(grid.uids)

    def _classes(self, coding: MaskCoding) -> dict[int, int]:
        """The class of each structure that is wanted. The others are left out, unless one may be a missing class."""
        found = {number: coding.class_of_structure(name) for number, name in self.names.items()}
        missing = set(coding.indices.values()) - {0, IGNORE, *found.values()}
        if missing and (strays := [self.names[number] for number, index in found.items() if index is None]):
            wanted = coding.class_names[min(missing)]
            raise InputError(
                f"{self.path} has no structure named {wanted}, but has {listed(strays, 30)}. Say which it is in "
                f"{FLAGS}, as in '{coding.value_of(min(missing))}={wanted},{strays[0]}={wanted}', or add "
                f"'{ANY_OTHER}={BACKGROUND}' if it is none of them."
            )
        return {number: index for number, index in found.items() if index}

    def _where_both(self, first: int, second: int, coding: MaskCoding) -> int:
        if first in (0, second):
            return second
        if IGNORE in (first, second):
            return IGNORE
        if (index := coding.class_of_overlap(first, second)) is None:
            one, other = coding.class_names[first], coding.class_names[second]
            raise InputError(
                f"In {self.path}, {one} and {other} overlap, but a voxel has one class. Name only the structures that "
                f"you want in {FLAGS}, as in '1={other}', or say what their overlap is, as in "
                f"'1={one},2={other},{one}+{other}={other}'."
            )
        return index

    def _slices(self, heights: np.ndarray, grid: Geometry, axis: int) -> tuple[np.ndarray, np.ndarray]:
        """The slice at each height along an axis, and whether it counts: for one slice of a series, only its own do."""
        slices = np.rint(heights).astype(int)
        is_off = np.abs(heights - slices) > _OFF_PLANE
        if grid.sides[axis] == 1 and self._is_drawn_on(grid):
            assert grid.affine is not None
            return slices, ~is_off & (np.abs(heights) * lengths(grid.affine)[axis] < _SAME_PLANE) & (slices == 0)
        if is_off.any():
            raise InputError(f"{self.path} has outlines between the slices of {grid.path}. {NAME_THE_IMAGE}")
        return slices, ~is_off

    def _refuse_stripes(self, slices: np.ndarray, grid: Geometry) -> None:
        """Outlines from thicker slices, or of every other one, would leave the slices between them empty."""
        if (
            len(steps := np.diff(np.unique(slices))) > 1
            and steps.min() > 1
            and 2 * np.sum(steps == steps.min()) > len(steps)
        ):
            raise InputError(
                f"{self.path} has outlines on only one in {steps.min()} slices of {grid.path}. Name the series that it "
                "was drawn on in the column file_name, or interpolate the outlines where they were drawn."
            )

    def _unplaced(self, grid: Geometry) -> InputError:
        return InputError(
            f"{grid.path} does not state its position, so {self.path} cannot be laid on it. {NAME_THE_IMAGE}"
        )
