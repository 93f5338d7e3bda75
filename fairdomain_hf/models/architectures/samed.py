"""SAMed (Zhang and Liu, 2023): SAM with a mask token for each class, here prompted by one token made from text."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel, SamConfig
from transformers.models import sam  # its modelling code loads at first use

from fairdomain_hf.errors import InputError
from fairdomain_hf.models.architectures.prompted import PromptedConfig, PromptedModel
from fairdomain_hf.models.parts.encoders import load_weights, read_backbone_config

PER_CLASS = ("mask_tokens", "output_hypernetworks_mlps", "iou_prediction_head")


class SAMedConfig(PromptedConfig):
    """Its `backbone_config` is a `SamConfig`, which the model sets to its own image size and classes."""

    model_type = "fairdomain-samed"

    def small_backbone(self) -> PreTrainedConfig:
        vision = {"hidden_size": 96, "num_hidden_layers": 4, "num_attention_heads": 3, "global_attn_indexes": [1, 3]}
        return SamConfig(
            vision_config=vision | {"patch_size": 8, "output_channels": 128, "initializer_range": 0.02},
            mask_decoder_config={"hidden_size": 128, "mlp_dim": 256, "num_attention_heads": 4},
        )


def resized_positions(table: Tensor, grid: int) -> Tensor:
    """SAM's (1, h, w, C) absolute positions for another grid."""
    return F.interpolate(table.permute(0, 3, 1, 2), (grid, grid), mode="bilinear").permute(0, 2, 3, 1)


def resized_offsets(table: Tensor, length: int, is_global: bool) -> Tensor:
    """A table with a row for each offset between tokens. A global block's is stretched, and a window's is cut."""
    if is_global:
        return F.interpolate(table.T[None], length, mode="linear")[0].T
    return table.narrow(0, (len(table) - length) // 2, length)


def offset_table(queries: int, keys: int, table: Tensor) -> Tensor:
    """As SAM's `get_rel_pos` for a table of the right length. That one makes its index on the host, stalling a GPU."""
    places = torch.arange(queries, device=table.device)
    return table[places[:, None] - places + keys - 1]


class SAMedEncoder(nn.Module):
    def __init__(self, config: Any) -> None:
        super().__init__()
        self.backbone = sam.modeling_sam.SamVisionEncoder(config)
        for layer in self.backbone.layers:
            layer.attn.get_rel_pos = offset_table

    def forward(self, pixel_values: Tensor) -> Tensor:
        return self.backbone(pixel_values).last_hidden_state


class SAMedHead(nn.Module):
    frequencies: Tensor

    def __init__(self, config: Any, text_channels: int) -> None:
        super().__init__()
        self.prompt = nn.Sequential(nn.Linear(text_channels, config.hidden_size), nn.LayerNorm(config.hidden_size))
        self.no_mask = nn.Parameter(torch.zeros(config.hidden_size))
        self.register_buffer("frequencies", torch.randn(2, config.hidden_size // 2))
        self.decoder = sam.modeling_sam.SamMaskDecoder(config)

    def positions(self, grid: int) -> Tensor:
        """SAM's random Fourier features of each cell's centre, (1, C, grid, grid)."""
        centres = (2 * torch.arange(grid, device=self.frequencies.device) + 1) / grid - 1
        across, down = self.frequencies[:, :, None, None].float()
        angles = 2 * math.pi * (across * centres + down * centres[:, None])
        return torch.cat([angles.sin(), angles.cos()])[None].to(self.frequencies.dtype)

    def forward(self, feature_maps: Sequence[Tensor], text: Tensor, mask: Tensor) -> Tensor:
        (features,) = feature_maps
        token = self.prompt(text.sum(1) / mask.sum(1, keepdim=True).clamp(min=1))
        logits = self.decoder(
            image_embeddings=features,
            image_positional_embeddings=self.positions(features.shape[2]).expand(len(features), -1, -1, -1),
            sparse_prompt_embeddings=token[:, None, None],
            dense_prompt_embeddings=self.no_mask[:, None, None],
            multimask_output=True,
        )[0]
        return logits[:, 0]


class SAMed(PromptedModel):
    config_class = SAMedConfig
    default_lora_rank = 4
    suggested_backbone = "facebook/sam-vit-base"

    def __init__(self, config: SAMedConfig) -> None:
        _refuse_other_than_sam(config.backbone_config)
        super().__init__(config)
        vision, decoder = config.backbone_config.vision_config, config.backbone_config.mask_decoder_config
        grid = max(1, round(config.image_size / vision.patch_size))
        vision.image_size = grid * vision.patch_size
        vision.window_size = min(vision.window_size, grid)  # a larger window would be mostly padding
        decoder.num_multimask_outputs = config.num_labels
        self.encoder = SAMedEncoder(vision)
        decoder._attn_implementation = vision._attn_implementation
        self.fia = self.fia_blocks([vision.output_channels], [grid])
        self.dafn = self.dafn_layers([vision.output_channels, self.text_encoder.channels])
        self.head = SAMedHead(decoder, self.text_encoder.channels)
        self.post_init()
        self.freeze()

    def heads(self) -> list[nn.Module]:
        raise InputError(
            f"This SAMed has a mask token for each of {', '.join(self.config.class_names)}, and the data has other "
            "classes. Name them alike with --mask-values, or start a new model from --backbone."
        )

    def freeze(self) -> None:
        super().freeze()
        if hasattr(self, "head"):
            # SAM's guess of its own quality and its single-mask output are never read.
            self.head.decoder.iou_prediction_head.requires_grad_(False)
            self.head.decoder.output_hypernetworks_mlps[0].requires_grad_(False)

    @classmethod
    def load_backbone(cls, backbone: str) -> PreTrainedModel:
        config = read_backbone_config(backbone)
        _refuse_other_than_sam(config)
        return load_weights(sam.SamModel, backbone, config)

    @torch.no_grad()
    def start_from(self, pretrained: PreTrainedModel) -> None:
        encoder, head = self.encoder.backbone, self.head
        weights = pretrained.vision_encoder.state_dict()
        for name, own in encoder.state_dict().items():
            if name == "pos_embed":
                weights[name] = resized_positions(weights[name], own.shape[1])
            elif "rel_pos" in name:
                is_global = int(name.split(".")[1]) in encoder.config.global_attn_indexes
                weights[name] = resized_offsets(weights[name], len(own), is_global)
        encoder.load_state_dict(weights)
        shared = {
            name: part for name, part in pretrained.mask_decoder.state_dict().items() if not name.startswith(PER_CLASS)
        }
        head.decoder.load_state_dict(head.decoder.state_dict() | shared)
        head.no_mask.copy_(pretrained.prompt_encoder.no_mask_embed.weight[0])
        head.frequencies.copy_(pretrained.shared_image_embedding.positional_embedding)

    def encode(self, pixel_values: Tensor, attribute_ids: Tensor | None = None) -> list[Tensor]:
        features = self.encoder(self.at_side(pixel_values, self.encoder.backbone.image_size))
        for block in self.fia:
            features = block(features, attribute_ids)
        return [features]


def _refuse_other_than_sam(config: PreTrainedConfig) -> None:
    if config.model_type != "sam":
        raise InputError(
            f"SAMed's backbone is a SAM, such as facebook/sam-vit-base, not a {config.model_type!r} model."
        )
