"""Notice self-training that has lost a class: a teacher that stops drawing one teaches its student the same."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from fairdomain_hf.errors import InputError
from fairdomain_hf.inference.predictor import in_eval_mode
from fairdomain_hf.models.losses import one_hot
from fairdomain_hf.trainers.engine.base import FairTrainer
from fairdomain_hf.trainers.engine.batches import Pool, Sample

MEASURED_IMAGES = 256
MIN_STEPS = 50  # a shorter run is a trial of the command, and what it draws is chance
MIN_SOURCE_DICE = 0.5  # below it the class is not learned yet, which is no fault of the teacher
MIN_EXPECTED_IMAGES = 5  # a small target may lack a rare class by chance


def lost_classes(source: np.ndarray, target: np.ndarray, min_drawn: float) -> dict[int, float]:
    """The learned classes that have all but vanished on the target, each with its area there over that on the source.

    `source` is (images, 3, classes): the pixels that are drawn, that are in the mask, and that are both. `target` is
    (images, 1, classes), the pixels that are drawn.
    """
    drawn, true, both = source.mean(0)
    is_learned = 2 * both > MIN_SOURCE_DICE * (drawn + true)
    is_learned[0] &= is_learned[1:].any()  # an untrained network, too, gets most of the background right
    is_expected = (source[:, 1] > 0).mean(0) * len(target) >= MIN_EXPECTED_IMAGES
    shares = target[:, 0].mean(0) / drawn.clip(min=1e-9)
    return {int(index): shares[index] for index in np.flatnonzero(is_learned & is_expected & (shares < min_drawn))}


class WatchedTrainer(FairTrainer):
    """Looks at what the network draws halfway through self-training, to spare a long run the rest, and at the end."""

    def before_step(self) -> None:
        if self.step == self.step_at((1 + self.settings.source_only) / 2):
            self._stop_if_collapsed()

    def train(self, *args: Any, **kwargs: Any) -> Any:
        outcome = super().train(*args, **kwargs)
        self._stop_if_collapsed()
        return outcome

    def _stop_if_collapsed(self) -> None:
        if not self.settings.min_drawn or self.args.max_steps < MIN_STEPS:
            return
        self.before_keeping()
        if lost := lost_classes(self._areas(self.source), self._areas(self.target), self.settings.min_drawn):
            index, share = min(lost.items(), key=lambda each: each[1])
            raise InputError(
                f"Self-training collapsed: after {self.step} steps the model draws "
                f"{self.network.config.class_names[index]!r} on the target at {share:.0%} of its area on the source. "
                "Train into a new folder with --method robust, which learns from no label of its own, or with "
                "--hold-statistics false. If the target really has so little of that class, give --min-drawn 0."
            )

    @torch.no_grad()
    def _areas(self, pool: Pool) -> np.ndarray:
        def count(sample: Sample) -> tuple[Tensor]:
            classes = self.network.config.num_labels
            planes = [one_hot(self.run(sample).logits.max(1).indices, classes)]
            if sample.labels is not None:
                true = one_hot(sample.labels, classes)
                planes += [true, true & planes[0]]
            return (torch.stack([each.sum((2, 3)) for each in planes], 1),)

        rows = np.random.default_rng(0).permutation(len(pool))[:MEASURED_IMAGES]
        with in_eval_mode(self.network):
            areas = np.concatenate([part.cpu().numpy() for (part,) in self.sweep(pool, count, rows)])
        torch.clear_autocast_cache()  # it now holds weights that were cast without a gradient
        return areas
