"""The training rows of one role, source or target: decoded and resized once, then drawn by row number."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from datasets import Dataset, Features, Value
from datasets.fingerprint import Hasher
from torch import Tensor

from fairdomain_hf.data.selecting import metadata
from fairdomain_hf.models import FairProcessor

_PLANES = {"image": "pixels", "mask": "classes"}  # each column at the model's size


@dataclass
class Sample:
    """Images with what is known of them. Target images have no labels.

    Attributes:
        pixels: (B, 3, H, W), from 0 to 1 and not yet normalised. For a 3-D network, patches as it reads them.
        attribute_ids: (B, attributes), for FIA and DAFN.
        rows: each image's row in its pool, by which pseudo-labels are found.
        labels: masks (B, H, W), classes (B,) or findings (B, findings). 255 marks what is to be ignored.
        environments: each image's environment, for the methods that use them.
        groups: (B, attributes), the groups that an objective trains on.
        input_ids, attention_mask: (B, T), each image's prompt, for a model that reads text.
    """

    pixels: Tensor
    attribute_ids: Tensor
    rows: Tensor
    labels: Any = None
    environments: Any = None
    groups: Any = None
    input_ids: Any = None
    attention_mask: Any = None

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, chosen: slice | Tensor) -> "Sample":
        parts = (getattr(self, entry.name) for entry in fields(self))
        return Sample(*(part if part is None else part[chosen] for part in parts))  # type: ignore[arg-type]

    def __add__(self, other: "Sample") -> "Sample":
        """These images and then the other's, with what is known of both."""
        pairs = ((getattr(self, entry.name), getattr(other, entry.name)) for entry in fields(self))
        return Sample(*(None if any(part is None for part in pair) else torch.cat(pair) for pair in pairs))  # type: ignore[arg-type]

    @property
    def text(self) -> dict[str, Tensor]:
        """The keywords that give a model the prompts, if there are any."""
        return {} if self.input_ids is None else {"input_ids": self.input_ids, "attention_mask": self.attention_mask}

    def showing(self, pixels: Tensor) -> "Sample":
        """The same patients and labels under other pixels."""
        return replace(self, pixels=pixels)


@dataclass
class Batch:
    """`target` is None unless the method adapts to a target. `source_rows` are `source.rows`, on the host."""

    source: Sample
    target: Any = None
    source_rows: Any = None


def _resized(row: dict[str, Any], processor: FairProcessor) -> dict[str, bytes]:
    planes = {"pixels": processor.shrink(row["image"]).tobytes()}
    if "mask" in row:
        planes["classes"] = processor.shrink_mask(row["mask"]).tobytes()
    return planes


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    # From pinned memory the copy does not wait for the GPU, so the host can prepare the next step meanwhile.
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


class Pool:
    """Rows at the model's size. They are mapped from the dataset's cache, so memory does not grow with their number.

    Args:
        rows: with a `mask` or a `label` column, or for a target with neither.
        labels: what the `label` column means to the model.
    """

    def __init__(self, rows: Dataset, processor: FairProcessor, labels: np.ndarray | None = None) -> None:
        self.rows, self.processor, self.labels = rows, processor, labels
        self.shape: Any = processor.shape
        self.frame = metadata(rows)
        self.has_masks = "mask" in rows.column_names

    @cached_property
    def attribute_ids(self) -> np.ndarray:
        return self.processor.attribute_ids_of_rows(self.frame.to_dict("records"))

    @cached_property
    def planes(self) -> Dataset:
        """The resized images and masks as bytes. They are made when first needed."""
        pictures = self.rows.select_columns(["image", "mask"] if self.has_masks else ["image"])
        return pictures.map(
            _resized,
            fn_kwargs={"processor": self.processor},
            remove_columns=pictures.column_names,
            features=Features({_PLANES[name]: Value("binary") for name in pictures.column_names}),
            writer_batch_size=64,
            new_fingerprint=Hasher.hash([pictures._fingerprint, self.processor.pixel_settings()]),
            desc="Resizing",
        )

    def __len__(self) -> int:
        return len(self.frame)

    @cached_property
    def prompts(self) -> list[str]:
        """Each row's prompt, or none if the model reads no text. Read it once the processor has its template."""
        return self.processor.prompts_of_rows(self.frame.to_dict("records")) if self.processor.text_length else []

    def take(self, rows: np.ndarray, device: torch.device) -> Sample:
        labels = None if self.labels is None else to_device(self.labels[rows], device)
        if self.has_masks:
            labels = self._planes("classes", rows, device)[:, 0]
        tokens = self.processor.tokenize([self.prompts[row] for row in rows]) if self.prompts else {}
        return Sample(
            pixels=self._planes("pixels", rows, device) / 255,
            attribute_ids=to_device(self.attribute_ids[rows], device),
            rows=to_device(rows, device),
            labels=None if labels is None else labels.long(),
            **{name: to_device(array, device) for name, array in tokens.items()},
        )

    def draw(self, rows: np.ndarray, device: torch.device, rng: np.random.Generator) -> Sample:
        """The rows for a training step. A picture is taken whole."""
        return self.take(rows, device)

    def sideways_masks(self, chosen: np.ndarray) -> Iterator[np.ndarray]:
        """These rows' masks, with columns that run from side to side."""
        return (np.asarray(row["mask"]) for row in self.rows.select_columns("mask").select(chosen))

    def masks(self) -> Iterator[np.ndarray]:
        return (self._view("classes", row)[0] for row in range(len(self)))

    def _view(self, column: str, row: int) -> np.ndarray:
        """A row's planes where they lie in the mapped file. They are read-only."""
        cell = self.planes.data.column(column)[row].as_buffer()
        return np.frombuffer(cell, np.uint8).reshape(-1, *self.shape)

    def _planes(self, column: str, rows: np.ndarray, device: torch.device) -> Tensor:
        """Bytes are copied once on the host, and for a GPU straight into pinned memory."""
        views, on_gpu = [self._view(column, row) for row in rows.tolist()], device.type == "cuda"
        planes = torch.empty(len(views), *views[0].shape, dtype=torch.uint8, device="cpu", pin_memory=on_gpu)
        np.stack(views, out=planes.numpy())
        return planes.to(device, non_blocking=on_gpu)
