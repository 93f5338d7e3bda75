"""What PixMatch and CBST share: a source-only stage, and a network that learns from its own labels of the target."""

import torch
from torch import Tensor, nn

from fairdomain_hf.models import SEGMENTATION
from fairdomain_hf.trainers.engine.base import FairTrainer
from fairdomain_hf.trainers.engine.batches import Sample


class SelfTrainer(FairTrainer):
    tasks = (SEGMENTATION,)
    adapts = True

    @property
    def adapting(self) -> bool:
        return self.step >= self.step_at(self.settings.source_only)

    @torch.no_grad()
    def target_probabilities(self, target: Sample) -> Tensor:
        """The network's own prediction, without dropout and with no attribute withheld.

        Batch norm uses these images' statistics and keeps none: the source's would carry the shift into every label.
        """
        was_training = self.network.training
        norms = [part for part in self.network.modules() if isinstance(part, nn.modules.batchnorm._BatchNorm)]
        self.network.eval()
        for norm in norms:
            norm.train().track_running_stats = False
        logits = self.run(target).logits
        for norm in norms:
            norm.track_running_stats = norm.running_mean is not None
        self.network.train(was_training)
        torch.clear_autocast_cache()  # it now holds weights that were cast without a gradient
        return logits.float().softmax(1)
