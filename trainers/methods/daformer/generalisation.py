"""DAFormer for generalisation (Hoyer et al., TPAMI 2024): its source training, on photometrically distorted images."""

import torch
from torch import Tensor

from fairdomain_hf.trainers.engine.augment import blend, grey, sometimes, turn_hue, uniform
from fairdomain_hf.trainers.engine.batches import Batch
from fairdomain_hf.trainers.engine.phases import Losses
from fairdomain_hf.trainers.methods.daformer.source import DAFormerSourceTrainer
from fairdomain_hf.trainers.methods.settings import DAFormerDGSettings

MAX_OFFSET, MAX_FACTOR, MAX_TURNS = 32 / 255, 0.5, 0.1


def photometric_distortion(pixels: Tensor, strength: float = 1.0) -> Tensor:
    """Give each image an offset, a gain, a saturation and a hue, each with an even chance."""

    def amount(limit: float) -> Tensor:
        drawn = uniform(pixels, -limit, limit) * strength
        return sometimes(0.5, drawn, torch.zeros_like(drawn))

    gain, gain_comes_first = 1 + amount(MAX_FACTOR), uniform(pixels, 0, 1) < 0.5
    pixels = (pixels + amount(MAX_OFFSET)).clamp(0, 1)
    pixels = (pixels * torch.where(gain_comes_first, gain, 1.0)).clamp(0, 1)
    pixels = turn_hue(blend(grey(pixels), pixels, 1 + amount(MAX_FACTOR)), amount(MAX_TURNS))
    return (pixels * torch.where(gain_comes_first, 1.0, gain)).clamp(0, 1)


class DAFormerDGTrainer(DAFormerSourceTrainer):
    """Trains a segmenter for unseen scanners, on source images whose colours are distorted.

    Args:
        settings: `DAFormerDGSettings`. The other arguments are those of `FairTrainer`.

    Example:
        >>> settings = DAFormerDGSettings(distortion=1.5)
        >>> DAFormerDGTrainer(model, args, train_dataset=source, settings=settings).train()
    """

    settings_class = DAFormerDGSettings

    def losses(self, batch: Batch, phase: str) -> Losses:
        distorted = photometric_distortion(batch.source.pixels, self.settings.distortion)
        return self.source_losses(batch.source.showing(distorted))
