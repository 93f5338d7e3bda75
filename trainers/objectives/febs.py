"""Fair error-bound scaling (Tian et al., FairSeg, ICLR 2024): a Dice loss in which each group has its own scale."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor

from fairdomain_hf.models import SEGMENTATION, FairOutput
from fairdomain_hf.models.losses import dice_loss_from, dice_terms
from fairdomain_hf.trainers.objectives.base import Objective, SumOverRanks, membership
from fairdomain_hf.trainers.objectives.groups import TrainingGroups
from fairdomain_hf.trainers.objectives.settings import FEBSSettings

EPSILON = 1e-6


def error_bound_weights(bounds: Tensor, present: Tensor, form: str = "upweight", gamma: float = 1.0) -> Tensor:
    """Each group's scale, from its Dice loss. Only the groups that are `present` set the highest and the lowest."""
    bounds = bounds.clamp(min=EPSILON)
    if form == "official":
        ratios = bounds.where(present, bounds.max()).min() / bounds
    else:
        ratios = bounds / bounds.where(present, EPSILON).max()
    return ratios.pow(gamma).tanh()


class FEBS(Objective):
    """A sample is scaled by the mean of its groups' weights, and not at all if it has no known group."""

    settings_class = FEBSSettings
    tasks = (SEGMENTATION,)

    def __init__(
        self,
        group_sizes: Sequence[int],
        sum_over_ranks: SumOverRanks = Tensor.detach,
        settings: FEBSSettings | None = None,
    ) -> None:
        super().__init__(group_sizes, sum_over_ranks)
        self.settings = settings or FEBSSettings()

    @classmethod
    def for_run(cls, trainer: Any, groups: TrainingGroups, settings: Any) -> Self:
        return cls(groups.sizes, trainer.sum_over_ranks, settings)

    def forward(self, outputs: FairOutput, labels: Tensor, losses: Tensor, groups: Tensor) -> Tensor:
        share = self.settings.febs_share
        terms = dice_terms(outputs.logits, labels, self._scales(outputs.logits, labels, groups))
        scaled = dice_loss_from(*self.pooled_over_ranks(terms.sum(1))).mean()
        return (1 - share) * losses.mean() + share * scaled

    @torch.no_grad()
    def _scales(self, logits: Tensor, masks: Tensor, groups: Tensor) -> Tensor:
        members = membership(groups, len(self.group_sizes))
        # Pooled over all classes and over the group's members on every rank.
        overlap, total = self.sum_over_ranks((dice_terms(logits, masks).sum(2)[:, None] * members).sum(2))
        weights = error_bound_weights(
            dice_loss_from(overlap, total), total > 0, self.settings.febs_form, self.settings.febs_gamma
        )
        counts = members.sum(0)
        return torch.where(counts > 0, (weights[:, None] * members).sum(0) / counts.clamp(min=1), 1)
