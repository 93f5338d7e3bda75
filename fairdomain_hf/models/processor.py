"""Images and attributes in, model inputs out; and logits back to masks."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor
from transformers import BatchFeature
from transformers.image_processing_utils import BaseImageProcessor
from transformers.image_utils import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from fairdomain_hf.errors import InputError
from fairdomain_hf.groups import DEFAULT_BINS, INTERSECTION, Bins, columns_of, group_of, intersect
from fairdomain_hf.images import read_image
from fairdomain_hf.models.fia import UNKNOWN

Attributes = Mapping[str, Any]


def resize_image(image: Any, size: int) -> np.ndarray:
    """A file, PIL image or array as (3, size, size) bytes. Training and prediction both come through here."""
    resized = Image.fromarray(read_image(image)).resize((size, size), Image.Resampling.BILINEAR)
    return np.ascontiguousarray(np.asarray(resized.convert("RGB")).transpose(2, 0, 1))


class FairProcessor(BaseImageProcessor):
    """Prepares inputs for every fairdomain-hf model.

    Args:
        image_size: the side of the square that images are stretched to.
        image_mean, image_std: per channel, on the scale 0 to 1.
        attribute_groups: for each attribute that the model reads, its groups.
        bins: the edges at which numeric attributes are cut.
    """

    def __init__(
        self,
        image_size: int = 128,
        image_mean: Sequence[float] = IMAGENET_DEFAULT_MEAN,
        image_std: Sequence[float] = IMAGENET_DEFAULT_STD,
        attribute_groups: Mapping[str, Sequence[str]] | None = None,
        bins: Bins | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.image_size = image_size
        self.image_mean, self.image_std = list(image_mean), list(image_std)
        self.attribute_groups = {name: list(groups) for name, groups in sorted((attribute_groups or {}).items())}
        read = columns_of(self.attribute_groups)
        self.bins = {name: list(edges) for name, edges in {**DEFAULT_BINS, **(bins or {})}.items() if name in read}

    def __call__(self, images: Any, attributes: Any = None, **kwargs: Any) -> BatchFeature:
        return self.preprocess(images, attributes, **kwargs)

    def preprocess(
        self,
        images: Any,
        attributes: Attributes | Sequence[Attributes | None] | None = None,
        return_tensors: str | None = "pt",
    ) -> BatchFeature:
        """`images` are paths, PIL images or arrays; `attributes` has a mapping such as `{"sex": "F"}` for each."""
        images = images if isinstance(images, list | tuple) else [images]
        pixels = torch.from_numpy(np.stack([resize_image(image, self.image_size) for image in images]))
        inputs = {"pixel_values": self.normalise(pixels / 255).numpy()}
        if self.attribute_groups:
            patients = [attributes] if isinstance(attributes, Mapping) else attributes or [None] * len(images)
            if len(patients) != len(images):
                raise InputError(f"There are {len(images)} images but attributes for {len(patients)}. Give one each.")
            inputs["attribute_ids"] = self.attribute_ids(patients)
        return BatchFeature(inputs, tensor_type=return_tensors)

    def normalise(self, pixels: Tensor) -> Tensor:
        """Standardise (B, 3, H, W) pixels that run from 0 to 1."""
        channels = zip(pixels.unbind(1), self.image_mean, self.image_std, strict=True)
        return torch.stack([(channel - mean) / std for channel, mean, std in channels], 1)

    def attribute_ids(self, patients: Sequence[Attributes | None], unseen_as_unknown: bool = False) -> np.ndarray:
        """Ids of the shape (patients, attributes). A group that training never saw is refused unless allowed."""
        ids = np.full((len(patients), len(self.attribute_groups)), UNKNOWN, dtype=np.int64)
        for row, patient in enumerate(patients):
            for column, (attribute, group) in enumerate(self.groups_of(patient).items()):
                known = self.attribute_groups[attribute]
                if group in known:
                    ids[row, column] = known.index(group) + 1
                elif group is not None and not unseen_as_unknown:
                    raise InputError(
                        f"The model has never seen {attribute} = {group!r}. It knows: {', '.join(known)}. "
                        "Leave the attribute out to pass it as unknown."
                    )
        return ids

    def groups_of(self, patient: Attributes | None) -> dict[str, str | None]:
        """The patient's group under each attribute that the model reads."""
        values = {str(name).strip().lower(): value for name, value in (patient or {}).items()}
        read = columns_of(self.attribute_groups)
        if values and read and not values.keys() & set(read):
            raise InputError(f"The model reads {', '.join(read)}, but was given only {', '.join(values)}.")
        return {
            attribute: intersect(
                [group_of(part, values.get(part), self.bins) for part in attribute.split(INTERSECTION)]
            )
            for attribute in self.attribute_groups
        }

    def post_process_semantic_segmentation(
        self, outputs: Any, target_sizes: Sequence[tuple[int, int]] | None = None
    ) -> list[Tensor]:
        """A map of class indices for each image, at its (height, width) in `target_sizes` if that is given."""
        sizes = [outputs.logits.shape[2:]] * len(outputs.logits) if target_sizes is None else target_sizes
        return [
            F.interpolate(logits[None], tuple(size), mode="bilinear")[0].max(0).indices
            for logits, size in zip(outputs.logits, sizes, strict=True)
        ]
