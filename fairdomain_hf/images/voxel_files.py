"""NIfTI, NRRD and MetaImage files, with one slice or many, through nibabel, pynrrd and SimpleITK."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from fairdomain_hf.errors import InputError
from fairdomain_hf.images.decoding import check_shape, optional_module
from fairdomain_hf.images.geometry import (
    LPS_TO_RAS,
    Geometry,
    check_voxels,
    is_placeholder,
    lengths,
    radiological_view,
)
from fairdomain_hf.images.image_file import ImageFile

_MILLIMETRES = {"meter": 1000.0, "m": 1000.0, "cm": 10.0, "micron": 0.001, "microns": 0.001, "um": 0.001}
_NRRD_SPACES = {
    "right-anterior-superior": np.eye(4),
    "ras": np.eye(4),
    "left-anterior-superior": np.diag([-1.0, 1.0, 1.0, 1.0]),
    "las": np.diag([-1.0, 1.0, 1.0, 1.0]),
}
_NRRD_PLACE = ("space", "space dimension", "space directions", "space origin", "space units", "spacings", "units")
_SLICER_OFFSET = "Segmentation_ReferenceImageExtentOffset"
_METAIMAGE_HEADER = 1 << 16  # bytes
_NRRD_SPATIAL = ("domain", "space", "???", "none")


class NiftiFile(ImageFile):
    suffixes = (".nii.gz", ".nii")
    has_voxels = True

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._image = image = optional_module("nibabel", path).load(path, mmap=False)
        header = image.header
        unit = header.get_xyzt_units()[0] if header["xyzt_units"] % 8 < 4 else "unknown"
        affine = image.affine if header["sform_code"] or header["qform_code"] else None
        steps = [*map(float, header.get_zooms()), 1.0][:3]
        qform = None
        with suppress(ValueError):  # A quaternion that is no rotation places nothing.
            qform = header.get_qform() if header["sform_code"] and header["qform_code"] else None
        self.geometry = _geometry(path, _sides(path, image.shape), steps, affine, unit, qform)
        # Labels that were stored as scaled integers come back up to half a step off.
        self.rounding = abs(float(image.dataobj.slope)) / 2 if image.get_data_dtype().kind in "iu" else 0.0

    def values(self) -> np.ndarray:
        proxy = self._image.dataobj
        scaled = self.geometry.is_volume and (proxy.slope, proxy.inter) != (1, 0)
        values = np.asanyarray(proxy, dtype=np.float32 if scaled else None).reshape(self.geometry.sides)
        return _checked(structured_to_unstructured(values) if values.dtype.names else values, self.geometry)

    def write_label_map(self, stored: np.ndarray, path: Path) -> None:
        """Only the geometry is copied. A header's text and extensions may name the patient."""
        source, image = self._image.header, type(self._image)(stored.reshape(self._image.shape), None)
        for field in source:
            if field.startswith(("pixdim", "xyzt_units", "qform_code", "sform_code", "quatern_", "qoffset_", "srow_")):
                image.header[field] = source[field]
        image.to_filename(path)


class NrrdFile(ImageFile):
    suffixes = (".seg.nrrd", ".nrrd")  # 3D Slicer's masks are .seg.nrrd
    has_voxels = True
    label_map_suffix = ".nrrd"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._nrrd = optional_module("nrrd", path, package="pynrrd")
        self._header = header = self._nrrd.read_header(str(path))
        if "data file" in header or "datafile" in header:
            raise InputError(f"{path} keeps its voxels in another file. Save it as one .nrrd file.")
        sides = [int(side) for side in header["sizes"]]
        directions = np.array(header.get("space directions", np.eye(len(sides))), dtype=float)
        kinds = header.get("kinds", ["domain"] * len(sides))
        axes = [a for a, kind in enumerate(kinds) if kind.lower() in _NRRD_SPATIAL and np.isfinite(directions[a]).all()]
        if layers := [side for axis, side in enumerate(sides) if axis not in axes and side > 1]:
            raise InputError(f"{path} has {layers[0]} layers or channels. Save it with one value in each voxel.")
        steps = np.abs(np.nan_to_num(np.array(header.get("spacings", np.ones(len(sides))))[axes], nan=1))
        unit = (header.get("space units") or header.get("units") or ["unknown"])[-1].strip('"') or "unknown"
        affine = None
        if "space directions" in header and len(axes) <= 3:
            affine, size = np.eye(4), min(directions.shape[1], 3)
            affine[:3, :3] = 0
            affine[:size, : len(axes)] = directions[axes, :size].T
            affine[:size, 3] = np.nan_to_num(header.get("space origin", np.zeros(3))[:size])
            affine = _NRRD_SPACES.get(header.get("space", "").lower(), LPS_TO_RAS) @ affine
        is_cropped = _SLICER_OFFSET in header
        grid = _sides(path, [sides[axis] for axis in axes], is_cropped)
        self.geometry = replace(_geometry(path, grid, [*steps.tolist(), 1.0][:3], affine, unit), is_cropped=is_cropped)

    def values(self) -> np.ndarray:
        return _checked(self._nrrd.read(str(self.path))[0].reshape(self.geometry.sides), self.geometry)

    def write_label_map(self, stored: np.ndarray, path: Path) -> None:
        header = {field: self._header[field] for field in (*_NRRD_PLACE, "kinds") if field in self._header}
        self._nrrd.write(str(path), stored.reshape(self._header["sizes"]), header, compression_level=1)


class MetaImageFile(ImageFile):
    suffixes = (".mha",)
    has_voxels = True

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with path.open("rb") as file:
            source = re.search(rb"^\s*ElementDataFile\s*[=:]\s*(.*)", file.read(_METAIMAGE_HEADER), re.MULTILINE)
        if source is None or source[1].strip() not in (b"LOCAL", b"Local", b"local"):
            raise InputError(f"{path} is no MetaImage that holds its own voxels. Save it as one .mha file.")
        self._itk = optional_module("SimpleITK", path)
        self._reader = reader = self._itk.ImageFileReader()
        reader.SetImageIO("MetaImageIO")
        reader.SetFileName(str(path))
        reader.ReadImageInformation()
        sides, size = _sides(path, reader.GetSize()), min(reader.GetDimension(), 3)
        if reader.GetNumberOfComponents() > 1:
            raise InputError(f"{path} has several channels. Save it with one value in each voxel.")
        directions = np.reshape(reader.GetDirection(), (reader.GetDimension(), -1)) * reader.GetSpacing()
        affine = np.eye(4)
        affine[:size, :size], affine[:size, 3] = directions[:size, :size], reader.GetOrigin()[:size]
        self.geometry = _geometry(path, sides, lengths(affine).tolist(), LPS_TO_RAS @ affine, "unknown")

    def values(self) -> np.ndarray:
        values = self._itk.GetArrayFromImage(self._reader.Execute())
        return _checked(values.T.reshape(self.geometry.sides), self.geometry)


def _sides(path: Path, shape: Any, is_cropped: bool = False) -> tuple[int, ...]:
    sides = (*map(int, shape), 1, 1)[:3]
    if any(side != 1 for side in shape[3:]):
        raise InputError(f"{path} is a volume with several channels or times (shape {tuple(shape)}). Save each apart.")
    if min(sides) > 1 or is_cropped:
        check_voxels(sides, path)
    else:
        check_shape(sides[::-1], path)
    return sides


def _geometry(
    path: Path,
    sides: tuple[int, ...],
    steps: list[float],
    affine: np.ndarray | None,
    unit: str,
    qform: np.ndarray | None = None,
) -> Geometry:
    """By `affine`, with a rival if the header's `steps` or its `qform` say something else."""
    affine, qform = (None if each is None else _completed(each) for each in (affine, qform))
    geometry = _grid(path, sides, steps, affine, unit)
    if qform is not None and not is_placeholder(qform):
        rival = replace(_grid(path, sides, steps, qform, unit), view=geometry.view)
        if affine is None or is_placeholder(affine):
            return rival
        return geometry if np.allclose(qform, affine, atol=1e-4) else replace(geometry, rival=rival)
    given = np.where(np.array(sides) > 1, steps, 1)
    if affine is None or not geometry.is_placed or set(given) == {1} or not np.all((given > 0) & (given < np.inf)):
        return geometry
    stretch = np.where(np.array(sides) > 1, given / lengths(affine), 1)
    rival = replace(_grid(path, sides, steps, affine * [*stretch, 1], unit), view=geometry.view)
    return geometry if np.allclose(stretch, 1, atol=1e-4) else replace(geometry, rival=rival)


def _grid(path: Path, sides: tuple[int, ...], steps: list[float], affine: np.ndarray | None, unit: str) -> Geometry:
    placed, scale = affine is not None and not is_placeholder(affine), _MILLIMETRES.get(unit, 1.0)
    if affine is not None and placed:
        if not np.allclose(steps, lengths(affine), rtol=1e-4):
            steps = lengths(affine).tolist()
        affine = np.diag([scale, scale, scale, 1]) @ affine
    used = [step for step, side in zip(steps, sides, strict=True) if side > 1]
    told_nothing = unit == "unknown" and set(used) == {1} and not (placed and min(sides) > 1)
    known = None if told_nothing or not all(0 < step < np.inf for step in used) else tuple(s * scale for s in steps)
    return Geometry(path, sides, known, affine, radiological_view(sides, known, affine, path), has_voxels=True)


def _completed(affine: np.ndarray) -> np.ndarray | None:
    """The affine with a third axis where a single slice's has none, or None if it places nothing."""
    affine = np.array(affine, dtype=float)
    if not np.isfinite(affine).all():
        return None
    if not affine[:3, 2].any() and (normal := np.cross(affine[:3, 0], affine[:3, 1])).any():
        affine[:3, 2] = normal / np.linalg.norm(normal)
    return affine if np.linalg.det(affine) else None


def _checked(values: np.ndarray, geometry: Geometry) -> np.ndarray:
    if values.dtype.kind not in "buif" or (geometry.is_volume and values.ndim > 3):
        raise InputError(
            f"{geometry.path} holds complex numbers or colours. Save it with one real value in each voxel."
        )
    return values
