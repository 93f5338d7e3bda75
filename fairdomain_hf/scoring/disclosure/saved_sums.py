"""What the saved sums determine.

A saved mean is a sum over some cases. A reader can form any combination of such sums, so the saved figures determine
the span of the sums' weights. They are safe if no vector in that span rests on 1 to 4 patients.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

MIN_PATIENTS = 5
_TOLERANCE = 1e-7
_MAX_SEARCH_STEPS = 5000


def is_few(count: int | None) -> bool:
    return count is not None and 0 < count < MIN_PATIENTS


def has_few(patients: np.ndarray, rows: np.ndarray) -> bool:
    """Whether the chosen cases are of 1 to 4 patients."""
    chosen = np.flatnonzero(rows)
    return all(is_few(len(set(patients[some].tolist()))) for some in (chosen[:50], chosen))  # most need only the first


def count_text(count: int) -> str:
    """A count of patients or cases, as a saved note may give it."""
    return f"fewer than {MIN_PATIENTS}" if is_few(count) else f"{count:,}"


def nameable_groups(groups: pd.Series, patients: pd.Series | None = None) -> list[str]:
    """The groups that a shared file may name, from each row's group and id. A row without an id is a patient."""
    ids = np.full(len(groups), None) if patients is None else np.asarray(patients, dtype=object)
    by_group = pd.Series(ids).groupby(np.asarray(groups, dtype=object))
    counts = by_group.nunique() + by_group.size() - by_group.count()
    return sorted(counts.index[counts >= MIN_PATIENTS])


@dataclass(frozen=True)
class SavedSums:
    """The sums saved so far of one quantity. Cases that every sum treats alike are a cell: a row of `sums`."""

    patients: np.ndarray  # of each case
    cells: np.ndarray  # of each case
    sums: np.ndarray
    sparse: np.ndarray  # (cell, patient) for the cells of under 5 patients

    @classmethod
    def empty(cls, patients: np.ndarray) -> "SavedSums":
        cells = np.zeros(len(patients), dtype=int)
        return cls(patients, cells, np.zeros((1, 0)), _sparse_cells(cells, patients))

    def refined(self, values: np.ndarray) -> tuple["SavedSums", np.ndarray]:
        """The same sums on cells in which `values`, one for each case, are equal; and each cell's value."""
        codes, distinct = pd.factorize(values)
        cells, pairs = pd.factorize(self.cells * len(distinct) + codes)
        former, code = np.divmod(pairs, len(distinct))
        return SavedSums(self.patients, cells, self.sums[former], _sparse_cells(cells, self.patients)), distinct[code]

    def with_sums(self, weights: np.ndarray) -> "SavedSums":
        """`weights` has a row for each cell, and a column for each new sum."""
        return replace(self, sums=np.column_stack([self.sums, weights]))

    def with_sum(self, weights: np.ndarray) -> "SavedSums":
        """`weights` has an entry for each case."""
        refined, by_cell = self.refined(weights)
        return refined.with_sums(by_cell)

    @cached_property
    def exposed(self) -> list[int]:
        """Some 1 to 4 patients on whom a combination of the sums rests, or nobody."""
        return _Search(self.sparse[:, 1]).run(self._basis, []) if self._basis.size else []

    def has_few(self, cells: np.ndarray) -> bool:
        """Whether the chosen cells hold 1 to 4 patients."""
        found = self.sparse[cells[self.sparse[:, 0]]]
        return len(np.unique(found[:, 0])) == cells.sum() and is_few(len(np.unique(found[:, 1])))

    @cached_property
    def _basis(self) -> np.ndarray:
        """Orthonormal columns for the combinations that are zero on all other cells, with the rows of `sparse`."""
        if not len(self.sparse) or not self.sums.size:
            return np.zeros((len(self.sparse), 0))
        sums = self.sums / np.abs(self.sums).max(axis=0).clip(1e-300)
        _, sizes, directions = np.linalg.svd(np.delete(sums, self.sparse[:, 0], axis=0), full_matrices=False)
        pinned, rest = directions[sizes > _TOLERANCE], sums[self.sparse[:, 0]]
        basis, sizes, _ = np.linalg.svd(rest - rest @ pinned.T @ pinned, full_matrices=False)
        return basis[:, sizes > _TOLERANCE]


def _sparse_cells(cells: np.ndarray, patients: np.ndarray) -> np.ndarray:
    span = int(patients.max()) + 1
    pairs = np.column_stack(np.divmod(pd.unique(cells * span + patients), span))
    return pairs[np.bincount(pairs[:, 0])[pairs[:, 0]] < MIN_PATIENTS]


class _Search:
    """A vector on k patients has at least 1/k of its squared length on one of them, and few patients allow that.

    So take each such patient out in turn, and look among the others for a vector on k - 1.
    """

    def __init__(self, patients: np.ndarray) -> None:
        self.patients, self.owner = np.unique(patients, return_inverse=True)
        self.tried: set[frozenset[int]] = set()

    def run(self, basis: np.ndarray, taken: list[int]) -> list[int]:
        room = MIN_PATIENTS - 1 - len(taken)
        leverage = np.bincount(self.owner, np.square(basis).sum(axis=1))
        for patient in np.argsort(-leverage, kind="stable")[: (leverage > 1 / room - _TOLERANCE).sum()]:
            chosen, own = [*taken, int(patient)], self.owner == patient
            if frozenset(chosen) in self.tried:
                continue
            self.tried.add(frozenset(chosen))
            _, sizes, directions = np.linalg.svd(basis[own], full_matrices=False)
            # What cannot be shown to be safe in good time counts as exposed.
            if sizes[0] ** 2 > 1 - _TOLERANCE or len(self.tried) > _MAX_SEARCH_STEPS:
                return self.patients[chosen].tolist()
            if room > 1:
                rest = basis * ~own[:, None]
                rest += (rest @ directions.T * ((1 - sizes**2) ** -0.5 - 1)) @ directions  # orthonormal again
                if found := self.run(rest, chosen):
                    return found
        return []
