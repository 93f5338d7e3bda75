"""CGDM (Du et al., CVPR 2021): two heads disagree on the target, and the encoder makes their gradients agree."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fairdomain_hf.models import FairOutput
from fairdomain_hf.trainers.engine.batches import Batch, Sample
from fairdomain_hf.trainers.engine.phases import Losses, Phase
from fairdomain_hf.trainers.methods.clustering import ClusteringTrainer, centroid_labels
from fairdomain_hf.trainers.methods.settings import CGDMSettings

SOURCE_ONLY, JOINT, HEADS, ENCODER = "source only", "joint", "heads", "encoder"

# In these functions, `logits` are those of both heads: (2, B, classes).


def entropy(log_chances: Tensor) -> Tensor:
    return -(log_chances.exp() * log_chances).sum(-1)


def discrepancy(logits: Tensor) -> Tensor:
    """The mean absolute difference between the heads' probabilities."""
    first, second = logits.softmax(-1)
    return (first - second).abs().mean()


def information_loss(logits: Tensor) -> Tensor:
    """Summed over the heads: low when each prediction is sure, and the batch's predictions differ."""
    log_chances = logits.log_softmax(-1)
    log_mean = log_chances.logsumexp(1).log_softmax(-1)
    return (entropy(log_chances).mean(1) - entropy(log_mean)).sum()


def pseudo_label_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Summed over the heads: the mean cross-entropy, weighted by 1 + exp(-entropy) so that sure images count more."""
    weights = 1 + (-entropy(logits.detach().log_softmax(-1))).exp()
    losses = F.cross_entropy(logits.transpose(1, 2), labels.expand(len(logits), -1), reduction="none")
    return ((weights * losses).sum(1) / weights.sum(1)).sum()


def gradient_discrepancy(first: Tensor, second: Tensor, parameters: Sequence[nn.Parameter]) -> Tensor:
    """One minus the cosine between two losses' gradients. It can itself be differentiated."""
    gradients = [
        torch.cat([part.flatten() for part in torch.autograd.grad(loss, parameters, create_graph=True)])
        for loss in (first, second)
    ]
    return 1 - F.cosine_similarity(gradients[0], gradients[1], dim=0)


class CGDMTrainer(ClusteringTrainer):
    """Adapts a classifier, which is given two heads that disagree on the target.

    Args:
        settings: `CGDMSettings`. The other arguments are those of `FairTrainer`.

    Example:
        >>> settings = CGDMSettings(encoder_steps=4)
        >>> CGDMTrainer(model, args, train_dataset=source, target_dataset=target, settings=settings).train()
    """

    settings_class = CGDMSettings
    model_defaults: ClassVar[dict[str, Any]] = {"head_count": 2}
    network: Any  # a classifier with `TwoHeads`

    def prepare(self) -> None:
        super().prepare()
        self.refuse_accumulating([Phase(JOINT), Phase(HEADS)])  # now, and not after the source-only stage

    def refresh_steps(self) -> list[int]:
        return self.round_starts()[1:]

    def refresh(self) -> None:
        features, mean_logits = self.features_and_logits(self.target)
        self.memory.pseudo_labels.copy_(centroid_labels(features, 2 * mean_logits))  # the paper sums the heads

    def phases(self) -> list[Phase]:
        if self.step < self.round_starts()[0]:
            return [Phase(SOURCE_ONLY)]
        heads = Phase(HEADS, list(self.network.head_parameters()))
        encoder = Phase(ENCODER, list(self.network.encoder_parameters()))
        return [Phase(JOINT), heads, *[encoder] * self.settings.encoder_steps]

    def losses(self, batch: Batch, phase: str) -> Losses:
        source, settings = batch.source, self.settings
        with torch.set_grad_enabled(phase != HEADS):
            outputs = self.run(source if phase == SOURCE_ONLY else source + batch.target, self.network.features)
        with torch.autocast(self.args.device.type, enabled=False):  # the heads' gradients are themselves in a loss
            logits = self.network.head.each(outputs.pooled.float())
        twice = self._once_for_each_head(outputs, logits, source)
        if phase == SOURCE_ONLY:
            return {"source": 2 * self.supervised_loss(*twice)}

        on_target = logits[:, len(source) :]
        losses = {"information": settings.entropy_weight * information_loss(on_target)}
        on_source = 2 * self.sample_losses(*twice).mean()
        if phase == HEADS:
            return losses | {"heads_source": on_source, "heads_discrepancy": -discrepancy(on_target)}
        if phase == JOINT:
            losses["source"] = 2 * self.supervised_loss(*twice)
        else:
            losses["discrepancy"] = discrepancy(on_target)
        if self.step < self.refresh_steps()[0]:
            return losses
        on_pseudo_labels = pseudo_label_loss(on_target, self.memory.pseudo_labels[batch.target.rows])
        if phase == JOINT:
            return losses | {"pseudo_label": settings.pseudo_label_weight * on_pseudo_labels}
        apart = gradient_discrepancy(on_source, on_pseudo_labels, list(self.network.head_parameters()))
        return losses | {"gradient": settings.gradient_weight * apart}

    @staticmethod
    def _once_for_each_head(outputs: FairOutput, logits: Tensor, source: Sample) -> tuple[FairOutput, Sample]:
        """The source's part as one batch of twice the size, so that a single supervised loss covers both heads."""
        rows = torch.arange(len(source), device=logits.device).repeat(2)
        moments = outputs.take(slice(len(source))).moments  # DAFN counts each patient once
        on_source = replace(outputs.take(rows), logits=logits[:, : len(source)].flatten(0, 1), moments=moments)
        return on_source, source[rows]
