"""What an objective is given, and what it returns."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from fairdomain_hf.models import CLASSIFICATION, MULTI_LABEL, SEGMENTATION, FairOutput
from fairdomain_hf.trainers.objectives.groups import TrainingGroups
from fairdomain_hf.trainers.objectives.settings import ObjectiveSettings

SumOverRanks = Callable[[Tensor], Tensor]


def membership(groups: Tensor, group_count: int) -> Tensor:
    """(groups, B) booleans, from each sample's group (B,) or its group under each attribute (B, attributes)."""
    return (groups.reshape(len(groups), -1) == torch.arange(group_count, device=groups.device)[:, None, None]).any(2)


def group_totals(values: Tensor, members: Tensor) -> Tensor:
    """(2, groups): the sum of each group's values, and how many it has."""
    return torch.stack([torch.where(members, values.float(), 0).sum(1), members.sum(1).float()])


class Objective(nn.Module):
    """Replaces the mean of the supervised losses. It lives in a trainer's `memory`, so its state is checkpointed.

    Args:
        group_sizes: how many training images each group has, over all attributes in one list.
        sum_over_ranks: the trainer's, by which state stays the same in every process.

    Attributes:
        settings_class: the objective's own flags.
        tasks: the tasks that it makes sense for.
        accumulates: whether the gradients of a batch's parts add up to the whole batch's.
        progress: the share of the run that is done. The trainer sets it.
    """

    settings_class: ClassVar[type[ObjectiveSettings]] = ObjectiveSettings
    tasks: ClassVar[tuple[str, ...]] = (SEGMENTATION, CLASSIFICATION, MULTI_LABEL)
    accumulates: ClassVar[bool] = False

    def __init__(self, group_sizes: Sequence[int], sum_over_ranks: SumOverRanks = Tensor.detach) -> None:
        super().__init__()
        self.group_sizes = list(group_sizes)
        self.sum_over_ranks = sum_over_ranks
        self.progress = 1.0

    @classmethod
    def for_run(cls, trainer: Any, groups: TrainingGroups, settings: Any) -> Self:
        """The objective for a `FairTrainer`. Settings that were left as None are chosen here."""
        raise TypeError(f"{cls.__name__} must define for_run.")

    def pooled_over_ranks(self, own: Tensor) -> Tensor:
        """The sum over the ranks, with a gradient that is the whole sum's once the ranks' gradients are averaged."""
        total, ranks = self.sum_over_ranks(torch.stack([own, torch.ones_like(own)]))
        return total + ranks * (own - own.detach())

    def forward(self, outputs: FairOutput, labels: Tensor, losses: Tensor, groups: Tensor) -> Tensor:
        """One loss from the (B,) `losses`. `groups` are (B,) or (B, attributes) indices of groups, -1 if unknown."""
        raise TypeError(f"{type(self).__name__} must define forward.")
