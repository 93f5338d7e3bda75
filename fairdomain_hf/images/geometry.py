"""Where a file's pixels lie. Images and masks share this one notion, by which a mask is laid on its image."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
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
# Steps that differ by less than this share were only rounded.
_ROUNDING = 0.01


class Reorientation(NamedTuple):
    """For each axis of the result, the axis that it comes from, and -1 if it is reversed."""

    axes: tuple[int, ...]
    signs: tuple[int, ...] = (1, 1, 1)

    @classmethod
    def parse(cls, text: str) -> "Reorientation":
        """Read `zyx`, or `x-yz` where the second axis is reversed. A picture needs no `z`."""
        spelled = re.sub(r"[\s,]", "", text.lower())
        letters = re.findall("-?.", spelled if "z" in spelled else f"{spelled}z")
        if sorted(letter[-1] for letter in letters) != ["x", "y", "z"]:
            raise InputError(
                f"--mask-axes is {text!r}. Give x, y and z once each, with a minus before one that is reversed, "
                "as in xyz, zyx or x-yz."
            )
        signs = (-1 if letter.startswith("-") else 1 for letter in letters)
        return cls(tuple("xyz".index(letter[-1]) for letter in letters), tuple(signs))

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
        is_cropped: Whether the file says that it is a box cut from its image's grid, with nothing outside it.
        rival: The same grid by the other half of a header that disagrees with itself.
        uids: Of a DICOM image and its series, by which outlines say what they were drawn on.

    Example:
        `read_mask("mask.nii.gz", onto=read_geometry("slice.dcm"))` has the shape `read_geometry("slice.dcm").shape`.
    """

    path: Path
    sides: tuple[int, ...]
    steps: tuple[float, ...] | None = None
    affine: np.ndarray | None = None
    view: Reorientation = AS_PICTURE
    has_voxels: bool = False
    is_cropped: bool = False
    rival: "Geometry | None" = None
    uids: frozenset[str] = frozenset()

    @property
    def is_volume(self) -> bool:
        return min(self.sides) > 1

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the array as it is read: (rows, columns), or (slices, rows, columns)."""
        return tuple(self.sides[axis] for axis in self._shown_axes)

    @cached_property
    def spacing(self) -> tuple[float, ...] | None:
        """Millimetres along the axes of `shape`. Slices are measured square to their plane, also under a tilt."""
        if self.steps is None:
            return None
        steps = [self.steps[axis] for axis in self._shown_axes]
        if self.is_volume and self.affine is not None:
            upright = float(abs(np.linalg.det(self.affine[:3, :3])) / lengths(self.affine).prod())
            steps[0] *= upright if upright < 1 - 1e-5 else 1
        return tuple(steps)

    @property
    def rival_spacing(self) -> tuple[float, ...] | None:
        """A second spacing that the header gives, if it differs from `spacing`."""
        if self.rival is None or self.rival.steps is None or self.steps is None:
            return None
        rival, slanted = (tuple(steps[axis] for axis in self._shown_axes) for steps in (self.rival.steps, self.steps))
        return None if _agree(rival, slanted) or _agree(rival, self.spacing or slanted) else rival

    @cached_property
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
    return any(np.abs(affine - identity).max() < 1e-5 for identity in (np.eye(4), LPS_TO_RAS))


def spacing_of(*geometries: Geometry | None) -> tuple[float, ...] | None:
    """The first spacing among files on one grid, passing over steps of exactly 1, which writers store by default."""
    source = _spacing_source(*geometries)
    return source.spacing if source else None


def scoring_spacing(
    grid: Geometry, *masks: Geometry, stated: tuple[float, ...] | None = None, axes: str | None = None
) -> tuple[float, ...] | None:
    """The spacing at which masks on a grid are scored: the `stated` one, else the grid's, else a mask's.

    A volume's `stated` spacing may lack the step between slices. A header that gives two spacings is refused.
    """
    if stated is not None and len(stated) >= len(grid.shape):
        return stated
    found = [grid]
    for mask in masks:
        order = Reorientation.parse(axes).axes if axes and mask.is_placed else (0, 1, 2)
        fits = tuple(mask.sides[axis] for axis in order) == grid.sides
        if mask.has_voxels and grid.has_voxels and not grid.is_placed and fits:  # It was laid by the order of its axes.
            found.append(replace(mask, view=Reorientation(tuple(order[axis] for axis in grid.view.axes))))
        elif mask.shape == grid.shape:
            found.append(mask)
    if (source := _spacing_source(*found)) is None or (spacing := source.spacing) is None:
        return stated and (stated[0], *stated)
    if rival := source.rival_spacing:
        fitting = [each for each in (spacing, rival) if stated and _agree(each[1:], stated)]
        if len(fitting) == 1:
            spacing = fitting[0]
        elif not (stated and _agree(spacing[:1], rival[:1])):
            first, second = (",".join(f"{step:.4g}" for step in each) for each in (spacing, rival))
            raise InputError(
                f"The header of {source.path} gives two spacings: {first} by its affine, and {second} by its pixdim "
                "or spacings. Correct it, or state the right one with audit's --spacing or a table's spacing column."
            )
    return spacing if stated is None else (spacing[0], *stated)


def _spacing_source(*geometries: Geometry | None) -> Geometry | None:
    known = [each for each in geometries if each is not None and each.spacing]
    told = (each for each in known if set(each.spacing or ()) != {1} or each.rival_spacing)
    return next(told, known[0] if known else None)


def _agree(steps: tuple[float, ...], others: tuple[float, ...]) -> bool:
    return np.allclose(steps, others, rtol=_ROUNDING, atol=0)


def check_voxels(sides: tuple[int, ...], where: object) -> None:
    if np.prod(sides, dtype=float) > MAX_VOXELS:
        raise InputError(f"{where} is {size_text(sides)}, past the limit of {MAX_VOXELS:,} voxels. Crop or reduce it.")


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


def lengths(affine: np.ndarray) -> np.ndarray:
    return np.linalg.norm(affine[:3, :3], axis=0)


def size_text(sides: tuple[int, ...]) -> str:
    return " x ".join(map(str, sides))
