"""A model of transformers' own, for semantic segmentation or image classification."""

import copy
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

from torch import nn
from torch.utils.hooks import RemovableHandle
from transformers import CONFIG_MAPPING, PreTrainedConfig, PreTrainedModel

from fairdomain_hf.errors import InputError
from fairdomain_hf.files import check_format, json_text
from fairdomain_hf.models.config import FORMAT_VERSION, OUR_KEY, forget_paths
from fairdomain_hf.models.foreign.base import ForeignConfig, ForeignModel
from fairdomain_hf.models.hashing import weights_hash
from fairdomain_hf.models.hub.shim import AUTO_CLASSES
from fairdomain_hf.models.hub.stored import stored_rule
from fairdomain_hf.models.parts import timm_networks
from fairdomain_hf.models.parts.class_layers import class_layer
from fairdomain_hf.models.parts.lora import has_lora
from fairdomain_hf.models.parts.timm_networks import TIMM, is_timm
from fairdomain_hf.scoring.cases.decision import DecisionRule
from fairdomain_hf.tasks import CLASSIFICATION, SEGMENTATION, Task, configured_task, task_named

_OWN_PROCESSOR, _OWN_RULE = "fairdomain_processor", "fairdomain_decision_rule"
# For each family that takes FIA, the part of its encoder that holds the stages, or that comes last.
# UperNet's encoder may be any, so there FIA acts on what the head reads.
FIA_PLACES = {
    "segformer": "stages",
    "upernet": None,
    "resnet": "encoder.stages",
    "convnext": "encoder.stages",
    "convnextv2": "encoder.stages",
    "swin": "layernorm",
    "vit": "layernorm",
    "deit": "layernorm",
    "dinov2": "layernorm",
}


def stock_task(class_names: Sequence[str], config: PreTrainedConfig) -> Task | None:
    """What a model of one of these classes does, if it has a head that we can read."""
    if any(name.endswith("ForSemanticSegmentation") for name in class_names):
        return SEGMENTATION
    has_timm_head = is_timm(config) and not class_names and config.num_labels  # timm's own configs name no class
    if not (has_timm_head or any("ForImageClassification" in name for name in class_names)):
        return None
    if config.problem_type == "regression":
        raise InputError("This model predicts a number, not a class. To use its encoder, name it after --backbone.")
    return configured_task(CLASSIFICATION, config.problem_type)


class StockConfig(ForeignConfig):
    """Its `backbone_config` is the whole stock model's own."""

    model_type = "fairdomain-stock"

    def __post_init__(self, **kwargs: Any) -> None:
        if isinstance(saved := self.backbone_config, dict) and saved.get("model_type") == TIMM:
            self.backbone_config = CONFIG_MAPPING[TIMM].from_dict(saved)  # only this reads its classes
        super().__post_init__(**kwargs)


class StockModel(ForeignModel):
    """Without FIA and DAFN it is saved as the `network`'s own class, which loads without this package.

    Example:
        model, processor = present("microsoft/resnet-18")
        model.with_fia({"sex": ["female", "male"]}).save_pretrained("resnet-fia")
    """

    config_class = StockConfig

    def __init__(self, config: StockConfig, network: PreTrainedModel | None = None) -> None:
        if network is None:
            auto_class = AUTO_CLASSES[task_named(config.task_name).pipeline]
            network = auto_class.from_config(copy.deepcopy(config.backbone_config), trust_remote_code=False)
        super().__init__(config, network)

    @classmethod
    def around(cls, network: PreTrainedModel, task: Task) -> Self:
        own = network.config
        ours = getattr(own, OUR_KEY, {})
        check_format(ours.get("format_version", FORMAT_VERSION), FORMAT_VERSION, "This model")
        # The numbers of the names need not start at 0, though those of the logits do.
        names = task.classes_of_logits([str(name) for _, name in sorted(own.id2label.items())])
        config = StockConfig(
            backbone_config=_described(network),
            task_name=task.name,
            id2label=dict(enumerate(names)),
            channels=_channels_of(own),
            pretrained_backbone=bool(own.name_or_path),
            positive_label=ours.get("positive_label"),
            training_images=ours.get("training_images", []),
        )
        return cls(config, network)

    @property
    def display_name(self) -> str:
        return type(self.network).__name__

    @property
    def own_processor(self) -> Any:
        """It stays with the `network`, since that is the object which a trainer's user goes on with."""
        return getattr(self.network, _OWN_PROCESSOR, None)

    @own_processor.setter
    def own_processor(self, processor: Any) -> None:
        setattr(self.network, _OWN_PROCESSOR, processor)

    @property
    def decision_rule(self) -> DecisionRule | None:
        """It stays with the `network` too."""
        return rule_of_network(self.network)

    @decision_rule.setter
    def decision_rule(self, rule: DecisionRule | None) -> None:
        setattr(self.network, _OWN_RULE, rule)

    @property
    def origin(self) -> str | None:
        return super().origin or self.network.name_or_path or None

    @property
    def standalone(self) -> bool:  # type: ignore[override]
        return not self.config.attribute_groups

    @property
    def encoder(self) -> Any:
        network = self.network
        if is_timm(network.config):
            return timm_networks.without_head(network)
        return next(network.children()) if network.base_model is network else network.base_model

    def heads(self) -> list[nn.Module]:
        if is_timm(self.network.config):
            return timm_networks.last_layers(self.network)
        named = [part for name, part in self.network.named_children() if "head" in name or "classifier" in name]
        others = [part for part in self.network.children() if part is not self.encoder]
        return [part for part in named or others[-1:] if class_layer(part, self._logit_count())]

    def tap_features(self, change: Callable[[Any], Any]) -> RemovableHandle | None:
        auxiliary = getattr(self.network, "auxiliary_head", None)
        head = next((head for head in self.heads() if head is not auxiliary), None)
        if head is None:
            return None
        return head.register_forward_pre_hook(lambda _, inputs: (change(inputs[0]), *inputs[1:]) if inputs else None)

    def fia_sites(self) -> list[nn.Module]:
        """As in FairDomain: each stage of a segmenter, and the end of a classifier's encoder."""
        family = self.network.config.model_type
        if family not in FIA_PLACES:
            raise InputError(
                f"FIA cannot be added to a {family} model, only to: {', '.join(FIA_PLACES)}. "
                "For another encoder, name it after --backbone."
            )
        if (place := FIA_PLACES[family]) is None:
            return []
        part = self.encoder.get_submodule(place)
        sites = list(part) if isinstance(part, nn.ModuleList) else [part]
        return sites if self.task.logit_axes else sites[-1:]

    def _logit_count(self) -> int:
        return self.network.config.num_labels

    def _name_classes(self, classes: Sequence[str], task: Task) -> None:
        super()._name_classes(classes, task)
        own = self.network.config
        own.id2label, own.label2id = dict(self.config.id2label), dict(self.config.label2id)
        own.problem_type, self.config.task_name = task.problem_type, task.name
        timm_networks.forget_classes(own)
        if hasattr(self.network, "num_labels"):
            self.network.num_labels = len(classes)

    def _ready_config(self) -> None:
        self.config.backbone_config = _described(self.network)
        super()._ready_config()

    def write_files(self, folder: str | Path, **kwargs: Any) -> Any:
        if has_lora(self) or not self.standalone:
            return super().write_files(folder, **kwargs)
        if (weights := kwargs.pop("state_dict", None)) is not None:
            kwargs["state_dict"] = {name.removeprefix("network."): tensor for name, tensor in weights.items()}
        own = self.network.config
        ours = {name: getattr(self.config, name) for name in ("training_images", "positive_label")}
        ours |= {"weights": weights_hash(self), "rule": _digest(self.decision_rule)}  # for `_rule_on_hub`
        setattr(own, OUR_KEY, {"format_version": FORMAT_VERSION, **ours})
        forget_paths(own)
        return self.network.save_pretrained(folder, **kwargs)


def rule_of_network(network: PreTrainedModel) -> DecisionRule | None:
    """The rule that it was given, else the one in its folder. The Hub is asked only about a model that we saved."""
    if not hasattr(network, _OWN_RULE):
        source, rule = network.name_or_path, None
        if source and Path(source).is_dir():
            rule = stored_rule(source)
        elif source and hasattr(network.config, OUR_KEY) and not Path(source).is_absolute():
            rule = _rule_on_hub(source, getattr(network.config, OUR_KEY))
        setattr(network, _OWN_RULE, rule)
    return getattr(network, _OWN_RULE)


def _rule_on_hub(source: str, saved: dict[str, Any]) -> DecisionRule | None:
    """A loaded model does not know its revision, so what was `saved` in its config is set against the latest."""
    rule = stored_rule(source)
    if _digest(rule) == saved.get("rule") or PreTrainedConfig.get_config_dict(source)[0].get(OUR_KEY) == saved:
        return rule
    if "rule" in saved and saved["rule"] is None:
        return None
    raise InputError(
        f"This is not the latest model of {source}, so its decision rule is unknown. Download its revision and name "
        "that folder, or give a threshold."
    )


def _digest(rule: DecisionRule | None) -> str | None:
    return hashlib.sha256(json_text(asdict(rule)).encode()).hexdigest()[:32] if rule else None


def _channels_of(config: PreTrainedConfig) -> int:
    if is_timm(config):
        return (config.model_args or {}).get("in_chans", 3)
    return getattr(getattr(config, "backbone_config", None) or config, "num_channels", 3)


def _described(network: PreTrainedModel) -> PreTrainedConfig:
    """A config from which the Auto classes build the same network again."""
    config = copy.deepcopy(network.config)
    config.architectures, config._name_or_path = [type(network).__name__], ""
    forget_paths(config)
    return config
