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

    def train(self, mode: bool = True) -> Self:
        return self

    @torch.no_grad()
    def forward(self, *inputs: Any, **named: Any) -> Any:
        return self.copy(*inputs, **named)

    @torch.no_grad()
    def follow(self, original: nn.Module, keep: float) -> None:
        """Parameters become `keep` times their own value plus the rest times the original's. DAFN is copied."""
        torch._foreach_lerp_(list(self.copy.parameters()), list(original.parameters()), 1 - keep)
        for own, layer in zip(self.copy.modules(), original.modules(), strict=True):
            if isinstance(layer, DAFN):
                torch._foreach_copy_(list(own.buffers()), list(layer.buffers()))
