"""Class-balanced self-training (Zou et al., ECCV 2018): rounds of pseudo-labels, with a threshold for each class."""

import math
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fairdomain_hf.images import IGNORE
from fairdomain_hf.trainers.engine.base import TARGET_STREAM
from fairdomain_hf.trainers.engine.batches import Batch, Sample, to_device
from fairdomain_hf.trainers.engine.checkpoints import scratch_array
from fairdomain_hf.trainers.engine.phases import Losses
from fairdomain_hf.trainers.methods.self_training import SelfTrainer
from fairdomain_hf.trainers.methods.settings import CBSTSettings

MAX_RANKED_PIXELS = 2**24  # so that memory does not grow with the target set


def class_thresholds(confidences: Tensor, predicted: Tensor, classes: int, portion: float) -> Tensor:
    """For each class, the confidence that `portion` of the pixels predicted as it reach. It is 1 if that is none."""
    thresholds = torch.ones(classes)
    for index in range(classes):
        own = confidences.numpy()[predicted.numpy() == index]  # torch would hold two 8-byte indices for each pixel
        if rank := int(portion * len(own)):
            own.partition(-rank)
            thresholds[index] = float(own[-rank])
    return thresholds


def balanced_labels(probabilities: Tensor, thresholds: Tensor) -> Tensor:
    """The class that is surest relative to its threshold. A pixel at which none reaches its threshold is ignored."""
    ratios, labels = (probabilities / thresholds[:, None, None]).max(1)
    return labels.masked_fill(ratios < 1, IGNORE)


def labelled_pixel_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy over the batch's labelled pixels, so that an image with a handful of them counts for little."""
    total = F.cross_entropy(logits.float(), labels, ignore_index=IGNORE, reduction="sum")
    return total / (labels != IGNORE).sum().clamp(min=1)


class CBSTTrainer(SelfTrainer):
    """Adapts a segmenter in rounds, on the surest share of each class that it predicts in the target.

    Args:
        settings: `CBSTSettings`. The other arguments are those of `FairTrainer`.

    Example:
        >>> settings = CBSTSettings(rounds=2)
        >>> CBSTTrainer(model, args, train_dataset=source, target_dataset=target, settings=settings).train()
    """

    settings_class = CBSTSettings

    def prepare(self) -> None:
        super().prepare()
        shape = (len(self.target), *self.target.shape)
        self.pseudo_labels = self.disk_array("pseudo_labels", shape, np.uint8)

    def batch_wide_term(self) -> str:
        return "the mean over the pseudo-labelled pixels"

    def refresh_steps(self) -> list[int]:
        shares = np.linspace(self.settings.source_only, 1, self.settings.rounds, endpoint=False)
        return sorted({self.step_at(share) for share in shares.tolist()})

    def refresh(self) -> None:
        settings = self.settings
        grown = settings.portion + settings.portion_step * self.refresh_steps().index(self.step)
        thresholds = self.thresholds(min(grown, max(settings.portion, settings.max_portion)))

        def label(target: Sample) -> tuple[Tensor]:
            return (balanced_labels(self.target_probabilities(target), thresholds).byte(),)

        self.sweep_into(label, self.pseudo_labels)

    def sweep_into(self, measure: Callable[[Sample], tuple[Tensor, ...]], *arrays: np.ndarray) -> None:
        """Fill arrays that have a row for each target image."""
        start = 0
        for parts in self.sweep(self.target, measure):
            for array, part in zip(arrays, parts, strict=True):
                array[start : start + len(part)] = part.cpu().numpy()
            start += len(parts[0])

    def thresholds(self, portion: float) -> Tensor:
        """Found on a random quarter of each target image's pixels, or on fewer if the set is large."""
        pixels = math.prod(self.target.shape)
        count = max(1, min(pixels // 4, MAX_RANKED_PIXELS // len(self.target)))

        def surest(target: Sample) -> tuple[Tensor, Tensor]:
            chosen = torch.randperm(pixels, device=self.args.device)[:count]
            confidences, predicted = self.target_probabilities(target).flatten(2)[:, :, chosen].max(1)
            return confidences, predicted.byte()

        found = [scratch_array((len(self.target), count), dtype) for dtype in (np.float32, np.uint8)]
        self.sweep_into(surest, *found)
        confidences, predicted = map(torch.from_numpy, found)
        return class_thresholds(confidences, predicted, self.network.config.num_labels, portion).to(self.args.device)

    def target_sample(self) -> Sample:
        rows = self.next_rows(np.arange(len(self.target)), TARGET_STREAM)
        sample = self.target.take(rows, self.args.device)
        sample.labels = to_device(self.pseudo_labels[rows], self.args.device).long()
        return sample

    def losses(self, batch: Batch, phase: str) -> Losses:
        if not self.adapting:
            return super().losses(batch, phase)
        on_source, on_target = self.run_together(batch.source, batch.target)
        return {
            "source": self.supervised_loss(on_source, batch.source),
            "target": self.settings.target_weight * labelled_pixel_loss(on_target.logits, batch.target.labels),
        }
