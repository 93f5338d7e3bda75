"""Volumes in, a 3-D network's inputs out."""

from collections.abc import Mapping
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor
from transformers import BatchFeature

from fairdomain_hf.errors import InputError
from fairdomain_hf.images.input_rule import VOXELS, InputRule
from fairdomain_hf.images.voxels import VoxelRule, Voxels, read_voxels
from fairdomain_hf.models.processing.processor import FairProcessor

_FOR_PICTURES = "This network is 3-D, and reads whole volumes from their files. Use fairdomain_hf.predict."


class VolumeProcessor(FairProcessor):
    """Holds the input rule of a 3-D network.

    Args:
        voxel_rule: the `patch` and `channels`, and the `spacing`, `orientation`, `intensity`, `overlap` and `blend`
            that `wrap` describes.

    Example:
        processor = VolumeProcessor({"patch": [96, 96, 64], "spacing": [1.5, 1.5, 2], "intensity": "window:40,400"})
        volume = processor("scan.nii.gz")["pixel_values"]
    """

    def __init__(self, voxel_rule: Mapping[str, Any], **kwargs: Any) -> None:
        self.voxel_rule: VoxelRule = VoxelRule.checked(**voxel_rule)
        kept = str(InputRule(VOXELS, channels=self.voxel_rule.channels))
        kwargs.update(image_size=max(self.voxel_rule.patch), grey_scaling=kept)
        super().__init__(**kwargs)

    def preprocess(self, images: Any, attributes: Any = None, return_tensors: Any = "pt", **_: Any) -> BatchFeature:  # type: ignore[override]
        """One volume's file as `pixel_values` on the network's grid, whole. The network reads patches of them."""
        (volume, *others) = images if isinstance(images, list | tuple) else [images]
        if others:
            raise InputError("Volumes differ in their sizes, so the processor takes one at a time.")
        return BatchFeature({"pixel_values": self.voxel_rule.image(self.read(volume))[None]}, return_tensors)

    @property
    def shape(self) -> Any:
        return tuple(self.voxel_rule.patch)

    def read(self, image: Any) -> Any:
        """A volume's file as its `Voxels`, if this network can read them."""
        if not isinstance(image, str | PathLike | Voxels):
            raise InputError(_FOR_PICTURES)
        return image if isinstance(image, Voxels) else read_voxels(Path(image), self.voxel_rule.channels)

    def shrink(self, image: Any) -> np.ndarray:
        raise InputError(_FOR_PICTURES)

    def normalise(self, pixels: Tensor) -> Tensor:
        """The rule has scaled the whole volume already."""
        return pixels

    def geometry(self) -> dict[str, Any]:
        return asdict(self.voxel_rule)

    def settings(self) -> dict[str, Any]:
        own = {"voxel_rule": asdict(self.voxel_rule)}
        return own | {name: super(VolumeProcessor, self).settings()[name] for name in ("attribute_groups", "bins")}
