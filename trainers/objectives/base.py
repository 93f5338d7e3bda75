"""What an objective is given, and what it returns."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from fairdomain_hf.models import FairOutput

UNKNOWN_GROUP = -1


def group_totals(values: Tensor, groups: Tensor, group_count: int) -> tuple[Tensor, Tensor]:
    """The sum of each group's values, and how many it has. A sample of unknown group is in neither."""
    members = groups == torch.arange(group_count, device=groups.device)[:, None]
    return torch.where(members, values.float(), 0).sum(1), members.sum(1).float()


class Objective(nn.Module):
    """Replaces the mean of the supervised losses. It lives in a trainer's `memory`, so its state is checkpointed.

    Args:
        group_sizes: how many training images each group has.
        sum_over_ranks: the trainer's, by which state stays the same in every process.
    """

    def __init__(self, group_sizes: Sequence[int], sum_over_ranks: Callable[[Tensor], Tensor] = Tensor.detach) -> None:
        super().__init__()
        self.group_sizes = list(group_sizes)
        self.sum_over_ranks = sum_over_ranks

    def forward(self, outputs: FairOutput, labels: Tensor, losses: Tensor, groups: Tensor) -> Tensor:
        """One loss from the (B,) `losses`. `groups` are (B,) indices into `group_sizes`, or `UNKNOWN_GROUP`."""
        raise TypeError(f"{type(self).__name__} must define forward.")
