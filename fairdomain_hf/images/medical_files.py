"""What kind of image a path holds, its geometry, and label maps that are written with that geometry."""

import os
from pathlib import Path

import numpy as np

from fairdomain_hf.errors import InputError
from fairdomain_hf.images import dicom
from fairdomain_hf.images.decoding import picture_shape, reading
from fairdomain_hf.images.dicom import is_dicom
from fairdomain_hf.images.geometry import Geometry
from fairdomain_hf.images.voxel_files import VOXEL_SUFFIXES, has_voxels, is_nifti, open_voxels, write_nifti

AnyPath = str | os.PathLike[str]


def read_geometry(path: AnyPath) -> Geometry:
    """The grid of a picture, a DICOM, NIfTI or NRRD file, or a folder of DICOM slices. No pixel is decoded."""
    path = Path(path)
    with reading(path):
        if path.is_dir():
            return dicom.open_series(path)[1]
        if has_voxels(path):
            return open_voxels(path).geometry
        if is_dicom(path):
            return dicom.geometry_of(dicom.open_image(path), path)
        return Geometry(path, (*picture_shape(path)[::-1], 1))


def read_spacing(path: AnyPath) -> tuple[float, ...] | None:
    """Millimetres between slices, if there are any, between rows and between columns, where a header gives them."""
    return read_geometry(path).spacing


def is_volume(path: AnyPath) -> bool:
    """Whether this is a folder of one DICOM series, or a NIfTI or NRRD file with several slices."""
    path = Path(path)
    with reading(path):
        return dicom.is_series(path) if path.is_dir() else has_voxels(path) and open_voxels(path).geometry.is_volume


def source_files(path: AnyPath) -> list[Path]:
    """The files that an image is made of."""
    path = Path(path)
    with reading(path):
        return dicom.slice_files(path) if path.is_dir() else [path]


def case_name(path: AnyPath) -> str:
    """A file's name without its suffix, of which .nii.gz is one. A folder's name is kept whole."""
    path = Path(path)
    if path.is_dir():
        return Path(os.path.abspath(path)).name
    suffix = next((each for each in VOXEL_SUFFIXES if path.name.lower().endswith(each)), path.suffix)
    return path.name[: len(path.name) - len(suffix)]


def label_map_suffix(image: AnyPath) -> str:
    return ".nrrd" if has_voxels(Path(image)) and not is_nifti(Path(image)) else ".nii.gz"


def write_label_map(indices: np.ndarray, path: AnyPath, like: AnyPath) -> None:
    """Save class indices, ordered as `like` is read, on that image's own grid, so that a viewer overlays them.

    `path` must end in `label_map_suffix(like)`.
    """
    path, like = Path(path), Path(like)
    if not has_voxels(path) or label_map_suffix(path) != label_map_suffix(like):
        raise InputError(f"The label map of {like} must be a {label_map_suffix(like)} file, and {path} is not.")
    with reading(like):
        source = open_voxels(like) if has_voxels(like) and not like.is_dir() else None
    geometry = read_geometry(like) if source is None else source.geometry
    if indices.shape != geometry.shape:
        raise InputError(f"The label map has the shape {indices.shape}, but {like} has {geometry.shape}.")
    stored = geometry.stored(indices.astype(np.uint8, copy=False))
    if source is None:
        write_nifti(stored, geometry.affine, path)
    else:
        source.write_like(stored, path)
