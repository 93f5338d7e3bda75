"""CGDM's pair of classifier heads."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class FeatureNorm(nn.BatchNorm1d):
    """Batch norm that can also train on a lone image, which has no spread of its own, by the running statistics."""

    def forward(self, features: Tensor) -> Tensor:
        if not self.training or len(features) > 1:
            return super().forward(features)
        return F.batch_norm(features, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)


class TwoHeads(nn.ModuleList):
    """CGDM's pair of heads, which differ by their random start. Together they give the mean of their logits."""

    def __init__(self, channels: int, width: int, classes: int, dropout: float) -> None:
        def hidden(inputs: int) -> list[nn.Module]:
            return [nn.Dropout(dropout), nn.Linear(inputs, width, bias=False), FeatureNorm(width), nn.ReLU()]

        super().__init__(nn.Sequential(*hidden(channels), *hidden(width), nn.Linear(width, classes)) for _ in range(2))

    def each(self, pooled: Tensor) -> Tensor:
        """Logits of the shape (2, B, classes)."""
        return torch.stack([head(pooled) for head in self]).float()

    def forward(self, pooled: Tensor) -> Tensor:
        return self.each(pooled).mean(0)
