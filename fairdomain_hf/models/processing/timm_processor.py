"""timm's preparation of images, with the settings and the file of any other stock processor."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from PIL import Image
from transformers import BatchFeature
from transformers.image_processing_utils import BaseImageProcessor

from fairdomain_hf.models.parts.timm_networks import import_timm

TIMM_PROCESSOR = "TimmWrapperImageProcessor"  # transformers' own, which can be neither saved nor taken apart


class TimmProcessor(BaseImageProcessor):
    """Runs timm's own transform for evaluation. It is saved under the name that transformers knows."""

    def __init__(
        self,
        size: Mapping[str, int],
        image_mean: Sequence[float],
        image_std: Sequence[float],
        fit: Mapping[str, Any],
        do_normalize: bool = True,
        **others: Any,
    ) -> None:
        super().__init__()
        self.__dict__.update(others)
        self.size, self.fit, self.do_normalize = dict(size), dict(fit), do_normalize
        self.image_mean, self.image_std = list(image_mean), list(image_std)

    @classmethod
    def from_dict(cls, image_processor_dict: dict[str, Any], **_: Any) -> Self:
        """From what `to_dict` wrote, what transformers' own processor writes, or a checkpoint's config."""
        settings = dict(image_processor_dict)
        if "size" in settings:
            return cls(**{name: value for name, value in settings.items() if name != "pretrained_cfg"})
        described = settings.get("data_config") or settings["pretrained_cfg"]
        data = import_timm("This model's processor").data.resolve_data_config(described)
        _channels, height, width = data["input_size"]
        fit = {name: data[name] for name in ("interpolation", "crop_pct", "crop_mode")}
        return cls({"height": height, "width": width}, data["mean"], data["std"], fit)

    def pretrained_cfg(self) -> dict[str, Any]:
        size = [len(self.image_mean), self.size["height"], self.size["width"]]
        return {"input_size": size, "mean": self.image_mean, "std": self.image_std, **self.fit}

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"image_processor_type": TIMM_PROCESSOR, "pretrained_cfg": self.pretrained_cfg()}

    def __call__(self, image: Image.Image, return_tensors: str = "pt") -> BatchFeature:
        described = self.pretrained_cfg() | {"input_size": (self.size["height"], self.size["width"])}
        transform = import_timm("This processor").data.create_transform(**described, normalize=self.do_normalize)
        return BatchFeature({"pixel_values": transform(image)[None]})
