"""Where a file's pixels lie. Images and masks share this one notion, by which a mask is laid on its image."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fairdomain_hf.errors import InputError
from fairdomain_hf.images.decoding import optional_module

MAX_VOXELS = 500_000_000
# DICOM and ITK count towards the patient's left and back, and NIfTI the other way.
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
# An axis is the slices' when its step is this many times any other's.
_THICKER = 1.25
# In voxels. Writers round their headers, and some put the origin at a voxel's corner.
_SLACK = 0.51
_PARALLEL = 0.9995


class Reorientation(NamedTuple):
    """For each axis of the result, the axis that it comes from, and -1 if it is reversed."""

    axes: tuple[int, ...]
    signs: tuple[int, ...] = (1, 1, 1)

    def apply(self, values: np.ndarray) -> np.ndarray:
        return values.transpose(*self.axes, *range(3, values.ndim))[self._steps]

    def undo(self, values: np.ndarray) -> np.ndarray:
        return values[self._steps].transpose(*map(self.axes.index, range(3)), *range(3, values.ndim))

    @property
    def _steps(self) -> tuple[slice, ...]:
        return tuple(slice(None, None, sign) for sign in self.signs)


AS_PICTURE = Reorientation((2, 1, 0))


@dataclass(frozen=True, eq=False)
class Geometry:
    """The grid of an image or a mask, as `read_geometry` finds it in the header.

    Args:
        path: The file or folder.
        sides: The stored grid's three sides. A picture's are its width, its height and 1.
        steps: Millimetres along those axes, if the file gives them.
        affine: From stored indices to millimetres right, forward and up, if the file gives that.
        view: From the stored axes to slices, rows and columns.
        has_voxels: Whether it is NIfTI or NRRD, whose stored axes may come in any order.

    Example:
        `read_mask("mask.nii.gz", onto=read_geometry("slice.dcm"))` has the shape `read_geometry("slice.dcm").shape`.
    """

    path: Path
    sides: tuple[int, ...]
    steps: tuple[float, ...] | None = None
    affine: np.ndarray | None = None
    view: Reorientation = AS_PICTURE
    has_voxels: bool = False

    @property
    def is_volume(self) -> bool:
        return min(self.sides) > 1

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the array as it is read: (rows, columns), or (slices, rows, columns)."""
        return tuple(self.sides[axis] for axis in self._shown_axes)

    @property
    def spacing(self) -> tuple[float, ...] | None:
        """Millimetres along the axes of `shape`."""
        return None if self.steps is None else tuple(self.steps[axis] for axis in self._shown_axes)

    @property
    def is_placed(self) -> bool:
        """False for no affine, and for the identity that nibabel's and ITK's users store when they have none."""
        return self.affine is not None and not (self.has_voxels and is_placeholder(self.affine))

    def shown(self, stored: np.ndarray) -> np.ndarray:
        """The stored grid's values, in the order of `shape`."""
        turned = self.view.apply(stored)
        return turned if self.is_volume else turned[0]

    def stored(self, shown: np.ndarray) -> np.ndarray:
        return self.view.undo(shown if self.is_volume else shown[None])

    @property
    def _shown_axes(self) -> tuple[int, ...]:
        return self.view.axes if self.is_volume else self.view.axes[1:]


def is_placeholder(affine: np.ndarray) -> bool:
    return any(np.allclose(affine, identity, atol=1e-6) for identity in (np.eye(4), LPS_TO_RAS))


def spacing_of(*geometries: Geometry | None) -> tuple[float, ...] | None:
    """The first spacing among files on one grid, passing over steps of exactly 1, which writers store by default."""
    spacings = [each.spacing for each in geometries if each is not None and each.spacing]
    return next((spacing for spacing in spacings if set(spacing) != {1}), spacings[0] if spacings else None)


def check_voxels(sides: tuple[int, ...], where: object) -> None:
    if np.prod(sides, dtype=float) > MAX_VOXELS:
        raise InputError(f"{where} is {_size(sides)}, past the limit of {MAX_VOXELS:,} voxels. Crop or reduce it.")


def radiological_view(
    sides: tuple[int, ...], steps: tuple[float, ...] | None, affine: np.ndarray | None, where: object
) -> Reorientation:
    """Slices across the thickest axis, else axial. The patient's right is on the left, the front or head on top."""
    if affine is None:
        world, signs = [0, 1, 2], [-1, -1, 1]
    else:
        world, signs = optional_module("nibabel", where).io_orientation(affine).astype(int).T.tolist()
    across = world.index(2)
    if min(sides) == 1:
        across = sides.index(1)
    elif steps is not None and max(steps) > _THICKER * sorted(steps)[1]:
        across = steps.index(max(steps))
    # World axes point right, forward and up. Pictures run the other way, with the later world axis going down.
    in_plane = sorted({0, 1, 2} - {across}, key=lambda axis: -world[axis])
    if affine is None:
        return Reorientation((across, *in_plane))
    return Reorientation((across, *in_plane), (signs[across], *(-signs[axis] for axis in in_plane)))


def lay(stored: np.ndarray, own: Geometry, onto: Geometry) -> np.ndarray:
    """A mask's stored grid, turned so that it lies on `onto` as that is shown. Nothing is resampled."""
    if own is onto:
        return own.shown(stored)
    readings = [reading for reading in _readings(stored, own, onto) if reading.shape == onto.shape]
    if not readings:
        cure = "Save the mask at that size, on the same grid."
        if own.shape[::-1] == onto.shape and not own.has_voxels:
            cure += " A mask belongs to the upright image."
        raise InputError(
            f"{own.path} is {_size(own.shape[::-1])}, but {onto.path} is {_size(onto.shape[::-1])}. {cure}"
        )
    if any(not np.array_equal(readings[0], other) for other in readings[1:]):
        unplaced = next((each for each in (own, onto) if each.has_voxels and not each.is_placed), None)
        cause = f"{unplaced.path} has only a placeholder affine" if unplaced else "an affine lacks its origin"
        raise InputError(
            f"{own.path} can lie on {onto.path} in more than one orientation, because {cause}. "
            "Save both with the scan's own affine, or in one format."
        )
    return readings[0]


def _readings(stored: np.ndarray, own: Geometry, onto: Geometry) -> list[np.ndarray]:
    """Each way in which the mask may have been meant."""
    if sorted(own.sides) != sorted(onto.sides):
        return []
    turn = _turn_by_direction(own, onto)
    if turn is not None and _distance(own, onto, turn) <= _SLACK:
        return [onto.shown(turn.apply(stored))]
    same_order = [side for side in own.sides if side > 1] == [side for side in onto.sides if side > 1]
    by_index = [onto.shown(stored.reshape(onto.sides))] if same_order else []
    if own.is_placed and onto.is_placed:
        if turn is None or not _differ_only_by_defaults(own, onto, turn):
            raise InputError(
                f"{own.path} does not lie on {onto.path}: their geometry differs ({_place(own)}, against "
                f"{_place(onto)}). Check that they are one case's, and save the mask with its image's affine."
            )
        return [onto.shown(turn.apply(stored)), *by_index]
    if own.has_voxels == onto.has_voxels:
        return by_index
    voxels = own if own.has_voxels else onto
    if voxels.is_volume:  # The slices of a DICOM series have no stored order to follow.
        return [*by_index, *(reading[::-1] for reading in by_index)]
    if not _is_bare(voxels) or (voxels is onto and onto.is_placed):
        return [own.shown(stored)]
    # Such an affine comes with arrays whose first axis runs across, as NIfTI means it, and with plain NumPy ones.
    planes = [stored.squeeze(), stored.squeeze().T]
    if voxels is own:
        return [*planes, own.shown(stored)] if own.is_placed else planes
    fitting = [plane for plane in planes if plane.shape == tuple(side for side in onto.sides if side > 1)]
    return [own.shown(stored), *(onto.shown(plane.reshape(onto.sides)) for plane in fitting)]


def _is_bare(geometry: Geometry) -> bool:
    """Whether the affine holds the steps and nothing else, as one that is typed for nibabel does."""
    return geometry.affine is not None and np.allclose(geometry.affine, np.diag([*lengths(geometry.affine), 1]))


def _turn_by_direction(own: Geometry, onto: Geometry) -> Reorientation | None:
    """From one stored grid to the other, if their axes are parallel and equally long."""
    if own.affine is None or onto.affine is None:
        return None
    cosines = _directions(onto.affine).T @ _directions(own.affine)
    axes = [int(row.argmax()) for row in np.abs(cosines)]
    if sorted(axes) != [0, 1, 2] or tuple(own.sides[axis] for axis in axes) != onto.sides:
        return None
    if any(abs(cosines[to, axis]) < _PARALLEL for to, axis in enumerate(axes) if onto.sides[to] > 1):
        return None
    return Reorientation(tuple(axes), tuple(int(np.sign(cosines[to, axis])) for to, axis in enumerate(axes)))


def _distance(own: Geometry, onto: Geometry, turn: Reorientation) -> float:
    """How far apart the two grids' corners are, at most, in voxels."""
    assert own.affine is not None and onto.affine is not None
    ends = np.array(list(product((0, 1), repeat=3)))
    own_ends = np.where(np.array(turn.signs) > 0, ends, 1 - ends)[:, np.argsort(turn.axes)]
    between = np.linalg.solve(onto.affine, own.affine)
    found = (own_ends * (np.array(own.sides) - 1)) @ between[:3, :3].T + between[:3, 3]
    return float(np.abs(found - ends * (np.array(onto.sides) - 1)).max())


def _differ_only_by_defaults(own: Geometry, onto: Geometry, turn: Reorientation) -> bool:
    """Whether a mask on a parallel grid merely lacks its origin, which is then 0, or its steps, which are then 1."""
    assert own.affine is not None and onto.affine is not None
    origin, wanted = own.affine[:3, 3], onto.affine[:3, 3]
    # ITK keeps only the first two coordinates of a single slice.
    origins = [wanted, 0 * wanted] if own.is_volume else [wanted, 0 * wanted, wanted * [1, 1, 0]]
    long = np.array(onto.sides) > 1
    steps = lengths(own.affine)[list(turn.axes)][long]
    return any(np.allclose(origin, each, atol=1e-3) for each in origins) and (
        np.allclose(steps, lengths(onto.affine)[long], rtol=1e-3) or np.allclose(steps, 1)
    )


def lengths(affine: np.ndarray) -> np.ndarray:
    return np.linalg.norm(affine[:3, :3], axis=0)


def _directions(affine: np.ndarray) -> np.ndarray:
    return affine[:3, :3] / lengths(affine)


def _place(geometry: Geometry) -> str:
    assert geometry.affine is not None
    axes = "".join(optional_module("nibabel", geometry.path).aff2axcodes(geometry.affine))
    steps, origin = (
        ", ".join(f"{number:.4g}" for number in each) for each in (lengths(geometry.affine), geometry.affine[:3, 3] + 0)
    )
    return f"axes {axes} with steps {steps} from {origin}"


def _size(sides: tuple[int, ...]) -> str:
    return " x ".join(map(str, sides))
