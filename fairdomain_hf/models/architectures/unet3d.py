"""MONAI's `DynUNet`, with kernels and strides that follow from the patch and spacing (after Isensee et al., 2021)."""

from collections.abc import Sequence
from dataclasses import field
from typing import Any, ClassVar

from torch import Tensor, nn

from fairdomain_hf.errors import InputError
from fairdomain_hf.images.geometry import size_text
from fairdomain_hf.images.voxels import VoxelRule
from fairdomain_hf.models.base import FairModel
from fairdomain_hf.models.config import FairConfig
from fairdomain_hf.models.processing.volume_processor import VolumeProcessor
from fairdomain_hf.tasks import VOLUME_SEGMENTATION

MAX_STAGES, MAX_WIDTH, SMALLEST_MAP = 6, 320, 4
Stages = list[list[int]]  # three numbers for each stage


def stages_for(patch: Sequence[int], spacing: Sequence[float] | None) -> tuple[Stages, Stages]:
    """Each stage's kernel and stride. An axis of thick slices is left alone until the others are nearly as coarse."""
    sides, steps = list(patch), list(spacing or (1, 1, 1))
    kernels, strides = [[3 if step < 2 * min(steps) else 1 for step in steps]], [[1, 1, 1]]
    while len(strides) < MAX_STAGES and (halvable := [axis for axis in range(3) if sides[axis] >= 2 * SMALLEST_MAP]):
        finest = min(steps[axis] for axis in halvable)
        stride = [2 if axis in halvable and steps[axis] < 2 * finest else 1 for axis in range(3)]
        sides = [side // each for side, each in zip(sides, stride, strict=True)]
        steps = [step * each for step, each in zip(steps, stride, strict=True)]
        kernels.append([3 if step < 2 * min(steps) else old for step, old in zip(steps, kernels[-1], strict=True)])
        strides.append(stride)
    return kernels, strides


class UNet3DConfig(FairConfig):
    """The 3-D U-Net's own settings.

    Args:
        voxel_rule: the input rule that it was built for, as `VolumeProcessor` takes it.
        width: channels in the first stage. They double with each further one, up to 320.
        kernels, strides: of each stage. By default they follow from the patch and the spacing.
    """

    model_type = "fairdomain-unet3d"
    derived: ClassVar[tuple[str, ...]] = (*FairConfig.derived, "kernels", "strides")

    voxel_rule: dict[str, Any] = field(default_factory=lambda: {"patch": [32, 32, 32]})
    width: int = 16
    kernels: list[list[int]] | None = None
    strides: list[list[int]] | None = None

    def small_backbone(self) -> None:
        return None


class Decoder(nn.Module):
    def __init__(self, stages: nn.ModuleList, classifier: nn.Module) -> None:
        super().__init__()
        self.stages, self.classifier = stages, classifier

    def forward(self, feature_maps: Sequence[Tensor]) -> Tensor:
        *skips, merged = feature_maps
        for stage, skip in zip(self.stages, reversed(skips), strict=True):
            merged = stage(merged, skip)
        return self.classifier(merged)


class UNet3D(FairModel):
    """The segmenter for volumes. It needs MONAI, and is trained from scratch.

    Example:
        model = UNet3D(UNet3DConfig(voxel_rule={"patch": [96, 96, 64], "spacing": [1.5, 1.5, 2]}, num_labels=3))
    """

    config_class = UNet3DConfig
    task = VOLUME_SEGMENTATION
    suggested_backbone = None

    def __init__(self, config: UNet3DConfig) -> None:
        super().__init__(config)
        try:
            from monai.networks.nets import DynUNet
        except ImportError:
            raise InputError("unet3d needs MONAI, of the [volumes] extra. Run: pip install monai") from None
        if config.attribute_groups:
            self.require_pictures("FIA" if config.fia_groups else "DAFN")
        rule = VoxelRule.checked(**config.voxel_rule)
        # They are written into the config, so that a saved model never depends on the rules that chose them.
        if config.kernels is None or config.strides is None:
            config.kernels, config.strides = stages_for(rule.patch, rule.spacing)
        multiples = [2 ** stride.count(2) for stride in zip(*config.strides, strict=True)]
        if len(config.strides) < 3 or any(side % each for side, each in zip(rule.patch, multiples, strict=True)):
            raise InputError(
                f"unet3d cannot halve a patch of {size_text(tuple(rule.patch))} often enough. Its sides must be "
                f"multiples of {size_text(tuple(multiples))}, and one must be 16 or more."
            )
        widths = [min(config.width * 2**stage, MAX_WIDTH) for stage in range(len(config.strides))]
        network = DynUNet(
            3, rule.channels, config.num_labels, config.kernels, config.strides, config.strides[1:], filters=widths
        )
        self.encoder = nn.ModuleList([network.input_block, *network.downsamples, network.bottleneck])
        self.dafn = self.dafn_layers([])
        self.head = Decoder(network.upsamples, network.output_block)
        self.post_init()

    def usual_processor(self) -> VolumeProcessor:
        return VolumeProcessor(self.config.voxel_rule)

    def encode(self, pixel_values: Tensor, attribute_ids: Tensor | None = None) -> list[Tensor]:
        feature_maps = [pixel_values]
        for stage in self.encoder:
            feature_maps.append(stage(feature_maps[-1]))
        return feature_maps[1:]
