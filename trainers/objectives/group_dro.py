"""Group distributionally robust optimisation (Sagawa et al., ICLR 2020, algorithm 1)."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor

from fairdomain_hf.models import FairOutput
from fairdomain_hf.trainers.objectives.base import Objective, SumOverRanks, group_totals, membership
from fairdomain_hf.trainers.objectives.groups import TrainingGroups
from fairdomain_hf.trainers.objectives.settings import DROSettings

TINY = 1e-30  # a weight of exactly 0 could never grow again


def reweigh(weights: Tensor, group_losses: Tensor, present: Tensor, step_size: float) -> Tensor:
    """q ← q · exp(η · loss), renormalised. A group that the batch lacks keeps its weight.

    Counting its loss as 0 would drain the weight of the rarest groups, which are those most often absent.
    """
    scores = weights.clamp(min=TINY).log() + step_size * group_losses
    shares = scores.masked_fill(~present, -torch.inf).softmax(0)
    return torch.where(present, shares * (1 - (weights * ~present).sum()), weights).clamp(min=TINY)


def default_step_size(steps: int) -> float:
    """The paper's 0.01 from 3,000 steps on. At that rate a short run would end before the weights had moved."""
    return min(max(30 / steps, 0.01), 0.1)


class GroupDRO(Objective):
    """The groups' mean losses, under weights that drift towards the worst group.

    Samples of unknown group count as they would in a plain mean, and the groups share the rest.

    Args:
        step_size: η, how fast the weights move.
        size_adjustment: C. A group of n images competes for weight as if its loss were C/√n higher.
    """

    settings_class = DROSettings
    weights: Tensor
    adjustments: Tensor

    def __init__(
        self,
        group_sizes: Sequence[int],
        sum_over_ranks: SumOverRanks = Tensor.detach,
        step_size: float = 0.01,
        size_adjustment: float = 0.0,
    ) -> None:
        super().__init__(group_sizes, sum_over_ranks)
        self.step_size = step_size
        self.register_buffer("weights", torch.full((len(group_sizes),), 1 / len(group_sizes)))
        self.register_buffer("adjustments", size_adjustment / torch.tensor(self.group_sizes).clamp(min=1).sqrt())

    @classmethod
    def for_run(cls, trainer: Any, groups: TrainingGroups, settings: Any) -> Self:
        if settings.dro_step_size is None:
            settings.dro_step_size = default_step_size(trainer.args.max_steps)
        return cls(groups.sizes, trainer.sum_over_ranks, settings.dro_step_size, settings.dro_size_adjustment)

    def forward(self, outputs: FairOutput, labels: Tensor, losses: Tensor, groups: Tensor) -> Tensor:
        return (self.emphasis(losses, groups) * losses).mean()

    @torch.no_grad()
    def emphasis(self, losses: Tensor, groups: Tensor) -> Tensor:
        """Move the weights, and give each sample's factor. Over all ranks the factors' mean is 1."""
        members = membership(groups, len(self.weights))
        known = members.any(0)
        # The samples that have any group are counted as one more, the last.
        sums, counts = self.sum_over_ranks(group_totals(losses, torch.cat([members, known[None]])))
        present, sizes = counts[:-1] > 0, counts[:-1].clamp(min=1)
        if self.training:
            self.weights.copy_(reweigh(self.weights, sums[:-1] / sizes + self.adjustments, present, self.step_size))
        shares = self.weights * present
        shares = shares / shares.sum().clamp(min=TINY)
        return torch.where(known, (members * (shares * counts[-1] / sizes)[:, None]).sum(0), 1)
