"""What PixMatch and CBST share: a source-only stage, and a network that learns from its own labels of the target."""

import torch
from torch import Tensor

from fairdomain_hf.models import SEGMENTATION
from fairdomain_hf.trainers.engine.batches import Sample
from fairdomain_hf.trainers.engine.copies import batch_norms
from fairdomain_hf.trainers.methods.collapse import WatchedTrainer
from fairdomain_hf.trainers.methods.restyling import RestylingTrainer


class SelfTrainer(RestylingTrainer, WatchedTrainer):
    tasks = (SEGMENTATION,)
    adapts = True

    def prepare(self) -> None:
        self.settings.choose_statistics(bool(self.held_norms))

    @property
    def adapting(self) -> bool:
        return self.step >= self.step_at(self.settings.source_only)

    @torch.no_grad()
    def target_probabilities(self, target: Sample) -> Tensor:
        """The network's own prediction, without dropout and with no attribute withheld.

        With `teacher_statistics` set to `batch`, batch norm uses these images' statistics and keeps none.
        """
        modes = {module: module.training for module in self.network.modules()}
        norms = batch_norms(self.network) if self.settings.teacher_statistics == "batch" else []
        self.network.eval()
        for norm in norms:
            norm.train().track_running_stats = False
        logits = self.run(target).logits
        for norm in norms:
            norm.track_running_stats = True
        for module, mode in modes.items():
            module.training = mode
        torch.clear_autocast_cache()  # it now holds weights that were cast without a gradient
        return logits.float().softmax(1)
