"""DICOM SEG files: binary, fractional, or label maps. highdicom decodes their frames."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from fairdomain_hf.errors import InputError
from fairdomain_hf.images.coding import FRACTION
from fairdomain_hf.images.decoding import optional_module
from fairdomain_hf.images.dicom_geometry import plane_affine
from fairdomain_hf.images.dicom_header import frame_headers, register_codecs
from fairdomain_hf.images.geometry import Geometry, check_voxels, lengths, radiological_view
from fairdomain_hf.images.outlines import FLAGS, NAME_THE_IMAGE, OutlineFile, Plane

_MILLIMETRE_SLACK = 0.02
_PIXEL_SLACK = 0.1


class SegFile(OutlineFile):
    """Writers leave out empty frames and keep the others in any order, so each is placed by its own position."""

    storage_classes = ("66.4", "66.7")

    @cached_property
    def names(self) -> dict[int, str]:
        segments = {
            int(each.SegmentNumber): str(each.get("SegmentLabel") or "") for each in self.header.SegmentSequence
        }
        background = self.header.get("PixelPaddingValue") or 0  # of a label map
        return {number: name.strip() or f"class_{number}" for number, name in segments.items() if number != background}

    @cached_property
    def series(self) -> frozenset[str]:
        named = (each.get("SeriesInstanceUID") for each in self.header.get("ReferencedSeriesSequence") or [])
        return frozenset(filter(None, named))

    @cached_property
    def geometry(self) -> Geometry:  # type: ignore[override]
        """The box round its frames, where the file itself settles the step between slices."""
        if self._affines is None:
            return Geometry(self.path, (self.header.Columns, self.header.Rows, 1), uids=self.series)
        affine = self._affines[0].copy()
        normal = affine[:3, 2] / lengths(affine)[2]
        heights = self._affines[:, :3, 3] @ normal
        gaps = np.diff(np.sort(heights))
        step = abs(float(self._frames[0].get("SpacingBetweenSlices") or 0))
        if not step:
            step = float(lengths(affine)[2])
            if abs(gaps[gaps > _MILLIMETRE_SLACK].min(initial=np.inf) - step) > _MILLIMETRE_SLACK < gaps.sum():
                raise InputError(f"{self.path} does not state the step between its slices. {NAME_THE_IMAGE}")
        count = round(np.ptp(heights) / step)
        affine[:3, 3] = self._affines[heights.argmin(), :3, 3]
        affine[:3, 2] = (self._affines[heights.argmax(), :3, 3] - affine[:3, 3]) / count if count else normal * step
        return self._box(affine, count + 1)

    def planes(self, numbers: list[int], grid: Geometry, fraction: float | None) -> tuple[Geometry, Iterator[Plane]]:
        canvas, slices = self._as_picture(grid) if self._affines is None else self._placed(self._affines, grid)
        return canvas, self._decoded(numbers, slices, fraction)

    @cached_property
    def _frames(self) -> list[Any]:
        return frame_headers(self.header, ("SegmentIdentificationSequence", "DerivationImageSequence"))

    @cached_property
    def _affines(self) -> np.ndarray | None:
        """None for the SEG of a radiograph or a photograph, which has no place in the patient."""
        affines = [plane_affine(frame) if "ImagePositionPatient" in frame else None for frame in self._frames]
        return None if any(each is None for each in affines) else np.array(affines)

    def _box(self, affine: np.ndarray, count: int) -> Geometry:
        sides, steps = (self.header.Columns, self.header.Rows, count), tuple(lengths(affine).round(5).tolist())
        check_voxels(sides, self.path)
        view = radiological_view(sides, steps, affine, self.path)
        return Geometry(self.path, sides, steps, affine, view, has_voxels=True, is_cropped=True, uids=self.series)

    def _placed(self, affines: np.ndarray, grid: Geometry) -> tuple[Geometry, dict[int, int]]:
        """The box round its frames at the grid's step between slices, and each frame's slice in it."""
        if grid.affine is None or not grid.is_placed:
            raise self._unplaced(grid)
        axis = int(np.abs(affines[0, :3, 2] @ grid.affine[:3, :3] / lengths(grid.affine)).argmax())
        heights = np.linalg.solve(grid.affine, affines[:, :, 3].T)[axis]
        slices, counts = self._slices(heights, grid, axis)
        if not self._is_drawn_on(grid):
            self._refuse_stripes(slices, grid)
        if not counts.any():
            return grid, {}
        affines, heights, slices = affines[counts], heights[counts], slices[counts]
        affine, step = affines[0].copy(), grid.affine[:3, axis]
        starts = affines[:, :3, 3] - (heights - slices.min())[:, None] * step
        is_parallel = np.allclose(affines[:, :, :2], affine[:, :2], atol=1e-3)
        if not is_parallel or np.ptp(starts, axis=0).max() > _PIXEL_SLACK * lengths(affine)[:2].min():
            raise InputError(f"The frames of {self.path} are not stacked as those of {grid.path} are. {NAME_THE_IMAGE}")
        affine[:3, 2], affine[:3, 3] = step, starts[0]
        places = zip(np.flatnonzero(counts).tolist(), (slices - slices.min()).tolist(), strict=True)
        return self._box(affine, int(np.ptp(slices)) + 1), dict(places)

    def _as_picture(self, grid: Geometry) -> tuple[Geometry, dict[int, int]]:
        images = [image for frame in self._frames for image in frame.get("SourceImageSequence") or []]
        sources = {(image.ReferencedSOPInstanceUID, str(image.get("ReferencedFrameNumber"))) for image in images}
        is_another = grid.uids and grid.uids != self.series and any(uid not in grid.uids for uid, _ in sources)
        if len(sources) > 1 or is_another or grid.has_voxels or grid.sides != self.geometry.sides:
            raise InputError(
                f"{self.path} states no position, and is not the mask of the one picture {grid.path}. Name the DICOM "
                "image that it was drawn on, in the column file_name."
            )
        return grid, dict.fromkeys(range(len(self._frames)), 0)

    def _decoded(self, numbers: list[int], slices: dict[int, int], fraction: float | None) -> Iterator[Plane]:
        """One frame at a time, since all those of a hundred segments would fill the memory."""
        dicom = self.header
        register_codecs(dicom)
        image = optional_module("highdicom", self.path).Image.from_dataset(dicom, copy=False)
        if dicom.SegmentationType == "LABELMAP":
            for frame, index in slices.items():
                labels = image.get_stored_frame(frame + 1).T
                yield from ((number, index, labels == number) for number in np.intersect1d(labels, numbers).tolist())
            return
        full = dicom.get("MaximumFractionalValue") or 1
        owners = {frame: int(self._frames[frame].ReferencedSegmentNumber) for frame in slices}
        for number in numbers:
            for frame in (frame for frame, owner in owners.items() if owner == number):
                stored = image.get_stored_frame(frame + 1).T
                if fraction is None and full > 1 and ((stored > 0) & (stored < full)).any():
                    raise InputError(
                        f"In {self.path}, {self.names[number]} is fractional: some voxels are only partly or probably "
                        f"in it. Say from where they count in {FLAGS}, as in '1={self.names[number]},{FRACTION}=0.5'."
                    )
                yield number, slices[frame], stored >= (fraction or 1) * full
