"""Whether a target looks like another modality, judged from pixels alone."""

import numpy as np
import torch
from torch import Tensor

from fairdomain_hf.trainers.engine.augment import fine_detail, grey, saturation
from fairdomain_hf.trainers.engine.batches import Pool

MEASURED_IMAGES = 32
# Between the real sites that defaults are chosen on, noise differs by up to 1.6 times, and saturation by up to 2.
NOISIER, GREYER = 2, 4
LEAST_NOISE = 0.01  # so that the ratio to a clean source does not decide


def is_other_modality(source: Pool, target: Pool) -> bool:
    """Whether the target is far noisier than the source, or far greyer."""
    (noise, colour), (target_noise, target_colour) = (_look(_some_pixels(pool)) for pool in (source, target))
    return target_noise > NOISIER * max(noise, LEAST_NOISE) or colour > GREYER * target_colour + 0.01


def _look(pixels: Tensor) -> tuple[float, float]:
    """The typical image's noise and saturation, each against its contrast. Medians leave edges out of the noise."""
    light = grey(pixels)
    noise = fine_detail(light).abs().flatten(1).median(1).values / (light.std((1, 2, 3)) + 1e-3)
    return float(noise.median()), float(saturation(pixels).median())


def _some_pixels(pool: Pool) -> Tensor:
    """At the model's size, without resizing the whole pool: a run that is only checked writes no cache."""
    chosen = np.sort(np.random.default_rng(0).permutation(len(pool))[:MEASURED_IMAGES])
    images = [pool.processor.shrink(row["image"]) for row in pool.rows.select_columns("image").select(chosen)]
    return torch.from_numpy(np.stack(images)) / 255
