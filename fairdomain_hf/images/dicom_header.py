"""A DICOM file's header and stored pixels, with an enhanced file's functional groups."""

import threading
from pathlib import Path
from typing import Any

import numpy as np

from fairdomain_hf.errors import InputError
from fairdomain_hf.images.decoding import optional_module

_FRAME_GEOMETRY = ("PixelMeasuresSequence", "PlaneOrientationSequence", "PlanePositionSequence")
_registering = threading.Lock()


def header_of(path: Path) -> Any:
    pydicom = optional_module("pydicom", path)
    dicom = pydicom.dcmread(path, force=True, defer_size="64 KB")
    if "TransferSyntaxUID" not in dicom.file_meta:
        implicit, little = dicom.original_encoding
        explicit = pydicom.uid.ExplicitVRLittleEndian if little else pydicom.uid.ExplicitVRBigEndian
        dicom.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian if implicit else explicit
    lift(dicom, _FRAME_GEOMETRY)
    return dicom


def lift(dicom: Any, macros: tuple[str, ...]) -> None:
    """Enhanced files keep in functional groups what others have at the top."""
    for groups in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        for macro in macros:
            if dicom.get(groups) and dicom[groups][0].get(macro):
                dicom.update(dicom[groups][0][macro][0])


def frame_headers(dicom: Any, macros: tuple[str, ...]) -> list[Any]:
    """For each frame of an enhanced file, what the functional groups say of its geometry and in these macros."""
    pydicom, frames = optional_module("pydicom", dicom.filename), []
    if len(own_groups := dicom.get("PerFrameFunctionalGroupsSequence") or []) != frame_count(dicom):
        raise InputError(f"{dicom.filename} does not say where each of its frames lies. Convert it to NIfTI.")
    for own in own_groups:
        frames.append(pydicom.Dataset())
        for groups in (*(dicom.get("SharedFunctionalGroupsSequence") or []), own):
            for macro in filter(groups.get, (*_FRAME_GEOMETRY, *macros)):
                frames[-1].update(groups[macro][0])
    return frames


def frame_count(dicom: Any) -> int:
    return int(dicom.get("NumberOfFrames") or 1)


def is_localizer(dicom: Any) -> bool:
    return not {"LOCALIZER", "SCOUT"}.isdisjoint(str(word).strip() for word in np.ravel(dicom.get("ImageType") or ""))


def stored_values(dicom: Any) -> np.ndarray:
    register_codecs(dicom)
    return optional_module("pydicom.pixels", dicom.filename).pixel_array(dicom)


def register_codecs(dicom: Any) -> None:
    pixels, syntax = optional_module("pydicom.pixels", dicom.filename), dicom.file_meta.TransferSyntaxUID
    if syntax.is_compressed and (not pixels.get_decoder(syntax).is_available or dicom.BitsStored > 8):
        with _registering:
            optional_module("imagecodecs", dicom.filename)
            optional_module("fairdomain_hf.images.dicom_codecs", dicom.filename).register()
