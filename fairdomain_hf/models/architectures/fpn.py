"""A pyramid encoder under a light top-down head (after Lin et al., CVPR 2017). It is the fastest segmenter here."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from fairdomain_hf.models.architectures.pyramid import PyramidConfig, PyramidSegmenter
from fairdomain_hf.models.parts.layers import conv_block

MAX_HEAD_WIDTH = 64


class FPNConfig(PyramidConfig):
    """The top-down head's own settings.

    Args:
        head_width: channels in the head. By default 64, and fewer on a narrow encoder.
    """

    model_type = "fairdomain-fpn"

    head_width: int | None = None


class TopDownHead(nn.Module):
    """From the deepest map up: enlarge, add the next map's projection, and mix the two by a 3 x 3 convolution."""

    def __init__(self, channels: Sequence[int], width: int, config: FPNConfig) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(conv_block(count, width, 1) for count in channels)
        self.mixers = nn.ModuleList(conv_block(width, width, 3) for _ in channels[1:])
        self.dropout = nn.Dropout2d(config.head_dropout)
        self.classifier = nn.Conv2d(width, config.num_labels, 1)

    def forward(self, feature_maps: Sequence[Tensor]) -> Tensor:
        *shallower, merged = (project(features) for project, features in zip(self.laterals, feature_maps, strict=True))
        for lateral, mix in zip(reversed(shallower), self.mixers, strict=True):
            merged = mix(lateral + F.interpolate(merged, lateral.shape[2:], mode="bilinear"))
        return self.classifier(self.dropout(merged))


class FPN(PyramidSegmenter):
    """The default segmenter.

    Example:
        model = FPN.from_backbone("microsoft/resnet-18", num_labels=3, image_size=256)
    """

    config_class = FPNConfig

    def new_head(self, channels: Sequence[int]) -> nn.Module:
        config = self.config
        config.head_width = config.head_width or min(MAX_HEAD_WIDTH, max(32, channels[-1] // 4))
        return TopDownHead(channels, config.head_width, config)
