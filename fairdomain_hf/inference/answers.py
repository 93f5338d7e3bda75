"""What a model answers for one case, a mask or probabilities, and what that says without a label."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Self

import numpy as np
import torch
from torch import Tensor

from fairdomain_hf.inference.class_map import ClassMap
from fairdomain_hf.models import FairProcessor
from fairdomain_hf.scoring.cases.confidence import soft_dice
from fairdomain_hf.scoring.cases.decision import DecisionRule, decisions, mirrored
from fairdomain_hf.tables.labels import PROBABILITY, THRESHOLD
from fairdomain_hf.tasks import SEGMENTATION, Task

Size = tuple[int, int]  # height and width
_VALUES_AT_ONCE = 2**22  # so that a large image costs the memory of two classes, however many there are


@dataclass(frozen=True)
class Mask:
    """Class indices at the image's own size. `overlap[c, k]` sums the probability of c over the pixels called k."""

    values: np.ndarray
    overlap: np.ndarray

    @classmethod
    def of(cls, logits: Tensor, size: Size, task: Task, processor: FairProcessor) -> Self:
        own = processor.cropped(logits, size)
        overlap = overlap_of(task.probabilities(own[None])[0], best_of([own]))
        parts = logits.split(max(1, _VALUES_AT_ONCE // (size[0] * size[1])))
        return cls(best_of(processor.restore(part, size) for part in parts).cpu().numpy(), overlap)

    @classmethod
    def of_volume(cls, slices: Sequence[Self]) -> Self:
        return cls(np.stack([each.values for each in slices]), np.sum([each.overlap for each in slices], axis=0))

    def mapped(self, classes: ClassMap) -> Self:
        return type(self)(classes.of_model[self.values], classes.members @ self.overlap @ classes.members.T)

    def columns(self, names: Sequence[str], shown: Mapping[str, int] | None = None) -> dict[str, float]:
        """Each class's soft Dice between its probabilities and its mask, and its share of the image."""
        shown = shown or SEGMENTATION.scored_classes(names)
        sums = np.column_stack([self.overlap.diagonal(), self.overlap.sum(1), self.overlap.sum(0)])
        last = self.values.max()
        sizes = {name: np.count_nonzero(self.values == index) if index <= last else 0 for name, index in shown.items()}
        return {
            **{f"confidence:{name}": soft_dice(*sums[index]) for name, index in shown.items()},
            **{f"size:{name}": size / self.values.size for name, size in sizes.items()},
        }


@dataclass(frozen=True)
class Chances:
    """The model's own probability of each class or finding.

    Attributes:
        thresholds: under a decision rule, this case's threshold for each class, or NaN.
        recalibrated: the probabilities that the rule gives, if it recalibrates.
    """

    values: np.ndarray
    task: Task
    thresholds: np.ndarray | None = None
    recalibrated: np.ndarray | None = None

    @classmethod
    def of(cls, logits: Tensor, size: Size, task: Task, processor: FairProcessor) -> Self:
        return cls(task.probabilities(logits[None].double())[0].numpy(), task)

    def under(self, rule: DecisionRule, thresholds: np.ndarray) -> Self:
        recalibrated = rule.recalibrated(self.values[None])[0] if rule.recalibrates else None
        return replace(self, thresholds=thresholds, recalibrated=recalibrated)

    def mapped(self, classes: ClassMap) -> Self:
        def joined(chances: np.ndarray) -> np.ndarray:
            return self.task.joined(classes.members * chances)

        thresholds = None if self.thresholds is None else classes.thresholds(self.thresholds)
        recalibrated = None if self.recalibrated is None else joined(self.recalibrated)
        return type(self)(joined(self.values), self.task, thresholds, recalibrated)

    @property
    def probabilities(self) -> np.ndarray:
        return self.values if self.recalibrated is None else self.recalibrated

    @cached_property
    def is_called(self) -> np.ndarray:
        thresholds = np.nan if self.thresholds is None else self.thresholds
        return decisions(self.values[None], thresholds, self.probabilities[None], self.task.classes_compete)[0]

    def called(self) -> list[int]:
        return np.flatnonzero(self.is_called).tolist()

    def columns(self, names: Sequence[str], shown: Mapping[str, int] | None = None) -> dict[str, float]:
        """The scores, what a rule adds to them, and the probability of the answer."""
        shown, thresholds = shown or self.task.scored_classes(names), self.thresholds
        if thresholds is not None and self.task.needs_positive(names):  # the class shown may be the other one
            thresholds = np.where(np.isnan(thresholds), mirrored(thresholds[::-1]), thresholds)
        found = {
            f"{stem}:{name}": float(values[index])
            for stem, values in {"score": self.values, THRESHOLD: thresholds, PROBABILITY: self.recalibrated}.items()
            for name, index in shown.items()
            if values is not None and not np.isnan(values[index])
        }
        return found | self.task.confidences(names, self.probabilities, self.is_called)


Answer = Mask | Chances
ANSWERS: dict[str, type[Answer]] = {"mask": Mask, "probabilities": Chances}  # by `Task.answer`


def stays_on_device(logits: Tensor) -> bool:
    """Whether masks are made where the logits are. Apple's MPS has no float64 to sum probabilities in."""
    return logits.is_cuda


def overlap_of(chances: Tensor, called: Tensor) -> np.ndarray:
    """`Mask.overlap`, from each class's probabilities and the classes that are called."""
    rows, called = chances.flatten(1), called.flatten().long()
    if stays_on_device(chances):  # A GPU's sums by index would round differently each time.
        is_called = called[:, None] == torch.arange(len(rows), device=rows.device)
        return (rows.double() @ is_called.double()).cpu().numpy()
    return np.stack([np.bincount(called.numpy(), row, len(rows)) for row in rows.numpy()])


def best_of(parts: Iterable[Tensor]) -> Tensor:
    """The first largest of the parts' planes at each pixel, as bytes."""
    parts = iter(parts)
    first = next(parts)
    if stays_on_device(first):
        (most, places), done = first.max(0), len(first)
        for part in parts:
            values, own = part.max(0)
            places, most, done = places.where(most >= values, own + done), most.maximum(values), done + len(part)
        return places.byte()
    # On a CPU this is several times quicker than `argmax` across the planes.
    planes = (plane for part in chain([first], parts) for plane in part.numpy())
    best = next(planes).copy()
    indices = np.zeros(best.shape, np.uint8)
    for index, plane in enumerate(planes, 1):
        np.maximum(indices, (plane > best) * np.uint8(index), out=indices)
        np.maximum(best, plane, out=best)
    return torch.from_numpy(indices)
