"""Whether a network gives probabilities, which must not be taken for logits: they would all be positive."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

WEIGHING = {"convolution", "_convolution", "conv2d", "conv_transpose2d", "linear", "addmm", "mm"}
WEIGHING |= {"conv3d", "conv_transpose3d"}
LEVELS = (-1000, -10, 10, 1000)  # a softmax that is written out overflows at the outer ones
OVERSHOOT = 0.5  # bicubic resizing leaves 0 to 1 by less


class _Driven(TorchDispatchMode):
    """Every convolution and linear layer gives noise around a level. Unlike hooks, this reaches into TorchScript."""

    def __init__(self, level: int) -> None:
        super().__init__()
        self.level, self.generator = level, torch.Generator().manual_seed(level)

    def noise(self, like: Tensor) -> Tensor:
        drawn = 1 + torch.randn(like.shape, generator=self.generator) / 2
        return torch.empty_like(like).copy_(self.level * drawn)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **kwargs or {})
        return self.noise(output) if func.overloadpacket.__name__ in WEIGHING else output


def gives_probabilities(network: Callable[[Tensor], Tensor], blank: Tensor) -> bool:
    """Whether its outputs move, but keep between 0 and 1, however far its layers are driven either way."""
    outputs = []
    for driven in map(_Driven, LEVELS):
        try:
            with driven:
                outputs.append(network(driven.noise(blank)).flatten().float())
        except (RuntimeError, ValueError, AssertionError):  # it checks its own values
            continue
        if ((outputs[-1] - 0.5).abs() > 0.5 + OVERSHOOT).any():
            return False
    values = torch.cat([network(blank).flatten().float(), *outputs])
    values = values[values.isfinite()]
    return bool(len(values) and values.max() - values.min() > 0.1 and (values - 0.5).abs().max() <= 0.5 + OVERSHOOT)
