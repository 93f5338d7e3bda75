"""The losses of recent steps, and the first number that was not finite."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

GRADIENT = "the gradient"


class Fault(NamedTuple):
    """Faults sort by time. Within a step a loss precedes its gradient, and that the weights."""

    step: int
    stage: int
    subject: str


class LossLog:
    """Numbers stay on their device until `settle`, so that noting them makes no step wait."""

    def __init__(self) -> None:
        self._values: list[Tensor] = []
        self._labels: list[tuple[int, str]] = []
        self._sums: dict[str, float] = defaultdict(float)
        self._counts: Counter[str] = Counter()

    def add(self, step: int, names: Iterable[str], values: Tensor) -> None:
        """A value for each name, which is that of a loss's term or else `GRADIENT`, for the gradient's norm."""
        self._labels += [(step, name) for name in names]
        self._values.append(values.detach().reshape(-1))

    def settle(self) -> Fault | None:
        """Bring the numbers to the host, and return the first that is not finite."""
        labels, values = self._labels, torch.cat(self._values).tolist() if self._values else []
        self._labels, self._values = [], []
        for (step, name), value in zip(labels, values, strict=True):
            if not math.isfinite(value):
                return Fault(step, 1, GRADIENT) if name == GRADIENT else Fault(step, 0, f"the {name} loss")
            if name != GRADIENT:
                self._sums[name] += value
                self._counts[name] += 1
        return None

    def take_means(self) -> dict[str, float]:
        """Each term's mean since this was last called, as far as the numbers are settled."""
        means = {f"{name}_loss": total / self._counts[name] for name, total in self._sums.items()}
        self._sums.clear()
        self._counts.clear()
        return means


def fault_in_state(module: nn.Module, step: int) -> Fault | None:
    """The first weight or running statistic that is not finite."""
    state = module.state_dict()
    finite = torch.stack([tensor.isfinite().all() for tensor in state.values()]).tolist()
    return None if all(finite) else Fault(step, 2, f"the tensor {list(state)[finite.index(False)]}")
