"""AADG's search space: ten of Pillow's operations, for whole batches on their device.

Each takes (B, 3, H, W) pixels from 0 to 1 and a (B, 1, 1, 1) level from 0 to 1. None moves a pixel, so masks stay true.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from fairdomain_hf.trainers.engine.augment import blend, grey, uniform

MAGNITUDES = 10


def _bytes(pixels: Tensor) -> Tensor:
    return (255 * pixels).round()


def _factor(level: Tensor) -> Tensor:
    return 0.1 + 1.8 * level


def auto_contrast(pixels: Tensor, level: Tensor) -> Tensor:
    low, high = pixels.amin((2, 3), keepdim=True), pixels.amax((2, 3), keepdim=True)
    return torch.where(high > low, (pixels - low) / (high - low), pixels)


def invert(pixels: Tensor, level: Tensor) -> Tensor:
    return 1 - pixels


def equalise(pixels: Tensor, level: Tensor) -> Tensor:
    """In each channel, a value becomes the share of pixels below it, scaled so that the brightest becomes 1."""
    values = _bytes(pixels).long().flatten(2)
    counts = values.new_zeros(*values.shape[:2], 256).scatter_add(2, values, torch.ones_like(values))
    below = (counts.cumsum(2) - counts).gather(2, values).reshape(pixels.shape)
    most = below.amax((2, 3), keepdim=True)
    return torch.where(most > 0, below / most, pixels)


def solarise(pixels: Tensor, level: Tensor) -> Tensor:
    return torch.where(_bytes(pixels) < 256 * level, pixels, 1 - pixels)


def posterise(pixels: Tensor, level: Tensor) -> Tensor:
    """Keep the highest 4 to 8 bits."""
    step = 2 ** (4 - (4 * level).floor())
    return (_bytes(pixels) / step).floor() * step / 255


def contrast(pixels: Tensor, level: Tensor) -> Tensor:
    return blend(grey(pixels).mean((2, 3), keepdim=True), pixels, _factor(level))


def colour(pixels: Tensor, level: Tensor) -> Tensor:
    return blend(grey(pixels), pixels, _factor(level))


def brightness(pixels: Tensor, level: Tensor) -> Tensor:
    return (pixels * _factor(level)).clamp(0, 1)


def sharpness(pixels: Tensor, level: Tensor) -> Tensor:
    """Move towards or away from a 3 x 3 mean in which the centre counts five times."""
    neighbourhood = F.avg_pool2d(F.pad(pixels, [1] * 4, mode="replicate"), 3, stride=1)
    return blend((9 * neighbourhood + 4 * pixels) / 13, pixels, _factor(level))


def cutout(pixels: Tensor, level: Tensor) -> Tensor:
    """Paint a grey square of up to a fifth of the side."""

    def spanned(length: int) -> Tensor:
        centres = (torch.arange(length, device=pixels.device) + 0.5) / length
        return (centres - uniform(pixels, 0, 1)).abs() < 0.1 * level

    return pixels.masked_fill(spanned(pixels.shape[2]).transpose(2, 3) & spanned(pixels.shape[3]), 0.5)


OPERATIONS = (auto_contrast, invert, equalise, solarise, posterise, contrast, colour, brightness, sharpness, cutout)


def apply_sub_policies(pixels: Tensor, sub_policies: Tensor) -> Tensor:
    """Give each image its own row of (operation, magnitude) pairs, in order. `sub_policies` is (B, pairs, 2)."""
    for pair in sub_policies.unbind(1):
        chosen, magnitudes = pair[:, :, None, None, None].unbind(1)
        before, levels = pixels, magnitudes / (MAGNITUDES - 1)
        # Computing all ten costs less than making the host wait to learn which was chosen.
        for index, operation in enumerate(OPERATIONS):
            pixels = torch.where(chosen == index, operation(before, levels), pixels)
    return pixels
