"""From a DICOM image's stored values to the patient's, a mask's, and the greys that a viewer shows."""

from typing import Any

import numpy as np

from fairdomain_hf.errors import InputError
from fairdomain_hf.images import grey
from fairdomain_hf.images.decoding import optional_module
from fairdomain_hf.images.dicom_header import is_localizer, lift, stored_values
from fairdomain_hf.images.input_rule import DEFAULT_SCALING, WINDOW_CURE, InputRule, Window, one_window
from fairdomain_hf.images.runs import values_in

FRAME_GREY_LEVELS = ("PixelValueTransformationSequence", "FrameVOILUTSequence")


def _complete_grey_levels(dicom: Any) -> None:
    """Writers leave out half of a rescale or the window's function, and give PET windows narrower than 1."""
    lift(dicom, FRAME_GREY_LEVELS)
    if dicom.get("RescaleSlope") is not None or dicom.get("RescaleIntercept") is not None:
        dicom.RescaleSlope, dicom.RescaleIntercept = dicom.get("RescaleSlope") or 1, dicom.get("RescaleIntercept") or 0
    if dicom.get("WindowWidth") and (dicom.get("VOILUTFunction") or "LINEAR") == "LINEAR":
        dicom.VOILUTFunction = "LINEAR" if float(np.ravel(dicom.WindowWidth)[0]) >= 1 else "LINEAR_EXACT"


def scanner_values(dicom: Any) -> np.ndarray:
    _complete_grey_levels(dicom)
    return _modality_values(stored_values(dicom), dicom)


def patient_values(stored: np.ndarray, dicom: Any) -> np.ndarray:
    _complete_grey_levels(dicom)
    values, padding = _modality_values(stored, dicom), _padding(stored, dicom)
    return values if padding is None else np.where(padding, np.nan, values)


def mask_values(dicom: Any) -> np.ndarray:
    """A mask's values. Its rescale counts only where it undoes a scale, since many are copied from the image."""
    _complete_grey_levels(dicom)
    stored = stored_values(dicom)
    levels = np.array(values_in(stored))
    rescaled = _modality_values(levels, dicom)
    labels = np.rint(rescaled)
    are_labels = np.allclose(rescaled, labels, atol=0.01) and labels.min() >= 0 and len(set(labels)) == len(levels)
    return labels[np.searchsorted(levels, stored)] if are_labels and labels.max() < levels.max() else stored


def is_grey(dicom: Any) -> bool:
    return str(dicom.get("PhotometricInterpretation")).startswith("MONOCHROME")


def is_hounsfield(dicom: Any) -> bool:
    """CT is, unless it names another unit. A screenshot of CT has neither a rescale nor a sign."""
    lift(dicom, FRAME_GREY_LEVELS)
    if not is_grey(dicom) or is_localizer(dicom):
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


def ct_window(dicom: Any) -> Window | None:
    return _stated_window(dicom) if is_hounsfield(dicom) else None


def rule_for(slices: list[Any], rule: InputRule) -> InputRule:
    """CT takes the window that it states as if that had been given, so that its other formats can get the same."""
    if rule.window or rule.format_version < 3:
        return rule
    windows: dict[Window, object] = {}
    for dicom in filter(is_hounsfield, slices):
        if (window := _stated_window(dicom)) is None:
            raise InputError(f"{dicom.filename} is CT in Hounsfield units, and states no window. {WINDOW_CURE}")
        windows.setdefault(window, dicom.filename)
    return one_window(windows) if windows else rule


def displayed_values(values: np.ndarray, dicom: Any, rule: InputRule) -> np.ndarray:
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
    if dicom.PhotometricInterpretation == "MONOCHROME1" or (not as_format_1 and is_inverted(dicom)):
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


def is_inverted(dicom: Any) -> bool:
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
