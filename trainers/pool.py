"""The training rows of one role, source or target: decoded and resized once, then drawn by row number."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from datasets import Dataset, Features, Value
from PIL import Image
from torch import Tensor

from fairdomain_hf.models import FairProcessor
from fairdomain_hf.models.processor import resize_image


@dataclass
class Sample:
    """Images with what is known of them. Target images have no labels.

    Attributes:
        pixels: (B, 3, S, S), from 0 to 1 and not yet normalised.
        attribute_ids: (B, attributes), for FIA.
        rows: each image's row in its pool, by which pseudo-labels are found.
        labels: masks (B, S, S) or classes (B,).
        environments: each image's environment, for the methods that use them.
    """

    pixels: Tensor
    attribute_ids: Tensor
    rows: Tensor
    labels: Any = None
    environments: Any = None

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, chosen: slice | Tensor) -> "Sample":
        parts = (getattr(self, entry.name) for entry in fields(self))
        return Sample(*(part if part is None else part[chosen] for part in parts))  # type: ignore[arg-type]

    def showing(self, pixels: Tensor) -> "Sample":
        """The same patients and labels under other pixels."""
        return replace(self, pixels=pixels)


@dataclass
class Batch:
    """`target` is None unless the method adapts to a target."""

    source: Sample
    target: Any = None


def metadata(rows: Dataset) -> pd.DataFrame:
    """Every column but the pictures."""
    frame = rows.remove_columns([name for name in ("image", "mask") if name in rows.column_names]).to_pandas()
    return frame.reset_index(drop=True)


def _resized(row: dict[str, Any], size: int) -> dict[str, bytes]:
    resized = {"pixels": resize_image(row["image"], size).tobytes()}
    if "mask" in row:
        resized["classes"] = row["mask"].resize((size, size), Image.Resampling.NEAREST).tobytes()
    return resized


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    # From pinned memory the copy does not wait for the GPU, so the host can prepare the next step meanwhile.
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


class Pool:
    """Rows at the model's size. They are mapped from the dataset's cache, so memory does not grow with their number.

    Labels come from a `mask` or a `label` column. The target's pool is given neither.
    """

    def __init__(self, rows: Dataset, processor: FairProcessor) -> None:
        self.size = processor.image_size
        self.frame = metadata(rows)
        # A model that was trained elsewhere may meet a group that it has no embedding for.
        self.attribute_ids = processor.attribute_ids(self.frame.to_dict("records"), unseen_as_unknown=True)
        self.labels = self.frame["label"].to_numpy(np.int64) if "label" in self.frame else None
        self.has_masks = "mask" in rows.column_names
        pictures = rows.select_columns(["image", "mask"] if self.has_masks else ["image"])
        self._store = pictures.map(
            _resized,
            fn_kwargs={"size": self.size},
            remove_columns=pictures.column_names,
            features=Features({name: Value("binary") for name in ["pixels", "classes"][: 1 + self.has_masks]}),
            writer_batch_size=64,
            desc=f"Resizing to {self.size} px",
        )

    def __len__(self) -> int:
        return len(self.frame)

    def take(self, rows: np.ndarray, device: torch.device) -> Sample:
        stored = self._store[rows.tolist()]
        labels = self.labels[rows] if self.labels is not None else None
        if self.has_masks:
            labels = self._planes(stored["classes"])[:, 0]
        return Sample(
            pixels=to_device(self._planes(stored["pixels"]), device) / 255,
            attribute_ids=to_device(self.attribute_ids[rows], device),
            rows=to_device(rows, device),
            labels=None if labels is None else to_device(labels, device).long(),
        )

    def masks(self) -> Iterator[np.ndarray]:
        for stored in self._store.select_columns("classes").iter(64):
            yield from self._planes(stored["classes"])[:, 0]

    def _planes(self, cells: list[bytes]) -> np.ndarray:
        return np.frombuffer(bytearray().join(cells), np.uint8).reshape(len(cells), -1, self.size, self.size)
