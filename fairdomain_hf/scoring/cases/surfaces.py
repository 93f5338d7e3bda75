"""Distances between the borders of two label maps, for all classes at once. The definitions are MONAI's.

A plain k-d tree or distance transform from SciPy takes up to 8 times as long on a good prediction, and is less than
twice as fast as the fastest other library on a poor one. Hence the search among near pixels first.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from fairdomain_hf.threads import in_threads

_QUANTILE = 0.95
# An oblique scan's step of 1 mm is often stored as 1.0000001, and is still within a tolerance of 1.
_HEADER_ROUNDING = 1e-5
# Most border points have one of the other mask's close by, and looking there is far quicker than asking a k-d tree.
# These are the numbers of nearest offsets tried by the end of each round.
_ROUNDS = (9, 33, 69, 128)
_LOOKUPS_AT_ONCE = 1 << 17
_WORTH_A_THREAD = 1 << 20
_WORTH_BOUNDING = 1000


@dataclass(frozen=True)
class _Border:
    """The pixels that share a face with another class or with the outside. An ignored pixel is neither."""

    grid: np.ndarray  # their classes, and 0 elsewhere
    points: np.ndarray  # flat indices into the grid, class after class
    starts: np.ndarray  # where each class begins in `points`

    @classmethod
    def of(cls, mask: np.ndarray, margins: Sequence[int], classes: int, ignored: np.ndarray | None = None) -> "_Border":
        grid = np.zeros([side + 2 * margin for side, margin in zip(mask.shape, margins, strict=True)], dtype=mask.dtype)
        grid[tuple(slice(margin, -margin) for margin in margins)] = mask
        flat, on_border = grid.ravel(), np.zeros(grid.size, dtype=bool)
        differs = np.empty(grid.size, dtype=bool)
        known = None if ignored is None else ~np.pad(ignored, [(margin, margin) for margin in margins]).ravel()
        for step in _flat_steps(grid):
            np.not_equal(flat[step:], flat[:-step], out=differs[step:])
            if known is not None:
                differs[step:] &= known[step:] & known[:-step]
            on_border[step:] |= differs[step:]
            on_border[:-step] |= differs[step:]
        flat *= on_border.view(np.uint8)
        points = np.flatnonzero(np.not_equal(flat, 0, out=differs))
        points = points[np.argsort(flat[points], kind="stable")]
        return cls(grid, points, np.searchsorted(flat[points], np.arange(classes + 1)))

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.starts)

    def part(self, index: int) -> slice:
        return slice(self.starts[index], self.starts[index + 1])

    def millimetres(self, points: np.ndarray, spacing: tuple[float, ...]) -> np.ndarray:
        return np.column_stack(np.unravel_index(points, self.grid.shape)) * spacing


def surface_scores(
    reference: np.ndarray,
    prediction: np.ndarray,
    classes: int,
    spacing: tuple[float, ...],
    tolerance: float,
    ignored: np.ndarray | None = None,
) -> dict[int, tuple[float, float]]:
    """HD95 and surface Dice for each class that both masks hold, and that has a border in either.

    HD95 is the larger of the two directed 95th percentiles of the distance between border pixels' centres. Surface
    Dice is the share of both borders' pixels that lie within `tolerance` of the other border.
    Both masks are 0 where they are `ignored`.
    """
    margins = np.abs(_nearest_offsets(spacing)[0]).max(axis=0).clip(1).tolist()
    threads = 2 if reference.size > _WORTH_A_THREAD else 1
    masks = reference, prediction
    one, other = in_threads(lambda mask: _Border.of(mask, margins, classes, ignored), masks, threads)
    shared = np.flatnonzero((one.sizes > 0) & (other.sizes > 0)).tolist()
    there, back = in_threads(
        lambda way: _directed(*way, shared, spacing, tolerance), [(one, other), (other, one)], threads
    )
    sizes = one.sizes + other.sizes
    scores = {
        index: (max(first[0], second[0]), (first[1] + second[1]) / int(sizes[index]))
        for index, first, second in zip(shared, there, back, strict=True)
    }
    # Where ignored pixels hide one mask's whole border, as a band of them does, the other's is measured to their edge.
    for start, end, mask in ((one, other, prediction), (other, one, reference)):
        if ignored is not None and (lone := (start.sizes > 0) & (end.sizes == 0)).any():
            edge = _Border.of(mask, margins, classes)
            hidden = np.flatnonzero(lone & (edge.sizes > 0)).tolist()
            for index, (hd95, within) in zip(hidden, _directed(start, edge, hidden, spacing, tolerance), strict=True):
                scores[index] = hd95, within / int(sizes[index])
    return scores


def _directed(
    start: _Border, end: _Border, classes: list[int], spacing: tuple[float, ...], tolerance: float
) -> list[tuple[float, int]]:
    """For each class, the 95th percentile of the distances from `start` to `end`, and how many are within tolerance."""
    offsets, reaches = _nearest_offsets(spacing)
    jumps, targets = offsets @ _flat_steps(end.grid), end.grid.ravel()
    limit = tolerance * (1 + _HEADER_ROUNDING)
    results = []
    for index in classes:
        left = start.points[start.part(index)]
        rank = _QUANTILE * (len(left) - 1)
        found, tried, total = [], 0, len(left)
        for count in _ROUNDS:
            nearest = _first_hits(targets, left, jumps[tried:count], index)
            found.append(reaches[tried + nearest[nearest >= 0]])
            left, tried = left[nearest < 0], count
            # What is left lies farther than all that was found, so it may matter to neither score.
            settled = not len(left) or (total - len(left) > math.ceil(rank) and reaches[count] > limit)
            if settled or (count > _ROUNDS[0] and 2 * len(left) > total):
                break
        if not settled:
            points, others = start.millimetres(left, spacing), end.millimetres(end.points[end.part(index)], spacing)
            found.append(_far_distances(points, others, rank - total + len(left), limit, reaches[-1]))
        distances = np.concatenate(found)
        below, above = np.partition(distances, ranks := [math.floor(rank), math.ceil(rank)])[ranks]
        within = np.count_nonzero(distances <= limit)
        results.append((float(below + (above - below) * (rank % 1)), int(within)))
    return results


def _first_hits(targets: np.ndarray, points: np.ndarray, jumps: np.ndarray, index: int) -> np.ndarray:
    """For each point, the first of `jumps` that lands on the class, or -1."""
    first = np.empty(len(points), dtype=np.intp)
    step = _LOOKUPS_AT_ONCE // len(jumps)
    countdown = np.arange(len(jumps), 0, -1, dtype=np.uint8)[:, None]
    for at in range(0, len(points), step):
        hits = targets.take(jumps[:, None] + points[at : at + step]) == index
        first[at : at + step] = (hits.view(np.uint8) * countdown).max(axis=0)
    return np.where(first, len(jumps) - first, -1)


def _far_distances(points: np.ndarray, others: np.ndarray, rank: float, tolerance: float, cell: float) -> np.ndarray:
    """Each point's distance to the nearest of `others`: exact round `rank` and `tolerance`, else on their right side.

    One point of each cell is measured first. Another's distance differs from that by no more than they lie apart.
    """
    from scipy.spatial import KDTree  # slow to import, and good predictions never need it

    tree = KDTree(others, 32, compact_nodes=False, balanced_tree=False)
    if len(points) < _WORTH_BOUNDING:
        return tree.query(points)[0]
    cells = (points / cell).astype(np.intp)
    keys = np.ravel_multi_index(tuple(cells.T), cells.max(axis=0) + 1)
    _, firsts, cell_of = np.unique(keys, return_index=True, return_inverse=True)
    distances = tree.query(points[firsts])[0][cell_of]
    doubt = np.linalg.norm(points - points[firsts][cell_of], axis=1) + 1e-3 * cell
    least, most = distances - doubt, distances + doubt
    low, high = max(math.floor(rank), 0), max(math.ceil(rank), 0)
    unsure = (most >= np.partition(least, low)[low]) & (least <= np.partition(most, high)[high])
    unsure |= (least <= tolerance) & (most >= tolerance)
    distances[unsure] = tree.query(points[unsure])[0]
    return distances


@lru_cache(maxsize=64)
def _nearest_offsets(spacing: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The shortest steps on the grid, in order, and their lengths. There is one more than the rounds try."""
    count, radius = _ROUNDS[-1] + 1, min(spacing)
    while True:
        radius *= 2
        sides = np.array([int(radius / step) for step in spacing])
        offsets = np.indices(2 * sides + 1).reshape(len(spacing), -1).T - sides
        lengths = np.linalg.norm(offsets * spacing, axis=1)
        if np.count_nonzero(lengths <= radius) >= count:
            order = np.argsort(lengths, kind="stable")[:count]
            return offsets[order], lengths[order]


def _flat_steps(grid: np.ndarray) -> list[int]:
    return [stride // grid.itemsize for stride in grid.strides]
