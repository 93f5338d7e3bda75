"""DAFormer's adaptation (Hoyer et al., CVPR 2022): self-training on source classes pasted into target images."""

import torch
from torch import Tensor

from fairdomain_hf.models.losses import image_losses, one_hot
from fairdomain_hf.trainers.engine.augment import colour_jitter, gaussian_blur, grey, sometimes
from fairdomain_hf.trainers.engine.batches import Batch, Sample
from fairdomain_hf.trainers.engine.copies import FrozenCopy
from fairdomain_hf.trainers.engine.phases import Losses
from fairdomain_hf.trainers.methods.case_mix import MatchingTrainer
from fairdomain_hf.trainers.methods.collapse import WatchedTrainer
from fairdomain_hf.trainers.methods.daformer.source import DAFormerSourceTrainer
from fairdomain_hf.trainers.methods.settings import DAFormerSettings


def teacher_keep(steps: int, momentum: float) -> float:
    """How much of itself the teacher keeps: it is the students' plain mean until that moves slower than `momentum`."""
    return min(1 - 1 / (steps + 1), momentum)


def class_mix_masks(masks: Tensor, classes: int) -> Tensor:
    """For each source mask, the pixels of a random half (rounded up) of the classes that the batch holds."""
    by_class = one_hot(masks, classes)
    present = by_class.flatten(2).any(2).any(0)
    ranks = (torch.rand(len(masks), classes, device=masks.device) + ~present).argsort(1).argsort(1)
    chosen = ranks < (present.sum() + 1) // 2
    return (by_class & chosen[:, :, None, None]).any(1)


def mix(
    source: Sample, target: Sample, teacher_logits: Tensor, threshold: float, unmixed: int = 0
) -> tuple[Sample, Tensor]:
    """The mixed images with their labels, and each pixel's weight: 1 from the source, else the teacher's confidence.

    Nothing is pasted into the first `unmixed` images.
    """
    confidences, pseudo_labels = teacher_logits.softmax(1).max(1)
    pasted = class_mix_masks(source.labels, teacher_logits.shape[1])
    pasted[:unmixed] = False
    mixed = target.showing(torch.where(pasted[:, None], source.pixels, target.pixels))
    mixed.labels = torch.where(pasted, source.labels, pseudo_labels)
    return mixed, torch.where(pasted, 1.0, (confidences >= threshold).float().mean())


def jitter_source(pixels: Tensor) -> Tensor:
    pixels = sometimes(0.8, colour_jitter(pixels, 0.4, hue=0.2), pixels)
    pixels = sometimes(0.2, grey(pixels), pixels)
    return sometimes(0.5, gaussian_blur(pixels, 0.15, 1.15), pixels)


class DAFormerTrainer(DAFormerSourceTrainer, MatchingTrainer, WatchedTrainer):
    """Adapts a segmenter: a slowly moving teacher labels the target, and source classes are pasted into it.

    Args:
        settings: `DAFormerSettings`. The other arguments are those of `FairTrainer`.

    Example:
        >>> settings = DAFormerSettings(source_only=0.3)
        >>> DAFormerTrainer(model, args, train_dataset=source, target_dataset=target, settings=settings).train()
    """

    settings_class = DAFormerSettings
    adapts = True

    def prepare(self) -> None:
        super().prepare()
        self.settings.choose_statistics(bool(self.held_norms))
        if self.settings.teacher_momentum is None:
            # This is the paper's 0.999 at its 40,000 steps.
            self.settings.teacher_momentum = max(0.5, 1 - 40 / self.args.max_steps)
        self.memory.teacher = FrozenCopy(self.network, batch_statistics=self.settings.teacher_statistics == "batch")

    def batch_wide_term(self) -> str:
        return "the teacher's confidence, which weighs the pseudo-labels,"

    @property
    def adapted_steps(self) -> int:
        return self.step - self.step_at(self.settings.source_only)

    def before_step(self) -> None:
        super().before_step()
        if self.adapted_steps >= 0:
            self.memory.teacher.follow(self.network, teacher_keep(self.adapted_steps, self.settings.teacher_momentum))

    def losses(self, batch: Batch, phase: str) -> Losses:
        source = (
            batch.source.showing(jitter_source(batch.source.pixels)) if self.settings.restyle_source else batch.source
        )
        if self.adapted_steps < 0:
            return self.source_losses(source)
        mixed, weights = self.mixed_images(batch)
        views = (source, mixed)
        on_source, on_mixed = self.run_together(*views) if self.settings.joint_pass else map(self.run, views)
        mixed_loss = image_losses(self.network.task, on_mixed.logits, mixed.labels, weights=weights).mean()
        return self.source_losses(source, on_source) | {"mixed": mixed_loss}

    def mixed_images(self, batch: Batch) -> tuple[Sample, Tensor]:
        settings, unmixed = self.settings, int(self.settings.unmixed_share * self.batch_size)
        teacher_logits = self.run(batch.target, self.memory.teacher).logits
        mixed, weights = mix(batch.source, batch.target, teacher_logits, settings.confidence_threshold, unmixed)
        if settings.mixed_attributes == "source":
            mixed.attribute_ids = torch.cat(
                [batch.target.attribute_ids[:unmixed], batch.source.attribute_ids[unmixed:]]
            )
        if self.rng.random() < 0.8:
            mixed.pixels = colour_jitter(mixed.pixels, settings.jitter)
        if self.rng.random() < 0.5:
            mixed.pixels = gaussian_blur(mixed.pixels, 0.15, 1.15)
        return mixed, weights
