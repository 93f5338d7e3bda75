"""Copies of a network that no gradient reaches: a fixed reference, or a teacher that follows the student."""

import copy
from typing import Any, Self

import torch
from torch import nn

from fairdomain_hf.models import DAFN


def batch_norms(module: nn.Module) -> list[Any]:
    """The layers that keep running statistics of batches."""
    kind = nn.modules.batchnorm._BatchNorm
    return [part for part in module.modules() if isinstance(part, kind) and part.running_mean is not None]


def running_statistics(module: nn.Module) -> list[torch.Tensor]:
    return [each for norm in batch_norms(module) for each in (norm.running_mean, norm.running_var)]


class FrozenCopy(nn.Module):
    """A copy that always runs without dropout. With `batch_statistics`, batch norm uses those of the batch it sees."""

    def __init__(self, original: nn.Module, batch_statistics: bool = False) -> None:
        super().__init__()
        self.copy: Any = copy.deepcopy(original).requires_grad_(False).eval()
        for norm in batch_norms(self.copy) if batch_statistics else ():
            norm.running_mean = norm.running_var = None
        self._followed: tuple[Any, ...] = (None,)  # kept, since walking a large network takes milliseconds

    def train(self, mode: bool = True) -> Self:
        return self

    @torch.no_grad()
    def forward(self, *inputs: Any, **named: Any) -> Any:
        return self.copy(*inputs, **named)

    @torch.no_grad()
    def follow(self, original: nn.Module, keep: float) -> None:
        """Parameters and batch norm's statistics move `1 - keep` of the way to the original's. DAFN is copied."""
        if original is not self._followed[0]:
            keeps_statistics = bool(batch_norms(self.copy))
            self._followed = (original, *(_moving_parts(each, keeps_statistics) for each in (self.copy, original)))
        _, (own_weights, own_layers), (weights, layers) = self._followed
        torch._foreach_lerp_(own_weights, weights, 1 - keep)
        for own, layer in zip(own_layers, layers, strict=True):
            torch._foreach_copy_(list(own.buffers()), list(layer.buffers()))


def _moving_parts(module: nn.Module, with_statistics: bool) -> tuple[list[torch.Tensor], list[DAFN]]:
    statistics = running_statistics(module) if with_statistics else []
    return [*module.parameters(), *statistics], [layer for layer in module.modules() if isinstance(layer, DAFN)]
