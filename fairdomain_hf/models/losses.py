"""Losses that several methods share. All are computed in float32."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fairdomain_hf.tasks import CLASSIFICATION, IGNORE, MULTI_LABEL, SEGMENTATION, Task


def _cross_entropy(task: Task, logits: Tensor, labels: Tensor, smoothing: float) -> Tensor:
    return F.cross_entropy(logits, labels, reduction="none", ignore_index=task.unknown, label_smoothing=smoothing)


def _binary_cross_entropy(task: Task, logits: Tensor, labels: Tensor, smoothing: float) -> Tensor:
    known = task.known(labels)
    targets = torch.where(known, labels, 0).float() * (1 - smoothing) + smoothing / 2
    return F.binary_cross_entropy_with_logits(logits, targets, reduction="none") * known


# Each gives a loss for every label, and 0 where it is unknown.
_TERMS = {SEGMENTATION: _cross_entropy, CLASSIFICATION: _cross_entropy, MULTI_LABEL: _binary_cross_entropy}


def image_losses(
    task: Task, logits: Tensor, labels: Tensor, smoothing: float = 0.0, weights: Tensor | None = None
) -> Tensor:
    """Each image's loss, (B,): the mean over its known labels, and 0 if it has none."""
    terms = _TERMS[task](task, logits.float(), labels, smoothing)
    weighted = terms if weights is None else terms * weights
    count = len(labels)
    return weighted.reshape(count, -1).sum(1) / task.known(labels).reshape(count, -1).sum(1).clamp(min=1)


def batch_loss(task: Task, logits: Tensor, labels: Tensor) -> Tensor:
    """The mean over all the known labels of a batch."""
    return _TERMS[task](task, logits.float(), labels, 0.0).sum() / task.known(labels).sum().clamp(min=1)


def one_hot(masks: Tensor, classes: int) -> Tensor:
    """(B, classes, H, W) booleans. An ignored pixel belongs to no class."""
    return masks[:, None] == torch.arange(classes, device=masks.device).view(-1, *[1] * (masks.ndim - 1))


def _summed(maps: Tensor) -> Tensor:
    """Over each image or patch."""
    return maps.sum(tuple(range(2, maps.ndim)))


def _probabilities(logits: Tensor, masks: Tensor) -> Tensor:
    return logits.float().softmax(1) * (masks != IGNORE)[:, None]


def soft_dice(logits: Tensor, masks: Tensor) -> Tensor:
    """FairVLM's score of each image, (B,): soft Dice, averaged over the foreground classes."""
    probabilities, truth = _probabilities(logits, masks)[:, 1:], one_hot(masks, logits.shape[1])[:, 1:]
    overlap = _summed(probabilities * truth)
    return ((2 * overlap + 1e-6) / (_summed(probabilities) + _summed(truth) + 1e-6)).mean(1)


def dice_terms(logits: Tensor, masks: Tensor, scales: Tensor | None = None) -> Tensor:
    """(2, B, classes): the overlap, and the sum of squares. `scales` (B,) multiply each image's probabilities."""
    probabilities, truth = _probabilities(logits, masks), one_hot(masks, logits.shape[1])
    if scales is not None:
        probabilities = probabilities * scales.view(-1, *[1] * masks.ndim)
    return torch.stack([_summed(probabilities * truth), _summed(probabilities.square()) + _summed(truth)])


def dice_loss_from(overlap: Tensor, total: Tensor) -> Tensor:
    return 1 - (2 * overlap + 1e-5) / (total + 1e-5)


def dice_loss(logits: Tensor, masks: Tensor) -> Tensor:
    """TransUNet's soft Dice loss: squared terms, pooled over the batch, averaged over all classes."""
    return dice_loss_from(*dice_terms(logits, masks).sum(1)).mean()
