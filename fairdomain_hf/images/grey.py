"""From deep values to 256 grey levels. A scaling has a name, so that a model can keep the one it was trained with."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from fairdomain_hf.errors import InputError

DEFAULT_SCALING = "robust"
# What models of format 1 were trained with. Its results must never change.
FORMAT_1_SCALING = "range"
Range = tuple[float, float]

_WINDOW = "window:"
_SAMPLE = 1 << 17
_NO_DATA = 1e30
_VOLUME_PERCENTILES = (0.5, 99.5)


def window_scaling(window: str | Sequence[float] | None) -> str:
    """The scaling for `--window CENTRE,WIDTH`, or the default one for no window."""
    if window is None:
        return DEFAULT_SCALING
    try:
        centre, width = map(float, window.split(",") if isinstance(window, str) else window)
    except (TypeError, ValueError):
        centre = width = math.nan
    if not (math.isfinite(centre) and 0 < width < math.inf):
        raise InputError(f"Cannot read the window {window!r}. Give its centre and its width, as in --window 40,400.")
    return f"{_WINDOW}{centre:.10g},{width:.10g}"


def parse_scaling(text: str) -> str:
    """A scaling's name in its one spelling."""
    if text in (DEFAULT_SCALING, FORMAT_1_SCALING):
        return text
    if isinstance(text, str) and text.startswith(_WINDOW):
        return window_scaling(text.removeprefix(_WINDOW))
    raise InputError(f"The grey scaling {text!r} is unknown. It is robust, range, or a window such as window:40,400.")


def window_of(scaling: str) -> Range | None:
    """The values that are black and white, if the scaling fixes them."""
    if not parse_scaling(scaling).startswith(_WINDOW):
        return None
    centre, width = map(float, scaling.removeprefix(_WINDOW).split(","))
    return centre - width / 2, centre + width / 2


def picture_to_8_bits(values: np.ndarray, scaling: str) -> np.ndarray:
    window = window_of(scaling)
    if values.ndim == 3:
        values = values[..., :3]
    if values.dtype == np.uint8:
        return np.ascontiguousarray(values)
    if values.dtype == bool:
        return values.astype(np.uint8, order="C") * 255
    ends = window or picture_range(values, scaling)
    return by_table(values, lambda levels: stretch(levels, ends))


def volume_to_8_bits(values: np.ndarray, scaling: str) -> np.ndarray:
    """Even 8-bit volumes are scaled, since their values are a scanner's and not a screen's."""
    ends = window_of(scaling)
    if ends is None and scaling == DEFAULT_SCALING and (sample := _sample(values)).size:
        low, high = np.percentile(sample, _VOLUME_PERCENTILES).tolist()
        ends = (low, high) if low < high else None
    ends = ends or _extremes(values)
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


def picture_range(values: np.ndarray, scaling: str) -> Range:
    """The lowest and highest value. The default scaling passes over hot and dead pixels."""
    lowest, highest = _extremes(values)
    sample = _sample(values)
    if scaling == FORMAT_1_SCALING or (sample := sample[~_at_limit(sample)]).size < 50:
        return lowest, highest
    tail = math.ceil(sample.size / 100)
    low, high = map(float, np.partition(sample, (tail, -1 - tail))[[tail, -1 - tail]])
    if 0 < high - low < max(highest - high, low - lowest) and (marks := _at_limit(values)).any():
        lowest, highest = _extremes(values := np.where(marks, np.nan, values))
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


def _extremes(values: np.ndarray) -> Range:
    lowest, highest = float(np.fmin.reduce(values, axis=None)), float(np.fmax.reduce(values, axis=None))
    if math.isfinite(lowest) and math.isfinite(highest):
        return lowest, highest
    finite = values[np.isfinite(values)]
    return _extremes(finite) if finite.size else (0.0, 0.0)


def _sample(values: np.ndarray) -> np.ndarray:
    """The finite values on an even grid of rows and columns."""
    step = max(1, math.isqrt(values.size // _SAMPLE))
    sample = values[::step, ::step] if values.ndim == 2 or values.shape[2] <= 4 else values[:, ::step, ::step]
    return sample[np.isfinite(sample)]
