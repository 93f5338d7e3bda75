"""Augmentations of whole batches on their device. Pixels are (B, 3, H, W) and run from 0 to 1."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from fairdomain_hf.images import IGNORE
from fairdomain_hf.models.foreign.base import LUMA


def uniform(pixels: Tensor, low: float, high: float) -> Tensor:
    """One draw for each image, shaped to broadcast over it."""
    return torch.empty(len(pixels), *[1] * (pixels.ndim - 1), device=pixels.device).uniform_(low, high)


def sometimes(chance: float, changed: Tensor, pixels: Tensor) -> Tensor:
    return torch.where(uniform(pixels, 0, 1) < chance, changed, pixels)


def random_affine(pixels: Tensor, *, flip: bool, zoom: float = 0, degrees: float = 0, shift: float = 0) -> Tensor:
    """A (B, 2, 3) matrix for each image, for `warp`. `zoom` and `shift` are shares of the image's side."""
    scale = uniform(pixels, -zoom, zoom).exp()
    angle = uniform(pixels, -1, 1) * math.radians(degrees)
    mirror = torch.where(uniform(pixels, 0, 1) < 0.5, -1.0, 1.0) if flip else 1.0
    cos, sin = scale * angle.cos(), scale * angle.sin()
    across, down = (uniform(pixels, -2 * shift, 2 * shift) for _ in range(2))
    return torch.cat([mirror * cos, -sin, across, mirror * sin, cos, down], 1).view(-1, 2, 3)


def warp(pixels: Tensor, masks: Tensor | None, matrices: Tensor) -> tuple[Tensor, Tensor | None]:
    """Move images and their masks alike. Mask pixels that come from beyond the edge are ignored."""
    return resample(pixels, masks, grid_of(pixels, matrices))


def grid_of(pixels: Tensor, matrices: Tensor) -> Tensor:
    """(B, H, W, 2): the place, from -1 to 1, that each pixel is read from."""
    with torch.autocast(pixels.device.type, enabled=False):  # a bf16 grid would be off by whole pixels
        return F.affine_grid(matrices, list(pixels.shape), align_corners=False)


def resample(pixels: Tensor, masks: Tensor | None, grid: Tensor) -> tuple[Tensor, Tensor | None]:
    with torch.autocast(pixels.device.type, enabled=False):
        # This repeats the border, as the padding mode that Apple's MPS lacks would.
        inside = [
            axis.clamp(1 / side - 1, 1 - 1 / side)
            for axis, side in zip(grid.unbind(-1), pixels.shape[:1:-1], strict=True)
        ]
        pixels = F.grid_sample(pixels, torch.stack(inside, -1), align_corners=False)
        if masks is None:
            return pixels, None
        moved = F.grid_sample(masks[:, None] + 1.0, grid, mode="nearest", align_corners=False)[:, 0].long() - 1
    return pixels, moved.masked_fill(moved < 0, IGNORE)


def grey(pixels: Tensor) -> Tensor:
    red, green, blue = pixels.split(1, 1)
    return LUMA[0] * red + LUMA[1] * green + LUMA[2] * blue


def blend(base: Tensor, pixels: Tensor, factor: Tensor | float) -> Tensor:
    """`base` at factor 0 and `pixels` at 1. Larger factors exaggerate the difference."""
    return (base + factor * (pixels - base)).clamp(0, 1)


def turn_hue(pixels: Tensor, turns: Tensor) -> Tensor:
    """Rotate colours about the grey axis. A third of a turn takes red to green."""
    angle = 2 * math.pi * turns
    along = pixels.mean(1, keepdim=True)
    around = (pixels.roll(1, 1) - pixels.roll(-1, 1)) / math.sqrt(3)
    return (along + (pixels - along) * angle.cos() + around * angle.sin()).clamp(0, 1)


def colour_jitter(pixels: Tensor, strength: float, hue: float | None = None) -> Tensor:
    """Change brightness, contrast and saturation by up to `strength`, and hue by as many turns unless `hue` is set."""
    brightness, contrast, saturation = (uniform(pixels, 1 - strength, 1 + strength) for _ in range(3))
    pixels = (pixels * brightness).clamp(0, 1)
    pixels = blend(grey(pixels).mean((2, 3), keepdim=True), pixels, contrast)
    pixels = blend(grey(pixels), pixels, saturation)
    return turn_hue(pixels, uniform(pixels, -1, 1) * (strength if hue is None else hue))


def gaussian_blur(pixels: Tensor, low: float, high: float) -> Tensor:
    """Blur each image with its own deviation, drawn between `low` and `high` pixels."""
    radius = math.ceil(3 * high)
    offsets = torch.arange(-radius, radius + 1, device=pixels.device)
    kernels = (-0.5 * (offsets / uniform(pixels, low, high)) ** 2).softmax(-1).repeat_interleave(pixels.shape[1], 0)
    planes = F.pad(pixels, [radius] * 4, mode="replicate").flatten(0, 1)[None]
    with torch.autocast(pixels.device.type, enabled=False):  # in bf16 a kernel would not sum to 1
        for kernel in (kernels, kernels.transpose(2, 3)):
            planes = F.conv2d(planes, kernel, groups=len(kernels))
    return planes.reshape(pixels.shape)


def restyle(pixels: Tensor, strength: float = 1.0) -> Tensor:
    """Another scanner's look: gamma, exposure, colour cast, shading, contrast, saturation, hue and sharpness."""

    def factor(low: float, high: float) -> Tensor:
        return uniform(pixels, low * strength, high * strength).exp()

    count, channels = pixels.shape[:2]
    cast = torch.empty(count, channels, 1, 1, device=pixels.device).uniform_(-0.2, 0.2)
    knots = 0.15 * torch.randn(count, 1, 3, 3, device=pixels.device)
    shading = F.interpolate(knots, pixels.shape[2:], mode="bilinear", align_corners=True)
    styled = pixels.clamp(min=1e-3) ** factor(-0.5, 0.5) * factor(-0.3, 0.2) * (strength * (cast + shading)).exp()
    styled = blend(styled.mean((2, 3), keepdim=True), styled, factor(-0.6, 0.5))
    styled = turn_hue(blend(grey(styled), styled, factor(-0.7, 0.4)), uniform(pixels, -0.06, 0.06) * strength)
    return blend(gaussian_blur(styled, 0.5, 1.3), styled, 1 + uniform(pixels, -1, 1) * min(strength, 1))


def roughen(pixels: Tensor) -> Tensor:
    """A poorer scanner's look: a fifth of the images lose their colours, and half get noise."""
    pixels = sometimes(0.2, grey(pixels), pixels)
    return sometimes(0.5, pixels + uniform(pixels, 0, 0.06) * torch.randn_like(pixels[:, :1]), pixels).clamp(0, 1)


def borrow_colours(pixels: Tensor, lenders: Tensor) -> Tensor:
    """Give each channel the mean of the lender's, and a deviation between its own and the lender's."""
    (deviation, mean), (lent_deviation, lent_mean) = (
        torch.std_mean(each, (2, 3), keepdim=True) for each in (pixels, lenders)
    )
    return ((pixels - mean) * (lent_deviation / (deviation + 1e-3)) ** uniform(pixels, 0, 1) + lent_mean).clamp(0, 1)


def saturation(pixels: Tensor) -> Tensor:
    """How much each image's colours vary, against how much its brightness does."""
    light = grey(pixels)
    return (pixels - light).std((2, 3), keepdim=True).mean(1, keepdim=True) / (light.std((2, 3), keepdim=True) + 1e-3)


def fine_detail(pixels: Tensor) -> Tensor:
    return pixels - gaussian_blur(pixels, 1.5, 1.5)


def borrow_modality(pixels: Tensor, lenders: Tensor) -> Tensor:
    """Fade to the lender's saturation, take its colours, and add its finest detail, with its noise and stripes."""
    faded = blend(grey(pixels), pixels, (saturation(lenders) / (saturation(pixels) + 1e-3)).clamp(max=1))
    return (borrow_colours(faded, lenders) + fine_detail(lenders)).clamp(0, 1)
