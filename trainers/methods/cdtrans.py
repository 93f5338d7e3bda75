"""CDTrans (Xu et al., ICLR 2022): pair like images across domains, and distil each pair's fusion into the target."""

import logging

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fairdomain_hf.models import CDTrans, FairModel
from fairdomain_hf.models.losses import image_losses
from fairdomain_hf.trainers.engine.batches import Batch, Sample
from fairdomain_hf.trainers.engine.phases import Losses
from fairdomain_hf.trainers.methods.clustering import ClusteringTrainer, centroid_labels
from fairdomain_hf.trainers.methods.settings import CDTransSettings

logger = logging.getLogger(__name__)
PAIR_STREAM = 2


def nearest(features: Tensor, others: Tensor) -> Tensor:
    """For each row, the most similar of `others` by cosine. In chunks, so that memory stays linear."""
    others = F.normalize(others)
    return torch.cat([(chunk @ others.T).argmax(1) for chunk in features.split(1024)])


def two_way_pairs(source: Tensor, target: Tensor) -> Tensor:
    """(source row, target row) for each source image with its nearest target, and then the other way round."""
    # Uncentred, the offset between the domains makes a few images the nearest of all, and often of one class.
    source, target = source - source.mean(0), target - target.mean(0)
    source_rows, target_rows = (torch.arange(len(features), device=features.device) for features in (source, target))
    forth = torch.stack([source_rows, nearest(source, target)], 1)
    back = torch.stack([nearest(target, source), target_rows], 1)
    return torch.cat([forth, back])


def pairs_to_train_on(labels: np.ndarray, pseudo_labels: np.ndarray) -> np.ndarray:
    """Those whose source label is the target's pseudo-label, or none if these are not of at least two classes.

    A class that has no such pair would be forgotten, so its pairs stay, for the source loss alone.
    """
    agree = labels == pseudo_labels
    if len(np.unique(labels[agree])) < 2:
        return np.zeros_like(agree)
    return agree | ~np.isin(labels, labels[agree])


def distillation_losses(fusion_logits: Tensor, target_logits: Tensor) -> Tensor:
    """Each pair's cross-entropy of the target stream against the fusion stream. Gradients reach both."""
    return -(fusion_logits.softmax(1) * target_logits.log_softmax(1)).sum(1)


class CDTransTrainer(ClusteringTrainer):
    """Adapts a `CDTrans` classifier on pairs of like images, one from each domain.

    Args:
        settings: `CDTransSettings`. The other arguments are those of `FairTrainer`.

    Example:
        >>> settings = CDTransSettings(rounds=2)
        >>> CDTransTrainer(model, args, train_dataset=source, target_dataset=target, settings=settings).train()
    """

    settings_class = CDTransSettings

    @classmethod
    def check_model(cls, model_class: type[FairModel]) -> str | None:
        if not issubclass(model_class, CDTrans):
            return "the method needs the three streams of --model cdtrans"
        return None

    def prepare(self) -> None:
        super().prepare()
        # On the host, since they choose each batch's rows.
        self.pairs = self.disk_array("pairs", (len(self.source) + len(self.target), 2), np.int64)
        self.kept = self.disk_array("kept_pairs", (len(self.pairs),), bool)

    def refresh_steps(self) -> list[int]:
        return self.round_starts()

    def refresh(self) -> None:
        source_features, _ = self.features_and_logits(self.source)
        target_features, logits = self.features_and_logits(self.target)
        self.memory.pseudo_labels.copy_(centroid_labels(target_features, logits))
        self.pairs[:] = two_way_pairs(source_features, target_features).cpu().numpy()
        labels = np.asarray(self.source.labels)[self.pairs[:, 0]]
        pseudo_labels = self.memory.pseudo_labels.cpu().numpy()[self.pairs[:, 1]]
        self.kept[:] = pairs_to_train_on(labels, pseudo_labels)
        self._report(labels[labels == pseudo_labels])

    def _report(self, agreed: np.ndarray) -> None:
        self.log({"agreeing_pairs": len(agreed) / len(self.pairs)})
        lacking = [name for index, name in enumerate(self.network.config.class_names) if index not in agreed]
        if lacking and self.is_world_process_zero():
            logger.warning(
                "At step %d, no pair of images agrees on %s. Until the next round, %s from the source alone. "
                "A longer --source-only stage or a pretrained --backbone may help.",
                self.step,
                " or ".join(map(repr, lacking)),
                "that is learned" if self.kept.any() else "everything is learned",
            )

    def batch_pairs(self) -> np.ndarray:
        return self.pairs[self.next_rows(np.flatnonzero(self.kept), PAIR_STREAM)]

    def source_rows(self) -> np.ndarray:
        return self.batch_pairs()[:, 0] if self.kept.any() else super().source_rows()

    def target_sample(self) -> Sample:
        if not self.kept.any():
            return super().target_sample()
        return self.target.take(self.batch_pairs()[:, 1], self.args.device)

    def losses(self, batch: Batch, phase: str) -> Losses:
        if not self.kept.any():
            return super().losses(batch, phase)
        both = batch.source + batch.target
        source, target, fusion = self.network.streams(self.processor.normalise(both.pixels), both.attribute_ids)
        pseudo_labels = self.memory.pseudo_labels[batch.target.rows]
        agree = pseudo_labels == batch.source.labels
        return {
            "source": self.supervised_loss(source, batch.source),
            "pseudo_label": (agree * image_losses(self.network.task, target.logits, pseudo_labels)).mean(),
            "distillation": (agree * distillation_losses(fusion.logits, target.logits)).mean(),
        }
