"""Where a DICOM image or series lies in the patient."""

from pathlib import Path
from typing import Any

import numpy as np

from fairdomain_hf.errors import InputError
from fairdomain_hf.images.dicom_header import frame_count
from fairdomain_hf.images.geometry import LPS_TO_RAS, lengths


def uids_of(dicom: Any) -> frozenset[str]:
    series = dicom.get("SeriesInstanceUID")
    return frozenset(filter(None, (series, dicom.get("SOPInstanceUID")))) if series else frozenset()


def spacing_of(dicom: Any) -> tuple[float, float] | None:
    for tag in ("PixelSpacing", "ImagerPixelSpacing", "NominalScannedPixelSpacing"):
        if (spacing := _numbers(dicom, tag, 2)) is not None and spacing.min() > 0:
            return float(spacing[0]), float(spacing[1])
    return None


def _numbers(dicom: Any, tag: str, count: int) -> np.ndarray | None:
    try:
        numbers = np.array(dicom.get(tag), dtype=float).ravel()
    except (TypeError, ValueError):  # Anonymisers leave such tags empty, or put words in them.
        return None
    return numbers if len(numbers) == count and np.isfinite(numbers).all() else None


def plane_affine(dicom: Any) -> np.ndarray | None:
    orientation = _numbers(dicom, "ImageOrientationPatient", 6)
    if orientation is None or not (normal := np.cross(orientation[:3], orientation[3:])).any():
        return None
    row, column = spacing_of(dicom) or (1.0, 1.0)
    thickness, position = _numbers(dicom, "SliceThickness", 1), _numbers(dicom, "ImagePositionPatient", 3)
    affine = np.eye(4)
    affine[:3, 0], affine[:3, 1] = orientation[:3] * column, orientation[3:] * row
    affine[:3, 2] = normal * (thickness[0] if thickness is not None and thickness[0] > 0 else 1)
    affine[:3, 3] = 0 if position is None else position
    return LPS_TO_RAS @ affine


def series_affine(slices: list[Any], folder: Path) -> np.ndarray:
    """Sorts `slices`, and refuses those that make no even grid."""
    cure = "Keep one whole series in the folder, or convert it to NIfTI." if folder.is_dir() else "Convert it to NIfTI."
    if (count := len({dicom.get("SeriesInstanceUID") for dicom in slices})) > 1:
        raise InputError(f"{folder} holds {count} DICOM series. {cure}")
    first, affines = slices[0], []
    for dicom in slices:
        if (affine := plane_affine(dicom)) is None or _numbers(dicom, "ImagePositionPatient", 3) is None:
            raise InputError(f"{dicom.filename} does not give its orientation and position. {cure}")
        affines.append(affine)
        if dicom.get("SamplesPerPixel", 1) != 1 or frame_count(dicom) > 1:
            raise InputError(f"{dicom.filename} is not one grey slice. {cure}")
        same_size = (dicom.Rows, dicom.Columns) == (first.Rows, first.Columns)
        if not same_size or not np.allclose(affine[:, :2], affines[0][:, :2], atol=1e-3):
            raise InputError(
                f"{dicom.filename} differs from {first.filename} in size, spacing or orientation, as a localizer "
                f"does. {cure}"
            )
    affine, positions = affines[0], np.array([each[:3, 3] for each in affines])
    order = np.argsort(positions @ affine[:3, 2])
    slices[:], positions = [slices[index] for index in order], positions[order]
    gaps = np.diff(positions @ affine[:3, 2]) / lengths(affine)[2]
    if gaps.min() < 1e-3:
        twins = slices[gaps.argmin()].filename, slices[gaps.argmin() + 1].filename
        raise InputError(f"{twins[0]} and {twins[1]} are at the same position, as echoes, phases or copies are. {cure}")
    affine[:3, 2], affine[:3, 3] = (positions[-1] - positions[0]) / len(gaps), positions[0]
    even = positions[0] + np.arange(len(slices))[:, None] * affine[:3, 2]
    if np.abs(positions - even).max() > 0.2 * gaps.min():
        raise InputError(
            f"{folder} has slices from {gaps.min():.3g} to {gaps.max():.3g} mm apart, so some may be missing. {cure}"
        )
    return affine
