"""DAFormer (Hoyer et al., CVPR 2022): a pyramid encoder and a context-aware head, with FIA after each stage."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import PreTrainedModel

from fairdomain_hf.errors import InputError
from fairdomain_hf.models.base import SEGMENTATION, FairModel
from fairdomain_hf.models.config import FairConfig
from fairdomain_hf.models.encoders import PyramidEncoder
from fairdomain_hf.models.layers import conv_block


class DAFormerConfig(FairConfig):
    """DAFormer's own settings.

    Args:
        head_width: channels in the head. By default they follow the encoder and the image size.
        dilations: those of the head's three separable branches.
        head_dropout: channel dropout before the classifier.
        fia_stages: the encoder stages, counted from 1, that FIA follows. By default it follows all.
    """

    model_type = "fairdomain-daformer"

    head_width: int | None = None
    dilations: Sequence[int] = (6, 12, 18)
    head_dropout: float = 0.1
    fia_stages: list[int] | None = None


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


class DAFormer(FairModel):
    config_class = DAFormerConfig
    task = SEGMENTATION

    def __init__(self, config: DAFormerConfig) -> None:
        super().__init__(config)
        self.encoder = PyramidEncoder(config.backbone_config)
        channels = self.encoder.channels
        stages = list(range(1, len(channels) + 1))
        # Defaults are written into the config, so that a saved model never depends on the rules that chose them.
        config.head_width = config.head_width or default_head_width(channels, config.image_size)
        config.fia_stages = config.fia_stages or stages
        if not set(config.fia_stages) <= set(stages):
            raise InputError(f"fia_stages is {config.fia_stages}, but this encoder has the stages {stages}.")
        self.fia = self.fia_blocks(
            [channels[stage - 1] for stage in config.fia_stages],
            [config.image_size // 2 ** (stage + 1) for stage in config.fia_stages],
        )
        self.dafn = self.dafn_layers(channels)
        self.head = DAFormerHead(channels, config.head_width, config)
        self.post_init()

    @classmethod
    def load_backbone(cls, backbone: str) -> PreTrainedModel:
        return PyramidEncoder.load_backbone(backbone)

    def encode(self, pixel_values: Tensor, attribute_ids: Tensor | None = None) -> list[Tensor]:
        blocks = dict(zip(self.config.fia_stages, self.fia, strict=False))

        def after_stage(level: int, features: Tensor) -> Tensor:
            return blocks[level + 1](features, attribute_ids) if level + 1 in blocks else features

        return self.encoder(pixel_values, after_stage)
