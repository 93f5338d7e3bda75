"""A volume's mask from overlapping patches, with the patches and weights of MONAI's `sliding_window_inference`.

The logits of a whole volume are never held. It is cut into a cell for each patch, and a cell is turned into its part
of the mask as soon as the last patch that reaches into it has been run.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import product
from math import prod
from typing import Self

import numpy as np
import torch
from torch import Tensor

from fairdomain_hf.images.geometry import Reorientation
from fairdomain_hf.images.voxels import Grid, VoxelRule, Voxels, interpolated
from fairdomain_hf.inference.answers import Mask, best_of, overlap_of, stays_on_device

_DEVIATION, _LEAST_WEIGHT = 0.125, 1e-3  # of Gaussian blending; the first is a share of the patch


@dataclass(frozen=True)
class PreparedVolume:
    """A volume on the network's grid, with what leads back to its own."""

    image: np.ndarray
    grid: Grid
    view: Reorientation

    @classmethod
    def of(cls, voxels: Voxels, rule: VoxelRule) -> Self:
        return cls(rule.image(voxels), rule.grid_of(voxels), voxels.view)


@dataclass(frozen=True)
class _Axis:
    """The patches and cells along one axis. A volume that is shorter than the patch lies in its middle.

    Attributes:
        own_places: where the volume's own voxels lie along it.
    """

    side: int
    patch: int
    starts: list[int]
    own_places: np.ndarray

    @classmethod
    def of(cls, side: int, patch: int, overlap: float, own_places: np.ndarray) -> Self:
        if side <= patch:
            return cls(side, patch, [-((patch - side) // 2)], own_places)
        return cls(side, patch, [*range(0, side - patch, max(1, int(patch * (1 - overlap)))), side - patch], own_places)

    def covered(self, number: int) -> range:
        return range(max(self.starts[number], 0), min(self.starts[number] + self.patch, self.side))

    def cell(self, number: int) -> range:
        """Up to where the next patch starts. It begins with its neighbour's last plane, to interpolate from."""
        return range(max(self.starts[number] - 1, 0), [*self.starts, self.side][number + 1])

    def reached(self, number: int) -> list[int]:
        """The cells that a patch reaches into: its own, and some after it."""
        return [each for each in range(number, len(self.starts)) if self.cell(each).start < self.covered(number).stop]

    def own_voxels(self, number: int) -> slice:
        """Those of the volume's own voxels that a cell decides."""
        cell = self.cell(number)
        first, stop = np.searchsorted(self.own_places, [cell.start, cell.stop - 1], side="right")
        return slice(first if number else 0, stop)

    @property
    def held_share(self) -> float:
        """How much of the volume waits between two layers of patches across this axis."""
        return max(self.patch - np.diff(self.starts), default=self.side) / self.side


def predict_volume(
    volume: PreparedVolume, rule: VoxelRule, network: Callable[[Tensor], Tensor], device: torch.device
) -> Mask:
    """`network` gives the logits of a batch of patches."""
    grid = volume.grid
    each_axis = zip(grid.shape, rule.patch, grid.own_places(), strict=True)
    axes = [_Axis.of(side, patch, rule.overlap, places) for side, patch, places in each_axis]
    order, weights = np.argsort([axis.held_share for axis in axes]), _weights(rule).to(device)
    mask, overlaps = np.empty(grid.own_shape, np.uint8), []
    sums, totals = dict[tuple[int, ...], Tensor](), dict[tuple[int, ...], Tensor]()
    for in_order in product(*(range(len(axes[place].starts)) for place in order)):
        numbers = tuple(in_order[place] for place in np.argsort(order))
        starts = [axis.starts[number] for axis, number in zip(axes, numbers, strict=True)]
        logits = network(torch.from_numpy(cut_patch(volume.image, starts, rule.patch, 0))[None])[0].float()
        logits = logits if rule.blend == "constant" else logits * weights
        _add(sums, logits, axes, numbers)
        _add(totals, weights, axes, numbers)
        del logits
        cell = sums.pop(numbers).div_(totals.pop(numbers))
        overlaps.append(_decide(mask, cell if stays_on_device(cell) else cell.cpu(), axes, numbers))
    return Mask(np.ascontiguousarray(volume.view.apply(grid.turn.undo(mask))), np.sum(overlaps, axis=0))


def cut_patch(volume: np.ndarray, starts: Iterable[int], patch: Sequence[int], filling: int) -> np.ndarray:
    """A box of (channels, x, y, z), filled up where it reaches beyond them."""
    ends = [(start, start + side) for start, side in zip(starts, patch, strict=True)]
    beyond = [(max(-start, 0), max(stop - side, 0)) for (start, stop), side in zip(ends, volume.shape[1:], strict=True)]
    inside = volume[:, *(slice(max(start, 0), stop) for start, stop in ends)]
    return np.pad(inside, [(0, 0), *beyond], constant_values=filling)


def _weights(rule: VoxelRule) -> Tensor:
    if rule.blend == "constant":
        return torch.ones(1, *rule.patch)
    offsets = ((torch.arange(side) - (side - 1) / 2) / (_DEVIATION * side) for side in rule.patch)
    bell = reduce(lambda so_far, offset: so_far[..., None] * torch.exp(-(offset**2) / 2), offsets, torch.ones(1))
    return bell.clamp(min=_LEAST_WEIGHT)


def _add(sums: dict[tuple[int, ...], Tensor], values: Tensor, axes: Sequence[_Axis], numbers: Sequence[int]) -> None:
    """Add a patch to the cells that it reaches. Each is held only as far as patches have reached into it."""
    for cell in product(*(axis.reached(number) for axis, number in zip(axes, numbers, strict=True))):
        in_patch, in_cell = [], []
        for axis, number, other in zip(axes, numbers, cell, strict=True):
            covered, span = axis.covered(number), axis.cell(other)
            first, stop = max(covered.start, span.start), min(covered.stop, span.stop)
            in_patch.append(slice(first - axis.starts[number], stop - axis.starts[number]))
            in_cell.append(slice(first - span.start, stop - span.start))
        held = sums.get(cell, values.new_zeros(len(values), 0, 0, 0))
        sides = [max(side, part.stop) for side, part in zip(held.shape[1:], in_cell, strict=True)]
        if prod(sides) > prod(held.shape[1:]):
            grown = values.new_zeros(len(values), *sides)
            grown[:, *map(slice, held.shape[1:])] = held
            held = sums[cell] = grown
        held[:, *in_cell] += values[:, *in_patch]


def _decide(mask: np.ndarray, logits: Tensor, axes: Sequence[_Axis], numbers: Sequence[int]) -> np.ndarray:
    """Write a cell's part of the mask, and return its part of `Mask.overlap`."""
    pairs = list(zip(axes, numbers, strict=True))
    box, called = tuple(axis.own_voxels(number) for axis, number in pairs), best_of([logits])
    places = [axis.own_places[part] - axis.cell(number).start for (axis, number), part in zip(pairs, box, strict=True)]
    lowest, highest = torch.stack(called.aminmax()).tolist()
    if lowest == highest:  # What is largest at every corner is largest between them.
        mask[box] = lowest
    elif all(map(len, places)):
        mask[box] = best_of(_interpolated(plane, places)[None] for plane in logits).cpu().numpy()
    own = tuple(slice(axis.covered(number).start - axis.cell(number).start, None) for axis, number in pairs)
    return overlap_of(logits[:, *own].softmax(0), called[own])


def _interpolated(plane: Tensor, places: Sequence[np.ndarray]) -> Tensor:
    if stays_on_device(plane):
        return interpolated(plane, places, partial(torch.as_tensor, device=plane.device))
    return torch.from_numpy(interpolated(plane.numpy(), places))  # NumPy gathers faster than torch
