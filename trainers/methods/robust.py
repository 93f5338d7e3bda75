"""Our own recipe for a new scanner without labels: vary what scanners and sites vary, and learn no pseudo-label."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from fairdomain_hf.models.lora import has_lora
from fairdomain_hf.models.losses import one_hot
from fairdomain_hf.trainers.engine.augment import grid_of, resample, uniform
from fairdomain_hf.trainers.engine.batches import Batch, Sample
from fairdomain_hf.trainers.methods.case_mix import matching_weights, proportions
from fairdomain_hf.trainers.methods.restyling import RestylingTrainer
from fairdomain_hf.trainers.methods.settings import RobustSettings

MATCH_AT = (0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)  # shares of the run
MEASURED_IMAGES = 64


def swollen(sample: Sample, classes: int, amounts: Tensor) -> Sample:
    """Magnify each mask's smallest structure, by e to the `amount` at its centre and less further out.

    Unlike a zoom, this changes its size against what surrounds it, as a site with other patients does.
    """
    pixels, members = sample.pixels, one_hot(sample.labels, classes)[:, 1:]
    areas = members.sum((2, 3))
    smallest = areas.masked_fill(areas == 0, members[0, 0].numel() + 1).argmin(1)
    chosen = members[torch.arange(len(members), device=pixels.device), smallest][..., None].float()
    places = grid_of(pixels, torch.eye(2, 3, device=pixels.device).expand(len(pixels), 2, 3))
    area = chosen.sum((1, 2), keepdim=True)
    offsets = places - (chosen * places).sum((1, 2), keepdim=True) / area.clamp(min=1)
    squared_radius = 4 / math.pi * area.clamp(min=1) / chosen[0].numel()  # of a disc with that area
    reach = torch.exp(-offsets.square().sum(-1, keepdim=True) / (2 * squared_radius)) * (area > 0)
    pixels, labels = resample(pixels, sample.labels, places + offsets * torch.expm1(-amounts * reach))
    return replace(sample, pixels=pixels, labels=labels)


class RobustTrainer(RestylingTrainer):
    """Supervised training that holds up on another scanner. It takes `FairTrainer`'s arguments.

    A `target_dataset` is optional. It lends its colours to the source images, and those whose structures have its
    proportions are drawn more often.

    Example:
        >>> RobustTrainer(model, args, train_dataset=source, target_dataset=new_scanner).train()
    """

    settings_class = RobustSettings
    adapts, needs_target = True, False

    def prepare(self) -> None:
        if self.settings.encoder_lr_factor is None:
            # One label an image is soon learned by heart, and the features that would carry over go with it.
            is_gentle = self.held_norms and not (self.network.task.has_masks or has_lora(self.network))
            self.settings.encoder_lr_factor = 0.25 if is_gentle else 1.0
        has_proportions = self.network.task.has_masks and self.network.config.num_labels > 2
        self.matches = bool(self.settings.match_proportions and self.target and has_proportions)
        if self.matches:
            self.case_weights = self.disk_array("case_weights", (len(self.source),), np.float64)

    def learning_rates(self) -> dict[nn.Parameter, float]:
        rate = self.args.learning_rate * self.settings.encoder_lr_factor
        return dict.fromkeys(self.network.encoder.parameters(), rate) | super().learning_rates()

    def refresh_steps(self) -> list[int]:
        return sorted({self.step_at(share) for share in MATCH_AT}) if self.matches else []

    def refresh(self) -> None:
        classes, rows = self.network.config.num_labels, self.rng.permutation(len(self.target))[:MEASURED_IMAGES]
        chunks = self.sweep(self.target, lambda target: (self.run(target).logits.max(1).indices,), rows)
        predicted = proportions((mask for (masks,) in chunks for mask in masks.cpu().numpy()), classes)
        self.case_weights[:] = matching_weights(self.source_proportions, predicted, self.settings.match_proportions)

    @cached_property
    def source_proportions(self) -> np.ndarray:
        return proportions(self.source.masks(), self.network.config.num_labels)

    @property
    def chooses_rows(self) -> bool:
        return False  # the weights only scale the chances of balanced groups

    def source_rows(self) -> np.ndarray:
        if not (self.matches and self.case_weights.any()):
            return super().source_rows()
        weights = self.case_weights * (1 if self.row_chances is None else self.row_chances)
        return self.rng.choice(len(weights), self.batch_size, p=weights / weights.sum())

    def next_batch(self) -> Batch:
        batch, swell = super().next_batch(), self.settings.swell
        if swell and self.network.task.has_masks:
            amounts = uniform(batch.source.pixels, -swell, swell)
            batch.source = swollen(batch.source, self.network.config.num_labels, amounts)
        return batch
