"""TransUNet (Chen et al. 2021): a ViT, alone or after a CNN whose maps become skips, and an upsampling decoder."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import AutoConfig, PreTrainedConfig, ViTConfig

from fairdomain_hf.errors import InputError
from fairdomain_hf.models.architectures.transunet_encoder import TransUNetEncoder, bit_config, load_cnn, load_vit
from fairdomain_hf.models.base import FairModel
from fairdomain_hf.models.config import FairConfig
from fairdomain_hf.models.parts.encoders import note_dropped_head
from fairdomain_hf.models.parts.layers import conv_block
from fairdomain_hf.tasks import SEGMENTATION

VIT_BASE_WIDTH = 768
PAPER_DECODER, SMALL_DECODER = [512, 256, 128, 64, 16], [64, 64, 32, 16, 16]


class TransUNetConfig(FairConfig):
    """TransUNet's own settings. What is left out is the paper's for a ViT-B or larger, and small for a smaller one.

    Args:
        hybrid: whether a CNN precedes the ViT. By default one does, unless only the ViT would be pretrained.
        cnn_config: that CNN's config, a BiT's or a ResNet's.
        decoder_widths: the channels of the decoder's first convolution and of its four blocks.
        dropout: that of the ViT's tokens.
    """

    model_type = "fairdomain-transunet"
    sub_configs: ClassVar[dict[str, type]] = {"backbone_config": AutoConfig, "cnn_config": AutoConfig}

    hybrid: bool | None = None
    cnn_config: Any = None
    decoder_widths: list[int] | None = None
    dropout: float = 0.1

    def __post_init__(self, **kwargs: Any) -> None:
        if isinstance(self.cnn_config, dict):
            self.cnn_config = AutoConfig.for_model(**self.cnn_config)
        super().__post_init__(**kwargs)

    def small_backbone(self) -> PreTrainedConfig:
        shape = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 2}
        return ViTConfig(**shape, image_size=self.image_size)

    @classmethod
    def adjustable(cls) -> list[str]:
        return [*super().adjustable(), "cnn"]

    def complete(self) -> None:
        """Write the defaults in, so that a saved model never depends on the rules that chose them."""
        full_size = getattr(self.backbone_config, "hidden_size", 0) >= VIT_BASE_WIDTH
        if self.hybrid is None:
            self.hybrid = self.cnn_config is not None or not self.pretrained_backbone
        if not self.hybrid and self.cnn_config is not None:
            raise InputError("hybrid is false, but the model was given a CNN. Leave one of the two out.")
        if self.hybrid and self.cnn_config is None:
            self.cnn_config = bit_config(64, [3, 4, 9]) if full_size else bit_config(8, [1, 1, 1])
        widths = self.decoder_widths = self.decoder_widths or list(PAPER_DECODER if full_size else SMALL_DECODER)
        if not isinstance(widths, list | tuple) or len(widths) != len(PAPER_DECODER):
            raise InputError(f"decoder_widths takes five numbers, such as {PAPER_DECODER}, not {widths}.")
        self.backbone_config.hidden_dropout_prob = self.dropout


class TransUNetHead(nn.Module):
    """Four blocks that each double the resolution. The first three take a skip, if there are any."""

    def __init__(self, channels: int, skip_channels: Sequence[int], config: TransUNetConfig) -> None:
        super().__init__()
        widths: Any = config.decoder_widths
        joined = [*reversed(skip_channels), 0, 0, 0, 0]
        self.entry = conv_block(channels, widths[0], 3)
        self.blocks = nn.ModuleList(
            nn.Sequential(conv_block(inputs + skip, outputs, 3), conv_block(outputs, outputs, 3))
            for inputs, outputs, skip in zip(widths, widths[1:], joined, strict=False)
        )
        self.classifier = nn.Conv2d(widths[-1], config.num_labels, 3, padding=1)

    def forward(self, feature_maps: Sequence[Tensor]) -> Tensor:
        *skips, features = feature_maps
        features = self.entry(features)
        for block in self.blocks:
            features = F.interpolate(features, scale_factor=2.0, mode="bilinear", align_corners=True)
            features = block(torch.cat([features, skips.pop()], 1) if skips else features)
        return self.classifier(features)


class TransUNet(FairModel):
    config_class = TransUNetConfig
    task = SEGMENTATION
    suggested_backbone = "google/vit-base-patch16-224"
    encoder: TransUNetEncoder

    def __init__(self, config: TransUNetConfig) -> None:
        config.complete()
        super().__init__(config)
        self.encoder = TransUNetEncoder(config.backbone_config, config.cnn_config)
        width = config.backbone_config.hidden_size
        self.fia = self.fia_blocks([width], [config.image_size // self.encoder.stride])
        self.dafn = self.dafn_layers([*self.encoder.skip_channels, width])
        self.head = TransUNetHead(width, self.encoder.skip_channels, config)
        self.post_init()

    @classmethod
    def from_backbone(cls, backbone: str | None = None, cnn: str | None = None, **settings: Any) -> Self:
        """`backbone` names a pretrained ViT or ViT hybrid, and `cnn` a pretrained BiT or ResNet to put before it."""
        vit, own_cnn = load_vit(backbone) if backbone else (None, None)
        cnn_weights = None
        if cnn and own_cnn is not None:
            raise InputError(f"{backbone} has a CNN of its own. Leave cnn out of --model-config.")
        if cnn:
            settings["cnn_config"], cnn_weights = load_cnn(cnn)
        if own_cnn is not None:
            settings["cnn_config"], cnn_weights = own_cnn.config, own_cnn.state_dict()
        if vit is not None:
            settings |= {"backbone_config": vit.config, "pretrained_backbone": True}
        model = cls(TransUNetConfig(**settings))
        if cnn_weights is not None:
            model.encoder.cnn.load_state_dict(cnn_weights)
        if vit is not None:
            if model.config.hybrid and own_cnn is None:  # its projection was trained on pixels, not on a CNN's features
                vit.embeddings.patch_embeddings = model.encoder.backbone.embeddings.patch_embeddings
            model.encoder.backbone.load_state_dict(vit.state_dict())
            note_dropped_head(str(backbone))
        return model

    def encode(self, pixel_values: Tensor, attribute_ids: Tensor | None = None) -> list[Tensor]:
        *skips, features = self.encoder(pixel_values)
        for block in self.fia:
            features = block(features, attribute_ids)
        return [*skips, features]
