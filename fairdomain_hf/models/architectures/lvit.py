"""LViT (Li et al., IEEE TMI 2023): a U-Net whose skips pass through small transformers that read the text."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fairdomain_hf.errors import InputError
from fairdomain_hf.models.architectures.prompted import PromptedConfig, PromptedModel
from fairdomain_hf.models.parts.layers import conv_block

PATCHES = (16, 8, 4, 2)  # at each level, so that all have one grid of tokens
PAPER_WIDTH, PAPER_SIZE = 64, 224


class LViTConfig(PromptedConfig):
    """LViT's own settings.

    Args:
        width: the channels of the first level. By default the paper's 64 from its 224 px on, and fewer below.
    """

    model_type = "fairdomain-lvit"
    derived = (*PromptedConfig.derived, "backbone_config")

    width: int | None = None

    def small_backbone(self) -> None:
        return None


def default_width(image_size: int) -> int:
    return PAPER_WIDTH if image_size >= PAPER_SIZE else PAPER_WIDTH // 2 if image_size > 128 else PAPER_WIDTH // 4


def two_units(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(conv_block(inputs, outputs, 3), conv_block(outputs, outputs, 3))


def sequence_unit(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv1d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm1d(outputs), nn.ReLU())


def transformer_block(width: int) -> nn.Module:
    heads = max(1, min(8, width // 8))
    return nn.TransformerEncoderLayer(width, heads, 4 * width, 0.0, "gelu", batch_first=True, norm_first=True)


def across_tokens(unit: nn.Module, tokens: Tensor) -> Tensor:
    return unit(tokens.transpose(1, 2)).transpose(1, 2)


class LViTEncoder(nn.Module):
    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        deeper = (nn.Sequential(nn.MaxPool2d(2), two_units(*pair)) for pair in pairwise(widths))
        self.stages = nn.ModuleList([conv_block(3, widths[0], 3), *deeper])

    def forward(self, features: Tensor) -> list[Tensor]:
        return [features := stage(features) for stage in self.stages]


class TextTokens(nn.Module):
    """(N, T, C) text features as (N, tokens, width), to be added to the first level's patches."""

    def __init__(self, channels: int, widths: Sequence[int], length: int, tokens: int) -> None:
        super().__init__()
        self.length = length
        narrowing = pairwise([channels, *reversed(widths)])
        self.narrow = nn.Sequential(*(nn.Conv1d(*pair, 3, padding=1) for pair in narrowing))
        self.spread = sequence_unit(length, tokens)

    def forward(self, text: Tensor) -> Tensor:
        text = F.pad(text, (0, 0, 0, self.length - text.shape[1]))
        return self.spread(across_tokens(self.narrow, text))  # each word is a channel here


class Level(nn.Module):
    """One level's two transformers, and the way from its feature map to tokens and back."""

    def __init__(self, width: int, patch: int, grid: int) -> None:
        super().__init__()
        self.patch, self.grid = patch, grid
        self.embed = nn.Conv2d(width, width, patch, patch)
        self.positions = nn.Parameter(torch.zeros(1, grid * grid, width))
        self.dropout = nn.Dropout(0.1)
        self.down, self.up = transformer_block(width), transformer_block(width)
        self.halve = sequence_unit(width, width // 2) if patch != PATCHES[0] else None
        self.from_deeper = sequence_unit(2 * width, width) if patch != PATCHES[-1] else None
        self.rebuild = conv_block(width, width, 1)

    def descend(self, features: Tensor, above: Tensor) -> Tensor:
        """`above` is the text at the first level, and the previous level's tokens at the others."""
        tokens = self.dropout(self.embed(features).flatten(2).transpose(1, 2) + self.positions)
        if self.halve is None:
            return self.down(tokens + above)
        return torch.cat([across_tokens(self.halve, self.down(tokens)), above], 2)

    def ascend(self, tokens: Tensor, deeper: Tensor) -> Tensor:
        tokens = self.up(tokens)
        return tokens if self.from_deeper is None else tokens + across_tokens(self.from_deeper, deeper)

    def skip(self, features: Tensor, tokens: Tensor) -> Tensor:
        # The paper repeats the cells before the 1 x 1 unit. After it gives the same, for a fraction of the work.
        cells = self.rebuild(tokens.transpose(1, 2).unflatten(2, (self.grid, self.grid)))
        return features + F.interpolate(cells, scale_factor=float(self.patch))


class SkipGate(nn.Module):
    """Pixel-level attention: each pixel is scaled by a number made from its channels' mean and maximum."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.for_mean, self.for_max = nn.Conv2d(width, width, 1), nn.Conv2d(width, width, 1)
        self.mix = nn.Sequential(nn.Linear(3, 6), nn.ReLU(), nn.Linear(6, 1))

    def forward(self, features: Tensor) -> Tensor:
        mean, peak = self.for_mean(features).relu().mean(1), self.for_max(features).relu().amax(1)
        return features * self.mix(torch.stack([mean, peak, mean + peak], -1)).permute(0, 3, 1, 2)


class LViTHead(nn.Module):
    """All that depends on the text."""

    def __init__(self, widths: Sequence[int], grid: int, text_channels: int, config: LViTConfig) -> None:
        super().__init__()
        skips = widths[:-1]
        self.text = TextTokens(text_channels, skips, config.text_length, grid * grid)
        self.levels = nn.ModuleList(Level(width, patch, grid) for width, patch in zip(skips, PATCHES, strict=True))
        self.gates = nn.ModuleList(SkipGate(width) for width in skips)
        self.blocks = nn.ModuleList(two_units(2 * width, max(width // 2, widths[0])) for width in skips)
        self.classifier = nn.Conv2d(widths[0], config.num_labels, 1)

    def forward(self, feature_maps: Sequence[Tensor], text: Tensor, mask: Tensor) -> Tensor:
        *skips, features = feature_maps
        tokens = self.text(text)
        descended = [tokens := level.descend(skip, tokens) for level, skip in zip(self.levels, skips, strict=True)]  # type: ignore[operator]
        stages = list(zip(self.levels, self.gates, self.blocks, skips, descended, strict=True))
        for level, gate, block, skip, own in reversed(stages):
            tokens = level.ascend(own, tokens)
            gated = gate(level.skip(skip, tokens))
            features = block(torch.cat([gated, F.interpolate(features, scale_factor=2.0)], 1))
        return self.classifier(features)


class LViT(PromptedModel):
    config_class = LViTConfig
    suggested_backbone = None

    def __init__(self, config: LViTConfig) -> None:
        super().__init__(config)
        config.width = config.width or default_width(config.image_size)
        if not isinstance(config.width, int) or config.width < 0 or config.width % 8:
            raise InputError(f"width is {config.width!r}. It must be a multiple of 8.")
        widths = [config.width * factor for factor in (1, 2, 4, 8, 8)]
        self.grid = max(2, round(config.image_size / PATCHES[0]))
        self.encoder = LViTEncoder(widths)
        self.fia = self.fia_blocks(widths[-1:], [self.grid])
        self.dafn = self.dafn_layers([*widths, self.text_encoder.channels])
        self.head = LViTHead(widths, self.grid, self.text_encoder.channels, config)
        self.post_init()

    def encode(self, pixel_values: Tensor, attribute_ids: Tensor | None = None) -> list[Tensor]:
        *skips, features = self.encoder(self.at_side(pixel_values, self.grid * PATCHES[0]))
        for block in self.fia:
            features = block(features, attribute_ids)
        return [*skips, features]
