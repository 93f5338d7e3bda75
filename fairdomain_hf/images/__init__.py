"""Pictures, DICOM, NIfTI and NRRD files, masks, and the geometry that ties a mask to its image. No torch."""

from fairdomain_hf.images.coding import MaskCoding, MaskSurvey
from fairdomain_hf.images.decoding import MAX_PIXELS
from fairdomain_hf.images.formats import (
    case_name,
    is_volume,
    label_map_suffix,
    read_geometry,
    source_files,
    write_label_map,
)
from fairdomain_hf.images.geometry import MAX_VOXELS, Geometry, spacing_of
from fairdomain_hf.images.input_rule import DEFAULT_SCALING, FORMAT_1_SCALING, parse_scaling, window_scaling
from fairdomain_hf.images.masks import PaletteWatch, read_mask
from fairdomain_hf.images.pictures import draw_outlines, read_image, read_volume
from fairdomain_hf.tasks import IGNORE

__all__ = [
    "DEFAULT_SCALING",
    "FORMAT_1_SCALING",
    "IGNORE",
    "MAX_PIXELS",
    "MAX_VOXELS",
    "Geometry",
    "MaskCoding",
    "MaskSurvey",
    "PaletteWatch",
    "case_name",
    "draw_outlines",
    "is_volume",
    "label_map_suffix",
    "parse_scaling",
    "read_geometry",
    "read_image",
    "read_mask",
    "read_volume",
    "source_files",
    "spacing_of",
    "window_scaling",
    "write_label_map",
]
