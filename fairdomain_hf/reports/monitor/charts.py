"""A signal over time, with its limits and its alarm, as the coordinates of an SVG chart."""

import numpy as np

from fairdomain_hf.reports.monitor.summary import figure, patients_of, signal_title
from fairdomain_hf.reports.pages import Axis
from fairdomain_hf.scoring.metrics import METRICS
from fairdomain_hf.scoring.monitor.command import Track
from fairdomain_hf.scoring.monitor.detector import WINDOWS, Series
from fairdomain_hf.scoring.monitor.rows import day_of, iso
from fairdomain_hf.scoring.stats.results import Record

LEFT, RIGHT, TOP, BOTTOM = 44, 492, 20, 150  # of the plot, in a picture of 500 by 170
_MOST_POINTS, _PATIENTS_FOR_A_STEADY_LINE, _LONGEST_SHOWN = 400, 200, 96


def chart(track: Track, first: int, last: int) -> Record:
    """From the day `first` to the day `last`. The window is the one that raised the alarm, so its crossing is seen."""
    series, names, crossing, alarm = track.series, track.names, track.crossing, track.alarm
    window = crossing.window if crossing else _steady_window(series)
    shown = np.unique(np.linspace(0, len(series.days) - 1, _MOST_POINTS).round().astype(int))
    shown = np.union1d(shown, np.searchsorted(series.days, [crossing.day])) if crossing else shown
    observed, expected = (each[shown] for each in series.means(window))
    low, high = (
        series.limit(window, side, shown) if side in series.sides else np.full(len(shown), side) for side in (-1, 1)
    )
    limits = [np.clip(np.median(each), 0, 1) for side, each in ((-1, low), (1, high)) if side in series.sides]
    axis = Axis.around([observed.min(), observed.max(), expected.min(), expected.max(), *limits])

    def x(days: np.ndarray | int) -> np.ndarray:
        return np.round(LEFT + (RIGHT - LEFT) * (np.asarray(days) - first) / max(last - first, 1), 1)

    def y(values: np.ndarray | float) -> np.ndarray:
        return np.round(BOTTOM - (BOTTOM - TOP) * np.clip((values - axis.low) / (axis.high - axis.low), 0, 1), 1)

    def line(values: np.ndarray) -> list[str]:
        return [f"{across},{down}" for across, down in zip(x(series.days[shown]), y(values), strict=True)]

    found = {
        "title": f"{signal_title(names)}, {patients_of(names)}",
        "window": window,
        "from_labels": METRICS[names["signal"]].needs_labels,
        "observed": " ".join(line(observed) * (2 if len(shown) == 1 else 1)),
        "expected": " ".join(line(expected)),
        "band": " ".join(line(low) + line(high)[::-1]),
        "levels": [(y(tick), figure(names, tick)) for tick in axis.ticks if 0 <= tick <= 1],
        "dates": [(x(day), iso(day)) for day in np.unique(np.linspace(first, last, 4).round().astype(int))],
        "alarm": None,
    }
    if crossing and alarm:
        at = {"x": x(crossing.day), "y": y(observed[series.days[shown] == crossing.day][0])}
        found["alarm"] = alarm | at | {"onset_x": x(day_of(alarm["onset"]))}
    return found


def _steady_window(series: Series) -> int:
    windows = [each for each in WINDOWS if each <= _LONGEST_SHOWN]
    steady = (each for each in windows if np.median(series.patients(each)) >= _PATIENTS_FOR_A_STEADY_LINE)
    return next(steady, _LONGEST_SHOWN)
