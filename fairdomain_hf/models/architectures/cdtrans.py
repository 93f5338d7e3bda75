"""CDTrans (Xu et al., ICLR 2022): one vision transformer that can also run a source and a target image as a pair."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import AutoConfig, PreTrainedConfig, PreTrainedModel

from fairdomain_hf.errors import InputError
from fairdomain_hf.models.architectures.classifier_base import FairClassifier, HeadsConfig
from fairdomain_hf.models.config import check_rate
from fairdomain_hf.models.outputs import FairOutput
from fairdomain_hf.models.parts.encoders import LastMapEncoder, read_backbone_config
from fairdomain_hf.models.parts.heads import FeatureNorm

# The backbones whose blocks `CDTrans` can run, and how many tokens stand before their patches.
LEADING_TOKENS = {"vit": 1, "deit": 2}


class CDTransConfig(HeadsConfig):
    """CDTrans's own settings.

    Args:
        stochastic_depth: the chance that training skips a branch of the last block. It rises to this from 0.
    """

    model_type = "fairdomain-cdtrans"

    stochastic_depth: float = 0.1

    def __post_init__(self, **kwargs: Any) -> None:
        check_rate("stochastic_depth", self.stochastic_depth)
        super().__post_init__(**kwargs)

    def small_backbone(self) -> PreTrainedConfig:
        return AutoConfig.for_model(
            "vit",
            hidden_size=64,
            intermediate_size=128,
            num_hidden_layers=3,
            num_attention_heads=4,
            image_size=self.image_size,
            patch_size=self.image_size // 8,
        )


def _refuse_other_than_vit(config: PreTrainedConfig) -> None:
    if config.model_type not in LEADING_TOKENS:
        raise InputError(
            f"cdtrans needs a ViT or DeiT backbone, such as facebook/deit-base-patch16-224, not a "
            f"{config.model_type!r} model. --model classifier takes any encoder."
        )


def drop_branch(branch: Tensor, rate: float) -> Tensor:
    """Stochastic depth: zero some images' residual branches, and scale up the others to keep the mean."""
    return branch * F.dropout(branch.new_ones(len(branch), 1, 1), rate) if rate else branch


def attend(layer: Any, tokens: Tensor, paired: bool) -> Tensor:
    """A block's attention branch. If `paired`, the tokens are those of the source, target and fusion streams in turn.

    The fusion stream's own tokens take no part: it gets what the source's queries find among the target's keys.
    """
    attention, pairs = layer.attention, tokens.shape[0] // 3
    normed = layer.layernorm_before(tokens[: 2 * pairs] if paired else tokens)
    queries, keys, values = (
        project(normed).unflatten(-1, (attention.num_attention_heads, -1)).transpose(1, 2)
        for project in (attention.q_proj, attention.k_proj, attention.v_proj)
    )
    if paired:
        queries = torch.cat([queries, queries[:pairs]])
        keys, values = torch.cat([keys, keys[pairs:]]), torch.cat([values, values[pairs:]])
    dropout = attention.attention_dropout if layer.training else 0.0
    attended = F.scaled_dot_product_attention(queries, keys, values, dropout_p=dropout)
    return attention.o_proj(attended.transpose(1, 2).flatten(2))


class CDTrans(FairClassifier):
    """Its `feature_maps` are the patch tokens and then the class token, as a map of one cell. The head reads that."""

    config_class = CDTransConfig
    suggested_backbone = "google/vit-base-patch16-224"
    encoder: LastMapEncoder

    def __init__(self, config: CDTransConfig) -> None:
        super().__init__(config)
        vit = config.backbone_config
        _refuse_other_than_vit(vit)
        self.encoder = LastMapEncoder(vit)
        depth = vit.num_hidden_layers
        self.fia = self.fia_blocks([vit.hidden_size] * depth, [config.image_size // vit.patch_size] * depth)
        self.dafn = self.dafn_layers([vit.hidden_size] * 2)
        if self.dafn:
            self.dafn[0].terms = None  # the head does not read the patch tokens, so nothing would train theirs
        self.head = self.new_head(vit.hidden_size)
        self.post_init()

    @classmethod
    def load_backbone(cls, backbone: str) -> PreTrainedModel:
        _refuse_other_than_vit(read_backbone_config(backbone))
        return LastMapEncoder.load_backbone(backbone)

    def single_head(self, channels: int) -> nn.Module:
        # Batch norm centres the features, so without its bias the last layer could not learn that a class is rare.
        return nn.Sequential(FeatureNorm(channels, affine=False), nn.Linear(channels, self.config.num_labels))

    def encode(self, pixel_values: Tensor, attribute_ids: Tensor | None = None) -> list[Tensor]:
        return self._transform(self._embed(pixel_values), attribute_ids, paired=False)

    def streams(self, pixel_values: Tensor, attribute_ids: Tensor | None = None) -> list[FairOutput]:
        """The source, target and fusion streams' outputs, from B source images followed by their B target images.

        The fusion stream starts from the target's tokens, and has the target patient's attributes.
        """
        pairs = len(pixel_values) // 2

        def with_fusion(rows: Any) -> Any:
            return None if rows is None else torch.cat([rows, rows[pairs:]])

        tokens, told_ids = with_fusion(self._embed(pixel_values)), with_fusion(self.withheld(attribute_ids))
        feature_maps = self._transform(tokens, self.ids_of(self.config.fia_groups, told_ids), paired=True)
        joint = self.normalised(feature_maps, with_fusion(attribute_ids), told_ids)
        streams = [joint.take(slice(start, start + pairs)) for start in range(0, 3 * pairs, pairs)]
        # Each stream meets the head alone, so that its batch norm takes out the offset between the domains.
        return [FairOutput(logits=self.decode(stream.feature_maps).float(), **stream) for stream in streams]

    def _embed(self, pixel_values: Tensor) -> Tensor:
        if pixel_values.shape[2] != pixel_values.shape[3]:
            raise ValueError("CDTrans takes square images, as the processor makes them.")
        return self.encoder.backbone.embeddings(pixel_values.to(self.dtype), interpolate_pos_encoding=True)

    def _transform(self, tokens: Tensor, attribute_ids: Tensor | None, paired: bool) -> list[Tensor]:
        backbone = self.encoder.backbone
        for index, layer in enumerate(backbone.layers):
            if self.training and layer.gradient_checkpointing:
                tokens = checkpoint(self._block, index, tokens, attribute_ids, paired, use_reentrant=False)
            else:
                tokens = self._block(index, tokens, attribute_ids, paired)
        tokens = backbone.layernorm(tokens)
        patches = tokens[:, LEADING_TOKENS[backbone.config.model_type] :]
        side = math.isqrt(patches.shape[1])
        return [patches.transpose(1, 2).unflatten(2, (side, side)), tokens[:, 0, :, None, None]]

    def _block(self, index: int, tokens: Tensor, attribute_ids: Tensor | None, paired: bool) -> Tensor:
        layers = self.encoder.backbone.layers
        layer = layers[index]
        if self.fia:
            # Before the attention, so that the queries and keys of every cross-attention carry the attributes.
            tokens = self.fia[index](tokens, attribute_ids)
        rate = self.config.stochastic_depth * index / max(len(layers) - 1, 1) if self.training else 0.0
        tokens = tokens + drop_branch(layer.dropout(attend(layer, tokens, paired)), rate)
        return tokens + drop_branch(layer.dropout(layer.mlp(layer.layernorm_after(tokens))), rate)
