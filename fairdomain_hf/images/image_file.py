"""What the reader of a file format provides."""

import datetime
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from fairdomain_hf.images.decoding import optional_module
from fairdomain_hf.images.geometry import Geometry
from fairdomain_hf.images.input_rule import InputRule, Window

_SCANNER_COORDINATES = 1


@dataclass(frozen=True)
class Record:
    """What a file's header states about its case. The birth date serves to find the age, and is never written."""

    is_scan: bool = True  # and no report, outline or other document that an archive files with the scans
    patient_id: str = ""
    study: str = ""
    sex: str = ""
    age: float | None = None  # in years
    birth_date: datetime.date | None = field(default=None, repr=False)
    date: datetime.date | None = None
    manufacturer: str = ""
    scanner_model: str = ""
    software_version: str = ""
    view: str = ""


class ImageFile(ABC):
    """An image, a volume or a mask in one format. Making one decodes no pixels.

    A format needs `suffixes`, a `geometry` and `values`, and an entry in `formats.FORMATS`.
    """

    suffixes: tuple[str, ...] = ()  # in lower case
    has_voxels = False  # its stored axes may come in any order
    label_map_suffix = ".nii.gz"

    geometry: Geometry
    # Of a mask. They need not be known until `label_values` has been called.
    is_lossy = False
    palette: list[int] | None = None
    rounding = 0.0  # how far from a whole number the file may have moved a label

    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return path.name.lower().endswith(cls.suffixes)

    @classmethod
    def source_files(cls, path: Path) -> list[Path]:
        """The files that the image is made of."""
        return [path]

    @classmethod
    def record(cls, path: Path) -> Record | None:
        """None in a format that says nothing of the patient."""
        return None

    @property
    def is_volume(self) -> bool:
        return self.geometry.is_volume

    @abstractmethod
    def values(self) -> np.ndarray:
        """The image on its stored grid, `geometry.sides`, in its own units. Any colour channels come last."""

    def label_values(self) -> np.ndarray:
        """The same for a mask, whose values are what the file stores and not what it shows for them."""
        return self.values()

    def displayed(self, rule: InputRule) -> np.ndarray:
        """The 8-bit picture or slices, in the order of `geometry.shape`."""
        values = self.values()
        values = self.geometry.shown(values)
        if self.geometry.is_volume:
            return rule.volume(values, self.path)
        is_scanner_slice = self.has_voxels and values.ndim == 2 and values.dtype == np.uint8
        if is_scanner_slice and rule.window and rule.format_version >= 3:  # windowed as its volume would be
            values = values.astype(np.int16)
        return rule.picture(values, self.path)

    def ct_windows(self) -> list[Window | None]:
        """For each of its DICOM images, the window that it states if it is in Hounsfield units."""
        return []

    def write_label_map(self, stored: np.ndarray, path: Path) -> None:
        """Save labels that lie on this image's stored grid, with its geometry and nothing else of its header."""
        affine = self.geometry.affine
        image = optional_module("nibabel", path).Nifti1Image(stored, affine)
        if affine is not None:
            image.set_sform(affine, _SCANNER_COORDINATES)
            image.set_qform(affine, _SCANNER_COORDINATES)
            image.header.set_xyzt_units("mm")
        image.to_filename(path)
