"""What every architecture shares: the contract that training methods rely on, FIA and DAFN."""

import copy
import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import PreTrainedModel

from fairdomain_hf.errors import InputError
from fairdomain_hf.models.config import FairConfig
from fairdomain_hf.models.hub.stored import StoredModel
from fairdomain_hf.models.losses import batch_loss
from fairdomain_hf.models.outputs import FairOutput
from fairdomain_hf.models.parts.class_layers import refit, unnamed
from fairdomain_hf.models.parts.dafn import DAFN, Moments
from fairdomain_hf.models.parts.encoders import note_dropped_head
from fairdomain_hf.models.parts.fia import FairIdentityAttention, withhold
from fairdomain_hf.models.parts.layers import keep_narrow_shortcuts_channels_first
from fairdomain_hf.tasks import Task

logger = logging.getLogger(__name__)


class FairModel(StoredModel):
    """An `encoder`, its `fia` blocks, `dafn` layers and a `head`. An architecture builds these, and `encode`.

    Attributes:
        task: segmentation, classification or multi-label.
        prompted: whether the model reads text.
        has_features: whether its outputs have `feature_maps` and `pooled`.
        own_processor: the processor that a trainer gave it, which `present` then gives too.
        lora_rank: the rank that `add_lora` gave it, if any.
        default_lora_rank: the rank at which a pretrained encoder is trained by default; 0 trains all its weights.
        updates_dafn: whether each pass in training mode moves DAFN's statistics, as it does batch norm's. Our trainers
            switch this off, and call `update_dafn` for the labelled source images alone.
    """

    config_class: ClassVar[type[FairConfig]] = FairConfig
    task: Task
    prompted: ClassVar[bool] = False
    default_lora_rank: ClassVar[int] = 0
    suggested_backbone: ClassVar[str | None] = "microsoft/resnet-18"
    main_input_name = "pixel_values"
    supports_gradient_checkpointing = True
    updates_dafn = True
    has_features = True
    lacking_features: ClassVar[str] = "Name its encoder after --backbone."
    own_processor: Any = None
    lora_rank: int | None = None

    encoder: Any
    head: Any
    dafn: Any

    @classmethod
    def from_backbone(cls, backbone: str | None = None, **settings: Any) -> Self:
        """A new model on a pretrained encoder, given as a Hub id or a folder. `settings` go to the config."""
        if backbone is None:
            return cls(cls.config_class(**settings))
        pretrained = cls.load_backbone(backbone)
        config = copy.deepcopy(pretrained.config)
        model = cls(cls.config_class(backbone_config=config, pretrained_backbone=True, **settings))
        model.start_from(pretrained)
        note_dropped_head(backbone)
        return model

    @classmethod
    def load_backbone(cls, backbone: str) -> PreTrainedModel:
        """The pretrained network that `start_from` is given."""
        raise InputError(f"{cls.__name__} is trained from scratch. Leave --backbone out.")

    def start_from(self, pretrained: PreTrainedModel) -> None:
        self.encoder.backbone.load_state_dict(pretrained.state_dict())

    @property
    def display_name(self) -> str:
        return type(self).__name__

    @property
    def adapted_part(self) -> nn.Module:
        """The module whose layers a peft config names."""
        return getattr(self.encoder, "backbone", self.encoder)

    def require_features(self, who: str) -> None:
        if not self.has_features:
            raise InputError(
                f"{who} needs features, and this {self.display_name} gives only logits. {self.lacking_features}"
            )

    def require_pictures(self, who: str) -> None:
        if self.task.reads_patches:
            raise InputError(f"{who} is for 2-D networks, as in its paper, and this {self.display_name} is 3-D.")

    def heads(self) -> list[nn.Module]:
        """The parts that each end in a layer with a logit for every class."""
        return [self.head]

    def with_heads(self, head_count: int) -> Self:
        if head_count != 1:
            raise InputError(
                f"This method needs {head_count} heads, and a {self.display_name} has one. Use --model classifier, and "
                "name the encoder after --backbone."
            )
        return self

    def with_classes(self, classes: Sequence[str], task: Task | None = None) -> Self:
        """This model, changed in place to predict these classes. Those that it knew keep their trained weights."""
        task = task or self.task
        if list(classes) == self.config.class_names and task == self.task:
            return self
        old, logits = self._names_for(classes), self._logit_count()
        if [name.casefold() for name in old] != [name.casefold() for name in classes] or logits != len(classes):
            untrained = ", ".join(refit(self.heads(), logits, old, classes))
            if untrained and not unnamed(old):
                logger.warning("The model's classes are not the data's, so it gets a new head for: %s.", untrained)
        self._name_classes(classes, task)
        return self

    def _logit_count(self) -> int:
        return self.config.num_labels

    def _names_for(self, classes: Sequence[str]) -> Sequence[str]:
        """The model's classes. If they have no names, and are as many as these, they are taken to be these."""
        own = self.config.class_names
        return classes if unnamed(own) and len(own) == len(classes) else own

    def _name_classes(self, classes: Sequence[str], task: Task) -> None:
        config, self.task = self.config, self.task if task == self.task else task
        config.id2label, config.label2id = dict(enumerate(classes)), {name: index for index, name in enumerate(classes)}
        config.problem_type = task.problem_type

    def with_fia(self, fia_groups: dict[str, list[str]]) -> Self:
        """A copy of this model with fresh FIA blocks. Until it is trained, it predicts exactly as this one does."""
        self.require_pictures("FIA")
        if self.config.fia_groups:
            raise InputError(f"This model already has FIA, on {', '.join(self.config.fia_groups)}.")
        return self._extended(fia_groups=fia_groups)

    def with_dafn(self, dafn_groups: dict[str, list[str]]) -> Self:
        """A copy of this model with fresh DAFN layers. Until it is trained, it predicts exactly as this one does."""
        self.require_pictures("DAFN")
        if self.config.dafn_groups:
            raise InputError(f"This model already has DAFN, on {', '.join(self.config.dafn_groups)}.")
        return self._extended(dafn_groups=dafn_groups)

    def _extended(self, **settings: Any) -> Self:
        model = type(self)(self.config_class.from_dict(self.config.to_dict() | settings))
        model.load_state_dict(model.state_dict() | self.state_dict())
        return model.train(self.training)

    def fia_blocks(self, channels: Sequence[int], grids: Sequence[int]) -> nn.ModuleList:
        """One block for each width and grid side, or none if the config names no attribute."""
        counts = [len(groups) for groups in self.config.fia_groups.values()]
        form: dict[str, Any] = {"key_grid": self.config.fia_key_grid, "group_terms": self.config.group_terms}
        # `features` withholds attributes once for all blocks, so that they agree on who is unknown.
        return nn.ModuleList(
            FairIdentityAttention(width, counts, grid=max(grid, 2), unknown_rate=0, **form)
            for width, grid in zip(channels, grids, strict=True)
            if counts
        )

    def dafn_layers(self, channels: Sequence[int]) -> nn.ModuleList:
        """One layer for each width, or none if the config names no attribute."""
        config = self.config
        counts = [len(groups) for groups in config.dafn_groups.values()]
        return nn.ModuleList(
            DAFN(width, counts, config.dafn_statistics, config.dafn_restore_scale, config.dafn_rate, config.group_terms)
            for width in channels
            if counts
        )

    def encode(self, pixel_values: Tensor, attribute_ids: Tensor | None = None) -> list[Tensor]:
        """Feature maps (B, C, h, w) from shallow to deep, after FIA. The ids are those of FIA's attributes alone."""
        raise TypeError(f"{type(self).__name__} must define encode.")

    def decode(self, feature_maps: Sequence[Tensor]) -> Tensor:
        """Logits. A segmenter's may be coarser than the image."""
        return self.head(feature_maps)

    def withheld(self, attribute_ids: Tensor | None) -> Tensor | None:
        if attribute_ids is None or not self.training:
            return attribute_ids
        return withhold(attribute_ids, self.config.unknown_rate)

    def ids_of(self, attributes: Iterable[str], attribute_ids: Tensor | None) -> Tensor | None:
        """The columns of `attribute_ids` that belong to some of the model's attributes."""
        wanted, read = list(attributes), list(self.config.attribute_groups)
        if attribute_ids is None or not wanted:
            return None
        if attribute_ids.ndim == 1:
            attribute_ids = attribute_ids[:, None]
        if attribute_ids.shape[1] != len(read):
            raise ValueError(f"attribute_ids must have a column for each of {read}, not {attribute_ids.shape[1]}.")
        return torch.stack([attribute_ids[:, read.index(name)] for name in wanted], 1)

    def features(
        self, pixel_values: Tensor, attribute_ids: Tensor | None = None, told_ids: Tensor | None = None
    ) -> FairOutput:
        """The outputs without `logits`. `told_ids` are the ids after withholding, if the caller needs them too."""
        told_ids = self.withheld(attribute_ids) if told_ids is None else told_ids
        if not self.task.reads_patches:
            pixel_values = pixel_values.contiguous(memory_format=torch.channels_last)  # convolutions run faster so
        feature_maps = self.encode(pixel_values, self.ids_of(self.config.fia_groups, told_ids))
        return self.normalised(feature_maps, attribute_ids, told_ids)

    def normalised(
        self, feature_maps: Sequence[Tensor], attribute_ids: Tensor | None, told_ids: Tensor | None
    ) -> FairOutput:
        """The maps after DAFN. An image counts towards its true groups' statistics, even when those were withheld."""
        moments = None
        if self.dafn and self.config.use_dafn:
            true, told = (self.ids_of(self.config.dafn_groups, ids) for ids in (attribute_ids, told_ids))
            pairs = list(zip(self.dafn, feature_maps, strict=False))  # a prompted model's last layer is for text
            moments = tuple(layer.moments(features, true) for layer, features in pairs) if self.training else None
            feature_maps = [layer(features, told) for layer, features in pairs]
        pooled = feature_maps[-1].mean(tuple(range(2, feature_maps[-1].ndim)))
        return FairOutput(feature_maps=tuple(feature_maps), pooled=pooled, moments=moments)

    def update_dafn(self, moments: Sequence[Moments], settle: bool = True) -> None:
        """Add the `moments` of a pass to DAFN's statistics. Without `settle` they wait for the next call."""
        for layer, gathered in zip(self.dafn, moments, strict=True):
            layer.update(gathered, settle)

    def forward(
        self,
        pixel_values: Tensor,
        attribute_ids: Tensor | None = None,
        labels: Tensor | None = None,
        *,
        full_size: bool = True,
    ) -> FairOutput:
        """Predict from the processor's outputs. With `labels`, the output holds the task's `loss`.

        `full_size=False` lets another's segmenter keep the size of its own logits. Ours always give the image's.
        """
        outputs = self.features(pixel_values, attribute_ids)
        return self.finished(outputs, self.resized(self.decode(outputs.feature_maps), pixel_values), labels)

    def resized(self, logits: Tensor, pixel_values: Tensor) -> Tensor:
        """Logits in float32, and a segmenter's at the images' size."""
        if not self.task.logit_axes or self.task.reads_patches:
            return logits.float()
        return F.interpolate(logits.float().contiguous(), pixel_values.shape[2:], mode="bilinear")

    def finished(self, outputs: FairOutput, logits: Tensor, labels: Tensor | None) -> FairOutput:
        if outputs.moments and self.updates_dafn:
            self.update_dafn(outputs.moments)
        loss = None if labels is None else batch_loss(self.task, logits, labels)
        return FairOutput(loss=loss, logits=logits, **outputs)

    def head_parameters(self) -> Iterator[nn.Parameter]:
        return self.head.parameters()

    def encoder_parameters(self) -> Iterator[nn.Parameter]:
        """Everything before the head. FIA belongs here: at the head's rate it would unsettle a pretrained encoder."""
        head = set(self.head_parameters())
        return (parameter for parameter in self.parameters() if parameter not in head)

    def post_init(self) -> None:
        super().post_init()
        keep_narrow_shortcuts_channels_first(self)

    @torch.no_grad()
    def _init_weights(self, module: nn.Module) -> None:
        """Keep each layer's own initialisation, FIA's zeros above all."""
