"""DAFormer (Hoyer et al., CVPR 2022): a pyramid encoder and a context-aware head, with FIA after each stage."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fairdomain_hf.models.architectures.pyramid import PyramidConfig, PyramidSegmenter
from fairdomain_hf.models.parts.layers import conv_block


class DAFormerConfig(PyramidConfig):
    """DAFormer's own settings.

    Args:
        head_width: channels in the head. By default they follow the encoder and the image size.
        dilations: those of the head's three separable branches.
    """

    model_type = "fairdomain-daformer"

    head_width: int | None = None
    dilations: Sequence[int] = (6, 12, 18)


def default_head_width(encoder_channels: Sequence[int], image_size: int) -> int:
    """The paper's 256 at its 512 px. On smaller images so wide a head would cost several times its encoder."""
    by_size = 256 if image_size > 384 else 128 if image_size > 256 else 64
    return min(by_size, max(32, encoder_channels[-1] // 4 if by_size == 64 else encoder_channels[-1]))


class DAFormerHead(nn.Module):
    def __init__(self, channels: Sequence[int], width: int, config: DAFormerConfig) -> None:
        super().__init__()
        stacked = width * len(channels)
        self.projections = nn.ModuleList(nn.Conv2d(count, width, 1) for count in channels)
        separable = [
            nn.Sequential(conv_block(stacked, stacked, 3, dilation, groups=stacked), conv_block(stacked, width, 1))
            for dilation in config.dilations
        ]
        self.branches = nn.ModuleList([conv_block(stacked, width, 1), *separable])
        self.fuse = conv_block(width * len(self.branches), width, 3)
        self.dropout = nn.Dropout2d(config.head_dropout)
        self.classifier = nn.Conv2d(width, config.num_labels, 1)

    def forward(self, feature_maps: Sequence[Tensor]) -> Tensor:
        size = feature_maps[0].shape[2:]
        projected = [project(features) for project, features in zip(self.projections, feature_maps, strict=True)]
        stacked = torch.cat([F.interpolate(features, size, mode="bilinear") for features in projected], 1)
        context = torch.cat([branch(stacked) for branch in self.branches], 1)
        return self.classifier(self.dropout(self.fuse(context)))


class DAFormer(PyramidSegmenter):
    """FairDomain's segmenter.

    Example:
        model = DAFormer.from_backbone("nvidia/mit-b5", num_labels=3, fia_groups={"sex": ["female", "male"]})
    """

    config_class = DAFormerConfig

    def new_head(self, channels: Sequence[int]) -> nn.Module:
        config = self.config
        config.head_width = config.head_width or default_head_width(channels, config.image_size)
        return DAFormerHead(channels, config.head_width, config)
