"""The probabilities that nnU-Net saves beside a mask. Nothing is unpickled, and one channel is in memory at a time."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import IO
from zipfile import ZipFile

import numpy as np

from fairdomain_hf.errors import InputError
from fairdomain_hf.images.coding import MAX_CLASSES
from fairdomain_hf.images.decoding import optional_module, reading
from fairdomain_hf.images.geometry import size_text
from fairdomain_hf.images.masks import StoredMask
from fairdomain_hf.images.runs import shared_runs

_ENTRY = "probabilities.npy"
_ROUNDING = 1e-3


def sums_by_value(path: Path, mask: StoredMask) -> list[np.ndarray]:
    """For each way in which nnU-Net may have laid the file: at [c, v], channel c's sum over the mask's value v.

    Its axes are the mask's stored ones in reverse. nnU-Net's reorienting readers first turn those to RAS.
    """
    layouts = [mask.values.T]
    if mask.geometry.has_voxels and mask.geometry.affine is not None:
        turning = optional_module("nibabel.orientations", path)
        if (turn := turning.io_orientation(mask.geometry.affine)).tolist() != [[0, 1], [1, 1], [2, 1]]:
            layouts.append(turning.apply_orientation(mask.values, turn).T)
    with reading(path), ZipFile(path) as archive:
        if _ENTRY not in archive.namelist():
            raise InputError(f"{path} holds no probabilities. Save them with nnUNetv2_predict --save_probabilities.")
        with archive.open(_ENTRY) as file:
            shape, dtype = _header(file, path)
            flats = [layout.ravel() for layout in layouts if layout.shape == shape[1:]]
            if not flats or not 0 <= mask.values.min() <= mask.values.max() <= MAX_CLASSES or shape[0] > MAX_CLASSES:
                raise InputError(
                    f"{path} is {size_text(shape)}, which are not the channels of {mask.geometry.path}, "
                    f"{size_text(layouts[0].shape)}. Predict the case again, or remove the file."
                )
            runs = [(starts, flat[starts]) for flat in flats for starts in shared_runs(flat)[:1]]
            sums = [
                [np.bincount(values, np.add.reduceat(channel, starts, dtype=float)) for starts, values in runs]
                for channel in _channels(file, shape, dtype, path)
            ]
    return list(np.swapaxes(sums, 0, 1))


def _header(file: IO[bytes], path: Path) -> tuple[tuple[int, ...], np.dtype]:
    np.lib.format.read_magic(file)
    shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(file)
    if is_fortran or dtype.kind != "f":
        raise InputError(f"{path} does not hold floating-point numbers channel by channel, as nnU-Net saves them.")
    return shape, dtype


def _channels(file: IO[bytes], shape: tuple[int, ...], dtype: np.dtype, path: Path) -> Iterator[np.ndarray]:
    count = math.prod(shape[1:])
    for _ in range(shape[0]):
        channel = np.frombuffer(file.read(count * dtype.itemsize), dtype, count)
        if not -_ROUNDING <= channel.min() <= channel.max() <= 1 + _ROUNDING:
            raise InputError(f"{path} holds numbers that are no probabilities, as logits are. Save it again.")
        yield channel
