"""Single-frame DICOM and 2-D NIfTI, through pydicom and nibabel."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from fairdomain_hf.errors import InputError
from fairdomain_hf.images.decoding import check_shape, optional_module, volume_error

Spacing = tuple[float, float]
Range = tuple[float, float]

_DICOM_PREAMBLE = 128
_MILLIMETRES = {"meter": 1000.0, "mm": 1.0, "micron": 0.001}


def is_nifti(path: Path) -> bool:
    return path.name.lower().endswith((".nii", ".nii.gz"))


def is_dicom(path: Path) -> bool:
    """By content too, since archives export DICOM files with no suffix."""
    with path.open("rb") as file:
        return file.read(_DICOM_PREAMBLE + 4)[_DICOM_PREAMBLE:] == b"DICM" or path.suffix.lower() == ".dcm"


def dicom_stored(path: Path) -> np.ndarray:
    return _open_dicom(path).pixel_array


def dicom_displayed(path: Path) -> tuple[np.ndarray, Range | None, bool]:
    """The values to show, the range that runs from black to white if the file sets one, and whether to invert."""
    dicom = _open_dicom(path)
    pixels = optional_module("pydicom.pixels", path)
    values = dicom.pixel_array
    inverted = dicom.PhotometricInterpretation == "MONOCHROME1"
    if dicom.PhotometricInterpretation == "PALETTE COLOR":
        return pixels.apply_color_lut(values, dicom), None, False
    if values.dtype == np.uint8 or values.ndim == 3:
        return values, None, inverted
    values = pixels.apply_modality_lut(values, dicom)
    if dicom.get("WindowCenter") is not None and dicom.get("WindowWidth"):
        with np.errstate(over="ignore"):
            # The range of pydicom's output depends on the bit depth and the rescale, so ask it for both ends.
            black, white = pixels.apply_windowing(np.array([-np.inf, np.inf]), dicom)
            return pixels.apply_windowing(values, dicom), (black, white), inverted
    if dicom.get("VOILUTSequence"):
        bits = dicom.VOILUTSequence[0].LUTDescriptor[2]
        return pixels.apply_voi(np.rint(values).astype(np.int64), dicom), (0, 2**bits - 1), inverted
    return values, None, inverted


def dicom_spacing(path: Path) -> Spacing | None:
    dicom = _open_dicom(path)
    spacing = dicom.get("PixelSpacing") or dicom.get("ImagerPixelSpacing")
    return (float(spacing[0]), float(spacing[1])) if spacing and min(spacing) > 0 else None


def _open_dicom(path: Path) -> Any:
    dicom = optional_module("pydicom", path).dcmread(path, force=True, defer_size="64 KB")
    if "Rows" not in dicom:
        raise InputError(f"{path} holds no DICOM image. Export it again, or leave it out.")
    if int(dicom.get("NumberOfFrames") or 1) > 1:
        raise volume_error(path, f"{dicom.NumberOfFrames} frames")
    check_shape((dicom.Rows, dicom.Columns), path)
    return dicom


def nifti_values(path: Path) -> np.ndarray:
    """The slice as a DICOM viewer would show it, whatever the order and direction of the stored axes."""
    nifti, axes, steps = _open_nifti(path)
    values = np.asanyarray(nifti.dataobj).squeeze()
    if values.dtype.names:
        values = structured_to_unstructured(values)
    if axes[0] > axes[1]:
        values = values.swapaxes(0, 1)
    return np.array(values[:: steps[0], :: steps[1]])


def nifti_spacing(path: Path) -> Spacing | None:
    nifti, axes, _ = _open_nifti(path)
    row, column = (float(nifti.header.get_zooms()[axis]) for axis in axes)
    unit = nifti.header.get_xyzt_units()[0]
    if unit == "unknown" and row == column == 1:  # What writers store when they were told nothing.
        return None
    return row * _MILLIMETRES.get(unit, 1.0), column * _MILLIMETRES.get(unit, 1.0)


def _open_nifti(path: Path) -> tuple[Any, list[int], list[int]]:
    """The file, the stored axes that run down and across the picture, and each one's direction."""
    nibabel = optional_module("nibabel", path)
    nifti = nibabel.load(path)
    axes = [axis for axis, side in enumerate(nifti.shape) if side > 1]
    if len(axes) != 2 or axes[1] > 2:
        raise volume_error(path, f"shape {nifti.shape}")
    check_shape((nifti.shape[axes[1]], nifti.shape[axes[0]]), path)
    if not nifti.header["sform_code"] and not nifti.header["qform_code"]:
        return nifti, axes[::-1], [1, 1]
    # World axes point right, forward and up. Pictures run the other way, with the later world axis going down.
    orientation = nibabel.io_orientation(nifti.affine)
    axes.sort(key=lambda axis: -orientation[axis, 0])
    return nifti, axes, [-int(orientation[axis, 1]) for axis in axes]
