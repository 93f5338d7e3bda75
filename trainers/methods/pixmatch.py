"""PixMatch (Melas-Kyriazi and Manrai, CVPR 2021): a perturbed target image must keep the labels of the clean one."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from fairdomain_hf.images import IGNORE
from fairdomain_hf.models.losses import image_losses
from fairdomain_hf.trainers.engine.augment import colour_jitter, gaussian_blur, grey, sometimes, uniform, warp
from fairdomain_hf.trainers.engine.batches import Batch, Sample
from fairdomain_hf.trainers.engine.phases import Losses
from fairdomain_hf.trainers.methods.self_training import SelfTrainer
from fairdomain_hf.trainers.methods.settings import PixMatchSettings


def pseudo_labels(probabilities: Tensor, threshold: float) -> Tensor:
    confidences, labels = probabilities.max(1)
    return labels.masked_fill(confidences < threshold, IGNORE)


def random_crop(sample: Sample, min_area: float) -> Sample:
    """Stretch a random box of each image, and the same box of its labels, to the full size."""
    area = uniform(sample.pixels, min_area, 1)
    aspect = uniform(sample.pixels, math.log(3 / 4), math.log(4 / 3)).exp()
    width, height = (area * aspect).sqrt().clamp(max=1), (area / aspect).sqrt().clamp(max=1)
    across, down = (uniform(sample.pixels, -1, 1) * (1 - side) for side in (width, height))
    zero = torch.zeros_like(area)
    matrices = torch.cat([width, zero, across, zero, height, down], 1).view(-1, 2, 3)
    pixels, labels = warp(sample.pixels, sample.labels, matrices)
    return replace(sample, pixels=pixels, labels=labels)


def recolour(pixels: Tensor) -> Tensor:
    pixels = sometimes(0.8, colour_jitter(pixels, 0.2, hue=0.1), pixels)
    pixels = sometimes(0.2, grey(pixels), pixels)
    return sometimes(0.5, gaussian_blur(pixels, 0.8, 1.1), pixels)


def swap_amplitudes(target: Tensor, source: Tensor, window: float) -> Tensor:
    """Give each target image its source image's amplitudes, up to `window` times the side in cycles per image."""
    height, width = target.shape[2:]
    down, across = (torch.fft.fftfreq(side, 1 / side, device=target.device).abs().round() for side in (height, width))
    low = torch.maximum(down[:, None], across) <= math.floor(window * min(height, width))
    own, lent = torch.fft.fft2(target), torch.fft.fft2(source)
    return torch.fft.ifft2(torch.polar(torch.where(low, lent.abs(), own.abs()), own.angle())).real.clamp(0, 1)


def cut_mix(target: Sample, source: Sample) -> Sample:
    """Paste a box of each source image, with its true labels, into a target image. Its area is uniform from 0 to 1."""
    side = uniform(target.pixels, 0, 1).sqrt()

    def spanned(length: int) -> Tensor:
        centres = (torch.arange(length, device=side.device) + 0.5) / length
        start = uniform(side, 0, 1) * (1 - side)
        return (centres >= start) & (centres < start + side)

    box = spanned(target.pixels.shape[2]).transpose(2, 3) & spanned(target.pixels.shape[3])
    pixels, labels = source.pixels.where(box, target.pixels), source.labels.where(box[:, 0], target.labels)
    return replace(target, pixels=pixels, labels=labels)


class PixMatchTrainer(SelfTrainer):
    """Adapts a segmenter: a perturbed target image must keep the labels that the clean one is given.

    Args:
        settings: `PixMatchSettings`. The other arguments are those of `FairTrainer`.

    Example:
        >>> settings = PixMatchSettings(consistency_weight=0.2)
        >>> PixMatchTrainer(model, args, train_dataset=source, target_dataset=target, settings=settings).train()
    """

    settings_class = PixMatchSettings

    def perturbed(self, name: str, target: Sample, source: Sample) -> Sample:
        if name == "cutmix":
            return cut_mix(target, source)
        if name == "fourier":
            return target.showing(swap_amplitudes(target.pixels, source.pixels, self.settings.fourier_window))
        cropped = random_crop(target, self.settings.min_crop_area)
        return cropped.showing(recolour(cropped.pixels))

    def losses(self, batch: Batch, phase: str) -> Losses:
        weights = {name: getattr(self.settings, f"{name}_weight") for name in ("consistency", "fourier", "cutmix")}
        if not (self.adapting and any(weights.values())):
            return super().losses(batch, phase)
        labels = pseudo_labels(self.target_probabilities(batch.target), self.settings.confidence_threshold)
        target = replace(batch.target, labels=labels)
        views = {name: self.perturbed(name, target, batch.source) for name, weight in weights.items() if weight}
        on_source, *on_views = self.run_together(batch.source, *views.values())
        return {"source": self.supervised_loss(on_source, batch.source)} | {
            name: weights[name] * image_losses(self.network.task, outputs.logits, view.labels).mean()
            for (name, view), outputs in zip(views.items(), on_views, strict=True)
        }
