"""Losses that several methods share. All are computed in float32."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fairdomain_hf.models.base import IGNORE


def cross_entropies(logits: Tensor, labels: Tensor, weights: Tensor | None = None, smoothing: float = 0.0) -> Tensor:
    """Each sample's cross-entropy, (B,). A mask's is the mean over its labelled pixels, and 0 if it has none."""
    if labels.ndim == 1:
        return F.cross_entropy(logits.float(), labels, reduction="none", label_smoothing=smoothing)
    losses = F.cross_entropy(logits.float(), labels, reduction="none", ignore_index=IGNORE, label_smoothing=smoothing)
    weighted = losses if weights is None else losses * weights
    return weighted.sum((1, 2)) / (labels != IGNORE).sum((1, 2)).clamp(min=1)


def one_hot(masks: Tensor, classes: int) -> Tensor:
    """(B, classes, H, W) booleans. An ignored pixel belongs to no class."""
    return masks[:, None] == torch.arange(classes, device=masks.device)[:, None, None]


def dice_loss(logits: Tensor, masks: Tensor) -> Tensor:
    """TransUNet's soft Dice loss: squared terms, pooled over the batch, averaged over all classes."""
    probabilities = logits.float().softmax(1) * (masks != IGNORE)[:, None]
    truth = one_hot(masks, logits.shape[1])
    overlap = (probabilities * truth).sum((0, 2, 3))
    total = probabilities.square().sum((0, 2, 3)) + truth.sum((0, 2, 3))
    return 1 - ((2 * overlap + 1e-5) / (total + 1e-5)).mean()
