"""Read an .npz file key by key, checking each header first. Nothing is ever unpickled."""

import math
import zipfile
from collections.abc import Collection
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from fairdomain_hf.errors import InputError
from fairdomain_hf.images.decoding import as_picture, check_shape, reading

_LARGEST_SCALAR = 4096  # bytes


def read_scalars(path: Path, wanted: Collection[str] = ()) -> tuple[list[str], dict[str, str]]:
    """All of a file's keys, and the single values under the wanted ones, as text."""
    keys, scalars = [], {}
    with reading(path), zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            keys.append(key := member.removesuffix(".npy"))
            shape, dtype = _header(archive, member, path)
            if key not in wanted:
                continue
            if math.prod(shape) != 1 or dtype.itemsize > _LARGEST_SCALAR:
                raise InputError(f"{path}: {key} has shape {shape} and type {dtype}, but should be one short value.")
            value = _array(archive, member).item()
            scalars[key] = value.decode() if dtype.kind == "S" else str(int(value) if dtype.kind == "b" else value)
    return keys, scalars


def read_picture(path: Path, key: str) -> np.ndarray:
    with reading(path), zipfile.ZipFile(path) as archive:
        shape, dtype = _header(archive, f"{key}.npy", path)
        check_shape(shape, f"{path}: {key}")
        if dtype.kind not in "buif":
            raise InputError(f"{path}: {key} holds {dtype} values, but a picture holds real numbers.")
        return as_picture(_array(archive, f"{key}.npy"), path)


def _header(archive: zipfile.ZipFile, member: str, path: Path) -> tuple[tuple[int, ...], np.dtype]:
    with archive.open(member) as file:
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise InputError(
            f"{path}: {member.removesuffix('.npy')} holds pickled objects, which can run code when loaded and are "
            "never read. Save the file again with plain numbers and strings."
        )
    return shape, dtype


def _array(archive: zipfile.ZipFile, member: str) -> np.ndarray:
    with archive.open(member) as file:
        return npy.read_array(file, allow_pickle=False)
