"""The arithmetic from deep values to 256 grey levels. Stored models rely on it, so its results must never change."""

import math
from collections.abc import Callable

import numpy as np

Range = tuple[float, float]

_SAMPLE = 1 << 17
_NO_DATA = 1e30
_VOLUME_PERCENTILES = (0.5, 99.5)


def stretched(values: np.ndarray, ends: Range) -> np.ndarray:
    """`stretch` for a picture or a volume, in parts so that no float copy of the whole is made."""
    scaled = np.empty(values.shape, dtype=np.uint8)
    step = max(1, (1 << 22) // values[0].size)
    for start in range(0, len(values), step):
        scaled[start : start + step] = by_table(values[start : start + step], lambda levels: stretch(levels, ends))
    return scaled


def stretch(values: np.ndarray, ends: Range) -> np.ndarray:
    black, white = ends
    scaled = values.astype(np.float64, order="C")
    scaled -= black
    scaled *= 255 / ((white - black) or 1)
    # Unlike clip, fmax turns NaN into black.
    return np.rint(np.fmin(np.fmax(scaled, 0, out=scaled), 255, out=scaled), out=scaled).astype(np.uint8)


def by_table(values: np.ndarray, to_grey: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """`to_grey(values)`, worked out once for each level where there are fewer levels than pixels."""
    if values.dtype.kind not in "iu" or values.dtype.itemsize > 2:
        return to_grey(values)
    levels = np.arange(int(values.min()), int(values.max()) + 1)
    table = np.zeros(1 << 16, dtype=np.uint8)
    table[levels] = to_grey(levels)  # Negative levels count from the table's end, here and below.
    return np.ascontiguousarray(table[values])


def from_colour_table(colours: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Colours from a table of 16-bit entries, in which some writers put 8-bit values. Any alpha is dropped."""
    colours = colours[..., :3]
    return (colours >> 8 if table[..., :3].max() > 255 else colours).astype(np.uint8, order="C")


def volume_range(values: np.ndarray) -> Range:
    if (some := sample(values)).size:
        low, high = np.percentile(some, _VOLUME_PERCENTILES).tolist()
        if low < high:
            return low, high
    return extremes(values)


def picture_range(values: np.ndarray) -> Range:
    """The lowest and highest value, but for hot and dead pixels."""
    lowest, highest = extremes(values)
    some = sample(values)
    if (some := some[~_at_limit(some)]).size < 50:
        return lowest, highest
    tail = math.ceil(some.size / 100)
    low, high = map(float, np.partition(some, (tail, -1 - tail))[[tail, -1 - tail]])
    if 0 < high - low < max(highest - high, low - lowest) and (marks := _at_limit(values)).any():
        lowest, highest = extremes(values := np.where(marks, np.nan, values))
    if low < high and highest - high > high - low:
        highest = _brightest(values, high, high - low)
    if low < high and low - lowest > high - low:
        lowest = -_brightest(-values.astype(np.float64), -low, high - low)
    return lowest, highest


def _at_limit(values: np.ndarray) -> np.ndarray:
    """Defects, burned-in text and the mark for no data lie at the very ends of their type."""
    if values.dtype.kind == "f":
        return np.abs(values) > np.float32(_NO_DATA)
    limits = np.iinfo(values.dtype)
    return (values == limits.max) | (values == (limits.min or limits.max))


def _brightest(values: np.ndarray, high: float, span: float) -> float:
    """The highest value that is near the bulk, or near that of a patch of 3 x 3 pixels, as a small lesion's is."""
    rows = np.minimum(np.minimum(values[:-2], values[1:-1]), values[2:])
    patches = np.minimum(np.minimum(rows[:, :-2], rows[:, 1:-1]), rows[:, 2:])
    solid = float(patches[patches < np.inf].max(initial=patches.dtype.type(high)))
    reach = solid + span + solid - high if solid - high > span else solid + span / 4
    return float(values[values <= reach].max())


def extremes(values: np.ndarray) -> Range:
    lowest, highest = float(np.fmin.reduce(values, axis=None)), float(np.fmax.reduce(values, axis=None))
    if math.isfinite(lowest) and math.isfinite(highest):
        return lowest, highest
    finite = values[np.isfinite(values)]
    return extremes(finite) if finite.size else (0.0, 0.0)


def sample(values: np.ndarray) -> np.ndarray:
    """The finite values on an even grid of rows and columns."""
    step = max(1, math.isqrt(values.size // _SAMPLE))
    some = values[::step, ::step] if values.ndim == 2 or values.shape[2] <= 4 else values[:, ::step, ::step]
    return some[np.isfinite(some)]
