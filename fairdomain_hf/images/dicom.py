"""One DICOM image, or a folder of them or a file of frames as a volume, through pydicom."""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from fairdomain_hf.errors import InputError
from fairdomain_hf.images import grey
from fairdomain_hf.images.decoding import check_shape, optional_module, reading
from fairdomain_hf.images.dicom_record import record_of
from fairdomain_hf.images.geometry import LPS_TO_RAS, Geometry, check_voxels, lengths, radiological_view
from fairdomain_hf.images.image_file import ImageFile, Record
from fairdomain_hf.images.input_rule import BY_VOLUME, DEFAULT_SCALING, WINDOW_CURE, InputRule, Window, one_window
from fairdomain_hf.images.runs import values_in

_PREAMBLE = 128
# With no preamble, a file starts at one of the first elements of group 2 or group 8.
_FIRST_TAGS = (b"\x02\x00", b"\x08\x00")
_FRAME_GEOMETRY = ("PixelMeasuresSequence", "PlaneOrientationSequence", "PlanePositionSequence")
_FRAME_GREY_LEVELS = ("PixelValueTransformationSequence", "FrameVOILUTSequence")
_LOSSY = ("1.2.840.10008.1.2.4.50", "1.2.840.10008.1.2.4.51", "1.2.840.10008.1.2.4.81")
_STORAGE_CLASS = re.compile(rb"1\.2\.840\.10008\.5\.1\.4\.1\.1\.([\d.]+)")
_ENHANCED = ("2.1", "2.2", "4.1", "4.4")  # CT and MR, as scanners write them and as converted from single slices
_OF_EVERY_FRAME = (
    *("SeriesInstanceUID", "SOPInstanceUID", "Modality", "Rows", "Columns", "SamplesPerPixel", "BitsAllocated"),
    *("BitsStored", "PixelRepresentation", "PhotometricInterpretation", "PresentationLUTShape", "PixelPaddingValue"),
    *("PixelPaddingRangeLimit", "RescaleSlope", "RescaleIntercept", "RescaleType", "WindowCenter", "WindowWidth"),
)
_registering = threading.Lock()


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
        return record_of(_header(path))

    @staticmethod
    def read_header(path: Path) -> Any:
        return _header(path)

    @cached_property
    def header(self) -> Any:
        return _open_image(self.path)

    @cached_property
    def geometry(self) -> Geometry:  # type: ignore[override]
        spacing = _spacing(self.header)
        steps = None if spacing is None else (spacing[1], spacing[0], 1.0)
        sides = (self.header.Columns, self.header.Rows, 1)
        return Geometry(self.path, sides, steps, plane_affine(self.header), uids=_uids(self.header))

    def values(self) -> np.ndarray:
        _complete_grey_levels(self.header)
        return self.geometry.stored(_modality_values(_stored(self.header), self.header))

    def label_values(self) -> np.ndarray:
        self.is_lossy = self.header.file_meta.TransferSyntaxUID in _LOSSY
        return self.geometry.stored(_label_values(self.header))

    def displayed(self, rule: InputRule) -> np.ndarray:
        dicom = self.header
        if rule.kind == BY_VOLUME and "ImagePositionPatient" in dicom and not _is_hounsfield(dicom):
            raise InputError(
                f"{self.path} is one slice, but the grey scaling {rule} scales a volume as a whole. "
                "Name the folder of its series."
            )
        stored, rule = _stored(dicom), _rule_for([dicom], rule)
        picture = _displayed(stored, dicom, rule)
        if stored.ndim == 2 and _is_grey(dicom) and picture.min() == picture.max():
            rule.refuse_blank(picture, _patient_values(stored, dicom), self.path)
        return picture

    def ct_windows(self) -> list[Window | None]:
        return [_ct_window(self.header)]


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
                if _frame_count(dicom) > 1:  # a volume by itself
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
        affine, sides = _series_affine(slices, folder), (slices[0].Columns, slices[0].Rows, len(slices))
        check_voxels(sides, folder)
        spacing = _spacing(slices[0])
        steps = None if spacing is None else (spacing[1], spacing[0], round(float(lengths(affine)[2]), 5))
        view = radiological_view(sides, steps, affine, folder)
        return Geometry(folder, sides, steps, affine, view, uids=_uids(slices[0]))

    def values(self) -> np.ndarray:
        """With NaN for padding."""
        return self._stacked(lambda dicom: _patient_values(_stored(dicom), dicom))

    def label_values(self) -> np.ndarray:
        return self._stacked(_label_values)

    def displayed(self, rule: InputRule) -> np.ndarray:
        geometry = self.geometry
        rule = _rule_for(self.slices, rule)
        if rule.kind == BY_VOLUME or rule.format_version < 3:
            values = geometry.shown(self.values())
            scaled = rule.volume(values, self.path)
            return np.where(np.isnan(values), np.uint8(0), 255 - scaled) if _is_inverted(self.slices[0]) else scaled
        # Each slice gets the greys that it has when it is named by itself.
        slices = self._stacked(lambda dicom: _displayed(_stored(dicom), dicom, rule), np.uint8)
        if slices.min() == slices.max():
            rule.refuse_blank(slices, type(self)(self.path).values(), self.path)
        return np.ascontiguousarray(geometry.shown(slices))

    def ct_windows(self) -> list[Window | None]:
        return list(map(_ct_window, self.slices))

    def _headers(self) -> Iterator[Any]:
        """Without the localizers, which some scanners file with the slices that were planned on them."""
        for path in self.source_files(self.path):
            with reading(path):
                dicom = _header(path)
            if "Rows" in dicom and not _is_localizer(dicom) and dicom.get("Modality") not in ("SEG", "RTDOSE"):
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
                return _frame_count(_header(path)) > 1
        return False

    @classmethod
    def source_files(cls, path: Path) -> list[Path]:
        return [path]

    @classmethod
    def record(cls, path: Path) -> Record:
        return DicomFile.record(path)

    @cached_property
    def header(self) -> Any:
        return _header(self.path)

    @cached_property
    def frame_order(self) -> list[int]:
        """Which of the file's frames each slice is."""
        _series_affine(self.slices, self.path)
        return [frame.index for frame in self.slices]

    def _headers(self) -> Iterator[Any]:
        pydicom, frames = optional_module("pydicom", self.path), frame_headers(self.header, _FRAME_GREY_LEVELS)
        for index, frame in enumerate(frames):
            for keyword in _OF_EVERY_FRAME:
                if keyword in self.header and keyword not in frame:
                    frame[keyword] = self.header[keyword]
            frame.file_meta = pydicom.dataset.FileMetaDataset()
            frame.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
            frame.filename, frame.index = f"Frame {index + 1} of {self.path}", index
            yield frame

    def _stacked(self, read: Callable[[Any], np.ndarray], dtype: type = np.float32) -> np.ndarray:
        frames = _stored(self.header)

        def with_pixels(frame: Any) -> Any:
            frame.PixelData = frames[frame.index].astype(frames.dtype.newbyteorder("<")).tobytes()
            return frame

        return super()._stacked(lambda frame: read(with_pixels(frame)), dtype)


def storage_class(path: Path) -> str:
    """What kind of DICOM object a file is, as the end of its class's UID. No header is parsed."""
    found = _STORAGE_CLASS.search(_start(path)) if not path.is_dir() and DicomFile.recognises(path) else None
    return found[1].decode() if found else ""


def frame_headers(dicom: Any, macros: tuple[str, ...]) -> list[Any]:
    """For each frame of an enhanced file, what the functional groups say of its geometry and in these macros."""
    pydicom, frames = optional_module("pydicom", dicom.filename), []
    if len(own_groups := dicom.get("PerFrameFunctionalGroupsSequence") or []) != _frame_count(dicom):
        raise InputError(f"{dicom.filename} does not say where each of its frames lies. Convert it to NIfTI.")
    for own in own_groups:
        frames.append(pydicom.Dataset())
        for groups in (*(dicom.get("SharedFunctionalGroupsSequence") or []), own):
            for macro in filter(groups.get, (*_FRAME_GEOMETRY, *macros)):
                frames[-1].update(groups[macro][0])
    return frames


def register_codecs(dicom: Any) -> None:
    pixels, syntax = optional_module("pydicom.pixels", dicom.filename), dicom.file_meta.TransferSyntaxUID
    if syntax.is_compressed and (not pixels.get_decoder(syntax).is_available or dicom.BitsStored > 8):
        with _registering:
            optional_module("imagecodecs", dicom.filename)
            optional_module("fairdomain_hf.images.dicom_codecs", dicom.filename).register()


def _start(path: Path) -> bytes:
    if path.suffix.lower() == ".pkl":  # nnU-Net leaves pickles among its masks, and they are never opened.
        return b""
    with path.open("rb") as file:
        return file.read(1024)


def _uids(dicom: Any) -> frozenset[str]:
    series = dicom.get("SeriesInstanceUID")
    return frozenset(filter(None, (series, dicom.get("SOPInstanceUID")))) if series else frozenset()


def _frame_count(dicom: Any) -> int:
    return int(dicom.get("NumberOfFrames") or 1)


def _open_image(path: Path) -> Any:
    dicom = _header(path)
    if "Rows" not in dicom:
        raise InputError(f"{path} holds no DICOM image. Export it again, or leave it out.")
    if _frame_count(dicom) > 1:
        raise InputError(
            f"{path} is a volume or a series in one DICOM file ({dicom.NumberOfFrames} frames), but not of CT or MR. "
            "Convert it to NIfTI, or save each frame as a file of its own."
        )
    check_shape((dicom.Rows, dicom.Columns), path)
    return dicom


def _header(path: Path) -> Any:
    pydicom = optional_module("pydicom", path)
    dicom = pydicom.dcmread(path, force=True, defer_size="64 KB")
    if "TransferSyntaxUID" not in dicom.file_meta:
        implicit, little = dicom.original_encoding
        explicit = pydicom.uid.ExplicitVRLittleEndian if little else pydicom.uid.ExplicitVRBigEndian
        dicom.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian if implicit else explicit
    _lift(dicom, _FRAME_GEOMETRY)
    return dicom


def _lift(dicom: Any, macros: tuple[str, ...]) -> None:
    """Enhanced files keep in functional groups what others have at the top."""
    for groups in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        for macro in macros:
            if dicom.get(groups) and dicom[groups][0].get(macro):
                dicom.update(dicom[groups][0][macro][0])


def _complete_grey_levels(dicom: Any) -> None:
    """Writers leave out half of a rescale or the window's function, and give PET windows narrower than 1."""
    _lift(dicom, _FRAME_GREY_LEVELS)
    if dicom.get("RescaleSlope") is not None or dicom.get("RescaleIntercept") is not None:
        dicom.RescaleSlope, dicom.RescaleIntercept = dicom.get("RescaleSlope") or 1, dicom.get("RescaleIntercept") or 0
    if dicom.get("WindowWidth") and (dicom.get("VOILUTFunction") or "LINEAR") == "LINEAR":
        dicom.VOILUTFunction = "LINEAR" if float(np.ravel(dicom.WindowWidth)[0]) >= 1 else "LINEAR_EXACT"


def _stored(dicom: Any) -> np.ndarray:
    register_codecs(dicom)
    return optional_module("pydicom.pixels", dicom.filename).pixel_array(dicom)


def _patient_values(stored: np.ndarray, dicom: Any) -> np.ndarray:
    _complete_grey_levels(dicom)
    values, padding = _modality_values(stored, dicom), _padding(stored, dicom)
    return values if padding is None else np.where(padding, np.nan, values)


def _label_values(dicom: Any) -> np.ndarray:
    """A mask's values. Its rescale counts only where it undoes a scale, since many are copied from the image."""
    _complete_grey_levels(dicom)
    stored = _stored(dicom)
    levels = np.array(values_in(stored))
    rescaled = _modality_values(levels, dicom)
    labels = np.rint(rescaled)
    are_labels = np.allclose(rescaled, labels, atol=0.01) and labels.min() >= 0 and len(set(labels)) == len(levels)
    return labels[np.searchsorted(levels, stored)] if are_labels and labels.max() < levels.max() else stored


def _is_localizer(dicom: Any) -> bool:
    return not {"LOCALIZER", "SCOUT"}.isdisjoint(str(word).strip() for word in np.ravel(dicom.get("ImageType") or ""))


def _is_grey(dicom: Any) -> bool:
    return str(dicom.get("PhotometricInterpretation")).startswith("MONOCHROME")


def _is_hounsfield(dicom: Any) -> bool:
    """CT is, unless it names another unit. A screenshot of CT has neither a rescale nor a sign."""
    _lift(dicom, _FRAME_GREY_LEVELS)
    if not _is_grey(dicom) or _is_localizer(dicom):
        return False
    if unit := dicom.get("RescaleType"):
        return unit == "HU"
    has_units = "RescaleIntercept" in dicom or "ModalityLUTSequence" in dicom or dicom.get("PixelRepresentation") == 1
    return dicom.get("Modality") == "CT" and has_units


def _stated_window(dicom: Any) -> Window | None:
    """The first, where there are several."""
    if dicom.get("WindowCenter") is None or not dicom.get("WindowWidth"):
        return None
    return float(np.ravel(dicom.WindowCenter)[0]), float(np.ravel(dicom.WindowWidth)[0])


def _ct_window(dicom: Any) -> Window | None:
    return _stated_window(dicom) if _is_hounsfield(dicom) else None


def _rule_for(slices: list[Any], rule: InputRule) -> InputRule:
    """CT takes the window that it states as if that had been given, so that its other formats can get the same."""
    if rule.window or rule.format_version < 3:
        return rule
    windows: dict[Window, object] = {}
    for dicom in filter(_is_hounsfield, slices):
        if (window := _stated_window(dicom)) is None:
            raise InputError(f"{dicom.filename} is CT in Hounsfield units, and states no window. {WINDOW_CURE}")
        windows.setdefault(window, dicom.filename)
    return one_window(windows) if windows else rule


def _displayed(values: np.ndarray, dicom: Any, rule: InputRule) -> np.ndarray:
    """The 8-bit picture that a viewer shows for these stored values."""
    as_format_1, is_current = rule.format_version == 1, rule.format_version >= 3
    if dicom.PhotometricInterpretation == "PALETTE COLOR":
        look_up = optional_module("pydicom.pixels", dicom.filename).apply_color_lut
        if not is_current:
            return rule.picture(look_up(values, dicom), dicom.filename)
        count, first = dicom.RedPaletteColorLookupTableDescriptor[:2]
        return grey.from_colour_table(look_up(values, dicom), look_up(first + np.arange(count or 1 << 16), dicom))
    if not as_format_1:
        _complete_grey_levels(dicom)
    if values.ndim == 3:  # A window is for grey values.
        padding, picture = None, (InputRule(DEFAULT_SCALING) if is_current else rule).picture(values, dicom.filename)
    elif _is_ready_to_show(values, dicom, rule):
        padding, picture = None, values.astype(np.uint8)
    else:
        padding = None if as_format_1 else _padding(values, dicom)
        picture = _grey_levels(values, padding, dicom, rule)
    if dicom.PhotometricInterpretation == "MONOCHROME1" or (not as_format_1 and _is_inverted(dicom)):
        picture = 255 - picture
    if padding is not None:
        picture[padding] = 0
    return picture


def _is_ready_to_show(stored: np.ndarray, dicom: Any, rule: InputRule) -> bool:
    """Whether it has 8 bits, and nothing says to show them otherwise. Earlier formats did not ask."""
    if rule.format_version < 3:
        return stored.dtype == np.uint8
    has_table = dicom.get("VOILUTSequence") or dicom.get("ModalityLUTSequence")
    is_mapped = rule.window or _stated_window(dicom) or has_table or (dicom.get("RescaleSlope") or 1) < 0
    return stored.dtype.kind == "u" and dicom.get("BitsStored", 16) <= 8 and not is_mapped


def _grey_levels(values: np.ndarray, padding: np.ndarray | None, dicom: Any, rule: InputRule) -> np.ndarray:
    pixels = optional_module("pydicom.pixels", dicom.filename)
    ends = rule.ends
    if ends is None and _stated_window(dicom):
        with np.errstate(over="ignore"):
            # The range of pydicom's output depends on the bit depth and the rescale, so ask it for both ends.
            black, white = pixels.apply_windowing(np.array([-np.inf, np.inf]), dicom)
            return grey.by_table(
                values,
                lambda levels: grey.stretch(
                    pixels.apply_windowing(_modality_values(levels, dicom), dicom), (black, white)
                ),
            )
    if ends is None and dicom.get("VOILUTSequence"):
        return grey.by_table(values, lambda levels: _through_voi_table(levels, dicom, rule))
    if ends is None:
        if rule.format_version >= 3 and dicom.get("Modality") in (None, "", "OT"):
            rule.refuse_hounsfield_units(_modality_values(values, dicom), dicom.filename)
        inside = values if padding is None else np.where(padding, np.nan, values)
        if dicom.get("ModalityLUTSequence"):
            ends = rule.picture_range(_modality_values(values, dicom) + 0.0 * inside)
        else:
            low, high = sorted(_modality_values(np.array(rule.picture_range(inside)), dicom))
            ends = (low, high)
    return grey.by_table(values, lambda levels: grey.stretch(_modality_values(levels, dicom), ends))


def _through_voi_table(stored: np.ndarray, dicom: Any, rule: InputRule) -> np.ndarray:
    values, table = np.rint(_modality_values(stored, dicom)).astype(np.int64), dicom.VOILUTSequence[0]
    if rule.format_version == 1:
        shown = optional_module("pydicom.pixels", dicom.filename).apply_voi(values, dicom)
        return grey.stretch(shown, (0, 2 ** table.LUTDescriptor[2] - 1))
    # The declared depth is often not that of the entries.
    bits = int(_entries(table, dicom).max()).bit_length()
    return grey.stretch(_look_up(values, table, dicom), (0, 2**bits - 1))


def _modality_values(stored: np.ndarray, dicom: Any) -> np.ndarray:
    if dicom.get("ModalityLUTSequence"):
        return _look_up(stored, dicom.ModalityLUTSequence[0], dicom)
    if dicom.get("RescaleSlope") is None or dicom.get("RescaleIntercept") is None:
        return stored
    return stored.astype(np.float64) * float(dicom.RescaleSlope) + float(dicom.RescaleIntercept)


def _look_up(values: np.ndarray, table: Any, dicom: Any) -> np.ndarray:
    first = int(table.LUTDescriptor[1])
    if first >= 1 << 15 and (dicom.PixelRepresentation or (dicom.get("RescaleIntercept") or 0) < 0):
        first -= 1 << 16
    return _entries(table, dicom).take(values.astype(np.int64) - first, mode="clip")


def _entries(table: Any, dicom: Any) -> np.ndarray:
    count, entries = int(table.LUTDescriptor[0]) % (1 << 16) or 1 << 16, table.LUTData
    if isinstance(entries, bytes):
        entries = np.frombuffer(entries, "<u2" if dicom.file_meta.TransferSyntaxUID.is_little_endian else ">u2")
    words = np.atleast_1d(np.array(entries)).astype("<u2")
    packed = len(words) < count and table.LUTDescriptor[2] <= 8  # Two 8-bit entries may share a word.
    return (words.view(np.uint8) if packed else words)[:count]


def _is_inverted(dicom: Any) -> bool:
    """MONOCHROME1 with the shape INVERSE says the same thing twice."""
    return dicom.PhotometricInterpretation == "MONOCHROME1" or dicom.get("PresentationLUTShape") == "INVERSE"


def _padding(stored: np.ndarray, dicom: Any) -> np.ndarray | None:
    """Where the file says that there is no patient."""
    declared = [dicom.get(tag) for tag in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    if declared[0] is None or stored.dtype.itemsize > 2:
        return None
    # Signed values are often written as unsigned ones, and the other way round.
    ends = np.array([value for value in declared if value is not None]).astype(stored.dtype)
    padding = (stored >= ends.min()) & (stored <= ends.max())
    return padding if padding.any() else None


def _spacing(dicom: Any) -> tuple[float, float] | None:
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
    row, column = _spacing(dicom) or (1.0, 1.0)
    thickness, position = _numbers(dicom, "SliceThickness", 1), _numbers(dicom, "ImagePositionPatient", 3)
    affine = np.eye(4)
    affine[:3, 0], affine[:3, 1] = orientation[:3] * column, orientation[3:] * row
    affine[:3, 2] = normal * (thickness[0] if thickness is not None and thickness[0] > 0 else 1)
    affine[:3, 3] = 0 if position is None else position
    return LPS_TO_RAS @ affine


def _series_affine(slices: list[Any], folder: Path) -> np.ndarray:
    """Sorts `slices`, and refuses those that make no even grid."""
    cure = "Keep one whole series in the folder, or convert it to NIfTI." if folder.is_dir() else "Convert it to NIfTI."
    if (count := len({dicom.get("SeriesInstanceUID") for dicom in slices})) > 1:
        raise InputError(f"{folder} holds {count} DICOM series. {cure}")
    first, affines = slices[0], []
    for dicom in slices:
        if (affine := plane_affine(dicom)) is None or _numbers(dicom, "ImagePositionPatient", 3) is None:
            raise InputError(f"{dicom.filename} does not give its orientation and position. {cure}")
        affines.append(affine)
        if dicom.get("SamplesPerPixel", 1) != 1 or _frame_count(dicom) > 1:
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
