"""Our own recipe for a new scanner without labels: vary what scanners and sites vary, and learn no pseudo-label."""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn

from fairdomain_hf.errors import InputError
from fairdomain_hf.models import Classifier, ClassifierConfig
from fairdomain_hf.models.losses import one_hot
from fairdomain_hf.models.parts.lora import has_lora
from fairdomain_hf.trainers.engine.augment import grid_of, resample, uniform
from fairdomain_hf.trainers.engine.batches import Batch, Sample
from fairdomain_hf.trainers.methods.case_mix import MatchingTrainer
from fairdomain_hf.trainers.methods.settings import RobustSettings

PRETRAINED_SIDE, MOST_ENLARGED = 224, 1.5  # An encoder's filters suit things of the size that it was pretrained on.


def swollen(sample: Sample, classes: int, amounts: Tensor) -> Sample:
    """Magnify each mask's smallest structure, by e to the `amount` at its centre and less further out.

    Unlike a zoom, this changes its size against what surrounds it, as a site with other patients does.
    """
    pixels, members = sample.pixels, one_hot(sample.labels, classes)[:, 1:]
    axes = pixels.ndim - 2
    within = tuple(range(1, axes + 1))
    areas = members.flatten(2).sum(2)
    smallest = areas.masked_fill(areas == 0, members[0, 0].numel() + 1).argmin(1)
    chosen = members[torch.arange(len(members), device=pixels.device), smallest][..., None].float()
    places = grid_of(pixels, torch.eye(axes, axes + 1, device=pixels.device).expand(len(pixels), -1, -1))
    area = chosen.sum(within, keepdim=True)
    offsets = places - (chosen * places).sum(within, keepdim=True) / area.clamp(min=1)
    squared_radius = (2 * axes / math.pi * area.clamp(min=1) / chosen[0].numel()) ** (2 / axes)  # as a disc or a ball
    reach = torch.exp(-offsets.square().sum(-1, keepdim=True) / (2 * squared_radius)) * (area > 0)
    pixels, labels = resample(pixels, sample.labels, places + offsets * torch.expm1(-amounts * reach))
    return replace(sample, pixels=pixels, labels=labels)


class RobustTrainer(MatchingTrainer):
    """Supervised training that holds up on another scanner. It takes `FairTrainer`'s arguments.

    A `target_dataset` is optional. It lends its colours to the source images, and those whose structures have its
    proportions are drawn more often.

    Example:
        >>> RobustTrainer(model, args, train_dataset=source, target_dataset=new_scanner).train()
    """

    settings_class = RobustSettings
    adapts, needs_target = True, False

    def prepare(self) -> None:
        super().prepare()
        settings, has_masks = self.settings, self.source.has_masks
        # On real shifts, other looks lowered a classifier's AUC: colour and texture are what it reads.
        if settings.restyle is None:
            settings.restyle = 1.0 * has_masks
        if settings.target_colours is None:
            settings.target_colours = 0.5 * has_masks
        if type(self) is RobustTrainer and not (has_masks or settings.target_colours):
            self.target = None  # It lends nothing, so its images must stay unfamiliar.
        if settings.encoder_lr_factor is None:
            # Under held statistics, a classifier often diverges at the full rate.
            is_gentle = self.held_norms and not (has_masks or has_lora(self.network))
            settings.encoder_lr_factor = 0.25 if is_gentle else 1.0
        if isinstance(self.network, Classifier):
            self._choose_views(self.network.config)
        elif settings.mirror_average or (settings.enlarge or 1) > 1:
            raise InputError(
                f"{'--mirror-average' if settings.mirror_average else '--enlarge'} is for --model classifier."
            )

    def _choose_views(self, config: ClassifierConfig) -> None:
        settings, side = self.settings, self.processor.image_size
        if settings.mirror_average is None:
            settings.mirror_average = settings.flip
        if settings.enlarge is None and (
            config.encoder_size or config.training_images
        ):  # A trained one keeps its scale.
            settings.enlarge = max((config.encoder_size or side) / side, 1.0)
        if settings.enlarge is None:
            settings.enlarge = (
                min(max(PRETRAINED_SIDE / side, 1.0), MOST_ENLARGED) if config.pretrained_backbone else 1.0
            )
        config.mirror_average = settings.mirror_average
        config.encoder_size = round(settings.enlarge * side) if settings.enlarge > 1 else None

    def learning_rates(self) -> dict[nn.Parameter, float]:
        rate = self.args.learning_rate * self.settings.encoder_lr_factor
        return dict.fromkeys(self.network.encoder.parameters(), rate) | super().learning_rates()

    def next_batch(self) -> Batch:
        batch, swell = super().next_batch(), self.settings.swell
        if swell and self.source.has_masks:
            amounts = uniform(batch.source.pixels, -swell, swell)
            batch.source = swollen(batch.source, self.network.config.num_labels, amounts)
        return batch
