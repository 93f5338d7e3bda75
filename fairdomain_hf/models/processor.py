"""Images, attributes and text in, model inputs out; and logits back to masks."""

import json
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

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
from fairdomain_hf.images import read_image
from fairdomain_hf.models.fia import UNKNOWN
from fairdomain_hf.models.hub.publishable import Publishable
from fairdomain_hf.models.hub.shim import in_shim
from fairdomain_hf.models.templates import filled, template_fields
from fairdomain_hf.tables.groups import DEFAULT_BINS, INTERSECTION, Bins, columns_of, group_of, intersect

Attributes = Mapping[str, Any]

logger = logging.getLogger(__name__)


def resize_image(image: Any, size: int) -> np.ndarray:
    """A file, PIL image or array as (3, size, size) bytes. Training and prediction both come through here."""
    resized = Image.fromarray(read_image(image)).resize((size, size), Image.Resampling.BILINEAR)
    return np.ascontiguousarray(np.asarray(resized.convert("RGB")).transpose(2, 0, 1))


def _by_column(patient: Attributes | None) -> dict[str, Any]:
    return {str(name).strip().lower(): value for name, value in (patient or {}).items()}


class FairProcessor(Publishable, BaseImageProcessor):
    """Prepares inputs for every fairdomain-hf model.

    Args:
        image_size: the side of the square that images are stretched to.
        image_mean, image_std: per channel, on the scale 0 to 1.
        attribute_groups: for each attribute that the model reads, its groups.
        bins: the edges at which numeric attributes are cut.
        text_length: for a model that reads text, the tokens that each prompt is cut or padded to.
        prompt_template: the prompt of an image without text. `{age}` and the like stand for the patient's values.
        tokenizer: the text encoder's, or its JSON.
    """

    replaces_card = False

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
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.image_size = image_size
        self.image_mean, self.image_std = list(image_mean), list(image_std)
        self.attribute_groups = {name: list(groups) for name, groups in sorted((attribute_groups or {}).items())}
        read = columns_of(self.attribute_groups)
        self.bins = {name: list(edges) for name, edges in {**DEFAULT_BINS, **(bins or {})}.items() if name in read}
        self.text_length, self.prompt_template = text_length, prompt_template
        self.tokenizer: Any = Tokenizer.from_str(tokenizer) if isinstance(tokenizer, str) else tokenizer

    def __call__(self, images: Any, attributes: Any = None, **kwargs: Any) -> BatchFeature:
        return self.preprocess(images, attributes, **kwargs)

    def preprocess(
        self,
        images: Any,
        attributes: Attributes | Sequence[Attributes | None] | None = None,
        return_tensors: str | None = "pt",
        text: str | Sequence[str | None] | None = None,
    ) -> BatchFeature:
        """`images` are paths, PIL images or arrays; `attributes` has a mapping such as `{"sex": "F"}` for each.

        `text` has a prompt for each image, or is one for all. Where it is None, the template stands in.
        """
        images = images if isinstance(images, list | tuple) else [images]
        patients = [attributes] if isinstance(attributes, Mapping) else attributes or [None] * len(images)
        texts = [text] * len(images) if text is None or isinstance(text, str) else text
        for name, given, is_read in (("attributes", patients, self.columns), ("text", texts, self.text_length)):
            if is_read and len(given) != len(images):
                raise InputError(f"There are {len(images)} images but {name} for {len(given)}. Give one each.")
        pixels = torch.from_numpy(np.stack([resize_image(image, self.image_size) for image in images]))
        inputs = {"pixel_values": self.normalise(pixels / 255).numpy()}
        if self.attribute_groups:
            inputs["attribute_ids"] = self.attribute_ids(patients)
        if self.text_length:
            prompts = self.prompts(texts, patients if self.columns else None)
            if count := self.count_truncated(prompts):
                logger.warning("%d of %d prompts are cut to %d tokens.", count, len(prompts), self.text_length)
            inputs |= self.tokenize(prompts)
        return BatchFeature(inputs, tensor_type=return_tensors)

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

    def normalise(self, pixels: Tensor) -> Tensor:
        """Standardise (B, 3, H, W) pixels that run from 0 to 1."""
        channels = zip(pixels.unbind(1), self.image_mean, self.image_std, strict=True)
        return torch.stack([(channel - mean) / std for channel, mean, std in channels], 1)

    def attribute_ids(self, patients: Sequence[Attributes | None], unseen_as_unknown: bool = False) -> np.ndarray:
        """Ids of the shape (patients, attributes). A group that training never saw is refused unless allowed."""
        ids = np.full((len(patients), len(self.attribute_groups)), UNKNOWN, dtype=np.int64)
        for row, patient in enumerate(patients):
            for column, (attribute, group) in enumerate(self.groups_of(patient).items()):
                known = self.attribute_groups[attribute]
                if group in known:
                    ids[row, column] = known.index(group) + 1
                elif group is not None and not unseen_as_unknown:
                    raise InputError(
                        f"The model has never seen {attribute} = {group!r}. It knows: {', '.join(known)}. "
                        "Leave the attribute out to pass it as unknown."
                    )
        return ids

    def groups_of(self, patient: Attributes | None) -> dict[str, str | None]:
        """The patient's group under each attribute that the model reads."""
        values, read = _by_column(patient), self.columns
        if values and read and not values.keys() & set(read):
            raise InputError(f"The model reads {', '.join(read)}, but was given only {', '.join(values)}.")
        return {
            attribute: intersect(
                [group_of(part, values.get(part), self.bins) for part in attribute.split(INTERSECTION)]
            )
            for attribute in self.attribute_groups
        }

    def post_process_semantic_segmentation(
        self, outputs: Any, target_sizes: Sequence[tuple[int, int]] | None = None
    ) -> list[Tensor]:
        """A map of class indices for each image, at its (height, width) in `target_sizes` if that is given."""
        sizes = [outputs.logits.shape[2:]] * len(outputs.logits) if target_sizes is None else target_sizes
        return [
            F.interpolate(logits[None], tuple(size), mode="bilinear")[0].max(0).indices
            for logits, size in zip(outputs.logits, sizes, strict=True)
        ]

    def to_dict(self) -> dict[str, Any]:
        settings = {name: value for name, value in super().to_dict().items() if name != "tokenizer"}
        classes = dict.fromkeys(("AutoImageProcessor", "AutoProcessor"), in_shim(FairProcessor))
        # By `processor_class`, AutoProcessor finds the imported class even where there is no config.json.
        return settings | {"processor_class": FairProcessor.__name__, "auto_map": classes}

    def to_json_file(self, json_file_path: str | Path) -> None:
        """The tokenizer goes in too: AutoImageProcessor and pipelines build a processor from this file alone."""
        tokenizer = {} if self.tokenizer is None else {"tokenizer": self.tokenizer.to_str()}
        Path(json_file_path).write_text(json.dumps(self.to_dict() | tokenizer, indent=2) + "\n")

    def card_for(self, folder: Path, token: str | bool | None) -> ModelCard:
        from fairdomain_hf.models.hub.card import processor_card  # slow to import, and prediction does not need it

        return processor_card()
