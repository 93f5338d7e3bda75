"""Lay a mask on another file's grid by what the two state. It may be turned and padded, but is never resampled."""

from contextlib import suppress
from dataclasses import replace
from itertools import permutations, product
from typing import NamedTuple

import numpy as np

from fairdomain_hf.errors import InputError
from fairdomain_hf.images.decoding import optional_module
from fairdomain_hf.images.geometry import Geometry, Reorientation, check_voxels, lengths, radiological_view, size_text

# In voxels. Writers round their headers, and some put the origin at a voxel's corner.
_SLACK = 0.51
_BOX_SLACK = 0.1
_PARALLEL = 0.9995
_ASK = (
    "Save both with the scan's own affine, or say how the axes are stored: --mask-axes xyz lays them voxel for voxel, "
    "and zyx or yxz undoes a transposition."
)


class Box(NamedTuple):
    """Where one grid's voxels lie among another's, along the other's stored axes."""

    turn: Reorientation
    start: np.ndarray
    stop: np.ndarray


def lay(stored: np.ndarray, own: Geometry, onto: Geometry, axes: str | None = None) -> np.ndarray:
    """A mask's stored grid as it lies on `onto`, in the order in which that is shown.

    `axes` is the value of --mask-axes. It counts only where the headers do not decide.
    """
    if own is onto:
        return own.shown(stored)
    unplaced = [each for each in (own, onto) if each.has_voxels and not each.is_placed]
    if axes and len(unplaced) == 1 and not (_exact_turn(own, onto) or box_in(own, onto)):
        with suppress(InputError):  # The sides of this one file may rule that order out, and leave only one.
            return _by_axes(stored, own, onto, axes, unplaced[0])
    readings = []
    if own.rival or onto.rival:  # Each program believes one half of such a header, and writes its masks by that.
        with suppress(InputError):
            readings = _readings(stored, own.rival or own, onto.rival or onto)
    try:
        readings += _readings(stored, own, onto)
    except InputError:
        if not readings:
            raise
    if all(np.array_equal(readings[0], other) for other in readings[1:]):
        return readings[0]
    if axes:
        return _by_axes(stored, own, onto, axes, own)
    cause = "an affine lacks its origin"
    if unplaced:
        cause = f"{unplaced[0].path} has only a placeholder affine"
    elif own.rival or onto.rival:
        cause = f"the qform and the sform of {(own if own.rival else onto).path} are different affines"
    raise InputError(f"{own.path} can lie on {onto.path} in more than one orientation, because {cause}. {_ASK}")


def box_in(own: Geometry, onto: Geometry) -> Box | None:
    """Where a cropped or padded mask lies, if its voxels coincide with those of `onto`. It may reach beyond that."""
    if not (own.is_cropped or (own.is_placed and own.is_volume == onto.is_volume)):
        return None
    if (turn := _turn_by_direction(own, onto)) is None:
        return None
    sides = np.array(own.sides)[list(turn.axes)]
    if tuple(sides) == onto.sides and not (own.is_cropped or onto.is_cropped):
        return None  # A grid that is only shifted is likelier another scan's.
    starts = _starts(own, onto, turn)
    start = np.rint(starts[0]).astype(int)
    return Box(turn, start, start + sides) if np.abs(starts - start).max() <= _BOX_SLACK else None


def shared_grid(one: Geometry, other: Geometry) -> Geometry:
    """The grid on which two masks are compared without their image: the first's, unless the other tells more."""
    if not (one.has_voxels and other.has_voxels) or _exact_turn(other, one):
        return one
    for inner, outer in ((other, one), (one, other)):
        if (box := box_in(inner, outer)) and box.start.min() >= 0 and (box.stop <= outer.sides).all():
            return outer
    if (box := box_in(other, one)) is None:
        return other if other.is_placed and not one.is_placed else one
    assert one.affine is not None
    start, affine = np.minimum(box.start, 0), one.affine.copy()
    sides = tuple((np.maximum(box.stop, one.sides) - start).tolist())
    check_voxels(sides, f"The box round {one.path} and {other.path}")
    affine[:3, 3] += affine[:3, :3] @ start
    return replace(one, sides=sides, affine=affine, view=radiological_view(sides, one.steps, affine, one.path))


def _readings(stored: np.ndarray, own: Geometry, onto: Geometry) -> list[np.ndarray]:
    """Each way in which the mask may have been meant. There is at least one."""
    if turn := _exact_turn(own, onto):
        return [onto.shown(turn.apply(stored))]
    if box := box_in(own, onto):
        return [onto.shown(_pasted(stored, box, own, onto))]
    readings = _unplaced_readings(stored, own, onto) if sorted(own.sides) == sorted(onto.sides) else []
    if readings := [reading for reading in readings if reading.shape == onto.shape]:
        return readings
    cure = "Save the mask at that size, on the same grid."
    if own.shape[::-1] == onto.shape and not own.has_voxels:
        cure += " A mask belongs to the upright image."
    elif sorted(own.sides) == sorted(onto.sides) and own.is_placed != onto.is_placed:
        cure = _ASK
    sizes = (size_text(each.sides if each.has_voxels else each.shape[::-1]) for each in (own, onto))
    raise InputError(f"{own.path} is {next(sizes)}, but {onto.path} is {next(sizes)}. {cure}")


def _unplaced_readings(stored: np.ndarray, own: Geometry, onto: Geometry) -> list[np.ndarray]:
    """The readings of a mask that has the right sides, and whose affine does not bring it onto the grid."""
    turn = _turn_by_direction(own, onto)
    by_direction = []
    if turn and tuple(own.sides[axis] for axis in turn.axes) == onto.sides:
        by_direction = [onto.shown(turn.apply(stored))]
    by_index, transposed = [], []
    if [side for side in own.sides if side > 1] == [side for side in onto.sides if side > 1]:
        voxels = stored.reshape(onto.sides)
        by_index = [onto.shown(voxels)]
        orders = [voxels.transpose(order) for order in list(permutations(range(3)))[1:]]
        transposed = [onto.shown(each) for each in orders if each.shape == onto.sides]
    if own.is_placed and onto.is_placed:
        if not (turn and by_direction and _differ_only_by_defaults(own, onto, turn)):
            raise InputError(
                f"{own.path} does not lie on {onto.path}: their geometry differs ({_place(own)}, against "
                f"{_place(onto)}). Check that they are one case's, and save the mask with its image's affine."
            )
        return [*by_direction, *by_index, *(transposed if _is_bare(own) else [])]
    if own.has_voxels == onto.has_voxels:
        if not (own.has_voxels and by_index) or own.is_placed == onto.is_placed:
            return by_index
        # Libraries order the axes in different ways, and a pipeline that turns its input leaves the identity true.
        return [*by_index, *transposed, *by_direction]
    voxel_file = own if own.has_voxels else onto
    if voxel_file.is_volume:  # The slices of a DICOM series have no stored order to follow.
        return [*by_index, *(reading[::-1] for reading in by_index), *transposed]
    if not _is_bare(voxel_file) or (voxel_file is onto and onto.is_placed):
        return [own.shown(stored)]
    # Such an affine comes with arrays whose first axis runs across, as NIfTI means it, and with plain NumPy ones.
    planes = [stored.squeeze(), stored.squeeze().T]
    if voxel_file is own:
        return [*planes, own.shown(stored)] if own.is_placed else planes
    fitting = [plane for plane in planes if plane.shape == tuple(side for side in onto.sides if side > 1)]
    return [own.shown(stored), *(onto.shown(plane.reshape(onto.sides)) for plane in fitting)]


def _by_axes(stored: np.ndarray, own: Geometry, onto: Geometry, axes: str, described: Geometry) -> np.ndarray:
    """`axes` lists the other file's stored axes in the order in which the `described` one holds them."""
    turn = Reorientation.parse(axes)
    voxels = turn.undo(stored) if described is own else turn.apply(stored)
    if voxels.shape != onto.sides:
        raise InputError(
            f"With --mask-axes {axes}, {own.path} is {size_text(voxels.shape)}, but {onto.path} is "
            f"{size_text(onto.sides)}. Correct the flag, or save both with the scan's own affine."
        )
    return onto.shown(voxels)


def _pasted(stored: np.ndarray, box: Box, own: Geometry, onto: Geometry) -> np.ndarray:
    """The mask on the stored grid of `onto`, with 0 where it has no voxels."""
    assert own.affine is not None and onto.affine is not None
    sizes = f"{own.path} is {size_text(own.sides)}, but {onto.path} is {size_text(onto.sides)}"
    same_origin = np.allclose(own.affine[:3, 3], onto.affine[:3, 3], atol=1e-3)
    if same_origin and not own.is_cropped and not _ends_at_its_structures(stored, box, onto):
        raise InputError(
            f"{sizes} with the same origin, as when a mask is resized or cut and keeps its image's affine. "
            "Save the mask at that size, on the same grid."
        )
    start = np.clip(box.start, 0, onto.sides)
    stop = np.clip(box.stop, start, onto.sides)
    turned = box.turn.apply(stored)
    inside = turned[tuple(map(slice, start - box.start, stop - box.start))]
    if inside.size < stored.size and np.count_nonzero(inside) < np.count_nonzero(stored):
        raise InputError(f"{sizes}, and the mask has structures outside it. Check that they are one case's.")
    whole = np.zeros_like(turned, shape=onto.sides)
    whole[tuple(map(slice, start, stop))] = inside
    return whole


def _ends_at_its_structures(stored: np.ndarray, box: Box, onto: Geometry) -> bool:
    """Whether the mask is nowhere longer than the grid, and has a structure at each end where it is shorter."""
    spare = (onto.sides - (box.stop - box.start)).tolist()
    cut = [axis for axis, room in zip(box.turn.axes, spare, strict=True) if room]
    return min(spare) >= 0 and all(np.moveaxis(stored, axis, 0)[-1].any() for axis in cut)


def _is_bare(geometry: Geometry) -> bool:
    """Whether the affine holds the steps and nothing else, as one that is typed for nibabel does."""
    return geometry.affine is not None and np.allclose(geometry.affine, np.diag([*lengths(geometry.affine), 1]))


def _exact_turn(own: Geometry, onto: Geometry) -> Reorientation | None:
    """From one stored grid to the other, if the two have the same voxels."""
    if own.affine is None or onto.affine is None:
        return None
    if own.sides == onto.sides and np.array_equal(own.affine, onto.affine):
        return Reorientation((0, 1, 2))
    turn = _turn_by_direction(own, onto)
    if turn is None or tuple(own.sides[axis] for axis in turn.axes) != onto.sides:
        return None
    return turn if np.abs(_starts(own, onto, turn)).max() <= _SLACK else None


def _turn_by_direction(own: Geometry, onto: Geometry) -> Reorientation | None:
    """From one stored grid's axes to the other's, if they are parallel."""
    if own.affine is None or onto.affine is None:
        return None
    cosines = (onto.affine[:3, :3] / lengths(onto.affine)).T @ (own.affine[:3, :3] / lengths(own.affine))
    axes = [int(row.argmax()) for row in np.abs(cosines)]
    if sorted(axes) != [0, 1, 2]:
        return None
    if any(abs(cosines[to, axis]) < _PARALLEL for to, axis in enumerate(axes) if onto.sides[to] > 1):
        return None
    return Reorientation(tuple(axes), tuple(int(np.sign(cosines[to, axis])) for to, axis in enumerate(axes)))


def _starts(own: Geometry, onto: Geometry, turn: Reorientation) -> np.ndarray:
    """Where the turned mask starts among the voxels of `onto`, going by each corner. They agree if the steps do."""
    assert own.affine is not None and onto.affine is not None
    ends, last = np.array(list(product((0, 1), repeat=3))), np.array(own.sides) - 1
    own_ends = np.where(np.array(turn.signs) > 0, ends, 1 - ends)[:, np.argsort(turn.axes)]
    between = np.linalg.solve(onto.affine, own.affine)
    return (own_ends * last) @ between[:3, :3].T + between[:3, 3] - ends * last[list(turn.axes)]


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


def _place(geometry: Geometry) -> str:
    assert geometry.affine is not None
    axes = "".join(optional_module("nibabel", geometry.path).aff2axcodes(geometry.affine))
    steps, origin = (
        ", ".join(f"{number:.4g}" for number in each) for each in (lengths(geometry.affine), geometry.affine[:3, 3] + 0)
    )
    return f"axes {axes} with steps {steps} from {origin}"
