"""What SAMed and LViT share: a frozen text encoder, and one encoding of each image for all its prompts."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import AutoConfig

from fairdomain_hf.errors import InputError
from fairdomain_hf.models.base import FairModel
from fairdomain_hf.models.config import FairConfig
from fairdomain_hf.models.outputs import FairOutput
from fairdomain_hf.models.parts.text import DEFAULT_TEXT_ENCODER, DEFAULT_TEXT_LENGTH, TextEncoder
from fairdomain_hf.tasks import SEGMENTATION


class ExtraPrompts(NamedTuple):
    """Further prompts for a batch's images: (N, T) tokens and their mask, and the (N,) image that each is for."""

    input_ids: Tensor
    attention_mask: Tensor
    images: Tensor


class PromptedConfig(FairConfig):
    """The settings of every model that reads text.

    Args:
        text_encoder_config: the text encoder's own config. Its weights are saved with the model.
        text_length: the most tokens of a prompt that are read.
    """

    sub_configs: ClassVar[dict[str, type]] = FairConfig.sub_configs | {"text_encoder_config": AutoConfig}
    derived = (*FairConfig.derived, "text_encoder_config", "text_length")

    text_encoder_config: Any = None
    text_length: int = DEFAULT_TEXT_LENGTH

    def __post_init__(self, **kwargs: Any) -> None:
        if self.text_encoder_config is None:
            self.text_encoder_config = AutoConfig.for_model(
                "bert", hidden_size=384, intermediate_size=1536, num_hidden_layers=6
            )
        elif isinstance(self.text_encoder_config, dict):
            self.text_encoder_config = AutoConfig.for_model(**self.text_encoder_config)
        super().__post_init__(**kwargs)


class PromptedModel(FairModel):
    """A segmenter whose `head` takes the feature maps, (N, T, C) text features and their mask.

    Its `dafn` has a layer for each feature map, and then one for the text.
    """

    config_class: ClassVar[type[PromptedConfig]] = PromptedConfig
    task = SEGMENTATION
    prompted = True

    def __init__(self, config: PromptedConfig) -> None:
        super().__init__(config)
        self.text_encoder = TextEncoder(config.text_encoder_config, config.text_length)
        self.freeze()

    @classmethod
    def from_backbone(
        cls, backbone: str | None = None, text_encoder: str = DEFAULT_TEXT_ENCODER, **settings: Any
    ) -> Self:
        """`text_encoder` names a pretrained text encoder, as a Hub id or a folder."""
        pretrained = TextEncoder.load_backbone(text_encoder)
        config = copy.deepcopy(pretrained.config)
        model = super().from_backbone(backbone, text_encoder_config=config, **settings)
        model.text_encoder.backbone.load_state_dict(pretrained.state_dict())
        return model

    def freeze(self) -> None:
        self.text_encoder.requires_grad_(False)

    def at_side(self, pixel_values: Tensor, side: int) -> Tensor:
        """Images of any size are stretched to the one that the position tables were made for."""
        if pixel_values.shape[2:] == (side, side):
            return pixel_values
        return F.interpolate(pixel_values, (side, side), mode="bilinear", antialias=True)

    def forward(
        self,
        pixel_values: Tensor,
        attribute_ids: Tensor | None = None,
        labels: Tensor | None = None,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        extra_prompts: ExtraPrompts | None = None,
        *,
        full_size: bool = True,
    ) -> FairOutput:
        """Predict from the processor's outputs. `extra_prompts` reuse the images' features, and give `extra_logits`."""
        if input_ids is None:
            raise InputError(f"{type(self).__name__} needs a prompt. Pass it all that its processor returns.")
        mask = torch.ones_like(input_ids) if attention_mask is None else attention_mask
        told_ids, count = self.withheld(attribute_ids), len(pixel_values)
        outputs = self.features(pixel_values, attribute_ids, told_ids)
        feature_maps: Sequence[Tensor] = outputs.feature_maps
        if extra_prompts is not None:
            input_ids = torch.cat([input_ids, extra_prompts.input_ids])
            mask = torch.cat([mask, extra_prompts.attention_mask])
            images = torch.cat([torch.arange(count, device=input_ids.device), extra_prompts.images])
            feature_maps = [features.index_select(0, images) for features in feature_maps]
            told_ids = None if told_ids is None else told_ids[images]
        text = self.text_encoder(input_ids, mask)
        if self.dafn and self.config.use_dafn:
            layer, groups = self.dafn[-1], self.config.dafn_groups
            if self.training:
                outputs.moments += (layer.moments(text[:count], self.ids_of(groups, attribute_ids), mask[:count]),)
            text = layer(text, self.ids_of(groups, told_ids))
        logits = self.resized(self.head(feature_maps, text * mask[:, :, None], mask), pixel_values)
        if extra_prompts is not None:
            outputs = replace(outputs, extra_logits=logits[count:])
        return self.finished(outputs, logits[:count], labels)
