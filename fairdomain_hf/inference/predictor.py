"""The one way from images to predictions. Pipelines, commands, audits and validation all come through here."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from safetensors import SafetensorError
from torch import Tensor
from transformers import AutoConfig, AutoModel

from fairdomain_hf.errors import InputError
from fairdomain_hf.models import SEGMENTATION, FairModel
from fairdomain_hf.models.config import FairConfig
from fairdomain_hf.models.hub.stored import model_place
from fairdomain_hf.models.outputs import FairOutput
from fairdomain_hf.models.processor import FairProcessor, resize_image
from fairdomain_hf.models.prompted import ExtraPrompts

Size = tuple[int, int]  # height and width


@dataclass(frozen=True)
class Context:
    """What a model is told besides the pixels, with a row per image. A model that reads no text has no `prompts`."""

    attribute_ids: np.ndarray
    prompts: list[str]
    without_dafn: bool = False

    def __getitem__(self, rows: Sequence[int]) -> Self:
        prompts = [self.prompts[row] for row in rows] if self.prompts else []
        return replace(self, attribute_ids=self.attribute_ids[list(rows)], prompts=prompts)

    def differs_from(self, other: "Context") -> np.ndarray:
        """For each image, whether the model is told anything else."""
        differs = (self.attribute_ids != other.attribute_ids).any(axis=1) | (self.without_dafn != other.without_dafn)
        if self.prompts:
            differs |= np.array([ours != theirs for ours, theirs in zip(self.prompts, other.prompts, strict=True)])
        return differs

    def encodes_like(self, other: "Context") -> bool:
        """Whether the two differ in nothing but their prompts."""
        return self.without_dafn == other.without_dafn and np.array_equal(self.attribute_ids, other.attribute_ids)


@dataclass(frozen=True)
class Predictor:
    """A prediction is a mask of class indices at the image's own size, or the probability of each class."""

    model: FairModel
    processor: FairProcessor

    @classmethod
    def load(cls, name: str | Path, device: str | torch.device | None = None) -> Self:
        """From a run's folder, a model's folder or a Hub id. By default it runs on the GPU, if there is one."""
        place, device = model_place(name), usable_device(device)
        try:
            if not isinstance(AutoConfig.from_pretrained(place, trust_remote_code=False), FairConfig):
                raise InputError(
                    f"{name} is no fairdomain-hf model. Save its predictions in a table, and use `fairdomain audit`."
                )
            model = AutoModel.from_pretrained(place, trust_remote_code=False)
            return cls(model.to(device), FairProcessor.from_pretrained(place))
        except InputError:
            raise
        except (OSError, ValueError, SafetensorError) as error:
            raise InputError(
                f"Cannot load {name}. Name a finished run, a model's folder or a Hub id. ({str(error).splitlines()[0]})"
            ) from None

    @property
    def segments(self) -> bool:
        return self.model.task == SEGMENTATION

    def context(self, rows: Sequence[Mapping[str, Any]]) -> Context:
        """From a table's rows. A column that is absent, and a group that the model never saw, are unknown."""
        processor = self.processor
        patients = [{name: row.get(name) for name in processor.columns} for row in rows]
        prompts = processor.prompts_of_rows(rows) if processor.text_length else []
        return Context(processor.attribute_ids(patients, unseen_as_unknown=True), prompts)

    def shrink(self, image: Any) -> np.ndarray:
        """A file, PIL image or array at the model's size."""
        return resize_image(image, self.processor.image_size)

    def predict(
        self, shrunk: Sequence[np.ndarray], sizes: Sequence[Size], contexts: Sequence[Context]
    ) -> Iterator[list[np.ndarray]]:
        """For each image of one batch, its prediction under each context."""
        pixel_values = self.processor.normalise(torch.from_numpy(np.stack(shrunk)) / 255)
        first = contexts[0]
        found: dict[int, Tensor] = {}
        reworded = [place for place in range(1, len(contexts)) if first.prompts and contexts[place].encodes_like(first)]
        for places in [[0, *reworded], *([place] for place in range(1, len(contexts)) if place not in reworded)]:
            found |= dict(zip(places, self._logits(pixel_values, [contexts[place] for place in places]), strict=True))
        for row, size in enumerate(sizes):
            yield [self._finished(found[place][row], size) for place in range(len(contexts))]

    @torch.no_grad()
    def run(self, inputs: Mapping[str, Tensor], **keywords: Any) -> FairOutput:
        """The model's outputs for the processor's."""
        model = self.model.eval()
        moved = {name: tensor.to(model.device) for name, tensor in inputs.items()}
        outputs = model(moved.pop("pixel_values").to(model.dtype), **moved, **keywords)
        if not torch.isfinite(outputs.logits).all():  # they would pass for an empty mask
            raise InputError("The model's outputs are not finite. Its weights are damaged, or it needs float32.")
        return outputs

    def _finished(self, logits: Tensor, size: Size) -> np.ndarray:
        """One image's logits as its prediction."""
        if not self.segments:
            return logits.cpu().double().softmax(0).numpy()
        (mask,) = self.processor.post_process_semantic_segmentation(FairOutput(logits=logits[None]), [size])
        return mask.byte().cpu().numpy()

    def _logits(self, pixel_values: Tensor, contexts: Sequence[Context]) -> list[Tensor]:
        """Under contexts that differ only in their prompts, and so share one encoding of the images."""
        first, *others = contexts
        inputs = {"pixel_values": pixel_values, "attribute_ids": torch.from_numpy(first.attribute_ids)}
        count, keywords = len(pixel_values), {}
        if first.prompts:
            inputs |= self._tokens(first.prompts)
        if others:
            tokens = self._tokens([prompt for context in others for prompt in context.prompts])
            images = torch.arange(count, device=self.model.device).repeat(len(others))
            keywords["extra_prompts"] = ExtraPrompts(**tokens, images=images)
        with _dafn_switched_off(self.model.config, first.without_dafn):
            outputs = self.run(inputs, **keywords)
        return [outputs.logits, *(outputs.extra_logits.split(count) if others else [])]

    def _tokens(self, prompts: Sequence[str]) -> dict[str, Tensor]:
        arrays = self.processor.tokenize(prompts)
        return {name: torch.from_numpy(array).to(self.model.device) for name, array in arrays.items()}


def usable_device(name: str | torch.device | None) -> torch.device:
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError):
        raise InputError(f"--device {name} cannot be used here. Leave it out, or write cpu, cuda or cuda:1.") from None


@contextmanager
def _dafn_switched_off(config: FairConfig, off: bool) -> Iterator[None]:
    was = config.use_dafn
    config.use_dafn = was and not off
    try:
        yield
    finally:
        config.use_dafn = was


def default_batch_size(task: str, image_size: int) -> int:
    """Down to DAFormer's 2 at its 512 px, so that a step holds a like number of pixels."""
    if task != SEGMENTATION:
        return 16
    return 8 if image_size <= 256 else 4 if image_size <= 384 else 2
