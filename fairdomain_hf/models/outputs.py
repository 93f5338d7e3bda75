"""What every model returns."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor
from transformers.utils import ModelOutput

from fairdomain_hf.models.parts.dafn import Moments


@dataclass
class FairOutput(ModelOutput):
    """A model's outputs for B images.

    Attributes:
        logits: (B, classes) or (B, classes, H, W).
        feature_maps: what the head reads, from shallow to deep. None unless the model `has_features`.
        pooled: (B, C), the mean of the last map.
        moments: in training, what the batch would add to each DAFN layer's statistics.
        extra_logits: a prompted model's logits for its `extra_prompts`.
    """

    loss: Any = None
    logits: Any = None
    feature_maps: Any = None
    pooled: Any = None
    moments: Any = None
    extra_logits: Any = None

    def take(self, rows: slice | Tensor) -> "FairOutput":
        """The outputs for some of the images."""
        return FairOutput(
            logits=None if self.logits is None else self.logits[rows],
            feature_maps=self.feature_maps and tuple(features[rows] for features in self.feature_maps),
            pooled=None if self.pooled is None else self.pooled[rows],
            moments=self.moments and tuple(Moments(members[rows], sums[rows]) for members, sums in self.moments),
        )
