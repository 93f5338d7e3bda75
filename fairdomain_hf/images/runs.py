"""Masks are made of long runs of one value, so work on their values is done once for each run."""

from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Runs:
    """An array as runs, in the order of its memory."""

    values: np.ndarray
    lengths: np.ndarray
    shape: tuple[int, ...]
    axes: tuple[int, ...]

    @classmethod
    def of(cls, array: np.ndarray) -> "Runs":
        axes = memory_order(array)
        flat = array.transpose(axes).ravel()
        starts, lengths = shared_runs(flat)
        return cls(flat[starts], lengths, array.shape, axes)

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + self.lengths.nbytes

    def holding(self, values: np.ndarray) -> "Runs":
        return replace(self, values=values)

    def distinct(self) -> list[int]:
        return np.unique(self.values).tolist()

    def array(self) -> np.ndarray:
        flat = np.repeat(self.values, self.lengths)
        return flat.reshape([self.shape[axis] for axis in self.axes]).transpose(np.argsort(self.axes))


def memory_order(array: np.ndarray) -> tuple[int, ...]:
    """The axes from the slowest to the fastest."""
    return tuple(sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis])))


def shared_runs(*flats: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The starts and lengths of the stretches over which none of these flat arrays changes."""
    changes = np.ones(len(flats[0]) + 1, dtype=bool)
    np.not_equal(flats[0][1:], flats[0][:-1], out=changes[1:-1])
    for flat in flats[1:]:
        changes[1:-1] |= flat[1:] != flat[:-1]
    edges = np.flatnonzero(changes)
    return edges[:-1], np.diff(edges)


def values_in(mask: np.ndarray) -> list[int]:
    """The distinct values, sorted."""
    return Runs.of(mask).distinct()
