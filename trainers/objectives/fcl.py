"""The fairness-calibrated loss (FairVLM): a penalty on the groups whose running score is behind."""

import math
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor

from fairdomain_hf.errors import InputError
from fairdomain_hf.models import CLASSIFICATION, SEGMENTATION, FairOutput
from fairdomain_hf.models.losses import soft_dice
from fairdomain_hf.trainers.objectives.base import Objective, SumOverRanks, group_totals, membership
from fairdomain_hf.trainers.objectives.groups import TrainingGroups
from fairdomain_hf.trainers.objectives.settings import FCLSettings

EPSILON = 1e-6
MIN_SIZE = 15  # below this the entropy weight would fall with a group's size, and at 1 it is negative


def size_weights(group_sizes: Sequence[int], rule: str = "entropy") -> Tensor:
    """π: with u = 1 / ln(1 + size), in proportion to -u ln u, or to u itself under the rule `inverse-log`."""
    rarity = 1 / torch.tensor(group_sizes).clamp(min=MIN_SIZE).log1p()
    weights = -rarity * rarity.log() if rule == "entropy" else rarity
    return weights / weights.sum()


def fairness_penalty(scores: Tensor, weights: Tensor, seen: Tensor, form: str = "shortfall") -> Tensor:
    """The loss at the groups' `scores`. Groups that are not `seen` have no part, and fewer than two give 0."""
    scores = scores.where(seen, 1)
    weights = weights * seen / (weights * seen).sum().clamp(min=EPSILON)
    mean = (scores * seen).sum() / seen.sum().clamp(min=1)
    best, worst = scores.where(seen, 0).amax(), scores.amin()
    if form == "printed":
        penalty = (weights * (scores.clamp(min=EPSILON) / (mean + EPSILON)).log()).sum() + best - worst
    else:
        shortfalls = ((mean.detach() + EPSILON) / (scores + EPSILON)).log().relu()
        penalty = (weights * shortfalls).sum() + best.detach() - worst
    return penalty * (seen.sum() > 1)


class FCL(Objective):
    """The mean loss plus `fairness_penalty` at moving averages of each group's score.

    A segmenter's score is soft Dice. A classifier's is the true class's probability, averaged within each class first,
    so that a group is not behind merely because it has more of a harder class.

    Args:
        classes: a classifier's number of classes; 1 for a segmenter.
        group_weights: π, by default from the groups' sizes.
    """

    settings_class = FCLSettings
    tasks = (SEGMENTATION, CLASSIFICATION)
    group_weights: Tensor
    scores: Tensor
    seen: Tensor

    def __init__(
        self,
        group_sizes: Sequence[int],
        sum_over_ranks: SumOverRanks = Tensor.detach,
        settings: FCLSettings | None = None,
        classes: int = 1,
        group_weights: Tensor | None = None,
    ) -> None:
        super().__init__(group_sizes, sum_over_ranks)
        self.settings = settings or FCLSettings()
        self.register_buffer("group_weights", size_weights(group_sizes) if group_weights is None else group_weights)
        self.register_buffer("scores", torch.zeros(len(group_sizes), classes))
        self.register_buffer("seen", torch.zeros(len(group_sizes), classes, dtype=torch.bool))

    @classmethod
    def for_run(cls, trainer: Any, groups: TrainingGroups, settings: Any) -> Self:
        classes = 1 if trainer.source.has_masks else trainer.network.config.num_labels
        rule = settings.fcl_group_weights
        weights = size_weights(groups.sizes, rule) if rule in ("entropy", "inverse-log") else _typed(rule, groups)
        return cls(groups.sizes, trainer.sum_over_ranks, settings, classes, weights)

    def forward(self, outputs: FairOutput, labels: Tensor, losses: Tensor, groups: Tensor) -> Tensor:
        members = membership(groups, len(self.scores))
        if self.scores.shape[1] > 1:
            values = outputs.logits.float().softmax(1).gather(1, labels[:, None])[:, 0]
            members = (members[:, None] & membership(labels, self.scores.shape[1])).flatten(0, 1)
        else:
            values = soft_dice(outputs.logits, labels)
        cells, seen = self._running_scores(group_totals(values, members))
        scores = (cells * seen).sum(1) / seen.sum(1).clamp(min=1)
        penalty = fairness_penalty(scores, self.group_weights, seen.any(1), self.settings.fcl_form)
        return losses.mean() + self.settings.fcl_weight * penalty

    def _running_scores(self, totals: Tensor) -> tuple[Tensor, Tensor]:
        """The averages with this batch in them, carrying this batch's gradient, and which of them exist."""
        sums, counts = self.pooled_over_ranks(totals).view(2, *self.scores.shape)
        counts = counts.detach()
        present = counts > 0
        rate = present * torch.where(self.seen, self.settings.fcl_rate, 1.0)
        means = sums / counts.clamp(min=1)
        scores, seen = self.scores.lerp(means.detach(), rate), self.seen | present
        if self.training:
            self.scores.copy_(scores)
            self.seen.copy_(seen)
        slope = means - means.detach()
        return scores + (slope if self.settings.fcl_straight_through else rate * slope), seen


def _typed(text: str, groups: TrainingGroups) -> Tensor:
    try:
        pairs = (part.rpartition(":") for part in text.lower().split(","))
        given = {"=".join(map(str.strip, label.split("=", 1))): float(number) for label, _, number in pairs}
    except ValueError:
        given = {}
    if sorted(given) != sorted(groups.labels) or not all(0 < weight < math.inf for weight in given.values()):
        example = ",".join(f"{label}:1" for label in groups.labels)
        raise InputError(f"--fcl-group-weights takes entropy, inverse-log, or a weight above 0 for each of: {example}")
    weights = torch.tensor([given[label] for label in groups.labels])
    return weights / weights.sum()
