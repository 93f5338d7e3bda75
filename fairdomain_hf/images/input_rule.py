"""The input rule: how stored values become the grey levels that a network reads. A model stores the name of its own.

A file's reader gives its values and what its header states. The rule decides here which of them are black and white.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fairdomain_hf.errors import InputError
from fairdomain_hf.images import grey

# The default is open: data settles it as a window, BY_DICOM or BY_VOLUME, and a model then keeps that.
DEFAULT_SCALING, BY_DICOM, BY_VOLUME = "auto", "dicom", "volume"
# What models of earlier formats were trained with. Their results must never change.
FORMAT_1_SCALING, FORMAT_2_SCALING = "range", "robust"
# For a 3-D network, values are kept as they are. Data settles how many channels a case has, as in `voxels:2`.
VOXELS = "voxels"
_WINDOW, _FORMAT_2_WINDOW = "window", "deep-window"
_PLAIN = (DEFAULT_SCALING, BY_DICOM, BY_VOLUME, VOXELS, FORMAT_2_SCALING, FORMAT_1_SCALING)

WINDOW_CURE = "Give one with --window CENTRE,WIDTH, such as 40,400 for soft tissue or -600,1500 for lungs."
Window = tuple[float, float]  # centre and width


@dataclass(frozen=True)
class InputRule:
    """Settings, files and functions hold a rule by its name, such as `auto` or `window:40,400`."""

    kind: str
    window: Window | None = None
    channels: int | None = None

    @classmethod
    def named(cls, name: str) -> Self:
        kind, colon, window = str(name).partition(":")
        if colon and kind in (_WINDOW, _FORMAT_2_WINDOW):
            return cls(kind, _parse_window(window))
        if kind == VOXELS and window.isdecimal() and int(window):
            return cls(kind, channels=int(window))
        if name not in _PLAIN:
            raise InputError(
                f"The grey scaling {name!r} is unknown. It is {', '.join(_PLAIN)}, or a window such as window:40,400."
            )
        return cls(kind)

    @classmethod
    def of_window(cls, window: str | Sequence[float]) -> Self:
        return cls(_WINDOW, _parse_window(window))

    def __str__(self) -> str:
        if self.channels:
            return f"{self.kind}:{self.channels}"
        return self.kind if self.window is None else f"{self.kind}:{self.window[0]:.10g},{self.window[1]:.10g}"

    @property
    def format_version(self) -> int:
        """The format of the models that began to use it."""
        return {FORMAT_1_SCALING: 1, FORMAT_2_SCALING: 2, _FORMAT_2_WINDOW: 2}.get(self.kind, 3)

    @property
    def ends(self) -> grey.Range | None:
        """The values that are black and white, if the rule fixes them."""
        if self.window is None:
            return None
        centre, width = self.window
        return centre - width / 2, centre + width / 2

    def in_format_2(self) -> Self:
        """What the default and a window meant in format 2."""
        return replace(
            self, kind={DEFAULT_SCALING: FORMAT_2_SCALING, _WINDOW: _FORMAT_2_WINDOW}.get(self.kind, self.kind)
        )

    def accepts(self, used: "InputRule") -> bool:
        """Whether a model with this rule may read images that `used` has made 8-bit."""
        if self.kind == VOXELS:
            return used.kind == VOXELS and self.channels in (None, used.channels)
        if self.window:
            return self.window == used.window
        if self.kind == DEFAULT_SCALING:
            return used.kind not in (FORMAT_1_SCALING, VOXELS)
        # Data stays `auto` if it holds only pictures, which these rules all scale alike. Two scale volumes alike.
        if used.kind == DEFAULT_SCALING:
            return self.kind != FORMAT_1_SCALING
        return self == used or {self.kind, used.kind} == {BY_VOLUME, FORMAT_2_SCALING}

    def picture(self, values: np.ndarray, where: object) -> np.ndarray:
        """One picture in 8 bits. If it has no more than that, it is made for a screen and stays as it is."""
        if self.kind == VOXELS:
            raise flat_error(where)
        if values.ndim == 3:
            values = values[..., :3]
        if values.dtype == np.uint8:
            return np.ascontiguousarray(values)
        if values.dtype == bool:
            return values.astype(np.uint8, order="C") * 255
        if self.ends is None:
            self.refuse_hounsfield_units(values, where)
        shown = grey.stretched(values, self.ends or self.picture_range(values))
        self.refuse_blank(shown, values, where)
        return shown

    def volume(self, values: np.ndarray, where: object) -> np.ndarray:
        """Slices, all scaled alike. Even 8-bit ones are scaled, since their values are a scanner's."""
        if self.kind == VOXELS:  # only for showing
            return grey.stretched(values, grey.volume_range(values))
        ends = self.ends
        if ends is None:
            self.refuse_hounsfield_units(values, where)
            if self.kind == BY_DICOM:
                raise InputError(
                    f"{where} has no DICOM header, and the model was trained on slices as their headers show them. "
                    "Name the DICOM files, or train with --grey-scaling volume."
                )
            ends = grey.extremes(values) if self.format_version == 1 else grey.volume_range(values)
        shown = grey.stretched(values, ends)
        self.refuse_blank(shown, values, where)
        return shown

    def picture_range(self, values: np.ndarray) -> grey.Range:
        return grey.extremes(values) if self.format_version == 1 else grey.picture_range(values)

    def refuse_hounsfield_units(self, values: np.ndarray, where: object) -> None:
        """Scaled by their own range, a tissue's grey would follow whatever else is in the image."""
        if self.format_version >= 3 and has_air_and_tissue(values):
            raise InputError(
                f"{where} seems to be CT in Hounsfield units, and states no window. {WINDOW_CURE} "
                f"If it is no CT, pass --grey-scaling {FORMAT_2_SCALING}."
            )

    def refuse_blank(self, shown: np.ndarray, values: np.ndarray, where: object) -> None:
        """A window that lies wholly beside the values leaves nothing to see."""
        if self.format_version < 3 or shown.min() < shown.max() or shown.flat[0] not in (0, 255):
            return
        lowest, highest = grey.extremes(values)
        is_air = highest < 0 and values.ndim == 2  # as a CT slice above the head is
        if lowest < highest and not is_air:
            window = f"The grey scaling {self}" if self.window else "Its own window"
            raise InputError(
                f"{where} has values from {lowest:.6g} to {highest:.6g}. {window} misses them all, so it would be "
                "blank. Correct the file's values, or give a window that holds them with --window CENTRE,WIDTH."
            )


def flat_error(where: object) -> InputError:
    return InputError(f"{where} is a single picture. A 3-D network reads NIfTI, NRRD or a folder of DICOM slices.")


def parse_scaling(name: str) -> str:
    """A rule's name in its one spelling."""
    return str(InputRule.named(name))


def window_scaling(window: str | Sequence[float] | None) -> str:
    """The name of the rule for `--window CENTRE,WIDTH`, or of the default one for no window."""
    return DEFAULT_SCALING if window is None else str(InputRule.of_window(window))


def stored_scaling(name: str, format_version: int) -> str:
    """Today's name for a rule that was stored in some format."""
    rule = InputRule.named(name)
    return str(rule if format_version >= 3 else rule.in_format_2())


def with_window(scaling: str, window: str | Sequence[float] | None) -> str:
    """The rule once `--window` is given. It settles the default, and must agree with any other rule."""
    if not window or InputRule.named(scaling).window == _parse_window(window):
        return scaling
    if scaling != DEFAULT_SCALING:
        raise InputError(
            f"--window differs from the grey scaling {scaling}, with which a model was trained or which was asked "
            "for. Leave --window out."
        )
    return window_scaling(window)


def one_window(windows: dict[Window, object]) -> InputRule:
    """The rule for CT files that state these windows, each with a file that does."""
    if len(windows) > 1:
        first, second = (f"{where} has {centre:g},{width:g}" for (centre, width), where in list(windows.items())[:2])
        raise InputError(f"CT needs one window for all cases, but {first} and {second}. {WINDOW_CURE}")
    return InputRule.of_window(next(iter(windows)))


def _parse_window(window: str | Sequence[float]) -> Window:
    try:
        centre, width = map(float, window.split(",") if isinstance(window, str) else window)
    except (TypeError, ValueError):
        centre = width = math.nan
    if not (math.isfinite(centre) and 0 < width < math.inf):
        raise InputError(f"Cannot read the window {window!r}. Give its centre and its width, as in --window 40,400.")
    return float(f"{centre:.10g}"), float(f"{width:.10g}")


def has_air_and_tissue(values: np.ndarray) -> bool:
    """CT has a peak for air or lung and one for soft tissue, with little between. This only ever stops a command."""
    if values.dtype.kind not in "if":
        return False
    air, _, between, tissue = np.histogram(sample := grey.sample(values), (-1100, -700, -600, -200, 200))[0]
    return min(air, tissue) > max(2 * between, sample.size / 1000)
