"""Adversarial debiasing (Madras et al. and Zhang et al., 2018): features should not tell a patient's group."""

import math
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from fairdomain_hf.models import FairOutput
from fairdomain_hf.trainers.objectives.base import Objective, membership
from fairdomain_hf.trainers.objectives.groups import TrainingGroups
from fairdomain_hf.trainers.objectives.settings import AdversarialSettings

HIDDEN_WIDTH = 256


def reverse_gradient(features: Tensor, strength: float) -> Tensor:
    """The same values, with the gradient multiplied by minus `strength`."""
    return features.detach() - strength * (features - features.detach())


def ramp(progress: float) -> float:
    """From 0 to almost 1, so that the encoder does not answer an adversary that knows nothing yet."""
    return 2 / (1 + math.exp(-10 * progress)) - 1


class Adversarial(Objective):
    """The mean loss, plus that of a head that guesses each attribute from the pooled features.

    Args:
        sizes_by_attribute: for each attribute, its groups' sizes.
        channels: the width of `pooled`.
    """

    settings_class = AdversarialSettings
    accumulates = True
    group_weights: Tensor

    def __init__(self, sizes_by_attribute: Sequence[Sequence[int]], channels: int, strength: float = 0.1) -> None:
        super().__init__([size for sizes in sizes_by_attribute for size in sizes])
        self.group_counts, self.strength = [len(sizes) for sizes in sizes_by_attribute], strength
        self.head = nn.Sequential(
            nn.Linear(channels, HIDDEN_WIDTH), nn.ReLU(), nn.Linear(HIDDEN_WIDTH, len(self.group_sizes))
        )
        # Each group weighs the same in all, or always guessing the largest would do.
        weights = [sum(sizes) / (len(sizes) * size) for sizes in sizes_by_attribute for size in sizes]
        self.register_buffer("group_weights", torch.tensor(weights))

    @classmethod
    def for_run(cls, trainer: Any, groups: TrainingGroups, settings: Any) -> Self:
        sizes = iter(groups.sizes)
        by_attribute = [[next(sizes) for _ in names] for names in groups.names.values()]
        return cls(by_attribute, trainer.pooled_width(), settings.reversal_strength)

    def forward(self, outputs: FairOutput, labels: Tensor, losses: Tensor, groups: Tensor) -> Tensor:
        logits = self.head(reverse_gradient(outputs.pooled, self.strength * ramp(self.progress))).float()
        surprise = -torch.cat([part.log_softmax(1) for part in logits.split(self.group_counts, 1)], 1)
        weights = membership(groups, len(self.group_sizes)).T * self.group_weights
        return losses.mean() + (weights * surprise).sum(1).mean() / len(self.group_counts)
