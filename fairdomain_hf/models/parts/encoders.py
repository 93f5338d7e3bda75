"""Hub backbones behind two small interfaces: a pyramid of feature maps, and the last map alone."""

import inspect
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from logging import getLogger
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import MODEL_FOR_BACKBONE_MAPPING, MODEL_MAPPING, PreTrainedConfig, PreTrainedModel
from transformers.image_processing_base import ImageProcessingMixin
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.utils import logging

from fairdomain_hf.errors import InputError
from fairdomain_hf.models.config import FairConfig
from fairdomain_hf.models.parts import timm_networks
from fairdomain_hf.models.parts.timm_networks import any_config, is_timm

# Backbones that are a plain chain of stages, as (stem, stages). Only in these can FIA's output feed the next stage.
CHAINS = {"segformer": (None, "stages"), "resnet": ("embedder", "encoder.stages")}
PYRAMID_LEVELS = 4


def read_backbone_config(backbone: str, role: str = "backbone") -> PreTrainedConfig:
    try:
        config = any_config(backbone)
    except InputError:
        raise
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot load the {role} {backbone!r}. Name a Hub model that you can reach, or a folder written by "
            f"save_pretrained. ({str(error).splitlines()[0]})"
        ) from None
    if isinstance(config, FairConfig):
        raise InputError(f"{backbone} is a whole trained model, not a {role}. Name it after --model.")
    # The backbone's own classes are of no use here, and ImageNet's thousand would fill config.json.
    config.num_labels = 2
    timm_networks.forget_classes(config)
    return config


def note_dropped_head(backbone: str) -> None:
    saved = PreTrainedConfig.get_config_dict(backbone)[0]
    classes = saved.get("architectures")
    if any("For" in name for name in classes) if classes else saved.get("num_classes"):  # the latter is timm's word
        getLogger(__name__).warning(
            "Only the encoder of %s is used: its trained head is dropped. To keep that, name it after --model.",
            backbone,
        )


def normalisation_of(backbone: str | None) -> dict[str, Any]:
    """The `image_mean` and `image_std` that it was trained with, if it says."""
    if not backbone:
        return {}
    try:
        saved = ImageProcessingMixin.get_image_processor_dict(backbone)[0]
    except OSError:  # many folders hold only weights, and nearly all of those expect ImageNet's statistics
        described = {}
        with suppress(OSError, ValueError):  # loading it will say what is wrong
            described = PreTrainedConfig.get_config_dict(backbone)[0].get("pretrained_cfg", {})
        saved = {"image_mean": described.get("mean"), "image_std": described.get("std")}
    return {name: np.broadcast_to(saved[name], 3).tolist() for name in ("image_mean", "image_std") if saved.get(name)}


@contextmanager
def quiet_loading() -> Iterator[None]:
    """Without transformers' table of weights. What is missing or dropped, we say ourselves."""
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)


def load_weights(model_class: Any, backbone: str, config: PreTrainedConfig, **options: Any) -> PreTrainedModel:
    try:
        with quiet_loading():
            model, report = model_class.from_pretrained(
                backbone, config=config, dtype=torch.float32, output_loading_info=True, **options
            )
    except OSError as error:
        raise InputError(f"Cannot load the weights of {backbone!r}: {str(error).splitlines()[0]}") from None
    # Some backbones add a norm to each output. Any other layer that is missing would silently start from scratch.
    if missing := sorted(name for name in report["missing_keys"] if "norm" not in name and "mask_token" not in name):
        raise InputError(f"{backbone!r} has no weights for {missing[0]} and {len(missing) - 1} more of its layers.")
    return model


def without_pooler(model_class: Any) -> dict[str, bool]:
    """The options that leave out a pooling layer, which nothing would read or train."""
    has_pooler = "add_pooling_layer" in inspect.signature(model_class.__init__).parameters
    return {"add_pooling_layer": False} if has_pooler else {}


def refuse_checkpointing(encoder: nn.Module) -> None:
    """Unless the encoder has layers that can run again in the backward pass, with no other effect."""
    layers = [part for part in encoder.modules() if isinstance(part, GradientCheckpointingLayer)]
    if not layers:
        raise InputError("This encoder has no gradient checkpointing. Lower the batch size to save memory.")
    if any(isinstance(part, nn.modules.batchnorm._BatchNorm) for layer in layers for part in layer.modules()):
        raise InputError(
            "Gradient checkpointing would move this encoder's batch norm twice in a step. "
            "Lower the batch size to save memory."
        )


class PyramidEncoder(nn.Module):
    """Up to four feature maps from SegFormer's MiT, any `AutoBackbone` or a network of timm's."""

    def __init__(self, config: PreTrainedConfig) -> None:
        super().__init__()
        self.backbone = self._class_for(config)(config)
        self.chain = CHAINS.get(config.model_type)
        if is_timm(config):
            self.channels = timm_networks.stage_channels(self.backbone)
            self.channels = [self.channels[stage - 1] for stage in _spread_over(len(self.channels))]
        else:
            self.channels = list(config.hidden_sizes if self.chain else self.backbone.channels)

    @classmethod
    def load_backbone(cls, backbone: str) -> PreTrainedModel:
        config = read_backbone_config(backbone)
        return load_weights(cls._class_for(config), backbone, config)

    @staticmethod
    def _class_for(config: PreTrainedConfig) -> Any:
        """The backbone's class. This also sets the config to return the maps that a pyramid needs."""
        if config.model_type == "segformer":
            config.reshape_last_stage = True
            return MODEL_MAPPING[type(config)]
        if is_timm(config):
            return MODEL_MAPPING[type(config)]
        if type(config) not in MODEL_FOR_BACKBONE_MAPPING or not hasattr(config, "stage_names"):
            raise InputError(
                f"A {config.model_type!r} model gives no feature pyramid. Use a MiT, or a model that AutoBackbone "
                "knows, such as a ResNet, Swin, ConvNeXt or DINOv2."
            )
        config.out_indices = _spread_over(len(config.stage_names) - 1)
        if hasattr(config, "reshape_hidden_states"):
            config.reshape_hidden_states = True
        return MODEL_FOR_BACKBONE_MAPPING[type(config)]

    def forward(self, pixel_values: Tensor, after_stage: Callable[[int, Tensor], Tensor]) -> list[Tensor]:
        if is_timm(self.backbone.config):
            maps = timm_networks.stage_maps(self.backbone, pixel_values)
            return [after_stage(level, maps[stage - 1]) for level, stage in enumerate(_spread_over(len(maps)))]
        if self.chain is None:
            return [after_stage(*stage) for stage in enumerate(self.backbone(pixel_values).feature_maps)]
        stem, stages = self.chain
        features = attrgetter(stem)(self.backbone)(pixel_values) if stem else pixel_values
        feature_maps = []
        for level, stage in enumerate(attrgetter(stages)(self.backbone)):
            features = after_stage(level, stage(features))
            feature_maps.append(features)
        return feature_maps


def _spread_over(stages: int) -> list[int]:
    """The stages, counted from 1, whose maps make the pyramid."""
    return sorted({math.ceil(stages * (level + 1) / PYRAMID_LEVELS) for level in range(PYRAMID_LEVELS)})


class LastMapEncoder(nn.Module):
    """The last feature map of any vision model that `AutoModel` knows. Class and register tokens are left out."""

    def __init__(self, config: PreTrainedConfig) -> None:
        super().__init__()
        model_class, options = self._class_for(config)
        self.backbone = model_class(config, **options)
        fixed_grid = "interpolate_pos_encoding" in inspect.signature(self.backbone.forward).parameters
        self.call_options = {"interpolate_pos_encoding": True} if fixed_grid else {}

    @classmethod
    def load_backbone(cls, backbone: str) -> PreTrainedModel:
        config = read_backbone_config(backbone)
        model_class, options = cls._class_for(config)
        return load_weights(model_class, backbone, config, **options)

    @staticmethod
    def _class_for(config: PreTrainedConfig) -> tuple[Any, dict[str, bool]]:
        model_class = MODEL_MAPPING.get(type(config), None)
        if getattr(model_class, "main_input_name", None) != "pixel_values":
            raise InputError(f"A {config.model_type!r} model is no image encoder. Use one such as ResNet, Swin or ViT.")
        if config.model_type == "segformer":
            config.reshape_last_stage = True
        return model_class, without_pooler(model_class)

    def forward(self, pixel_values: Tensor) -> Tensor:
        options, config = dict(self.call_options), self.backbone.config
        if config.model_type == "swin":
            # Swin would shrink its window to a smaller map, but not its position biases. This pads the map instead.
            stride = config.patch_size * 2 ** (len(config.depths) - 1)
            options["always_partition"] = math.ceil(min(pixel_values.shape[2:]) / stride) < config.window_size
        if is_timm(config):
            features = timm_networks.last_map(self.backbone, pixel_values)
        else:
            features = self.backbone(pixel_values, **options).last_hidden_state
        if features.ndim == 4:
            return features
        if pixel_values.shape[2] != pixel_values.shape[3]:
            raise ValueError("A transformer encoder takes square images, as the processor makes them.")
        side = math.isqrt(features.shape[1] - getattr(self.backbone.config, "num_register_tokens", 0))
        return features[:, -side * side :].transpose(1, 2).unflatten(2, (side, side))
