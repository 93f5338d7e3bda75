"""What DAFormer does with the source: rare-class sampling and the feature distance (Hoyer et al., CVPR 2022)."""

import math

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from fairdomain_hf.errors import InputError
from fairdomain_hf.models import SEGMENTATION, FairOutput
from fairdomain_hf.models.losses import one_hot
from fairdomain_hf.trainers.engine.batches import Sample
from fairdomain_hf.trainers.engine.copies import FrozenCopy
from fairdomain_hf.trainers.engine.phases import Losses
from fairdomain_hf.trainers.methods.restyling import RestylingTrainer

THING_SHARE = 0.75


def rare_class_chances(pixel_counts: np.ndarray, temperature: float, min_pixels: float) -> np.ndarray:
    """Each image's chance of being drawn, from its (images, classes) pixel counts.

    A class is drawn from softmax((1 - its share) / temperature), then any image with over `min_pixels` of it.
    """
    holders = pixel_counts > min_pixels
    present = holders.any(0)
    if not present.any():
        raise InputError(f"No mask has over {min_pixels:g} pixels of any class. Lower --rare-class-min-pixels.")
    shares = pixel_counts.sum(0) / pixel_counts.sum()
    return (holders[:, present] / holders[:, present].sum(0)) @ softmax((1 - shares[present]) / temperature)


def cell_means(length: int, cells: int, device: torch.device) -> Tensor:
    """(cells, length): adaptive average pooling along one side, which Apple's GPUs lack at uneven sizes."""
    cell, place = torch.arange(cells, device=device)[:, None], torch.arange(length, device=device)
    inside = (place >= cell * length // cells) & (place * cells < (cell + 1) * length)
    return inside / inside.sum(1, keepdim=True)


def feature_distance(features: Tensor, reference: Tensor, masks: Tensor, classes: int) -> Tensor:
    """The mean distance between two feature maps, over the cells that one foreground class mostly fills."""
    down, across = (cell_means(*sides, masks.device) for sides in zip(masks.shape[1:], features.shape[2:], strict=True))
    with torch.autocast(masks.device.type, enabled=False):
        shares = down @ one_hot(masks, classes)[:, 1:].float() @ across.T
    chosen = shares.amax(1) >= THING_SHARE
    distances = torch.linalg.vector_norm(features.float() - reference.float(), dim=1)
    return (distances * chosen).sum() / chosen.sum().clamp(min=1)


class DAFormerSourceTrainer(RestylingTrainer):
    """The half of DAFormer that its adaptation and its generalisation share."""

    tasks = (SEGMENTATION,)

    def prepare(self) -> None:
        super().prepare()
        settings, classes = self.settings, self.network.config.num_labels
        if settings.feature_distance_weight is None:
            has_reference = self.network.config.pretrained_backbone and self.network.has_features
            settings.feature_distance_weight = 0.005 if has_reference else 0.0
        if settings.feature_distance_weight:
            self.network.require_features("--feature-distance-weight")
            self.memory.reference = FrozenCopy(self.network)
        if not settings.rare_class_sampling:
            return
        counts = np.stack([np.bincount(mask.ravel(), minlength=classes)[:classes] for mask in self.source.masks()])
        if settings.rare_class_min_pixels is None:
            # The paper's 3,000 pixels of a 1024 x 2048 street scene, as a share of our images.
            settings.rare_class_min_pixels = round(3000 / (1024 * 2048) * math.prod(self.source.shape))
        if settings.rare_class_temperature is None:
            # At the paper's 0.01, two or three classes leave the rarest all the chance, and scans without it none.
            settings.rare_class_temperature = 0.5
        self.row_chances = rare_class_chances(counts, settings.rare_class_temperature, settings.rare_class_min_pixels)

    def batch_wide_term(self) -> str | None:
        distance = self.settings.feature_distance_weight
        return "the distance of --feature-distance-weight" if distance else super().batch_wide_term()

    @property
    def chooses_rows(self) -> bool:
        return bool(self.environments or self.settings.rare_class_sampling)

    def source_losses(self, source: Sample, outputs: FairOutput | None = None) -> Losses:
        outputs = self.run(source) if outputs is None else outputs
        losses = {"source": self.supervised_loss(outputs, source)}
        if weight := self.settings.feature_distance_weight:
            with torch.no_grad():
                pixel_values = self.processor.normalise(source.pixels)
                reference = self.memory.reference.copy.features(pixel_values, source.attribute_ids).feature_maps[-1]
            classes = self.network.config.num_labels
            losses["distance"] = weight * feature_distance(outputs.feature_maps[-1], reference, source.labels, classes)
        return losses
