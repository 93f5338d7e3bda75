"""What CGDM and CDTrans share: target labels found by clustering, anew in each round after a source-only stage."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fairdomain_hf.models import CLASSIFICATION
from fairdomain_hf.trainers.engine.base import FairTrainer
from fairdomain_hf.trainers.engine.batches import Pool, Sample


def centroid_labels(features: Tensor, logits: Tensor) -> Tensor:
    """Each row's class by the nearest centroid in cosine distance (Liang et al., ICML 2020).

    The centroids are weighted by the softmax at first, and then by the labels that this gave. A class that is never
    predicted has no centroid, unless all rows have one prediction: a shift often does that and yet keeps their order.
    """
    points = F.normalize(F.pad(features.float(), (0, 1), value=1.0))
    classes = logits.shape[1]

    def nearest_centroid(weights: Tensor, allowed: Tensor) -> Tensor:
        similarities = points @ F.normalize(weights.T @ points).T
        return similarities.masked_fill(~allowed, -torch.inf).argmax(1)

    predicted = F.one_hot(logits.argmax(1), classes).any(0)
    # Each class's weights sum to 1, so that those of a very unlikely class do not vanish.
    first = nearest_centroid(logits.float().log_softmax(1).softmax(0), predicted | (predicted.sum() < 2))
    members = F.one_hot(first, classes)
    return nearest_centroid(members.float(), members.any(0))


class ClusteringTrainer(FairTrainer):
    """Keeps each target row's class in `memory.pseudo_labels`."""

    tasks = (CLASSIFICATION,)
    adapts = True
    needs_features = True

    def prepare(self) -> None:
        self.memory.register_buffer("pseudo_labels", torch.zeros(len(self.target), dtype=torch.long))

    def round_starts(self) -> list[int]:
        start, rounds = self.settings.source_only, self.settings.rounds
        return [self.step_at(start + (1 - start) * index / rounds) for index in range(rounds)]

    def features_and_logits(self, pool: Pool) -> tuple[Tensor, Tensor]:
        def measure(sample: Sample) -> tuple[Tensor, Tensor]:
            outputs = self.run(sample)
            return outputs.pooled.float(), outputs.logits

        features, logits = zip(*self.sweep(pool, measure), strict=True)
        return torch.cat(features), torch.cat(logits)
