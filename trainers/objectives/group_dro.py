"""Group distributionally robust optimisation (Sagawa et al., ICLR 2020, algorithm 1)."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from fairdomain_hf.models import FairOutput
from fairdomain_hf.trainers.objectives.base import UNKNOWN_GROUP, Objective, group_totals

TINY = 1e-30  # a weight of exactly 0 could never grow again


def reweigh(weights: Tensor, group_losses: Tensor, present: Tensor, step_size: float) -> Tensor:
    """q ← q · exp(η · loss), renormalised. A group that the batch lacks keeps its weight.

    Counting its loss as 0 would drain the weight of the rarest groups, which are those most often absent.
    """
    scores = weights.clamp(min=TINY).log() + step_size * group_losses
    shares = scores.masked_fill(~present, -torch.inf).softmax(0)
    return torch.where(present, shares * (1 - (weights * ~present).sum()), weights).clamp(min=TINY)


class GroupDRO(Objective):
    """The groups' mean losses, under weights that drift towards the worst group.

    Samples of unknown group count as they would in a plain mean, and the groups share the rest.

    Args:
        step_size: η, how fast the weights move.
        size_adjustment: C. A group of n images competes for weight as if its loss were C/√n higher.
    """

    weights: Tensor
    adjustments: Tensor

    def __init__(
        self,
        group_sizes: Sequence[int],
        sum_over_ranks: Callable[[Tensor], Tensor] = Tensor.detach,
        step_size: float = 0.01,
        size_adjustment: float = 0.0,
    ) -> None:
        super().__init__(group_sizes, sum_over_ranks)
        self.step_size = step_size
        self.register_buffer("weights", torch.full((len(group_sizes),), 1 / len(group_sizes)))
        self.register_buffer("adjustments", size_adjustment / torch.tensor(self.group_sizes).clamp(min=1).sqrt())

    def forward(self, outputs: FairOutput, labels: Tensor, losses: Tensor, groups: Tensor) -> Tensor:
        # The unknown samples are counted as one more group, the last.
        known = len(self.weights)
        sums, counts = group_totals(losses, groups.masked_fill(groups == UNKNOWN_GROUP, known), known + 1)
        all_sums, all_counts = self.sum_over_ranks(torch.stack([sums, counts]))
        present = all_counts[:known] > 0
        if self.training:
            group_losses = all_sums[:known] / all_counts[:known].clamp(min=1) + self.adjustments
            self.weights.copy_(reweigh(self.weights, group_losses, present, self.step_size))
        shares = self.weights * present
        shares = shares / shares.sum().clamp(min=TINY)
        # Each group stands for its share of the known samples. The mean of this over the ranks is the whole batch's.
        emphasis = shares * all_counts[:known].sum() / all_counts[:known].clamp(min=1)
        return ((emphasis * sums[:known]).sum() + sums[known]) / len(losses)
