"""What several methods share: source images under other scanners' looks."""

from fairdomain_hf.trainers.engine.augment import borrow_colours, borrow_modality, restyle, sometimes
from fairdomain_hf.trainers.engine.base import FairTrainer
from fairdomain_hf.trainers.engine.batches import Batch
from fairdomain_hf.trainers.engine.patches import borrow_levels, restyle_patches

RESTYLED_SHARE = 0.9


class RestylingTrainer(FairTrainer):
    """The target lends only its look, so its mix of cases cannot mislead the model as pseudo-labels can."""

    def next_batch(self) -> Batch:
        batch, settings = super().next_batch(), self.settings
        pixels = batch.source.pixels
        if batch.target is not None and settings.target_colours:
            borrow = borrow_modality if settings.roughen else borrow_colours
            borrow = borrow_levels if self.network.task.reads_patches else borrow
            pixels = sometimes(settings.target_colours, borrow(pixels, batch.target.pixels), pixels)
        if settings.restyle:
            vary = restyle_patches if self.network.task.reads_patches else restyle
            pixels = sometimes(RESTYLED_SHARE, vary(pixels, settings.restyle), pixels)
        batch.source.pixels = pixels
        return batch
