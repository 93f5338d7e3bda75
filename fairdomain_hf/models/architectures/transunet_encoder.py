"""TransUNet's encoder, a ViT that may read a CNN's features, and the checkpoints that it can start from."""

import copy
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn
from transformers import MODEL_MAPPING, AutoModel, BitConfig, PreTrainedConfig, PreTrainedModel, ViTConfig

from fairdomain_hf.errors import InputError
from fairdomain_hf.models.parts.encoders import load_weights, read_backbone_config

CNNS = ("bit", "resnet")
CNN_STAGES, CNN_STRIDE = 3, 16
VIT_SHAPE = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "layer_norm_eps")


def bit_config(width: int, depths: list[int]) -> BitConfig:
    """The hybrid's weight-standardised GroupNorm ResNet. The paper's R50 has the width 64 and the depths 3, 4, 9."""
    return BitConfig(
        embedding_size=width,
        hidden_sizes=[4 * width, 8 * width, 16 * width],
        depths=depths,
        num_groups=width // 2,
        layer_type="bottleneck",
        global_padding="SAME",
        embedding_dynamic_padding=True,
    )


def first_stages(config: PreTrainedConfig) -> PreTrainedConfig:
    """A CNN's config without the stages that are coarser than the ViT's tokens."""
    if config.model_type not in CNNS or len(config.depths) < CNN_STAGES or getattr(config, "width_factor", 1) != 1:
        raise InputError(
            f"TransUNet's CNN must be a ResNet or a BiT of width 1, with three stages or more, such as google/bit-50. "
            f"This {config.model_type!r} model is not."
        )
    shorter = {name: list(getattr(config, name)[:CNN_STAGES]) for name in ("depths", "hidden_sizes")}
    dropped = {"stage_names", "out_features", "out_indices", "_name_or_path"}
    return type(config).from_dict(
        {key: value for key, value in config.to_dict().items() if key not in dropped} | shorter
    )


def load_cnn(name: str) -> tuple[PreTrainedConfig, dict[str, Tensor]]:
    whole = read_backbone_config(name)
    config = first_stages(whole)
    weights = load_weights(MODEL_MAPPING[type(config)], name, whole).state_dict()
    # A pre-activation BiT normalises a stage's output at the start of the next stage, which is cut off here.
    following = f"encoder.stages.{CNN_STAGES}."
    if config.layer_type == "preactivation" and len(whole.depths) > CNN_STAGES:
        weights |= {f"norm.{part}": weights[f"{following}layers.0.norm1.{part}"] for part in ("weight", "bias")}
    return config, {key: tensor for key, tensor in weights.items() if not key.startswith(following)}


def load_vit(name: str) -> tuple[PreTrainedModel, PreTrainedModel | None]:
    """A pretrained ViT, and the CNN that was trained with it if the checkpoint is a hybrid's."""
    try:
        saved: dict[str, Any] = PreTrainedConfig.get_config_dict(name)[0]
    except OSError:
        saved = {}  # read_backbone_config words the refusal
    if saved.get("model_type") == "vit-hybrid":
        return _load_hybrid(name, saved)
    config = read_backbone_config(name)
    require_vit(config)
    return load_weights(MODEL_MAPPING[ViTConfig], name, config, add_pooling_layer=False), None


def _load_hybrid(name: str, saved: dict[str, Any]) -> tuple[PreTrainedModel, PreTrainedModel]:
    """transformers no longer has a class for these checkpoints, but it still has both of their halves."""
    cnn = first_stages(BitConfig.from_dict(saved["backbone_config"]))
    grid = saved["image_size"] // CNN_STRIDE
    shape = {key: saved[key] for key in VIT_SHAPE}
    vit = ViTConfig(**shape, image_size=grid, patch_size=1, num_channels=cnn.hidden_sizes[-1])
    return (
        load_weights(MODEL_MAPPING[ViTConfig], name, vit, add_pooling_layer=False),
        load_weights(MODEL_MAPPING[BitConfig], name, cnn, key_mapping={r"^.*patch_embeddings\.backbone\.bit\.": ""}),
    )


def require_vit(config: PreTrainedConfig) -> None:
    if config.model_type != "vit":
        raise InputError(
            f"TransUNet's backbone is a ViT, such as google/vit-base-patch16-224, and this is a {config.model_type!r} "
            'model. A ResNet or BiT goes in front of it, with --model-config \'{"cnn": "NAME"}\'.'
        )


class TransUNetEncoder(nn.Module):
    """The CNN's maps at 1/2, 1/4 and 1/8 of the image, if there is a CNN, and then the ViT's tokens as a map."""

    def __init__(self, vit: PreTrainedConfig, cnn: PreTrainedConfig | None) -> None:
        super().__init__()
        require_vit(vit)
        self.cnn: Any = None if cnn is None else AutoModel.from_config(first_stages(cnn))
        self.skip_channels = [] if cnn is None else [cnn.embedding_size, *cnn.hidden_sizes[: CNN_STAGES - 1]]
        self.stride = vit.patch_size if cnn is None else CNN_STRIDE
        if cnn is not None:  # each of the CNN's cells is a token, under the same grid of positions
            vit = copy.deepcopy(vit)
            vit.image_size, vit.patch_size = vit.image_size // vit.patch_size, 1
            vit.num_channels = cnn.hidden_sizes[CNN_STAGES - 1]
        self.backbone = MODEL_MAPPING[ViTConfig](vit, add_pooling_layer=False)

    def forward(self, pixel_values: Tensor) -> list[Tensor]:
        grid = [max(1, round(side / self.stride)) for side in pixel_values.shape[2:]]
        if (size := tuple(self.stride * cells for cells in grid)) != pixel_values.shape[2:]:
            pixel_values = F.interpolate(pixel_values, size, mode="bilinear")  # patches would leave out the edges
        *skips, cells = [pixel_values] if self.cnn is None else self._cnn_maps(self.cnn, pixel_values)
        tokens = self.backbone(cells, interpolate_pos_encoding=True).last_hidden_state
        return [*skips, tokens[:, 1:].transpose(1, 2).unflatten(2, grid)]

    @staticmethod
    def _cnn_maps(cnn: Any, pixel_values: Tensor) -> list[Tensor]:
        """The stem's map before pooling, which the CNN's own `forward` does not return, and each stage's."""
        stem, is_bit = cnn.embedder, cnn.config.model_type == "bit"
        maps = [stem.norm(stem.convolution(pixel_values)) if is_bit else stem.embedder(pixel_values)]
        features = stem.pooler(stem.pad(maps[0]) if is_bit else maps[0])
        for stage in cnn.encoder.stages:
            features = stage(features)
            maps.append(features)
        return [*maps[:-1], cnn.norm(features)] if is_bit else maps
