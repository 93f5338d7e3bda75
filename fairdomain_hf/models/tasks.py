"""What a model is asked to do. A task owns its loss, its activation and its score columns."""

from collections.abc import Sequence
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from fairdomain_hf.errors import InputError
from fairdomain_hf.images import IGNORE
from fairdomain_hf.tables.labels import score_column


class Task(str):
    """A task equals its name, so `model.task == "segmentation"` holds. These methods are those of classification.

    Attributes:
        has_masks: whether a label is a mask.
        exclusive: whether an image, or a pixel, has exactly one class.
        label_column: the column of a dataset that holds the labels.
        metric: the score by which models are chosen.
        pipeline, problem_type: what transformers calls the task in `pipeline` and in a config.
        unknown: the label that no loss counts.

    Example:
        chances = model.task.probabilities(model(**inputs).logits)
    """

    has_masks: ClassVar[bool] = False
    exclusive: ClassVar[bool] = True
    label_column: ClassVar[str] = "label"
    metric: ClassVar[str] = "auc"
    pipeline: ClassVar[str] = "image-classification"
    problem_type: ClassVar[str | None] = None
    unknown: ClassVar[int] = -100

    @property
    def name(self) -> str:
        """A plain string, for files."""
        return str(self)

    def known(self, labels: Tensor) -> Tensor:
        return labels != self.unknown

    def losses(self, logits: Tensor, labels: Tensor, smoothing: float = 0.0, weights: Tensor | None = None) -> Tensor:
        """Each image's loss in float32, (B,): the mean over its known labels, and 0 if it has none."""
        terms = self._terms(logits.float(), labels, smoothing)
        weighted = terms if weights is None else terms * weights
        count = len(labels)
        return weighted.reshape(count, -1).sum(1) / self.known(labels).reshape(count, -1).sum(1).clamp(min=1)

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """The mean over all the known labels of a batch."""
        return self._terms(logits.float(), labels, 0.0).sum() / self.known(labels).sum().clamp(min=1)

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(1)

    def decisions(self, logits: Tensor) -> Tensor:
        """What the logits predict, in the form of labels."""
        return logits.max(1).indices

    def score_columns(self, classes: Sequence[str]) -> dict[str, int]:
        """Each column of scores, with the index of its probability. Of two classes, only the last has one."""
        return {score_column(name): index for index, name in enumerate(classes) if index or len(classes) != 2}

    def _terms(self, logits: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        """A loss for each label, and 0 where it is unknown."""
        return F.cross_entropy(logits, labels, reduction="none", ignore_index=self.unknown, label_smoothing=smoothing)


class Segmentation(Task):
    """Labels are masks of class indices, (B, H, W)."""

    has_masks = True
    label_column = "mask"
    metric = "dice"
    pipeline = "image-segmentation"
    unknown = IGNORE

    def score_columns(self, classes: Sequence[str]) -> dict[str, int]:
        return {}


class MultiLabel(Task):
    """Labels are (B, findings): 1, 0, or for unknown anything else, such as NaN or `IGNORE`."""

    exclusive = False
    problem_type = "multi_label_classification"
    unknown = IGNORE

    def known(self, labels: Tensor) -> Tensor:
        return (labels >= 0) & (labels <= 1)

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def decisions(self, logits: Tensor) -> Tensor:
        return (logits > 0).long()

    def score_columns(self, classes: Sequence[str]) -> dict[str, int]:
        return {score_column(name): index for index, name in enumerate(classes)}

    def _terms(self, logits: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        known = self.known(labels)
        targets = torch.where(known, labels, 0).float() * (1 - smoothing) + smoothing / 2
        return F.binary_cross_entropy_with_logits(logits, targets, reduction="none") * known


SEGMENTATION, CLASSIFICATION, MULTI_LABEL = (
    Segmentation("segmentation"),
    Task("classification"),
    MultiLabel("multi-label"),
)
TASKS = {task.name: task for task in (SEGMENTATION, CLASSIFICATION, MULTI_LABEL)}


def task_named(name: str) -> Task:
    if name not in TASKS:
        raise InputError(f"The task is {name!r}. It takes one of: {', '.join(TASKS)}.")
    return TASKS[name]


def classifier_task(problem_type: str | None) -> Task:
    return MULTI_LABEL if problem_type == MULTI_LABEL.problem_type else CLASSIFICATION
