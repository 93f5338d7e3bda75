"""What the segmenters on a feature pyramid share: the encoder, with FIA after each stage, and DAFN."""

from collections.abc import Sequence

from torch import Tensor, nn
from transformers import PreTrainedModel

from fairdomain_hf.errors import InputError
from fairdomain_hf.models.base import FairModel
from fairdomain_hf.models.config import FairConfig
from fairdomain_hf.models.parts.encoders import PyramidEncoder
from fairdomain_hf.tasks import SEGMENTATION


class PyramidConfig(FairConfig):
    """The settings of every segmenter on a feature pyramid.

    Args:
        head_dropout: channel dropout before the classifier.
        fia_stages: the encoder stages, counted from 1, that FIA follows. By default it follows all.
    """

    head_dropout: float = 0.1
    fia_stages: list[int] | None = None


class PyramidSegmenter(FairModel):
    """An architecture adds only its head, in `new_head`."""

    task = SEGMENTATION

    def __init__(self, config: PyramidConfig) -> None:
        super().__init__(config)
        self.encoder = PyramidEncoder(config.backbone_config)
        channels = self.encoder.channels
        stages = list(range(1, len(channels) + 1))
        # Defaults are written into the config, so that a saved model never depends on the rules that chose them.
        config.fia_stages = config.fia_stages or stages
        if not set(config.fia_stages) <= set(stages):
            raise InputError(f"fia_stages is {config.fia_stages}, but this encoder has the stages {stages}.")
        self.fia = self.fia_blocks(
            [channels[stage - 1] for stage in config.fia_stages],
            [config.image_size // 2 ** (stage + 1) for stage in config.fia_stages],
        )
        self.dafn = self.dafn_layers(channels)
        self.head = self.new_head(channels)
        self.post_init()

    def new_head(self, channels: Sequence[int]) -> nn.Module:
        """The module that turns maps of these widths into logits."""
        raise TypeError(f"{type(self).__name__} must define new_head.")

    @classmethod
    def load_backbone(cls, backbone: str) -> PreTrainedModel:
        return PyramidEncoder.load_backbone(backbone)

    def encode(self, pixel_values: Tensor, attribute_ids: Tensor | None = None) -> list[Tensor]:
        blocks = dict(zip(self.config.fia_stages, self.fia, strict=False))

        def after_stage(level: int, features: Tensor) -> Tensor:
            return blocks[level + 1](features, attribute_ids) if level + 1 in blocks else features

        return self.encoder(pixel_values, after_stage)
