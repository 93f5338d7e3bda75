"""A volume's own values, and the input rule of a 3-D network: its orientation, spacing and intensity.

Grids follow MONAI's `Orientation` and `Spacing`, so that a network gets what it got there. The edge repeats.
"""

import io
import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count, takewhile
from pathlib import Path
from typing import Any, Self

import numpy as np

from fairdomain_hf.errors import InputError
from fairdomain_hf.images import grey
from fairdomain_hf.images.decoding import optional_module, reading
from fairdomain_hf.images.formats import known_suffix, open_file
from fairdomain_hf.images.geometry import Geometry, Reorientation, check_voxels, lengths, size_text
from fairdomain_hf.images.input_rule import InputRule, flat_error

ZSCORE, AS_STORED = "zscore", "none"
WORLD_AXES = ("RL", "AP", "SI")
_SAME_STEP = 1e-3  # millimetres
_SAME_PLACE = 0.05


@dataclass(frozen=True, eq=False)
class Voxels:
    """A volume as its files store it. As a sequence, it is the 8-bit slices of its first channel, for showing.

    Attributes:
        values: (channels, x, y, z), in the files' own type and order of axes.
        steps: the millimetres along those axes, if the header gives them.
        affine: from those axes to millimetres right, forward and up, if the header gives that.
        view: from the stored axes to slices, rows and columns.
    """

    name: str
    values: np.ndarray
    steps: Sequence[float] | None
    affine: np.ndarray | None
    view: Reorientation

    def __len__(self) -> int:
        return self.values.shape[1 + self.view.axes[0]]

    def __getitem__(self, number: int) -> np.ndarray:
        return grey.stretched(self.view.apply(self.values[0])[number], self._ends)

    def slices(self) -> np.ndarray:
        return grey.stretched(self.view.apply(self.values[0]), self._ends)

    @cached_property
    def _ends(self) -> grey.Range:
        return grey.volume_range(self.view.apply(self.values[0]))

    def turn(self, orientation: str | None) -> Reorientation:
        """From the stored axes to those that run towards the letters of `orientation`. None leaves them."""
        if orientation is None:
            return Reorientation((0, 1, 2))
        if self.affine is None:
            raise InputError(
                f"{self.name} does not say how it lies, and the network reads {orientation}. Save it with its affine."
            )
        directions = optional_module("nibabel", self.name).aff2axcodes(self.affine)
        lines = [_line_of(letter) for letter in directions]
        axes = tuple(lines.index(_line_of(letter)) for letter in orientation)
        signs = (1 if directions[axis] == letter else -1 for axis, letter in zip(axes, orientation, strict=True))
        return Reorientation(axes, tuple(signs))

    def to_bytes(self) -> bytes:
        """The name is left out."""
        np.save(buffer := io.BytesIO(), self.values, allow_pickle=False)
        affine = None if self.affine is None else self.affine.tolist()
        return json.dumps([self.steps, affine, self.view]).encode() + b"\n" + buffer.getvalue()

    @classmethod
    def from_bytes(cls, name: str, content: bytes) -> Self:
        buffer = io.BytesIO(content)
        steps, affine, view = json.loads(buffer.readline())
        affine = affine and np.array(affine)
        return cls(name, np.load(buffer, allow_pickle=False), steps, affine, Reorientation(*map(tuple, view)))


def _line_of(letter: str) -> int | None:
    return next((line for line, letters in enumerate(WORLD_AXES) if letter in letters), None)


def read_voxels(path: Path, channels: int = 1) -> Voxels:
    """A volume. With several `channels`, `path` is the first of files that are named as nnU-Net names them."""
    paths = channel_files(path)[:channels] if channels > 1 else [path]
    if len(paths) < channels:
        raise InputError(
            f"The network reads {channels} channels, and {path} has {len(paths)}. Put a file for each in one folder, "
            f"with names that end in _0000 to _{channels - 1:04d}, and name the first."
        )
    values, geometries = [], []
    for each in paths:
        with reading(each):
            file = open_file(each)
            if not file.is_volume:
                raise flat_error(each)
            values.append(file.values())
            geometries.append(file.geometry)
        if not _on_one_grid(geometries[0], geometries[-1]):
            raise InputError(f"{each} lies on another grid than {path}. Resample a case's channels onto one grid.")
        if values[-1].ndim > 3 or (values[-1].dtype.kind == "f" and not np.isfinite(values[-1]).all()):
            raise InputError(f"{each} holds colours, NaN or infinity. Save it with one number in each voxel.")
    geometry, affine = geometries[0], geometries[0].affine
    steps = geometry.steps or (lengths(affine).tolist() if affine is not None and geometry.has_voxels else None)
    return Voxels(str(path), np.stack(values) if channels > 1 else values[0][None], steps, affine, geometry.view)


def _on_one_grid(first: Geometry, other: Geometry) -> bool:
    if first.affine is None or other.affine is None:
        return first.sides == other.sides and first.affine is other.affine
    return first.sides == other.sides and np.allclose(first.affine, other.affine, rtol=0, atol=_SAME_PLACE)


def channel_files(path: Path) -> list[Path]:
    """`case_0000.nii.gz` with the `case_0001.nii.gz` and so on that lie beside it. Any other path stands alone."""
    suffix = known_suffix(path.name)
    if not (stem := path.name.removesuffix(suffix)).endswith("_0000"):
        return [path]
    further = (path.with_name(f"{stem[:-4]}{channel:04d}{suffix}") for channel in count(1))
    return [path, *takewhile(Path.exists, further)]


def without_further_channels(paths: Sequence[Path], channels: int) -> list[Path]:
    further = {each for path in paths for each in channel_files(path)[1:channels]}
    return [path for path in paths if path not in further]


@dataclass(frozen=True)
class Grid:
    """Where a volume lies for a network. All is in the order of the network's axes.

    Attributes:
        turn: from the volume's stored axes to the network's.
        own_shape, shape: the volume's sides before and after resampling.
        ratios: the network's step over the volume's own.
        is_centred: whether the two grids meet in their middle, and not at their first voxel.
    """

    turn: Reorientation
    own_shape: tuple[int, ...]
    ratios: tuple[float, ...]
    is_centred: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(round((side - 1) / ratio + 1) for side, ratio in zip(self.own_shape, self.ratios, strict=True))

    def places(self) -> list[np.ndarray]:
        """Along each axis, where the network's voxels lie among the volume's own."""
        axes = zip(self.shape, self.ratios, self.own_shape, strict=True)
        return [self._places(side, ratio, own) for side, ratio, own in axes]

    def own_places(self) -> list[np.ndarray]:
        """Along each axis, where the volume's own voxels lie among the network's."""
        axes = zip(self.shape, self.ratios, self.own_shape, strict=True)
        return [self._places(own, 1 / ratio, side) for side, ratio, own in axes]

    def _places(self, number: int, step: float, among: int) -> np.ndarray:
        first = (among - number * step) / 2 if self.is_centred else 0
        return (first + step * np.arange(number)).clip(0, among - 1)


def _leans_back(affine: np.ndarray, turn: Reorientation, shape: Sequence[int], spacing: Sequence[float]) -> bool:
    """Whether the first corner is not the lowest along every axis, which makes MONAI centre its grid.

    That holds for most oblique volumes, if only through the rounding in their headers.
    """
    axes = affine[:3, turn.axes] * turn.signs
    leaning = np.triu(np.linalg.cholesky(axes.T @ axes).T, 1).clip(max=0) @ (np.array(shape) - 1) / spacing
    return bool(leaning.min() < -1e-8)


def _float32(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float32, copy=False)


def interpolated(values: Any, places: Sequence[np.ndarray], floats: Any = _float32) -> Any:
    """Trilinear interpolation at these rising places along each axis, in float32. It goes an axis at a time.

    For `values` of another library than NumPy, `floats` makes that library's arrays.
    """
    # What shrinks most goes first, and of what grows, the last axis: its values are gathered one by one.
    for axis in sorted(range(3), key=lambda axis: (min(len(places[axis]) / values.shape[axis], 1), -axis)):
        before: tuple[Any, ...] = (slice(None),) * axis
        lower = places[axis].astype(int)
        shares = np.expand_dims((places[axis] - lower).astype(np.float32), tuple(range(1, 3 - axis)))
        if not shares.any():
            is_run = (np.diff(lower) == 1).all()
            values = values[*before, slice(lower[0], lower[-1] + 1) if is_run else lower]
            continue
        below = values[*before, lower]
        values = floats(values[*before, np.minimum(lower + 1, values.shape[axis] - 1)])
        values -= below
        values *= floats(shares)
        values += below
    return floats(values)


@dataclass(frozen=True)
class VoxelRule:
    """How a volume becomes a 3-D network's input, and how the answers for its patches are joined. See `wrap`."""

    patch: Sequence[int]
    spacing: Sequence[float] | None = None
    orientation: str | None = "RAS"
    intensity: str = ZSCORE
    channels: int = 1
    overlap: float = 0.25
    blend: str = "constant"

    @classmethod
    def checked(cls, **settings: Any) -> Self:
        """From what a user or a file gives, in its one spelling."""
        rule = cls(**settings)
        patch = _three("The patch", rule.patch)
        if any(side % 1 for side in patch):
            raise InputError(f"The patch is {rule.patch!r}. It takes whole numbers of voxels.")
        orientation, intensity = rule.orientation and str(rule.orientation).upper(), str(rule.intensity)
        if orientation is not None and (len(orientation) != 3 or set(map(_line_of, orientation)) != {0, 1, 2}):
            raise InputError(f"orientation is {orientation!r}. It takes one of R or L, A or P, and S or I, as in RAS.")
        if not re.fullmatch(f"{ZSCORE}|{AS_STORED}|window:.*", intensity):
            raise InputError(f"intensity is {intensity!r}. It takes {ZSCORE}, {AS_STORED} or window:CENTRE,WIDTH.")
        if not (isinstance(rule.overlap, int | float) and 0 <= rule.overlap < 1):
            raise InputError(f"overlap is {rule.overlap!r}. It must be at least 0 and below 1.")
        if rule.blend not in ("constant", "gaussian"):
            raise InputError(f"blend is {rule.blend!r}. It takes constant or gaussian.")
        return replace(
            rule,
            patch=[int(side) for side in patch],
            spacing=None if rule.spacing is None else _three("spacing", rule.spacing),
            orientation=orientation,
            intensity=str(InputRule.named(intensity)) if ":" in intensity else intensity,
        )

    def grid_of(self, voxels: Voxels) -> Grid:
        turn, ratios = voxels.turn(self.orientation), [1.0] * 3
        if self.spacing is not None:
            if voxels.steps is None:
                raise InputError(f"{voxels.name} gives no spacing, and the network needs one. Correct its header.")
            pairs = zip(self.spacing, (voxels.steps[axis] for axis in turn.axes), strict=True)
            ratios = [1.0 if abs(wanted - own) <= _SAME_STEP else wanted / own for wanted, own in pairs]
        grid = Grid(turn, turn.apply(voxels.values[0]).shape, tuple(ratios))
        if self.spacing is not None and voxels.affine is not None:
            grid = replace(grid, is_centred=_leans_back(voxels.affine, turn, grid.own_shape, self.spacing))
        check_voxels(grid.shape, f"At the network's spacing, {voxels.name}")
        return grid

    def image(self, voxels: Voxels) -> np.ndarray:
        """The whole volume as the network reads it: (channels, *grid.shape), in float32."""
        if len(voxels.values) != self.channels:
            raise InputError(f"The network reads {self.channels} channels, and {voxels.name} has {len(voxels.values)}.")
        grid = self.grid_of(voxels)
        image = np.empty((self.channels, *grid.shape), np.float32)
        for channel, values in zip(image, voxels.values, strict=True):
            channel[:] = interpolated(grid.turn.apply(values), grid.places())
            self._scale(channel, voxels.name)
        return image

    def mask(self, voxels: Voxels, shown: np.ndarray) -> np.ndarray:
        """A mask of slices, rows and columns on the network's grid, by nearest neighbour."""
        grid = self.grid_of(voxels)
        return grid.turn.apply(voxels.view.undo(shown))[np.ix_(*(np.rint(each).astype(int) for each in grid.places()))]

    def _scale(self, channel: np.ndarray, name: str) -> None:
        if self.intensity == ZSCORE:
            channel -= channel.mean()
            channel /= channel.std() or 1
        elif self.intensity != AS_STORED:
            low, high = InputRule.named(self.intensity).ends or (0, 1)
            lowest, highest = grey.extremes(channel)
            if lowest < highest and (highest <= low or lowest >= high):
                raise InputError(
                    f"{name} has values from {lowest:.6g} to {highest:.6g}. The network's {self.intensity} misses them "
                    "all, so it would be blank. Correct the file's values."
                )
            channel -= low
            channel /= high - low
            channel.clip(0, 1, out=channel)

    def __str__(self) -> str:
        spacing = " x ".join(f"{step:.3g}" for step in self.spacing) + " mm" if self.spacing else "their own spacing"
        return (
            f"patches of {size_text(tuple(self.patch))} voxels at {spacing}, along "
            f"{self.orientation or 'the stored axes'}, with the intensity {self.intensity}"
        )


def _three(name: str, given: Any) -> list[float]:
    try:
        numbers = [] if isinstance(given, str) else [float(number) for number in given]
    except (TypeError, ValueError):
        numbers = []
    if len(numbers) != 3 or not all(0 < number < math.inf for number in numbers):
        raise InputError(f"{name} is {given!r}. It takes three numbers above 0.")
    return numbers
