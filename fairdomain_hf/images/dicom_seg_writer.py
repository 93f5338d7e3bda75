"""Save a label map as a DICOM SEG that refers to its source images, through highdicom."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from fairdomain_hf import __version__
from fairdomain_hf.errors import InputError
from fairdomain_hf.images.decoding import optional_module, reading
from fairdomain_hf.images.dicom import DicomFile, DicomSeries, EnhancedDicom
from fairdomain_hf.images.formats import format_of, open_file

_MAKER = "fairdomain-hf"
_LONGEST_LABEL = 64
_SERIES_NUMBER = 9000  # Viewers list it after the scans.
# They may be empty but not absent, as anonymisers leave them.
_COPIED = ("PatientID", "PatientName", "PatientBirthDate", "PatientSex")
_COPIED_OF_STUDY = ("AccessionNumber", "StudyID", "StudyDate", "StudyTime", "ReferringPhysicianName")


def check_seg_sources(paths: Sequence[Path | None]) -> None:
    """Refuse images that no SEG can refer to. None stands for one in memory."""
    for path in paths:
        with suppress(OSError):  # A file that cannot be opened is reported when it is read.
            if path is None or (path.exists() and not issubclass(format_of(path), DicomFile | DicomSeries)):
                raise InputError(
                    f"A SEG refers to DICOM images, and {path or 'an image in memory'} is none. Leave out --dicom-seg."
                )
    optional_module("highdicom", "DICOM SEG")


def write_dicom_seg(indices: np.ndarray, class_names: Sequence[str], path: Path, like: Path) -> None:
    """Save class indices, ordered as the image `like` is read. The file names its patient, as a PACS needs it to."""
    highdicom, codes = optional_module("highdicom", like), optional_module("pydicom.sr.codedict", like).codes
    with reading(like):
        source = open_file(like)
        frames = source.geometry.stored(indices).T
    if isinstance(source, EnhancedDicom):
        images, frames = [source.header], frames[np.argsort(source.frame_order)]
    else:
        assert isinstance(source, DicomFile | DicomSeries)
        images = [source.header] if isinstance(source, DicomFile) else source.slices
    for image in images:
        for keyword in (*_COPIED, *_COPIED_OF_STUDY):
            image.setdefault(keyword, None)
        if image.PatientSex not in ("M", "F", "O"):
            image.PatientSex = None
    if type(source) is DicomSeries and (steps := source.geometry.spacing):
        for image in images:  # The reader allows for rounding, and takes the step from the positions.
            image.ImageOrientationPatient = images[0].ImageOrientationPatient
            image.SpacingBetweenSlices = round(steps[source.geometry.view.axes.index(2)], 5)
            image.SliceThickness = image.get("SliceThickness") or image.SpacingBetweenSlices
    # highdicom would print the patient's name.
    warnings.filterwarnings("ignore", "The string .* is unlikely to represent the intended person name")
    algorithm = highdicom.AlgorithmIdentificationSequence(_MAKER, codes.DCM.ArtificialIntelligence, __version__)
    segments = [
        highdicom.seg.SegmentDescription(
            number, name.replace("\\", "/")[:_LONGEST_LABEL], codes.SCT.Tissue, codes.SCT.Tissue, "AUTOMATIC", algorithm
        )
        for number, name in enumerate(class_names[1:], 1)
    ]
    try:
        seg = highdicom.seg.Segmentation(
            images,
            np.ascontiguousarray(frames, dtype=np.uint8),
            "BINARY",
            segments,
            series_instance_uid=highdicom.UID(),
            series_number=_SERIES_NUMBER,
            sop_instance_uid=highdicom.UID(),
            instance_number=1,
            manufacturer=_MAKER,
            manufacturer_model_name=_MAKER,
            software_versions=__version__,
            device_serial_number="none",
            series_description="Predicted segmentation",
            omit_empty_frames=bool(frames.any()),  # A SEG needs at least one frame.
            specific_character_set="ISO_IR 192",
        )
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"No SEG can refer to {like}, whose header is incomplete ({error}).") from error
    seg.save_as(path)
