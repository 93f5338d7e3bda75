"""A classifier on any Hub image encoder, with FIA between the encoder and the pooling."""

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import PreTrainedModel

from fairdomain_hf.models.architectures.classifier_base import FairClassifier, HeadsConfig
from fairdomain_hf.models.parts.encoders import LastMapEncoder


class ClassifierConfig(HeadsConfig):
    """The classifier's own settings.

    Args:
        feature_shape: the channels and the side of the encoder's last map. A new model measures them.
        encoder_size: the side to which images are enlarged for the encoder, if any.
        mirror_average: outside training, take the mean of the features of an image and of its mirror image.
    """

    model_type = "fairdomain-classifier"

    feature_shape: list[int] | None = None
    encoder_size: int | None = None
    mirror_average: bool = False


class Classifier(FairClassifier):
    config_class = ClassifierConfig

    def __init__(self, config: ClassifierConfig) -> None:
        super().__init__(config)
        self.encoder = LastMapEncoder(config.backbone_config)
        # Encoders' configs have no common word for their width, so one blank image is passed through.
        if config.feature_shape is None:
            with torch.no_grad():
                features = self.encoder.eval()(torch.zeros(1, 3, config.image_size, config.image_size))
            self.encoder.train()
            config.feature_shape = list(features.shape[1:3])
        channels, side = config.feature_shape
        self.fia = self.fia_blocks([channels], [side])
        self.dafn = self.dafn_layers([channels])
        self.head = self.new_head(channels)
        self.post_init()

    @classmethod
    def load_backbone(cls, backbone: str) -> PreTrainedModel:
        return LastMapEncoder.load_backbone(backbone)

    def encode(self, pixel_values: Tensor, attribute_ids: Tensor | None = None) -> list[Tensor]:
        if (side := self.config.encoder_size) and side > pixel_values.shape[-1]:
            pixel_values = F.interpolate(pixel_values, (side, side), mode="bilinear")
        features = self._last_map(pixel_values, attribute_ids)
        if self.config.mirror_average and not self.training:
            features = (features + self._last_map(pixel_values.flip(3), attribute_ids).flip(3)) / 2
        return [features]

    def _last_map(self, pixel_values: Tensor, attribute_ids: Tensor | None) -> Tensor:
        features = self.encoder(pixel_values)
        for block in self.fia:
            features = block(features, attribute_ids)
        return features
