"""Demographic-aware feature normalisation (FairVLM): each patient's features are standardised as their groups' are."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

EPSILON = 1e-6
MIN_PENDING = 4  # fewer patients than this give no usable deviation
# A channel that a few patients happen never to use has no deviation in their group, and would be amplified without end.
MAX_GAIN = 5.0
# Adam moves a weight by about the learning rate each step, and a group's terms must travel as far as 1 in a short run.
TERM_SCALE = 10.0


class Moments(NamedTuple):
    """What one batch adds to a layer's statistics, with a row for each image.

    Attributes:
        members: (B, groups), 1 where the patient belongs.
        sums: (B, 3, C): how many positions there are, and the sums of their values and of their squares.
    """

    members: Tensor
    sums: Tensor


class DAFN(nn.Module):
    """Standardises by running statistics of the patient's groups. Only `update` changes those.

    Args:
        channels: the width of the features.
        group_counts: how many groups each attribute has. Their ids count from 1, and 0 is unknown.
        groups: `own` averages the statistics of the patient's groups, and `shared` those of all groups.
        restore_scale: give the result the mean and deviation of all patients, which a pretrained decoder expects.
        rate: the weight of new statistics in the moving averages.
        group_terms: give each group a learned gain and offset for the standardised features. Without them, as in the
            paper, two groups whose images are alike are treated alike, whatever their labels.
    """

    mean: Tensor
    deviation: Tensor
    seen: Tensor
    pending_sums: Tensor
    pending_patients: Tensor

    def __init__(
        self,
        channels: int,
        group_counts: Sequence[int],
        groups: str = "own",
        restore_scale: bool = True,
        rate: float = 0.3,
        group_terms: bool = True,
    ) -> None:
        super().__init__()
        self.group_counts, self.groups, self.restore_scale, self.rate = list(group_counts), groups, restore_scale, rate
        rows = sum(group_counts) + 1  # the last is of all patients
        self.register_buffer("mean", torch.zeros(rows, channels))
        self.register_buffer("deviation", torch.ones(rows, channels))
        self.register_buffer("seen", torch.zeros(rows, dtype=torch.bool))
        self.register_buffer("pending_sums", torch.zeros(rows, 3, channels))
        self.register_buffer("pending_patients", torch.zeros(rows))
        self.terms = nn.Parameter(torch.zeros(rows - 1, 2 * channels)) if group_terms else None

    def forward(self, features: Tensor, attribute_ids: Tensor | None = None) -> Tensor:
        """Normalise a map (B, C, H, W) or tokens (B, T, C) under ids (B, attributes). Without ids all are unknown."""
        seen = self.seen[:-1].float().expand(features.shape[0], -1)
        members = self._members(attribute_ids, features.shape[0])
        weights = members * seen if self.groups == "own" else seen
        weights = torch.where(weights.sum(1, keepdim=True) > 0, weights, seen)
        weights = (weights / weights.sum(1, keepdim=True).clamp(min=1))[:, :, None]
        mean, deviation = ((weights * statistic[:-1]).sum(1) for statistic in (self.mean, self.deviation))
        scale = 1 / (deviation.maximum(self.deviation[-1] / MAX_GAIN) + EPSILON)
        shift = -mean * scale
        if self.terms is not None:
            gain, offset = (TERM_SCALE * (members[:, :, None] * self.terms).sum(1)).chunk(2, 1)
            scale, shift = scale * (1 + gain), shift * (1 + gain) + offset
        if self.restore_scale:
            overall = self.deviation[-1] + EPSILON
            scale, shift = scale * overall, shift * overall + self.mean[-1]
        ready = self.seen[:-1].any()
        scale, shift = torch.where(ready, scale, 1), torch.where(ready, shift, 0)
        spread = (slice(None), slice(None), None, None) if features.ndim == 4 else (slice(None), None)
        return torch.addcmul(shift[spread], features, scale[spread]).to(features.dtype)

    @torch.no_grad()
    def moments(self, features: Tensor, attribute_ids: Tensor | None, mask: Tensor | None = None) -> Moments:
        """`mask` is (B, T), and 0 for the tokens that are padding."""
        values = (features.flatten(2).transpose(1, 2) if features.ndim == 4 else features).float()
        if mask is None:
            count = torch.full_like(values[:, 0], values.shape[1])
        else:
            values = values * mask[:, :, None]
            count = mask.sum(1, keepdim=True).float().expand(-1, values.shape[2])
        sums = torch.stack([count, values.sum(1), values.square().sum(1)], 1)
        return Moments(self._members(attribute_ids, features.shape[0]), sums)

    @torch.no_grad()
    def update(self, moments: Moments, settle: bool = True) -> None:
        """Gather a batch, and with `settle` move the averages of the groups that now have enough patients.

        With several processes every one must call this, also if its batch has no known group.
        """
        members = nn.functional.pad(moments.members, (0, 1), value=1.0)
        # Not a matrix product, which autocast would round.
        sums = (members[:, :, None] * moments.sums.flatten(1)[:, None]).sum(0)
        totals = torch.cat([sums, members.sum(0)[:, None]], 1)
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            torch.distributed.all_reduce(totals)
        self.pending_sums += totals[:, :-1].view_as(self.pending_sums)
        self.pending_patients += totals[:, -1]
        if settle:
            self._settle()

    def _settle(self) -> None:
        due = self.pending_patients >= MIN_PENDING
        count, total, squares = self.pending_sums.unbind(1)
        mean = total / count.clamp(min=1)
        deviation = (squares / count.clamp(min=1) - mean.square()).clamp(min=0).sqrt()
        weight = (due * torch.where(self.seen, self.rate, 1.0))[:, None]
        self.mean.lerp_(mean, weight)
        self.deviation.lerp_(deviation, weight)
        self.seen |= due
        self.pending_sums *= ~due[:, None, None]
        self.pending_patients *= ~due

    def _members(self, attribute_ids: Tensor | None, batch_size: int) -> Tensor:
        device = self.mean.device
        if attribute_ids is None:
            return torch.zeros(batch_size, sum(self.group_counts), device=device)
        columns = zip(attribute_ids.unbind(1), self.group_counts, strict=True)
        return torch.cat(
            [ids[:, None] == torch.arange(1, count + 1, device=device) for ids, count in columns], 1
        ).float()
