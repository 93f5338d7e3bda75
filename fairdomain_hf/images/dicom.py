"""One DICOM image, or a folder of them or a file of frames as a volume, through pydicom."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from fairdomain_hf.errors import InputError
from fairdomain_hf.images.decoding import check_shape, optional_module, reading
from fairdomain_hf.images.dicom_geometry import plane_affine, series_affine, spacing_of, uids_of
from fairdomain_hf.images.dicom_greys import (
    FRAME_GREY_LEVELS,
    ct_window,
    displayed_values,
    is_grey,
    is_hounsfield,
    is_inverted,
    mask_values,
    patient_values,
    rule_for,
    scanner_values,
)
from fairdomain_hf.images.dicom_header import (
    frame_count,
    frame_headers,
    header_of,
    is_localizer,
    stored_values,
)
from fairdomain_hf.images.dicom_record import record_of
from fairdomain_hf.images.geometry import Geometry, check_voxels, lengths, radiological_view
from fairdomain_hf.images.image_file import ImageFile, Record
from fairdomain_hf.images.input_rule import BY_VOLUME, InputRule, Window

_PREAMBLE = 128
# With no preamble, a file starts at one of the first elements of group 2 or group 8.
_FIRST_TAGS = (b"\x02\x00", b"\x08\x00")
_LOSSY = ("1.2.840.10008.1.2.4.50", "1.2.840.10008.1.2.4.51", "1.2.840.10008.1.2.4.81")
_STORAGE_CLASS = re.compile(rb"1\.2\.840\.10008\.5\.1\.4\.1\.1\.([\d.]+)")
_ENHANCED = ("2.1", "2.2", "4.1", "4.4")  # CT and MR, as scanners write them and as converted from single slices
_OF_EVERY_FRAME = (
    *("SeriesInstanceUID", "SOPInstanceUID", "Modality", "Rows", "Columns", "SamplesPerPixel", "BitsAllocated"),
    *("BitsStored", "PixelRepresentation", "PhotometricInterpretation", "PresentationLUTShape", "PixelPaddingValue"),
    *("PixelPaddingRangeLimit", "RescaleSlope", "RescaleIntercept", "RescaleType", "WindowCenter", "WindowWidth"),
)


class DicomFile(ImageFile):
    suffixes = (".dcm",)
    is_volume = False

    @classmethod
    def recognises(cls, path: Path) -> bool:
        """By content too, since archives export DICOM files with no suffix, and old ones with no preamble."""
        start = _start(path)
        bare = start[:2] in _FIRST_TAGS and start[3:4] == b"\0" and b"1.2.840.10008." in start
        marked = start[_PREAMBLE : _PREAMBLE + 4] == b"DICM"
        return (marked or bare or super().recognises(path)) and path.name.upper() != "DICOMDIR"

    @classmethod
    def record(cls, path: Path) -> Record:
        return record_of(header_of(path))

    @staticmethod
    def read_header(path: Path) -> Any:
        return header_of(path)

    @cached_property
    def header(self) -> Any:
        return _open_image(self.path)

    @cached_property
    def geometry(self) -> Geometry:  # type: ignore[override]
        spacing = spacing_of(self.header)
        steps = None if spacing is None else (spacing[1], spacing[0], 1.0)
        sides = (self.header.Columns, self.header.Rows, 1)
        return Geometry(self.path, sides, steps, plane_affine(self.header), uids=uids_of(self.header))

    def values(self) -> np.ndarray:
        return self.geometry.stored(scanner_values(self.header))

    def label_values(self) -> np.ndarray:
        self.is_lossy = self.header.file_meta.TransferSyntaxUID in _LOSSY
        return self.geometry.stored(mask_values(self.header))

    def displayed(self, rule: InputRule) -> np.ndarray:
        dicom = self.header
        if rule.kind == BY_VOLUME and "ImagePositionPatient" in dicom and not is_hounsfield(dicom):
            raise InputError(
                f"{self.path} is one slice, but the grey scaling {rule} scales a volume as a whole. "
                "Name the folder of its series."
            )
        stored, rule = stored_values(dicom), rule_for([dicom], rule)
        picture = displayed_values(stored, dicom, rule)
        if stored.ndim == 2 and is_grey(dicom) and picture.min() == picture.max():
            rule.refuse_blank(picture, patient_values(stored, dicom), self.path)
        return picture

    def ct_windows(self) -> list[Window | None]:
        return [ct_window(self.header)]


class DicomSeries(ImageFile):
    """A folder's slices, in the order of their positions, which names and instance numbers often are not."""

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return path.is_dir()

    @classmethod
    def source_files(cls, path: Path) -> list[Path]:
        files = (file for file in sorted(path.iterdir()) if file.is_file() and not file.name.startswith("."))
        return list(filter(DicomFile.recognises, files))

    @classmethod
    def record(cls, path: Path) -> Record | None:
        return next((record for record in map(record_of, cls(path)._headers()) if record.is_scan), None)

    @property
    def is_volume(self) -> bool:
        """Whether the folder's DICOM images are all placed slices of one series."""
        series = []
        for dicom in self._headers():
            with reading(dicom.filename):
                series.append(dicom.get("SeriesInstanceUID"))
                if series[-1] != series[0] or plane_affine(dicom) is None or "ImagePositionPatient" not in dicom:
                    return False
                if frame_count(dicom) > 1:  # a volume by itself
                    return False
        return len(series) > 1

    @cached_property
    def slices(self) -> list[Any]:
        """Their headers. `geometry` sorts them."""
        if len(slices := list(self._headers())) < 2:
            raise InputError(
                f"{self.path} is a folder, but not one of DICOM slices other than localizers. "
                "Name the one that holds the slices."
            )
        return slices

    @cached_property
    def geometry(self) -> Geometry:  # type: ignore[override]
        slices, folder = self.slices, self.path
        affine, sides = series_affine(slices, folder), (slices[0].Columns, slices[0].Rows, len(slices))
        check_voxels(sides, folder)
        spacing = spacing_of(slices[0])
        steps = None if spacing is None else (spacing[1], spacing[0], round(float(lengths(affine)[2]), 5))
        view = radiological_view(sides, steps, affine, folder)
        return Geometry(folder, sides, steps, affine, view, uids=uids_of(slices[0]))

    def values(self) -> np.ndarray:
        """Padding keeps its value, as it does when a series is converted to another format."""
        return self._stacked(scanner_values)

    def _patient_values(self) -> np.ndarray:
        """With NaN for padding."""
        return self._stacked(lambda dicom: patient_values(stored_values(dicom), dicom))

    def label_values(self) -> np.ndarray:
        return self._stacked(mask_values)

    def displayed(self, rule: InputRule) -> np.ndarray:
        geometry = self.geometry
        rule = rule_for(self.slices, rule)
        if rule.kind == BY_VOLUME or rule.format_version < 3:
            values = geometry.shown(self._patient_values())
            scaled = rule.volume(values, self.path)
            return np.where(np.isnan(values), np.uint8(0), 255 - scaled) if is_inverted(self.slices[0]) else scaled
        # Each slice gets the greys that it has when it is named by itself.
        slices = self._stacked(lambda dicom: displayed_values(stored_values(dicom), dicom, rule), np.uint8)
        if slices.min() == slices.max():
            rule.refuse_blank(slices, type(self)(self.path)._patient_values(), self.path)
        return np.ascontiguousarray(geometry.shown(slices))

    def ct_windows(self) -> list[Window | None]:
        return list(map(ct_window, self.slices))

    def _headers(self) -> Iterator[Any]:
        """Without the localizers, which some scanners file with the slices that were planned on them."""
        for path in self.source_files(self.path):
            with reading(path):
                dicom = header_of(path)
            if "Rows" in dicom and not is_localizer(dicom) and dicom.get("Modality") not in ("SEG", "RTDOSE"):
                yield dicom

    def _stacked(self, read: Callable[[Any], np.ndarray], dtype: type = np.float32) -> np.ndarray:
        values: np.ndarray = np.empty(self.geometry.sides[::-1], dtype=dtype)
        for plane, dicom in zip(values, self.slices, strict=True):
            with reading(dicom.filename):
                plane[:] = read(dicom)
                del dicom.PixelData
        return values.T


class EnhancedDicom(DicomSeries):
    """The frames of one enhanced CT or MR file, which are read as the slices of a folder are."""

    is_volume = True

    @classmethod
    def recognises(cls, path: Path) -> bool:
        if storage_class(path) in _ENHANCED:
            with suppress(InputError), reading(path):  # A damaged file is reported when it is read.
                return frame_count(header_of(path)) > 1
        return False

    @classmethod
    def source_files(cls, path: Path) -> list[Path]:
        return [path]

    @classmethod
    def record(cls, path: Path) -> Record:
        return DicomFile.record(path)

    @cached_property
    def header(self) -> Any:
        return header_of(self.path)

    @cached_property
    def frame_order(self) -> list[int]:
        """Which of the file's frames each slice is."""
        series_affine(self.slices, self.path)
        return [frame.index for frame in self.slices]

    def _headers(self) -> Iterator[Any]:
        pydicom, frames = optional_module("pydicom", self.path), frame_headers(self.header, FRAME_GREY_LEVELS)
        for index, frame in enumerate(frames):
            for keyword in _OF_EVERY_FRAME:
                if keyword in self.header and keyword not in frame:
                    frame[keyword] = self.header[keyword]
            frame.file_meta = pydicom.dataset.FileMetaDataset()
            frame.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
            frame.filename, frame.index = f"Frame {index + 1} of {self.path}", index
            yield frame

    def _stacked(self, read: Callable[[Any], np.ndarray], dtype: type = np.float32) -> np.ndarray:
        frames = stored_values(self.header)

        def with_pixels(frame: Any) -> Any:
            frame.PixelData = frames[frame.index].astype(frames.dtype.newbyteorder("<")).tobytes()
            return frame

        return super()._stacked(lambda frame: read(with_pixels(frame)), dtype)


def storage_class(path: Path) -> str:
    """What kind of DICOM object a file is, as the end of its class's UID. No header is parsed."""
    found = _STORAGE_CLASS.search(_start(path)) if not path.is_dir() and DicomFile.recognises(path) else None
    return found[1].decode() if found else ""


def _start(path: Path) -> bytes:
    if path.suffix.lower() == ".pkl":  # nnU-Net leaves pickles among its masks, and they are never opened.
        return b""
    with path.open("rb") as file:
        return file.read(1024)


def _open_image(path: Path) -> Any:
    dicom = header_of(path)
    if "Rows" not in dicom:
        raise InputError(f"{path} holds no DICOM image. Export it again, or leave it out.")
    if frame_count(dicom) > 1:
        raise InputError(
            f"{path} is a volume or a series in one DICOM file ({dicom.NumberOfFrames} frames), but not of CT or MR. "
            "Convert it to NIfTI, or save each frame as a file of its own."
        )
    check_shape((dicom.Rows, dicom.Columns), path)
    return dicom
