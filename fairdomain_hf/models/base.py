"""What every architecture shares: its config, its outputs and the contract that training methods rely on."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import AutoConfig, PreTrainedConfig, PreTrainedModel
from transformers.utils import ModelOutput

from fairdomain_hf.errors import InputError
from fairdomain_hf.models.fia import FairIdentityAttention, withhold

FORMAT_VERSION = 1
IGNORE = 255
SEGMENTATION, CLASSIFICATION = "segmentation", "classification"


class FairConfig(PreTrainedConfig):
    """Settings of every architecture.

    Args:
        backbone_config: the encoder's own config. It is saved in full, so loading needs none of the encoder's files.
        pretrained_backbone: whether the encoder began from pretrained weights.
        image_size: the side that the model was built for.
        fia_groups: for each attribute that FIA reads, its groups. Empty means no FIA.
        unknown_rate: the chance that an attribute is withheld in training.
    """

    sub_configs: ClassVar[dict[str, type]] = {"backbone_config": AutoConfig}

    format_version: int = FORMAT_VERSION
    backbone_config: Any = None
    pretrained_backbone: bool = False
    image_size: int = 128
    fia_groups: dict[str, list[str]] = field(default_factory=dict)
    unknown_rate: float = 0.1

    def __post_init__(self, **kwargs: Any) -> None:
        if self.format_version > FORMAT_VERSION:
            raise InputError(
                f"This model has format {self.format_version}, and this fairdomain-hf reads up to format "
                f"{FORMAT_VERSION}. Upgrade fairdomain-hf."
            )
        if self.backbone_config is None:
            self.backbone_config = self.small_backbone()
        elif isinstance(self.backbone_config, dict):
            self.backbone_config = AutoConfig.for_model(**self.backbone_config)
        # config.json sorts its keys, so any other order of attributes would change on saving.
        self.fia_groups = dict(sorted(self.fia_groups.items()))
        super().__post_init__(**kwargs)

    def small_backbone(self) -> PreTrainedConfig:
        """The encoder that is trained from scratch when no backbone is named."""
        return AutoConfig.for_model(
            "resnet", embedding_size=16, hidden_sizes=[16, 32, 64, 128], depths=[1, 1, 1, 1], layer_type="basic"
        )

    @property
    def class_names(self) -> list[str]:
        """The classes in index order. Of a classifier's two classes, the last is the positive one."""
        return [self.id2label[index] for index in range(self.num_labels)]

    @classmethod
    def adjustable(cls) -> list[str]:
        """The fields that `--model-config` may set."""
        shared = {entry.name for entry in fields(FairConfig)} - {"unknown_rate", "backbone_config"}
        return [entry.name for entry in fields(cls) if entry.name not in shared]


@dataclass
class FairOutput(ModelOutput):
    """`logits` are (B, classes) or (B, classes, H, W). `feature_maps` run from shallow to deep; `pooled` is (B, C)."""

    loss: Any = None
    logits: Any = None
    feature_maps: Any = None
    pooled: Any = None


class FairModel(PreTrainedModel):
    """An `encoder`, its `fia` blocks and a `head`. An architecture builds the three, and `encode` and `decode`."""

    config_class: ClassVar[type[FairConfig]] = FairConfig
    task: ClassVar[str]
    main_input_name = "pixel_values"
    supports_gradient_checkpointing = True

    encoder: Any
    head: nn.Module

    @classmethod
    def from_backbone(cls, backbone: str | None = None, **settings: Any) -> Self:
        """A new model on a pretrained encoder, given as a Hub id or a folder. `settings` go to the config."""
        if backbone is None:
            return cls(cls.config_class(**settings))
        pretrained = cls.load_backbone(backbone)
        config = copy.deepcopy(pretrained.config)
        config._name_or_path = ""  # a local path must not reach a published config
        model = cls(cls.config_class(backbone_config=config, pretrained_backbone=True, **settings))
        model.encoder.backbone.load_state_dict(pretrained.state_dict())
        return model

    @classmethod
    def load_backbone(cls, backbone: str) -> PreTrainedModel:
        """The pretrained network whose weights go into `encoder.backbone`."""
        raise TypeError(f"{cls.__name__} takes no backbone.")

    def with_fia(self, fia_groups: dict[str, list[str]]) -> Self:
        """A copy of this model with fresh FIA blocks. Until it is trained, it predicts exactly as this one does."""
        if self.config.fia_groups:
            raise InputError(f"This model already has FIA, on {', '.join(self.config.fia_groups)}.")
        model = type(self)(self.config_class.from_dict({**self.config.to_dict(), "fia_groups": fia_groups}))
        model.load_state_dict(model.state_dict() | self.state_dict())
        return model.train(self.training)

    def fia_blocks(self, channels: Sequence[int], grids: Sequence[int]) -> nn.ModuleList:
        """One block for each width and grid side, or none if the config names no attribute."""
        counts = [len(groups) for groups in self.config.fia_groups.values()]
        # `forward` withholds attributes once for all blocks, so that they agree on who is unknown.
        return nn.ModuleList(
            FairIdentityAttention(width, counts, grid=max(grid, 2), unknown_rate=0)
            for width, grid in zip(channels, grids, strict=True)
            if counts
        )

    def encode(self, pixel_values: Tensor, attribute_ids: Tensor | None = None) -> list[Tensor]:
        """Feature maps (B, C, h, w) from shallow to deep, after FIA."""
        raise TypeError(f"{type(self).__name__} must define encode.")

    def decode(self, feature_maps: Sequence[Tensor]) -> Tensor:
        """Logits. A segmenter's may be coarser than the image."""
        return self.head(feature_maps)

    def withheld(self, attribute_ids: Tensor | None) -> Tensor | None:
        if attribute_ids is None or not self.training:
            return attribute_ids
        return withhold(attribute_ids, self.config.unknown_rate)

    def forward(
        self, pixel_values: Tensor, attribute_ids: Tensor | None = None, labels: Tensor | None = None
    ) -> FairOutput:
        """Predict from the processor's outputs. With `labels`, the output holds their cross-entropy as `loss`."""
        pixel_values = pixel_values.contiguous(memory_format=torch.channels_last)  # convolutions run faster so
        feature_maps = self.encode(pixel_values, self.withheld(attribute_ids))
        logits = self.decode(feature_maps).float()
        if self.task == SEGMENTATION:
            logits = F.interpolate(logits.contiguous(), pixel_values.shape[2:], mode="bilinear")
        ignored = IGNORE if self.task == SEGMENTATION else -100
        return FairOutput(
            loss=None if labels is None else F.cross_entropy(logits, labels, ignore_index=ignored),
            logits=logits,
            feature_maps=tuple(feature_maps),
            pooled=feature_maps[-1].mean((2, 3)),
        )

    def head_parameters(self) -> Iterator[nn.Parameter]:
        return self.head.parameters()

    def encoder_parameters(self) -> Iterator[nn.Parameter]:
        """Everything before the head. FIA belongs here: at the head's rate it would unsettle a pretrained encoder."""
        head = set(self.head_parameters())
        return (parameter for parameter in self.parameters() if parameter not in head)

    @torch.no_grad()
    def _init_weights(self, module: nn.Module) -> None:
        """Keep each layer's own initialisation, FIA's zeros above all."""

    @classmethod
    def from_pretrained(cls, *args: Any, **kwargs: Any) -> Any:
        """As in transformers, but a weight that the files lack is an error: it would be left as arbitrary memory."""
        wants_report = kwargs.pop("output_loading_info", False)
        model, report = super().from_pretrained(*args, output_loading_info=True, **kwargs)
        if lacking := sorted(report["missing_keys"]) + sorted(key for key, *_ in report["mismatched_keys"]):
            raise InputError(
                f"The saved model has no fitting weights for {lacking[0]} and {len(lacking) - 1} more. "
                "Load it with its own config; `with_fia` adds FIA afterwards."
            )
        return (model, report) if wants_report else model
