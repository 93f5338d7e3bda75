"""Any `nn.Module` as a model. Its weights are saved as safetensors, and none of its code is."""

import importlib
import inspect
import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, field
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.utils.hooks import RemovableHandle
from transformers.utils import SAFE_WEIGHTS_NAME, cached_file

from fairdomain_hf.errors import InputError, did_you_mean
from fairdomain_hf.images.input_rule import DEFAULT_SCALING, FORMAT_2_SCALING
from fairdomain_hf.images.voxels import VoxelRule
from fairdomain_hf.models.foreign.base import ForeignConfig, ForeignModel, after
from fairdomain_hf.models.foreign.probabilities import gives_probabilities
from fairdomain_hf.models.hub.stored import HUB_OPTIONS, stored_rule
from fairdomain_hf.models.parts.lora import has_lora
from fairdomain_hf.models.processing.processor import FairProcessor
from fairdomain_hf.models.processing.volume_processor import VolumeProcessor
from fairdomain_hf.tasks import VOLUME_SEGMENTATION, Task, task_named

MONAI = "monai.networks.nets"
# A config may have these built, and nothing else: they take only sizes and names of layers, and read no file.
REBUILT = ("UNet", "AttentionUnet", "DynUNet", "SegResNet")


class WrappedConfig(ForeignConfig):
    """What `wrap` was told, and found.

    Args:
        module_name: the name of the module's class.
        module_arguments: for one of MONAI's U-Nets, the arguments that build it again.
        features: the submodule whose output is the features.
        processing: the settings of the processor that `wrap` was asked for.
    """

    model_type = "fairdomain-wrapped"

    module_name: str = "Module"
    module_arguments: dict[str, Any] | None = None
    features: str | None = None
    processing: dict[str, Any] = field(default_factory=dict)


class WrappedModel(ForeignModel):
    """What `wrap` returns. `from_pretrained(folder, module=Net())` loads it again."""

    config_class = WrappedConfig
    lacking_features = "Name the submodule whose output they are, as in wrap(..., features='encoder')."

    def __init__(self, config: WrappedConfig, module: nn.Module | None = None) -> None:
        super().__init__(config, _built(config.module_name, config.module_arguments) if module is None else module)
        if rule := config.processing.get("voxel_rule"):
            self.task, self.input_shape = VOLUME_SEGMENTATION, tuple(rule["patch"])

    @property
    def display_name(self) -> str:
        return self.config.module_name

    @property
    def encoder(self) -> Any:
        return self.network

    def usual_processor(self) -> FairProcessor:
        config = self.config
        if self.task.reads_patches:
            return VolumeProcessor(**config.processing)
        processing = {"grey_scaling": FORMAT_2_SCALING} | config.processing  # Format 2 did not name its default.
        return FairProcessor(config.image_size, attribute_groups=config.attribute_groups, **processing)

    def tap_features(self, change: Callable[[Any], Any]) -> RemovableHandle | None:
        name = self.config.features
        return None if name is None else after(self.network.get_submodule(name), change)

    def with_logits(self, classes: Sequence[str], task: Task | None = None) -> Any:
        own = self.config.logit_names
        if [name.casefold() for name in classes] != [name.casefold() for name in own] or task not in (None, self.task):
            raise InputError(
                f"{self.display_name} was wrapped for {self.task} of {', '.join(own)}, but the data is for "
                f"{task or self.task} of {', '.join(classes)}. Give wrap the data's class_names."
            )
        return self

    def write_files(self, folder: str | Path, **kwargs: Any) -> Any:
        if has_lora(self):
            return super().write_files(folder, **kwargs)
        if kwargs.get("is_main_process", True):
            self.config.architectures = [type(self).__name__]
            self.save_config(folder)
            # Copies, because safetensors refuses layers that share their weights.
            weights = kwargs.get("state_dict") or self.state_dict()
            copies = {name: tensor.clone(memory_format=torch.contiguous_format) for name, tensor in weights.items()}
            save_file(copies, Path(folder) / SAFE_WEIGHTS_NAME, {"format": "pt"})

    @classmethod
    def from_pretrained(
        cls, pretrained_model_name_or_path: str | Path, *_: Any, module: nn.Module | None = None, **kwargs: Any
    ) -> Any:
        """Loads the weights into `module`. transformers' own way would wipe the buffers that it does not save."""
        source = str(pretrained_model_name_or_path)
        place = {name: kwargs[name] for name in HUB_OPTIONS if kwargs.get(name)}
        model = cls(kwargs.get("config") or WrappedConfig.from_pretrained(source, **place), module)
        weights, own = load_file(cached_file(source, SAFE_WEIGHTS_NAME, **place)), model.state_dict()
        shapes = [{(name, tensor.shape) for name, tensor in state.items()} for state in (weights, own)]
        if unfit := sorted(name.removeprefix("network.") for name, _ in shapes[0] ^ shapes[1]):
            raise InputError(
                f"The weights in {source} are those of a {model.display_name}, and do not fit this module at "
                f"{unfit[0]}. Build it as it was built for training."
            )
        model.load_state_dict(weights)
        model.remember_source(source, place)
        model.decision_rule = stored_rule(source, place)
        return model.eval()


def wrap(
    module: nn.Module,
    task: str,
    class_names: Sequence[str],
    image_size: int | Sequence[int] = 256,
    *,
    image_mean: float | Sequence[float] = 0.0,
    image_std: float | Sequence[float] = 1.0,
    pad: bool = False,
    features: str | None = None,
    pretrained: bool = False,
    positive_label: str | None = None,
    spacing: Sequence[float] | None = None,
    orientation: str | None = "RAS",
    intensity: str | None = None,
    overlap: float = 0.25,
    blend: str = "constant",
    channels: int | None = None,
) -> WrappedModel:
    """Present a 2-D or 3-D network, such as MONAI's, as a model to train, predict with, evaluate and export.

    Args:
        module: takes a batch of images with three channels or one, and returns logits. It is used as it is, not copied.
        task: `segmentation`, `classification` or `multi-label`.
        class_names: in the order of the logits, of which a lone one stands for the second of two. A segmenter's
            background is the class with such a name, or else the first.
        image_size: the side of the square that images are resized to. Three sizes are the patch of a 3-D segmenter.
        image_mean, image_std: the module gets `(pixels - mean) / std`, where pixels run from 0 to 1.
        pad: keep each image's shape, on black. By default it is stretched.
        features: the submodule whose output serves FIA, DAFN and the methods that need features.
        pretrained: whether the weights are trained already. The default learning rate is then lower.
        positive_label: which of a classifier's two classes is looked for, if their names do not say it.
        spacing: for a 3-D network, the millimetres that volumes are resampled to. By default they are not.
        orientation: the letters towards which its three axes run. None leaves each file's axes as they are stored.
        intensity: `zscore` for each channel of each volume, `none`, or `window:CENTRE,WIDTH`, which gives 0 to 1. A 3-D
            network must be told which.
        overlap, blend: the share by which patches overlap, and `constant` or `gaussian` for their weights.
        channels: how many a 3-D network reads, if its first convolution does not show that.

    Example:
        unet = monai.networks.nets.UNet(2, in_channels=1, out_channels=2, channels=(16, 32, 64), strides=(2, 2))
        model = wrap(unet, task="segmentation", class_names=["background", "lung"], image_size=256)
    """
    kind, names = task_named(task), [] if isinstance(class_names, str) else [str(name) for name in class_names]
    if not isinstance(module, nn.Module):
        raise InputError(f"wrap takes an nn.Module, not a {type(module).__name__}.")
    if len(set(names)) != len(names) or len(names) < kind.fewest_classes:
        raise InputError(f"class_names is {class_names!r}. List each class once, a segmenter's background included.")
    if positive_label is not None and kind.positive_among(names, positive_label) != positive_label:
        raise InputError(f"positive_label is {positive_label!r}. It must be one of a classifier's two class_names.")
    if features is not None and features not in (parts := dict(module.named_modules())):
        raise InputError(f"The module has no submodule {features!r}.{did_you_mean(features, parts)}")
    first = next((part for part in module.modules() if isinstance(part, nn.Conv2d | nn.Conv3d)), None)
    levels = {"image_mean": image_mean, "image_std": image_std}
    processing: dict[str, Any] = {name: np.broadcast_to(level, 3).tolist() for name, level in levels.items()}
    if np.ndim(image_size):
        if not kind.takes_volumes or pad or processing != {"image_mean": [0] * 3, "image_std": [1] * 3}:
            raise InputError("A 3-D network is wrapped for segmentation, and without pad, image_mean and image_std.")
        channels = channels or (1 if first is None else first.in_channels)
        grid = {"patch": image_size, "spacing": spacing, "orientation": orientation, "channels": channels}
        rule = VoxelRule.checked(**grid, intensity=intensity, overlap=overlap, blend=blend)
        kind, side, processing = VOLUME_SEGMENTATION, max(rule.patch), {"voxel_rule": asdict(rule)}
    elif isinstance(first, nn.Conv3d) or spacing is not None or intensity or channels:
        raise InputError("A 3-D network needs the three sizes of its patch, as in image_size=(96, 96, 64).")
    else:
        channels, side = 1 if first is not None and first.in_channels == 1 else 3, cast(int, image_size)
        processing |= {"pad": pad, "grey_scaling": DEFAULT_SCALING}
    config = WrappedConfig(
        task_name=kind.name,
        id2label=dict(enumerate(names)),
        label2id={name: index for index, name in enumerate(names)},
        positive_label=positive_label,
        problem_type=kind.problem_type,
        image_size=side,
        channels=channels,
        pretrained_backbone=pretrained,
        module_name=type(module).__name__,
        features=features,
        processing=processing,
    )
    model = WrappedModel(config, module)
    model.usual_processor()
    with model.on_trial() as blank:
        shape, own = model(blank, full_size=False).logits.shape, model.logits_of(blank).shape
        if shape[1:2] != (len(names),) or len(shape) != 2 + len(kind.logit_axes):
            wanted = f"({', '.join(['1', str(len(names)), *kind.logit_axes])})"
            raise InputError(f"For one image the module returns {tuple(own)}. This {kind} needs {wanted}.")
        if kind.reads_patches and shape[2:] != blank.shape[2:]:
            raise InputError(f"For a patch of {tuple(blank.shape)} the module returns {tuple(own)}. Keep its sides.")
        if gives_probabilities(model.logits_of, blank):
            raise InputError(
                f"{model.display_name} gives values from 0 to 1, as after a sigmoid or softmax. Leave that step out, "
                "to give logits."
            )
        config.module_arguments = _arguments_of(module, own[1], blank[:, : config.channels])
    if features is not None and not model.has_features:
        raise InputError(f"The submodule {features!r} gives no features: maps (B, C, H, W), or vectors (B, C).")
    return model


def _built(name: str, arguments: dict[str, Any] | None) -> nn.Module:
    if arguments is None or name not in REBUILT:
        raise InputError(
            f"This model is a wrapped {name}, and a saved model holds no code. In Python, build the network and load "
            f"its weights with `fairdomain_hf.models.present(FOLDER, module={name}(...))`."
        )
    try:
        networks = importlib.import_module(MONAI)
    except ImportError:
        raise InputError(f"This model is MONAI's {name}. Install it with `pip install monai`.") from None
    with torch.random.fork_rng(devices=[]):
        return getattr(networks, name)(**arguments)


def _arguments_of(module: nn.Module, logits: int, blank: torch.Tensor) -> dict[str, Any] | None:
    """The arguments that the module's attributes suggest, if they do build a network that computes the same."""
    kind = type(module)
    if not kind.__module__.startswith(f"{MONAI}.") or kind.__name__ not in REBUILT:
        return None
    known = {"spatial_dims": blank.ndim - 2, "out_channels": logits} | vars(module)
    guessed = {name: known[name] for name in inspect.signature(kind).parameters if name in known}
    ramp = torch.linspace(0, 1, blank.numel()).reshape(blank.shape).to(blank)
    try:
        arguments = json.loads(json.dumps(guessed))
        twin = _built(kind.__name__, arguments).to(blank).eval()
        twin.load_state_dict(module.state_dict())
        return arguments if torch.allclose(twin(ramp), module(ramp), atol=1e-5) else None
    except (TypeError, ValueError, RuntimeError):
        return None
