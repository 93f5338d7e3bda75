"""Losses that several methods share. All are computed in float32."""

import torch
from torch import Tensor

from fairdomain_hf.images import IGNORE


def one_hot(masks: Tensor, classes: int) -> Tensor:
    """(B, classes, H, W) booleans. An ignored pixel belongs to no class."""
    return masks[:, None] == torch.arange(classes, device=masks.device)[:, None, None]


def _probabilities(logits: Tensor, masks: Tensor) -> Tensor:
    return logits.float().softmax(1) * (masks != IGNORE)[:, None]


def soft_dice(logits: Tensor, masks: Tensor) -> Tensor:
    """FairVLM's score of each image, (B,): soft Dice, averaged over the foreground classes."""
    probabilities, truth = _probabilities(logits, masks)[:, 1:], one_hot(masks, logits.shape[1])[:, 1:]
    overlap = (probabilities * truth).sum((2, 3))
    return ((2 * overlap + 1e-6) / (probabilities.sum((2, 3)) + truth.sum((2, 3)) + 1e-6)).mean(1)


def dice_terms(logits: Tensor, masks: Tensor, scales: Tensor | None = None) -> Tensor:
    """(2, B, classes): the overlap, and the sum of squares. `scales` (B,) multiply each image's probabilities."""
    probabilities, truth = _probabilities(logits, masks), one_hot(masks, logits.shape[1])
    if scales is not None:
        probabilities = probabilities * scales[:, None, None, None]
    return torch.stack([(probabilities * truth).sum((2, 3)), probabilities.square().sum((2, 3)) + truth.sum((2, 3))])


def dice_loss_from(overlap: Tensor, total: Tensor) -> Tensor:
    return 1 - (2 * overlap + 1e-5) / (total + 1e-5)


def dice_loss(logits: Tensor, masks: Tensor) -> Tensor:
    """TransUNet's soft Dice loss: squared terms, pooled over the batch, averaged over all classes."""
    return dice_loss_from(*dice_terms(logits, masks).sum(1)).mean()
