"""What sets timm's networks apart from transformers' own. timm is optional, and only its checkpoints import it."""

import copy
import importlib
from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import AutoConfig, PreTrainedConfig

from fairdomain_hf.errors import InputError

TIMM = "timm_wrapper"  # transformers' `model_type` for them all


def is_timm(config: PreTrainedConfig) -> bool:
    return config.model_type == TIMM


def import_timm(user: str) -> Any:
    try:
        return importlib.import_module("timm")
    except (ImportError, RuntimeError) as error:  # the latter from a torchvision that was built for another torch
        raise InputError(
            f"{user} needs timm, which cannot be imported ({error}). Run `pip install timm`, with the torchvision "
            "that fits your torch."
        ) from None


def any_config(name: str) -> PreTrainedConfig:
    """The config of a folder or Hub id, which may hold a network of timm's, alone or inside a model of ours."""
    saved = PreTrainedConfig.get_config_dict(name)[0]
    if any(part.get("model_type") == TIMM for part in (saved, saved.get("backbone_config") or {})):
        import_timm(name)
    config = AutoConfig.from_pretrained(name, trust_remote_code=False)
    if is_timm(config):
        (config.model_args or {}).pop("num_classes", None)  # timm writes it there too, and it would be passed twice
        if isinstance(names := saved.get("label_names"), dict):  # transformers would take its keys for the names
            config.id2label = {int(index): label for index, label in names.items()}
            config.label2id = {label: index for index, label in config.id2label.items()}
            forget_classes(config)
    return config


def last_layers(network: Any) -> list[nn.Module]:
    """Those that give the logits. A distilled network has two."""
    layers = network.timm_model.get_classifier()
    return list(layers) if isinstance(layers, tuple) else [layers]


def without_head(network: Any) -> nn.Module:
    """A view of the same layers and weights. timm keeps the head inside the module that is the encoder."""
    last, encoder = set(last_layers(network)), copy.copy(network.timm_model)
    encoder._modules = {
        name: part for name, part in network.timm_model.named_children() if last.isdisjoint(part.modules())
    }
    return encoder


def forget_classes(config: PreTrainedConfig) -> None:
    """These would be saved in place of `id2label`."""
    for name in ("num_classes", "label_names", "label_descriptions"):
        vars(config).pop(name, None)


def at_own_size(config: PreTrainedConfig, pixel_values: Tensor) -> Tensor:
    """Most of timm's transformers take one size only."""
    described: Mapping[str, Any] = getattr(config, "pretrained_cfg", {})
    if not described.get("fixed_input_size"):
        return pixel_values
    size = (config.model_args or {}).get("img_size") or described["input_size"][1:]
    return F.interpolate(pixel_values, size, mode="bilinear")


def last_map(backbone: Any, pixel_values: Tensor) -> Tensor:
    """Tokens, or a map with its channels first."""
    network = backbone.timm_model
    features = network.forward_features(at_own_size(backbone.config, pixel_values))
    is_last = getattr(network, "output_fmt", None) == "NHWC" or features.shape[1] != network.num_features
    return features.permute(0, 3, 1, 2) if features.ndim == 4 and is_last else features


def stage_maps(backbone: Any, pixel_values: Tensor) -> list[Tensor]:
    """The map of each stage or block."""
    pixel_values = at_own_size(backbone.config, pixel_values)
    return backbone.timm_model.forward_intermediates(pixel_values, intermediates_only=True)


def stage_channels(backbone: Any) -> list[int]:
    """The widths of `stage_maps`. Its `feature_info` may list other stages, so a copy without data is run."""
    if not hasattr(backbone.timm_model, "forward_intermediates"):
        raise InputError(f"timm's {backbone.config.architecture} gives no feature pyramid. Use a ResNet or a ConvNeXt.")
    with torch.device("meta"), torch.no_grad():
        empty = type(backbone)(backbone.config).to("meta").eval()
        return [features.shape[1] for features in stage_maps(empty, torch.zeros(1, 3, 224, 224))]
