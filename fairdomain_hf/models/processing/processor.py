"""Images, attributes and text in, model inputs out; and logits back to masks."""

import copy
import inspect
import json
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from huggingface_hub import ModelCard
from PIL import Image
from tokenizers import Tokenizer
from torch import Tensor
from transformers import BatchFeature
from transformers.image_processing_utils import BaseImageProcessor
from transformers.image_utils import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from fairdomain_hf.errors import InputError
from fairdomain_hf.files import check_format
from fairdomain_hf.images import DEFAULT_SCALING, FORMAT_1_SCALING, IGNORE, parse_scaling, read_image
from fairdomain_hf.images.input_rule import stored_scaling
from fairdomain_hf.models.hub.publishable import Publishable
from fairdomain_hf.models.hub.shim import in_shim
from fairdomain_hf.models.parts.fia import UNKNOWN
from fairdomain_hf.models.processing.templates import filled, template_fields
from fairdomain_hf.tables.groups import INTERSECTION, Bins, bins_behind, columns_of, intersect, match_group

Attributes = Mapping[str, Any]
Size = tuple[int, int]  # height and width

# In format 3 a window holds for 8-bit DICOM too, and the default grey scaling is another.
FORMAT_VERSION = 3
FORMAT_1_SETTINGS: dict[str, Any] = {"pad": False, "grey_scaling": FORMAT_1_SCALING}
RARE_GROUPS = "(rare groups)"  # stands for the groups that are too small to be named in a model's files

logger = logging.getLogger(__name__)


def _resized(logits: Tensor, size: Size) -> Tensor:
    return logits if logits.shape[1:] == size else F.interpolate(logits[None], size, mode="bilinear")[0]


def scaling_in(stored: Mapping[str, Any]) -> str:
    """Today's name for the input rule of stored settings, in whichever format they are."""
    version = check_format(stored.get("format_version", FORMAT_VERSION), FORMAT_VERSION, "This processor")
    return stored_scaling(stored.get("grey_scaling", DEFAULT_SCALING), version)


def _by_column(patient: Attributes | None) -> dict[str, Any]:
    return {str(name).strip().lower(): value for name, value in (patient or {}).items()}


class FairProcessor(Publishable, BaseImageProcessor):
    """Prepares inputs for every fairdomain-hf model. Training, prediction and export all take their geometry from it.

    Args:
        image_size: the side of the square that the model reads.
        image_mean, image_std: per channel, on the scale 0 to 1.
        attribute_groups: for each attribute that the model reads, its groups.
        bins: the edges at which numeric attributes are cut.
        text_length: for a model that reads text, the tokens that each prompt is cut or padded to.
        prompt_template: the prompt of an image without text. `{age}` and the like stand for the patient's values.
        tokenizer: the text encoder's, or its JSON.
        pad: keep an image's shape, in the middle of a black square. Otherwise it is stretched.
        grey_scaling: the input rule, by which stored values become grey levels, such as `auto` or `window:40,400`.
        signed: the columns in which -1 is a number, and does not stand for unknown.

    Example:
        processor = FairProcessor(image_size=256, attribute_groups={"sex": ["female", "male"]})
        inputs = processor(["scan.png"], attributes=[{"sex": "F"}])
        (mask,) = processor.post_process_semantic_segmentation(model(**inputs), target_sizes=[(480, 640)])
    """

    replaces_card = False
    voxel_rule: Any = None  # only a `VolumeProcessor` has one

    def __init__(
        self,
        image_size: int = 128,
        image_mean: Sequence[float] = IMAGENET_DEFAULT_MEAN,
        image_std: Sequence[float] = IMAGENET_DEFAULT_STD,
        attribute_groups: Mapping[str, Sequence[str]] | None = None,
        bins: Bins | None = None,
        text_length: int | None = None,
        prompt_template: str | None = None,
        tokenizer: Tokenizer | str | None = None,
        pad: bool = False,
        grey_scaling: str = DEFAULT_SCALING,
        signed: Sequence[str] = (),
        **kwargs: Any,
    ) -> None:
        check_format(kwargs.pop("format_version", FORMAT_VERSION), FORMAT_VERSION, "This processor")
        if not isinstance(image_size, int | np.integer) or image_size < 1 or 0 in list(image_std):
            raise InputError("image_size must be a whole number of pixels, and image_std above 0.")
        super().__init__(**kwargs)
        self.image_size, self.pad, self.grey_scaling = int(image_size), pad, parse_scaling(grey_scaling)
        self.image_mean, self.image_std = list(image_mean), list(image_std)
        self.attribute_groups = {name: list(groups) for name, groups in sorted((attribute_groups or {}).items())}
        read = columns_of(self.attribute_groups)
        self.bins = bins_behind(self.attribute_groups, bins)
        self.signed = [name for name in signed if name in read]
        self.text_length, self.prompt_template = text_length, prompt_template
        self.tokenizer: Any = Tokenizer.from_str(tokenizer) if isinstance(tokenizer, str) else tokenizer

    def replace(self, **changes: Any) -> Self:
        """A copy with other settings."""
        return type(self)(**self.settings() | {"tokenizer": self.tokenizer} | changes)

    def settled_by(self, scaling: str) -> Self:
        """With the input rule of the data that a model is to learn from, if its own is still open."""
        return self.replace(grey_scaling=scaling) if self.grey_scaling == DEFAULT_SCALING != scaling else self

    def __call__(self, images: Any, attributes: Any = None, **kwargs: Any) -> BatchFeature:
        return self.preprocess(images, attributes, **kwargs)

    def preprocess(
        self,
        images: Any,
        attributes: Attributes | Sequence[Attributes | None] | None = None,
        return_tensors: str | None = "pt",
        text: str | Sequence[str | None] | None = None,
        segmentation_maps: Any = None,
    ) -> BatchFeature:
        """`images` are paths, PIL images or arrays; `attributes` has a mapping such as `{"sex": "F"}` for each.

        `text` has a prompt for each image, or is one for all. Where it is None, the template stands in.
        `segmentation_maps` hold class indices, and come back as `labels`.
        """
        images = images if isinstance(images, list | tuple) else [images]
        patients = [attributes] if isinstance(attributes, Mapping) else attributes or [None] * len(images)
        texts = [text] * len(images) if text is None or isinstance(text, str) else text
        for name, given, is_read in (("attributes", patients, self.columns), ("text", texts, self.text_length)):
            if is_read and len(given) != len(images):
                raise InputError(f"There are {len(images)} images but {name} for {len(given)}. Give one each.")
        pixels = torch.from_numpy(np.stack([self.shrink(image) for image in images]))
        inputs = {"pixel_values": self.normalise(pixels / 255).numpy()}
        if segmentation_maps is not None:
            masks = segmentation_maps if isinstance(segmentation_maps, list | tuple) else [segmentation_maps]
            inputs["labels"] = np.stack([self.shrink_mask(mask) for mask in masks]).astype(np.int64)
        if self.attribute_groups:
            inputs["attribute_ids"] = self.attribute_ids(patients)
        if self.text_length:
            prompts = self.prompts(texts, patients if self.columns else None)
            if count := self.count_truncated(prompts):
                logger.warning("%d of %d prompts are cut to %d tokens.", count, len(prompts), self.text_length)
            inputs |= self.tokenize(prompts)
        return BatchFeature(inputs, tensor_type=return_tensors)

    # Geometry

    @property
    def shape(self) -> Size | None:
        """The height and width of the model's input, or None if they follow the image's."""
        return self.image_size, self.image_size

    def box(self, size: Size) -> tuple[int, int, int, int]:
        """The top, left, height and width of an image of this height and width, inside the model's input."""
        side, longest = self.image_size, max(size)
        if not self.pad:
            return 0, 0, side, side
        height, width = (max(1, (2 * int(length) * side + longest) // (2 * longest)) for length in size)
        return (side - height) // 2, (side - width) // 2, height, width

    def read(self, image: Any) -> np.ndarray:
        """A file, PIL image or array as bytes, at its own size."""
        return read_image(image, self.grey_scaling)

    def shrink(self, image: Any) -> np.ndarray:
        """A file, PIL image or array as the model's input, (3, height, width) bytes."""
        placed = self._placed(self.read(image), Image.Resampling.BILINEAR, 0)
        return np.ascontiguousarray(placed.transpose(2, 0, 1)) if placed.ndim == 3 else np.stack([placed] * 3)

    def shrink_mask(self, mask: Any) -> np.ndarray:
        """Class indices, laid on the input as their image is. Padding is `IGNORE`."""
        return self._placed(np.asarray(mask).astype(np.uint8, copy=False), Image.Resampling.NEAREST, IGNORE)

    def _placed(self, picture: np.ndarray, resample: Image.Resampling, filling: int) -> np.ndarray:
        top, left, height, width = self.box(picture.shape[:2])
        resized = np.array(Image.fromarray(picture).resize((width, height), resample))
        if not self.pad:
            return resized
        square = np.full((self.image_size, self.image_size, *picture.shape[2:]), filling, np.uint8)
        square[top : top + height, left : left + width] = resized
        return square

    def cropped(self, logits: Tensor, size: Size) -> Tensor:
        """One image's (classes, h, w) logits without the padding. `size` is the image's own."""
        if not self.pad or size[0] == size[1]:
            return logits
        top, left, height, width = self.box(size)
        return _resized(logits, (self.image_size,) * 2)[:, top : top + height, left : left + width]

    def restore(self, logits: Tensor, size: Size) -> Tensor:
        """One image's (classes, h, w) logits on the image's own grid."""
        return _resized(self.cropped(logits, size), size)

    def post_process_semantic_segmentation(
        self, outputs: Any, target_sizes: Sequence[Size] | None = None
    ) -> list[Tensor]:
        """A map of class indices for each image, at its own (height, width) in `target_sizes`.

        Without them, it is the map of the model's input, with any padding.
        """
        sizes = [outputs.logits.shape[2:]] * len(outputs.logits) if target_sizes is None else target_sizes
        pairs = zip(outputs.logits, sizes, strict=True)
        return [self.restore(logits, (int(height), int(width))).max(0).indices for logits, (height, width) in pairs]

    def geometry(self) -> dict[str, Any]:
        """How an image becomes the input, for a program that does it by itself."""
        return {"shape": self.shape, "fit": "pad" if self.pad else "stretch", "resample": "bilinear"}

    def pixel_settings(self) -> dict[str, Any]:
        """All that decides what `shrink` returns."""
        return self.geometry() | {"grey_scaling": self.grey_scaling}

    def normalise(self, pixels: Tensor) -> Tensor:
        """Standardise (B, 3, H, W) pixels that run from 0 to 1."""
        channels = zip(pixels.unbind(1), self.image_mean, self.image_std, strict=True)
        return torch.stack([(channel - mean) / std for channel, mean, std in channels], 1)

    # Text and attributes

    @property
    def columns(self) -> list[str]:
        """The patient's columns that reach the model, as groups or through the template."""
        return columns_of([*self.attribute_groups, *template_fields(self.prompt_template or "")])

    def prompts(self, texts: Sequence[str | None], patients: Sequence[Attributes | None] | None = None) -> list[str]:
        """Each text, or the filled template where it is missing. An empty string is a prompt, and stays empty."""
        return [
            text if isinstance(text, str) else filled(self.prompt_template or "", _by_column(patient))
            for text, patient in zip(texts, patients or [None] * len(texts), strict=True)
        ]

    def prompts_of_rows(self, rows: Sequence[Attributes]) -> list[str]:
        """The prompts of a table's rows, in which a blank `text` is a missing one."""
        texts = [row.get("text") for row in rows]
        return self.prompts([text if isinstance(text, str) and text.strip() else None for text in texts], rows)

    def tokenize(self, prompts: Sequence[str]) -> dict[str, np.ndarray]:
        """`input_ids` and `attention_mask`. Their length is fixed, so no prompt depends on the others of its batch."""
        encodings, shape = self._encoded(prompts), (len(prompts), self.text_length or 0)
        return {
            "input_ids": np.array([encoding.ids for encoding in encodings], np.int64).reshape(shape),
            "attention_mask": np.array([encoding.attention_mask for encoding in encodings], np.int64).reshape(shape),
        }

    def count_truncated(self, prompts: Sequence[str]) -> int:
        return sum(bool(encoding.overflowing) for prompt in prompts for encoding in self._encoded([prompt]))

    def _encoded(self, prompts: Sequence[str]) -> list[Any]:
        if self.tokenizer is None:
            raise InputError("This processor has no tokenizer. Load the one that was saved with the model.")
        self.tokenizer.enable_truncation(self.text_length)
        self.tokenizer.enable_padding(**self.tokenizer.padding | {"length": self.text_length})
        return [self.tokenizer.encode(prompt) for prompt in prompts]

    def attribute_ids(self, patients: Sequence[Attributes | None], unseen_as_unknown: bool = False) -> np.ndarray:
        """Ids of the shape (patients, attributes). A group that training never saw is refused unless allowed."""
        ids = np.full((len(patients), len(self.attribute_groups)), UNKNOWN, dtype=np.int64)
        for row, patient in enumerate(patients):
            for column, (attribute, group) in enumerate(self.groups_of(patient).items()):
                known = self.attribute_groups[attribute]
                if group in known:
                    ids[row, column] = known.index(group) + 1
                elif group is not None and RARE_GROUPS in known:
                    ids[row, column] = known.index(RARE_GROUPS) + 1
                elif group is not None and not unseen_as_unknown:
                    raise InputError(
                        f"The model has never seen {attribute} = {group!r}. It knows: {', '.join(known)}. "
                        "Leave the attribute out to pass it as unknown."
                    )
        return ids

    def attribute_ids_of_rows(self, rows: Sequence[Attributes]) -> np.ndarray:
        """The same for a table's rows. A column that is absent, and a group that training never saw, are unknown."""
        columns = self.columns
        return self.attribute_ids([{name: row.get(name) for name in columns} for row in rows], unseen_as_unknown=True)

    def groups_of(self, patient: Attributes | None) -> dict[str, str | None]:
        """The patient's group under each attribute that the model reads."""
        values, read = _by_column(patient), self.columns
        if values and read and not values.keys() & set(read):
            raise InputError(f"The model reads {', '.join(read)}, but was given only {', '.join(values)}.")
        return {attribute: self._group(attribute, values) for attribute in self.attribute_groups}

    def _group(self, attribute: str, values: Attributes) -> str | None:
        columns, groups = attribute.split(INTERSECTION), self.attribute_groups[attribute]
        parts = [group.split(" & ") if columns[1:] else [group] for group in groups]
        known = [[names[place] for names in parts if len(names) == len(columns)] for place in range(len(columns))]
        return intersect(
            [
                match_group(column, values.get(column), names, self.bins, column in self.signed)
                for column, names in zip(columns, known, strict=True)
            ]
        )

    # Saving and loading

    def settings(self) -> dict[str, Any]:
        """The arguments that build it again, but for the tokenizer."""
        names = inspect.signature(FairProcessor).parameters.keys() - {"tokenizer", "kwargs"}
        return {name: copy.deepcopy(getattr(self, name)) for name in sorted(names)}

    def to_dict(self) -> dict[str, Any]:
        name, classes = type(self).__name__, dict.fromkeys(("AutoImageProcessor", "AutoProcessor"), in_shim(type(self)))
        # By `processor_class`, AutoProcessor finds the imported class even where there is no config.json.
        marks = {"format_version": FORMAT_VERSION, "image_processor_type": name, "processor_class": name}
        return self.settings() | marks | {"auto_map": classes}

    @classmethod
    def from_dict(cls, image_processor_dict: dict[str, Any], **kwargs: Any) -> Any:
        if (kind := image_processor_dict.get("image_processor_type")) != cls.__name__:
            raise InputError(f"This is no {cls.__name__}, but a {kind or 'stock processor'}. Load it with `present`.")
        earlier = {} if "format_version" in image_processor_dict else FORMAT_1_SETTINGS
        stored = earlier | image_processor_dict
        return super().from_dict(stored | {"grey_scaling": scaling_in(stored)}, **kwargs)

    def to_json_file(self, json_file_path: str | Path) -> None:
        """The tokenizer goes in too: AutoImageProcessor and pipelines build a processor from this file alone."""
        tokenizer = {} if self.tokenizer is None else {"tokenizer": self.tokenizer.to_str()}
        Path(json_file_path).write_text(json.dumps(self.to_dict() | tokenizer, indent=2) + "\n")

    def card_for(self, folder: Path, token: str | bool | None) -> ModelCard:
        from fairdomain_hf.models.hub.card import processor_card  # slow to import, and prediction does not need it

        return processor_card()
