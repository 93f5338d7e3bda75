"""DICOM RTSTRUCT files: contours in millimetres, which shapely fills on the grid of their image."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from fairdomain_hf.errors import InputError
from fairdomain_hf.images.decoding import optional_module
from fairdomain_hf.images.geometry import LPS_TO_RAS, Geometry
from fairdomain_hf.images.outlines import NAME_THE_IMAGE, OutlineFile, Plane

_CLOSED, _EXCLUSIVE = "CLOSED_PLANAR", "CLOSEDPLANAR_XOR"
# In voxels. A contour may run along the image's edge, half a voxel beyond the last centres, and be rounded.
_BEYOND_EDGE = 1.5
_FLATNESS = 0.5
# Of a structure's voxels: so many may lie where its contours cross, and count as outside it.
_CROSSED = 0.01
_UNSTATED = 0xFFFFFFFF


class StructureSetFile(OutlineFile):
    """A voxel is inside if its centre is on a contour, or within an odd number of them. That makes holes."""

    storage_classes = ("481.3",)

    @cached_property
    def names(self) -> dict[int, str]:
        """Points and lines, such as an isocentre, are no structures. One without contours is, and is empty."""
        named = {int(each.ROINumber): str(each.get("ROIName") or "") for each in self.header.StructureSetROISequence}
        return {
            number + self._shift: name.strip() or f"class_{number + self._shift}"
            for number, name in named.items()
            if not self._contours[number] or any(map(_is_closed, self._contours[number]))
        }

    @cached_property
    def series(self) -> frozenset[str]:
        return frozenset(
            series.SeriesInstanceUID
            for frame in self.header.get("ReferencedFrameOfReferenceSequence") or []
            for study in frame.get("RTReferencedStudySequence") or []
            for series in study.get("RTReferencedSeriesSequence") or []
            if series.get("SeriesInstanceUID")
        )

    @property
    def geometry(self) -> Geometry:  # type: ignore[override]
        raise InputError(f"{self.path} is an RTSTRUCT, whose contours have no grid of their own. {NAME_THE_IMAGE}")

    def planes(self, numbers: list[int], grid: Geometry, fraction: float | None) -> tuple[Geometry, Iterator[Plane]]:
        if grid.affine is None or not grid.is_placed:
            raise self._unplaced(grid)
        to_voxels = np.linalg.solve(grid.affine, LPS_TO_RAS)
        closed = {number: list(filter(_is_closed, self._contours[number - self._shift])) for number in numbers}
        points = {
            number: [_points(contour) @ to_voxels[:3, :3].T + to_voxels[:3, 3] for contour in contours]
            for number, contours in closed.items()
            if contours
        }
        spread = np.max([np.zeros(3), *(np.ptp(each, axis=0) for own in points.values() for each in own)], axis=0)
        across = 2 - int(spread[::-1].argmin())
        if spread[across] > _FLATNESS:
            raise InputError(f"The contours of {self.path} cut across the slices of {grid.path}. {NAME_THE_IMAGE}")
        axes = [*sorted({0, 1, 2} - {across}), across]
        sides = tuple(grid.sides[axis] for axis in axes)
        canvas = replace(grid, path=self.path, sides=sides, affine=grid.affine[:, [*axes, 3]], rival=None)

        def filled() -> Iterator[Plane]:
            for number, contours in points.items():
                is_exclusive = closed[number][0].ContourGeometricType == _EXCLUSIVE
                yield from self._filled(number, [each[:, axes] for each in contours], grid, axes, is_exclusive)

        return canvas, filled()

    @cached_property
    def _contours(self) -> dict[int, list[Any]]:
        raw = self.header.get_item("ROIContourSequence", keep_deferred=True)
        # pydicom reads a sequence of a stated length as far as the file goes, and structures would lack their ends.
        length = getattr(raw, "length", _UNSTATED)
        is_deflated = self.header.file_meta.TransferSyntaxUID.is_deflated
        if raw is None or (
            length != _UNSTATED and not is_deflated and raw.value_tell + length > self.path.stat().st_size
        ):
            raise InputError(f"{self.path} ends before its contours do. Export or copy it again.")
        found: dict[int, list[Any]] = defaultdict(list)
        for each in self.header.ROIContourSequence:
            found[int(each.ReferencedROINumber)] += each.get("ContourSequence") or []
        return found

    @cached_property
    def _shift(self) -> int:
        """Some writers count from 0, which in a label map is the background."""
        return int(any(int(each.ROINumber) == 0 for each in self.header.StructureSetROISequence))

    def _filled(
        self, number: int, contours: list[np.ndarray], grid: Geometry, axes: list[int], is_exclusive: bool
    ) -> Iterator[Plane]:
        slices, counts = self._slices(np.array([each[:, 2].mean() for each in contours]), grid, axes[2])
        self._refuse_stripes(slices[counts], grid)
        sides, name = np.array(grid.sides)[axes], self.names[number]
        size = crossed = 0
        for index in np.unique(slices[counts]).tolist():
            own = [contours[place] for place in np.flatnonzero(counts & (slices == index))]
            corners = np.concatenate(own)[:, :2]
            is_beyond = (corners < -_BEYOND_EDGE).any() or (corners > sides[:2] - 1 + _BEYOND_EDGE).any()
            if is_beyond or not 0 <= index < sides[2]:
                raise InputError(f"In {self.path}, {name} reaches outside {grid.path}. {NAME_THE_IMAGE}")
            covered, in_doubt = self._plane([each[:, :2] for each in own], sides[:2])
            size, crossed = size + int(np.count_nonzero(covered)), crossed + in_doubt
            yield number, index, covered
        if crossed > _CROSSED * size and not is_exclusive:
            raise InputError(
                f"In {self.path}, contours of {name} cross each other, and the file does not say whether what they "
                "share is inside. Merge them where they were drawn, or export the structure as DICOM SEG."
            )

    def _plane(self, contours: list[np.ndarray], sides: np.ndarray) -> tuple[np.ndarray, int]:
        """What the contours cover, and in how many voxels two of them cross, with neither inside the other."""
        shapely = optional_module("shapely", self.path)
        inside, border = np.zeros((2, *sides[::-1]), dtype=bool).transpose(0, 2, 1)
        # Rounded, a contour that was traced through the voxels' centres passes through them again.
        distinct = {points.tobytes(): points for points in (each.round(2) + 0.0 for each in contours)}.values()
        shapes = [shapely.Polygon(np.concatenate([points, points[:1].repeat(3, axis=0)])) for points in distinct]
        crossed = 0
        for shape in sorted(shapes, key=lambda each: -each.area):
            start = np.clip(np.ceil(shape.bounds[:2]), 0, sides).astype(int)
            box = tuple(map(slice, start, np.clip(np.floor(shape.bounds[2:]) + 1, start, sides).astype(int)))
            shapely.prepare(shape)
            within, touched = shapely.contains_xy(shape, *np.ogrid[box]), shapely.intersects_xy(shape, *np.ogrid[box])
            under = inside[box][within]
            crossed += int(min(under.sum(), (~under).sum()))
            inside[box] ^= within
            border[box] |= touched & ~within
        return inside | border, crossed


def _is_closed(contour: Any) -> bool:
    return contour.get("ContourGeometricType") in (_CLOSED, _EXCLUSIVE) and bool(contour.get_item("ContourData").value)


def _points(contour: Any) -> np.ndarray:
    """From the element's bytes, since pydicom makes an object of each number, and leaves long elements as bytes."""
    return np.array(contour.get_item("ContourData").value.strip(b"\0 ").split(b"\\"), dtype=float).reshape(-1, 3)
