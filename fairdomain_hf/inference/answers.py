"""What a model answers for one case, a mask or probabilities, and what that says without a label."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from torch import Tensor

from fairdomain_hf.inference.class_map import ClassMap
from fairdomain_hf.models import FairProcessor
from fairdomain_hf.tables.labels import score_column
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
        called = _best([own.numpy()]).ravel()
        chances = task.probabilities(own[None])[0].flatten(1).numpy()
        overlap = np.stack([np.bincount(called, row, len(chances)) for row in chances])
        parts = logits.split(max(1, _VALUES_AT_ONCE // (size[0] * size[1])))
        return cls(_best(processor.restore(part, size).numpy() for part in parts), overlap)

    @classmethod
    def of_volume(cls, slices: Sequence[Self]) -> Self:
        return cls(np.stack([each.values for each in slices]), np.sum([each.overlap for each in slices], axis=0))

    def mapped(self, classes: ClassMap) -> Self:
        return type(self)(classes.of_model[self.values], classes.members @ self.overlap @ classes.members.T)

    def columns(self, names: Sequence[str], shown: Mapping[str, int] | None = None) -> dict[str, float]:
        """Each class's soft Dice between its probabilities and its mask, and its share of the image."""
        shown = shown or SEGMENTATION.scored_classes(names)
        sums = self.overlap.sum(0) + self.overlap.sum(1)
        soft_dice, last = 2 * self.overlap.diagonal() / sums.clip(min=1e-9), self.values.max()
        sizes = {name: np.count_nonzero(self.values == index) if index <= last else 0 for name, index in shown.items()}
        return {
            **{f"confidence:{name}": min(float(soft_dice[index]), 1.0) for name, index in shown.items()},
            **{f"size:{name}": size / self.values.size for name, size in sizes.items()},
        }


@dataclass(frozen=True)
class Chances:
    """The probability of each class or finding."""

    values: np.ndarray
    task: Task

    @classmethod
    def of(cls, logits: Tensor, size: Size, task: Task, processor: FairProcessor) -> Self:
        return cls(task.probabilities(logits[None].double())[0].numpy(), task)

    def mapped(self, classes: ClassMap) -> Self:
        return type(self)(self.task.joined(classes.members * self.values), self.task)

    def called(self) -> list[int]:
        return self.task.called(self.values.tolist())

    def columns(self, names: Sequence[str], shown: Mapping[str, int] | None = None) -> dict[str, float]:
        """The scores, and the probability of the answer that they give."""
        chances, shown = self.values.tolist(), shown or self.task.scored_classes(names)
        scores = {score_column(name): chances[index] for name, index in shown.items()}
        return scores | self.task.confidences(names, chances)


Answer = Mask | Chances
ANSWERS: dict[str, type[Answer]] = {"mask": Mask, "probabilities": Chances}  # by `Task.answer`


def _best(parts: Iterable[np.ndarray]) -> np.ndarray:
    """The first largest of the planes at each pixel. It is several times quicker than `argmax` across them."""
    planes = (plane for part in parts for plane in part)
    best = next(planes).copy()
    indices = np.zeros(best.shape, np.uint8)
    for index, plane in enumerate(planes, 1):
        np.maximum(indices, (plane > best) * np.uint8(index), out=indices)
        np.maximum(best, plane, out=best)
    return indices
