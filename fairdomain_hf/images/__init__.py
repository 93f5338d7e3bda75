"""Pictures, DICOM and NIfTI files, and masks. Nothing here imports torch."""

from fairdomain_hf.images.decoding import MAX_PIXELS
from fairdomain_hf.images.masks import MaskCoding, read_mask
from fairdomain_hf.images.pictures import OUTLINE_COLOURS, draw_outlines, read_image, read_spacing

__all__ = ["MAX_PIXELS", "OUTLINE_COLOURS", "MaskCoding", "draw_outlines", "read_image", "read_mask", "read_spacing"]
