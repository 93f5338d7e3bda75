"""A stock image processor behind our interface: it resizes and crops as it always does, and we scale as it would."""

import copy
import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import torch
import transformers
from PIL import Image
from torch import Tensor
from transformers.image_processing_utils import BaseImageProcessor

from fairdomain_hf.errors import InputError
from fairdomain_hf.models.config import OUR_KEY
from fairdomain_hf.models.processing.processor import FORMAT_VERSION, FairProcessor, Size, scaling_in
from fairdomain_hf.models.processing.timm_processor import TIMM_PROCESSOR, TimmProcessor

# The steps that follow the geometry. `normalise` does their work, after any augmentation.
SCALING_STEPS = ("do_rescale", "do_normalize", "do_flip_channel_order", "include_top")
FITTING = ("image_processor_type", "do_resize", "size", "resample", "crop_pct", "do_center_crop", "crop_size", "fit")
FOLLOWS_FROM_STOCK = ("image_size", "image_mean", "image_std", "pad")
USUAL_SIDE = 512
MARKED_SIZES = ((307, 499), (499, 307), (53, 53))  # multiples of nothing, so that any padding shows
MARK_TOLERANCE = 8  # grey levels, or a shift by a thousandth of the image. Libraries resize a little differently.

logger = logging.getLogger(__name__)


def stock_processor_from(settings: Mapping[str, Any]) -> BaseImageProcessor:
    """On Pillow wherever it can be, so that installing torchvision changes no pixel."""
    name = str(settings.get("image_processor_type"))
    if name == TIMM_PROCESSOR:
        return TimmProcessor.from_dict(dict(settings))
    for candidate in (f"{name}Pil", name):
        found = getattr(transformers, candidate, None)
        if isinstance(found, type) and issubclass(found, BaseImageProcessor):
            return cast(Any, found).from_dict(dict(settings))
    raise InputError(
        f"transformers has no image processor {name!r} that runs here. Upgrade it, or install torchvision."
    )


class StockProcessor(FairProcessor):
    """Gives the very pixels of the `stock` processor, and is saved as that unless the model reads attributes.

    Args:
        stock: an image processor of transformers, or its settings. The other arguments are `FairProcessor`'s.

    Example:
        processor = StockProcessor(AutoImageProcessor.from_pretrained("microsoft/resnet-18"))
    """

    def __init__(self, stock: BaseImageProcessor | Mapping[str, Any], **settings: Any) -> None:
        stock = cast(Any, stock).to_dict() if type(stock).__name__ == TIMM_PROCESSOR else stock
        self.stock = stock_processor_from(stock) if isinstance(stock, Mapping) else copy.deepcopy(stock)
        settings.setdefault("grey_scaling", scaling_in(vars(self.stock).pop(OUR_KEY, {})))
        self._geometry = copy.deepcopy(self.stock)
        vars(self._geometry).update({step: False for step in SCALING_STEPS if hasattr(self.stock, step)})
        self._flips = bool(getattr(self.stock, "do_flip_channel_order", False))
        self._mode = "L" if np.shape(getattr(self.stock, "image_mean", 0)) == (1,) else "RGB"
        super().__init__(pad=False, **settings)
        try:
            self._measure()
        except (ValueError, TypeError, LookupError, AttributeError, RuntimeError) as error:
            raise InputError(
                f"{type(self.stock).__name__} does more than resize and scale an image ({error})"
            ) from None

    def _measure(self) -> None:
        """Processors have no common words for what they do, so a few made-up images are passed through."""
        wide, tall = np.full((64, 160, 3), 255, np.uint8), np.full((192, 64, 3), 255, np.uint8)
        wide[4:-4, 10:-10], tall[12:-12, 4:-4] = 0, 0
        framed = [self.shrink(wide), self.shrink(tall)]
        self._shape = framed[0].shape[1:] if framed[0].shape == framed[1].shape else None
        sides = [side for side in dict(getattr(self.stock, "size", None) or {}).values() if side]
        self.image_size = max(self._shape or sides or [USUAL_SIDE])

        scaled, plain = self._through(self.stock, wide).double(), torch.from_numpy(framed[0]) / 255
        declared = [getattr(self.stock, name, None) for name in ("image_mean", "image_std")]
        black, white = (self._centre(np.full_like(wide, level)) for level in (0, 255))
        for mean, std in (declared, [-black / (white - black), 1 / (white - black)]):
            if mean is not None and std is not None:
                self.image_mean, self.image_std = (np.broadcast_to(part, 3).tolist() for part in (mean, std))
                if torch.allclose(self.normalise(plain[None])[0].double(), scaled, atol=1e-4, rtol=1e-4):
                    return
        raise ValueError("its pixels cannot be reproduced")

    def _only_resizes(self, tolerance: int = MARK_TOLERANCE) -> bool:
        """Whether marked images come out as Pillow would stretch them: neither cropped nor padded, by even a pixel."""
        for image in map(_marked, MARKED_SIZES):
            found = self.shrink(image)[0].astype(int)
            stretched = Image.fromarray(image).resize(found.shape[::-1], self._resample())
            if np.abs(found - np.asarray(stretched)).max() > tolerance:
                return False
        return True

    def _resample(self) -> Image.Resampling:
        return Image.Resampling(getattr(self.stock, "resample", Image.Resampling.BILINEAR))

    def _centre(self, image: np.ndarray) -> np.ndarray:
        planes = self._through(self.stock, image).double().numpy()
        return planes[:, planes.shape[1] // 2, planes.shape[2] // 2]

    def _through(self, processor: BaseImageProcessor, image: np.ndarray) -> Tensor:
        (planes,) = processor(Image.fromarray(image).convert(self._mode), return_tensors="pt")["pixel_values"]
        return planes.expand(3, -1, -1)

    @property
    def shape(self) -> Size | None:
        return self._shape

    @property
    def standalone(self) -> bool:  # type: ignore[override]
        return not self.attribute_groups

    def shrink(self, image: Any) -> np.ndarray:
        planes = self._through(self._geometry, self.read(image))
        return (planes.round().clamp(0, 255) if planes.is_floating_point() else planes).byte().contiguous().numpy()

    def box(self, size: Size) -> tuple[int, int, int, int]:
        height, width = self._shape or self.shrink(np.zeros(size, np.uint8)).shape[1:]
        return 0, 0, height, width

    def normalise(self, pixels: Tensor) -> Tensor:
        return super().normalise(pixels.flip(1) if self._flips else pixels)

    def geometry(self) -> dict[str, Any]:
        own, fit = self._stock_settings(), {"fit": "stock"}
        if self._mode == "RGB" and self._only_resizes(tolerance=0):
            fit = {"fit": "stretch", "resample": self._resample().name.lower()}
        return {"shape": self._shape, "stock": {step: own[step] for step in FITTING if step in own}} | fit

    def pixel_settings(self) -> dict[str, Any]:
        return {"stock": self._stock_settings(), "grey_scaling": self.grey_scaling}

    def replace(self, **changes: Any) -> Self:
        if changes.pop("pad", False):
            raise InputError("A stock model is saved with its own processor, which does not pad. Leave pad out.")
        own = {name: changes.pop(name) for name in FOLLOWS_FROM_STOCK if name in changes}
        own = {name: value for name, value in own.items() if value != getattr(self, name)}
        if side := own.pop("image_size", None):
            own |= self._at_side(side)
        return super().replace(**changes | {"stock": self._stock_settings() | own if own else self.stock})

    @classmethod
    def for_masks(cls, stock: BaseImageProcessor) -> "StockProcessor":
        """One that stretches where `stock` would crop or pad, since a mask must cover its image and nothing else."""
        try:
            given = stock if isinstance(stock, StockProcessor) else cls(stock)
        except InputError:
            if not getattr(stock, "do_pad", False):
                raise
            # It pads after scaling, which bytes cannot hold. The network still gets the size that it was padded to.
            padded = stock(Image.new("RGB", (USUAL_SIDE, USUAL_SIDE)), return_tensors="pt")["pixel_values"]
            given = cls(stock.to_dict() | _stretch_settings(stock, *padded.shape[2:]))
        else:
            if given._only_resizes():
                return given
        with suppress(InputError):
            if (changed := given._stretching())._only_resizes():
                logger.warning("This segmenter's processor would crop or pad. Images are stretched, so that masks fit.")
                return changed
        raise InputError(f"{type(given.stock).__name__} crops the image, so its masks would not fit. Use another.")

    def for_training(self) -> Self:
        """One with a fixed shape, under which a mask's values are the classes' indices, as in our training."""
        fixed = self if self._shape else self._stretching()
        return fixed._with(do_reduce_labels=False) if getattr(fixed.stock, "do_reduce_labels", False) else fixed

    def _stretching(self) -> Self:
        return self._with(**_stretch_settings(self.stock, *self._shape or (self.image_size,) * 2))

    def _with(self, **own: Any) -> Self:
        return super().replace(stock=self._stock_settings() | own)

    def _at_side(self, side: int) -> dict[str, Any]:
        """Its sizes, all scaled alike, so that a crop keeps its share of the image."""
        own = self._stock_settings()
        return {
            name: {edge: round(length * side / self.image_size) for edge, length in own[name].items()}
            for name in ("size", "crop_size")
            if own.get(name)
        }

    def _stock_settings(self) -> dict[str, Any]:
        return {
            name: list(value) if isinstance(value, tuple) else value for name, value in self.stock.to_dict().items()
        }

    def settings(self) -> dict[str, Any]:
        ours = {name: value for name, value in super().settings().items() if name not in FOLLOWS_FROM_STOCK}
        return ours | {"stock": self._stock_settings()}

    def write_files(self, folder: str | Path, **kwargs: Any) -> Any:
        if not self.standalone:
            return super().write_files(folder, **kwargs)
        stock = copy.deepcopy(self.stock)
        setattr(stock, OUR_KEY, {"format_version": FORMAT_VERSION, "grey_scaling": self.grey_scaling})
        return stock.save_pretrained(folder, **kwargs)


def _stretch_settings(stock: BaseImageProcessor, height: int, width: int) -> dict[str, Any]:
    off = {step: False for step in ("do_center_crop", "do_pad", "keep_aspect_ratio") if hasattr(stock, step)}
    return {"do_resize": True, "size": {"height": height, "width": width}, **off}


def _marked(size: Size) -> np.ndarray:
    """A soft grid, whose white lines also frame it."""
    down, across = (np.cos(2 * np.pi * 8 * (np.arange(side) + 0.5) / side) for side in size)
    return (127.5 * (1 + np.maximum(down[:, None], across))).round().astype(np.uint8)
