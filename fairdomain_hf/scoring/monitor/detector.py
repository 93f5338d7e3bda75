"""The one detector. Each day it compares the last day, the last two days and so on with the reference.

A mean is out of its limits when it is further from the reference's than chance allows, and is shown to be further than
the margin. A day's limits rest on the reference and on that day's past alone. See docs/reference/monitor.md#method.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtri

WINDOWS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384)  # in days
# The windows overlap, so a day's tests cross a limit only about as often as this many separate ones would.
TESTS_A_DAY = 7
BEYOND_MARGIN = 1.645  # standard errors: the one-sided 95% bound
_BORROWED = 2  # patients' worth of the whole reference in each of its cells
_KEYS = ("cell", "scan_day", "day", "patient")  # of a visit
_TILTS = np.geomspace(0.02, 100, 32)  # at which the cumulant generating function is tabulated


def critical_value(false_alarms: float) -> float:
    """The standard errors at which one series crosses one of its limits in a year with this chance."""
    return float(-ndtri(false_alarms / (365 * TESTS_A_DAY)))


@dataclass(frozen=True)
class Visits:
    """One signal's cases, with a patient's cases of one day taken together. They are sorted by patient and day."""

    patient: np.ndarray
    day: np.ndarray  # on which the value became known
    scan_day: np.ndarray
    cell: np.ndarray  # its combination of groups
    value: np.ndarray  # the mean of its cases, from 0 to 1
    images: np.ndarray
    weight: np.ndarray  # for how many cases it stands: more than `images`, if only some are drawn to be labelled
    usual_weight: np.ndarray  # of a case that might have been drawn in its place

    @classmethod
    def of(cls, *, value: np.ndarray, weight: np.ndarray, **cases: np.ndarray) -> Self:
        """From an array for each field but `images`, with an entry for each case."""
        cases |= {name: cases[name].astype(np.int32) for name in _KEYS}
        keys = [cases[name] for name in _KEYS]
        order = np.lexsort(keys)
        starts = np.flatnonzero(np.any([np.diff(key[order], prepend=key[order[:1]] - 1) for key in keys], axis=0))
        total = np.add.reduceat(weight[order], starts)
        return cls(
            value=np.add.reduceat((weight * value)[order], starts) / total,
            images=np.diff(starts, append=len(order)).astype(np.int32),
            weight=total,
            **{name: array[order[starts]] for name, array in cases.items()},
        )

    def __getitem__(self, chosen: np.ndarray) -> Self:
        return type(self)(**{name: array[chosen] for name, array in vars(self).items()})

    @property
    def n_patients(self) -> int:
        return int(np.count_nonzero(np.diff(self.patient, prepend=-1)))


class Baseline:
    """What the reference says of each cell. One that it lacks is taken to be like the reference as a whole."""

    def __init__(self, visits: Visits, n_cells: int) -> None:
        shape = (n_cells, len(visits.value))
        by_cell = csr_array((visits.weight, (visits.cell, np.arange(shape[1]))), shape)
        by_patient = csr_array((visits.weight, (visits.cell, visits.patient)), (n_cells, visits.patient.max() + 1))
        total = by_cell.sum(axis=1)
        patients = total**2 / np.maximum(by_patient.power(2).sum(axis=1), 1e-300)  # Kish's effective number
        self._share, self._patients = total / total.sum(), np.maximum(patients, 1)
        self._own = patients / (patients + _BORROWED)
        self.images = np.average(visits.images, weights=visits.images)  # in the visit of a typical image
        unseen = 1 / (patients.sum() + 2)

        def moments(values: np.ndarray) -> np.ndarray:
            return np.column_stack([values, values**2, np.exp(np.outer(values, [*-_TILTS, *_TILTS]))])

        sums = by_cell @ moments(visits.value)
        found = sums * (self._own / np.maximum(total, 1e-300))[:, None]
        found += np.outer(1 - self._own, sums.sum(axis=0) / total.sum())
        # One patient at 0 and one at 1 stand for the rare cases that a finite reference may have missed.
        padded = (1 - 2 * unseen) * found + unseen * moments(np.array([0.0, 1.0])).sum(axis=0)
        self.mean, self._variance = found[:, 0], padded[:, 1] - padded[:, 0] ** 2
        self._cumulants = dict(zip((-1, 1), np.hsplit(np.log(padded[:, 2:]), 2), strict=True))

    def limit(self, mix: np.ndarray, patients: np.ndarray, side: int, critical: float, margin: float) -> np.ndarray:
        """The highest mean that raises no alarm, or the lowest if `side` is -1.

        Each row of `mix` holds a window's share of each cell, and `patients` has its effective number of patients.
        """
        variance = mix @ self._variance
        relied_on = mix * self._own + np.outer(mix @ (1 - self._own), self._share)
        error = variance / patients + relied_on**2 @ (self._variance / self._patients)  # squared, of the difference
        # Where Cramer's rate function reaches the critical value. Unlike a normal limit, it allows for skew.
        rate = critical**2 / 2 * error / variance
        by_chance = ((rate[:, None] + mix @ self._cumulants[side]) / _TILTS).min(axis=1)
        beyond_margin = side * (mix @ self.mean) + margin + BEYOND_MARGIN * np.sqrt(error)
        return side * np.maximum(by_chance, beyond_margin)


class Crossing(NamedTuple):
    day: int
    side: int
    window: int
    excess: float  # the change over what the limit allows, as a ratio


class Series:
    """One signal over time, for one scanner and one group or all. Its arrays have an entry for each of `days`."""

    def __init__(self, visits: Visits, baseline: Baseline, sides: tuple[int, ...], critical: float, margin: float):
        self.baseline, self.sides, self.critical, self.margin = baseline, sides, critical, margin
        self.days, place = np.unique(visits.day, return_inverse=True)
        self._pairs = dict(zip(WINDOWS, _pairs(visits, self.days), strict=True))
        weight, n_cells = visits.weight, len(baseline.mean)
        terms = (weight, weight * visits.value, weight * baseline.mean[visits.cell], weight**2)
        daily = [np.bincount(place, term) for term in (*terms, weight * visits.usual_weight)]
        by_cell = np.bincount(place * n_cells + visits.cell, weight, len(self.days) * n_cells)
        self._sums, self._by_cell = (
            np.cumsum(np.pad(each, ((1, 0), (0, 0))), axis=0)
            for each in (np.column_stack(daily), by_cell.reshape(-1, n_cells))
        )

    def means(self, window: int) -> tuple[np.ndarray, np.ndarray]:
        """The mean of the last `window` days, and what the reference leads one to expect of their mix of groups."""
        weight, observed, expected, *_ = self._within(self._sums, window).T
        return observed / weight, expected / weight

    def patients(self, window: int) -> np.ndarray:
        """The effective number. A window that happens to lack the heavy visits is no surer for that."""
        weight, _, _, squares, usual = self._within(self._sums, window).T
        return weight**2 / np.maximum(squares + 2 * self._pairs[window], usual * self.baseline.images)

    def limit(self, window: int, side: int, chosen: np.ndarray | slice = slice(None)) -> np.ndarray:
        weights = self._within(self._by_cell, window, chosen)
        mix = weights / weights.sum(axis=1, keepdims=True)
        return self.baseline.limit(mix, self.patients(window)[chosen], side, self.critical, self.margin)

    def first_crossing(self) -> Crossing | None:
        crossings = []
        for window in WINDOWS:
            observed, expected = self.means(window)
            for side in self.sides:
                if len(far := np.flatnonzero(side * (observed - expected) > self.margin)):
                    excess = (observed - expected)[far] / (self.limit(window, side, far) - expected[far])
                    if excess[first := np.argmax(excess > 1)] > 1:
                        crossings.append(Crossing(int(self.days[far[first]]), side, window, round(excess[first], 6)))
        return min(crossings, key=lambda each: (each.day, -each.excess), default=None)

    def _within(self, sums: np.ndarray, window: int, chosen: np.ndarray | slice = slice(None)) -> np.ndarray:
        return sums[1:][chosen] - sums[np.searchsorted(self.days, self.days[chosen] - window, "right")]


def _pairs(visits: Visits, days: np.ndarray) -> Iterator[np.ndarray]:
    """For each of `WINDOWS`, the products of the weights of one patient's visits, summed up to each of `days`.

    A pair enters a window with its later visit, and leaves it with its earlier one.
    """
    again = np.diff(visits.patient, prepend=-1, append=-1) == 0
    visits = visits[again[1:] | again[:-1]]
    key = visits.patient.astype(np.int64) * (np.ptp(days) + 2 * max(WINDOWS)) + visits.day
    place, running = np.searchsorted(days, visits.day), np.concatenate([[0], visits.weight.cumsum()])
    for window in WINDOWS:
        earlier = running[:-1] - running[np.searchsorted(key, key - window, "right")]
        later = running[np.searchsorted(key, key + window)] - running[1:]
        leaves, size = np.searchsorted(days, days + window)[place], len(days) + 1
        moves = np.bincount(place, visits.weight * earlier, size) - np.bincount(leaves, visits.weight * later, size)
        yield moves.cumsum()[:-1]


def since_onset(visits: Visits, baseline: Baseline, crossing: Crossing) -> Visits:
    """Of the visits known at the crossing, those from the day of scanning that best parts before from after."""
    known = visits[visits.day <= crossing.day]
    days, place = np.unique(known.scan_day, return_inverse=True)
    change = crossing.side * known.weight * (known.value - baseline.mean[known.cell])
    sums, squares = (np.bincount(place, term)[::-1].cumsum()[::-1] for term in (change, known.weight**2))
    return known[known.scan_day >= days[np.argmax(sums / np.sqrt(squares))]]
