"""Copies of a network that no gradient reaches: a fixed reference, or a teacher that follows the student."""

import copy
from typing import Any, Self

import torch
from torch import nn

from fairdomain_hf.models import DAFN


class FrozenCopy(nn.Module):
    """A copy that always runs without dropout. With `batch_statistics`, batch norm uses those of the batch it sees."""

    def __init__(self, original: nn.Module, batch_statistics: bool = False) -> None:
        super().__init__()
        self.copy: Any = copy.deepcopy(original).requires_grad_(False).eval()
        for module in self.copy.modules():
            if batch_statistics and isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.running_mean = module.running_var = None
        self._followed: tuple[Any, ...] = (None,)  # kept, since walking a large network takes milliseconds

    def train(self, mode: bool = True) -> Self:
        return self

    @torch.no_grad()
    def forward(self, *inputs: Any, **named: Any) -> Any:
        return self.copy(*inputs, **named)

    @torch.no_grad()
    def follow(self, original: nn.Module, keep: float) -> None:
        """Parameters become `keep` times their own value plus the rest times the original's. DAFN is copied."""
        if original is not self._followed[0]:
            self._followed = (original, _moving_parts(self.copy), _moving_parts(original))
        _, (own_weights, own_layers), (weights, layers) = self._followed
        torch._foreach_lerp_(own_weights, weights, 1 - keep)
        for own, layer in zip(own_layers, layers, strict=True):
            torch._foreach_copy_(list(own.buffers()), list(layer.buffers()))


def _moving_parts(module: nn.Module) -> tuple[list[nn.Parameter], list[DAFN]]:
    return list(module.parameters()), [layer for layer in module.modules() if isinstance(layer, DAFN)]
