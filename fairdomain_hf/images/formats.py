"""The table of file formats, and what can be asked of a path in any of them."""

import os
from contextlib import suppress
from pathlib import Path

import numpy as np

from fairdomain_hf.errors import InputError
from fairdomain_hf.files import AnyPath
from fairdomain_hf.images.decoding import reading
from fairdomain_hf.images.dicom import DicomFile, DicomSeries, EnhancedDicom
from fairdomain_hf.images.dicom_rtstruct import StructureSetFile
from fairdomain_hf.images.dicom_seg import SegFile
from fairdomain_hf.images.geometry import Geometry
from fairdomain_hf.images.image_file import ImageFile, Record
from fairdomain_hf.images.outlines import OutlineFile
from fairdomain_hf.images.picture_files import PictureFile
from fairdomain_hf.images.voxel_files import MetaImageFile, NiftiFile, NrrdFile

# The first that recognises a path reads it.
FORMATS: list[type[ImageFile]] = [
    DicomSeries,
    NiftiFile,
    NrrdFile,
    MetaImageFile,
    SegFile,
    StructureSetFile,
    EnhancedDicom,
    DicomFile,
    PictureFile,
]


def format_of(path: Path) -> type[ImageFile]:
    """A file that no format claims may be a picture under another name, which Pillow tells by its content."""
    return next((each for each in FORMATS if each.recognises(path)), PictureFile)


def open_file(path: Path) -> ImageFile:
    return format_of(path)(path)


def known_suffixes() -> tuple[str, ...]:
    return tuple(suffix for each in FORMATS for suffix in each.suffixes)


def known_suffix(name: str) -> str:
    """The ending by which a name is an image's, as it is spelled there. It is empty if there is none."""
    length = max((len(suffix) for suffix in known_suffixes() if name.lower().endswith(suffix)), default=0)
    return name[len(name) - length :]


def is_image(path: Path) -> bool:
    """Whether a file that was found in a folder is in one of the formats."""
    with suppress(OSError):
        return bool(known_suffix(path.name)) or any(each.recognises(path) for each in FORMATS)
    return False


def has_voxels(path: Path) -> bool:
    """Whether the name is that of a format such as NIfTI or NRRD. The file is not opened."""
    return any(each.has_voxels and path.name.lower().endswith(each.suffixes) for each in FORMATS)


def holds_outlines(path: Path) -> bool:
    """Whether it is a DICOM SEG or RTSTRUCT, which is drawn on the grid of another file."""
    with suppress(OSError, ValueError):  # A file that cannot be opened is reported when it is read.
        return any(each.recognises(path) for each in FORMATS if issubclass(each, OutlineFile))
    return False


def read_geometry(path: AnyPath) -> Geometry:
    """The grid of a picture, a DICOM, NIfTI or NRRD file, or a folder of DICOM slices. No pixel is decoded."""
    with reading(path):
        return open_file(Path(path)).geometry


def is_volume(path: AnyPath) -> bool:
    """Whether this is a folder of one DICOM series, or a file with several slices."""
    with reading(path):
        return open_file(Path(path)).is_volume


def source_files(path: Path) -> list[Path]:
    """The files that an image is made of."""
    with reading(path):
        return format_of(path).source_files(path)


def read_record(path: Path) -> Record | None:
    """What a header states about its case. A file that cannot be read has none, and is reported with its pixels."""
    with suppress(InputError), reading(path):
        return format_of(path).record(path)
    return None


def case_name(path: AnyPath) -> str:
    """A file's name without its suffix, of which .nii.gz is one. A folder's name is kept whole."""
    path = Path(path)
    if path.is_dir():
        return Path(os.path.abspath(path)).name
    return path.name.removesuffix(known_suffix(path.name) or path.suffix)


def label_map_suffix(image: AnyPath) -> str:
    with suppress(OSError):  # A file that cannot be opened is reported when it is read.
        return format_of(Path(image)).label_map_suffix
    return ImageFile.label_map_suffix


def write_label_map(indices: np.ndarray, path: AnyPath, like: AnyPath) -> None:
    """Save class indices, ordered as `like` is read, on that image's own grid, so that a viewer overlays them.

    `path` must end in `label_map_suffix(like)`.
    """
    path, suffix = Path(path), label_map_suffix(like)
    if not has_voxels(path) or label_map_suffix(path) != suffix:
        raise InputError(f"The label map of {like} must be a {suffix} file, and {path} is not.")
    with reading(like):
        source = open_file(Path(like))
        geometry = source.geometry
    if indices.shape != geometry.shape:
        raise InputError(f"The label map has the shape {indices.shape}, but {like} has {geometry.shape}.")
    source.write_label_map(geometry.stored(indices.astype(np.uint8, copy=False)), path)
