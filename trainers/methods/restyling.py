"""What several methods share: source images under other scanners' looks."""

from fairdomain_hf.trainers.engine.augment import borrow_colours, borrow_modality, restyle, sometimes
from fairdomain_hf.trainers.engine.base import FairTrainer
from fairdomain_hf.trainers.engine.batches import Batch

RESTYLED_SHARE = 0.9


class RestylingTrainer(FairTrainer):
    """The target lends only its look, so its mix of cases cannot mislead the model as pseudo-labels can."""

    def next_batch(self) -> Batch:
        batch, settings = super().next_batch(), self.settings
        pixels = batch.source.pixels
        if batch.target is not None and settings.target_colours:
            borrow = borrow_modality if settings.roughen else borrow_colours
            pixels = sometimes(settings.target_colours, borrow(pixels, batch.target.pixels), pixels)
        if settings.restyle:
            pixels = sometimes(RESTYLED_SHARE, restyle(pixels, settings.restyle), pixels)
        batch.source.pixels = pixels
        return batch
