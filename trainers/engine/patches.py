"""Training on patches of volumes: a pool with a row for each volume, and augmentations of (B, C, X, Y, Z) values."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from datasets import Dataset, Features, Value
from datasets.fingerprint import Hasher
from torch import Tensor

from fairdomain_hf.data.case_rows import Cases
from fairdomain_hf.data.volumes import volume_rows, voxels_of
from fairdomain_hf.images import IGNORE
from fairdomain_hf.images.voxels import VoxelRule
from fairdomain_hf.inference.patches import cut_patch
from fairdomain_hf.models import FairProcessor
from fairdomain_hf.trainers.engine.augment import sometimes, uniform
from fairdomain_hf.trainers.engine.batches import Pool, Sample, to_device

ON_A_STRUCTURE = 0.5  # the share of patches that are sure to hold one
PLACES_KEPT = 200  # of each structure in each volume
BENDING_KNOTS = 4  # along each side


def _resampled(_: Any, case: int, cases: Cases, rule: VoxelRule) -> dict[str, Any]:
    """A volume on the network's grid, with some places of each of its structures."""
    voxels, mask = voxels_of(cases.rows, cases.rows_of(case).start), cases.mask(case)
    image = rule.image(voxels)
    planes = {"shape": image.shape[1:], "pixels": image.tobytes(), "classes": b"", "places": []}
    if mask is not None:
        mask = rule.mask(voxels, mask).astype(np.uint8).ravel()
        inside = np.flatnonzero((mask > 0) & (mask != IGNORE))
        indices, rng = mask[inside], np.random.default_rng(0)
        places = [rng.choice(inside[indices == index], PLACES_KEPT) for index in np.unique(indices)]
        planes |= {"classes": mask.tobytes(), "places": np.ravel(places).tolist()}
    return planes


class VolumePool(Pool):
    """Volumes on a 3-D network's grid. A row of this pool is a volume, of which a sample holds one patch."""

    def __init__(self, rows: Dataset, processor: FairProcessor, labels: None = None) -> None:
        super().__init__(rows, processor)
        self.cases = Cases(rows)
        self.frame = self.cases.frame

    @cached_property
    def planes(self) -> Dataset:
        firsts = self.rows.select_columns("file_name").select([span.start for span in volume_rows(self.rows)])
        numbers, content = [Value("int64")], Value("large_binary")
        return firsts.map(
            _resampled,
            with_indices=True,
            fn_kwargs={"cases": self.cases, "rule": self.processor.voxel_rule},
            remove_columns="file_name",
            features=Features({"shape": numbers, "pixels": content, "classes": content, "places": numbers}),
            writer_batch_size=1,
            new_fingerprint=Hasher.hash([self.rows._fingerprint, self.processor.pixel_settings()]),
            desc="Resampling",
        )

    def take(self, rows: np.ndarray, device: torch.device) -> Sample:
        """The patch in the middle of each volume."""
        return self._patches(rows, [(self._shape(row) - self.shape + 1) // 2 for row in rows.tolist()], device)

    def draw(self, rows: np.ndarray, device: torch.device, rng: np.random.Generator) -> Sample:
        """A patch from anywhere in each volume. Every structure is as likely as another to be sought out."""
        starts = []
        for row in rows.tolist():
            shape, places = self._shape(row), self.planes.data.column("places")[row].values
            first, last = np.sort([0 * shape, shape - self.shape], axis=0)
            start = np.asarray(rng.integers(first, last, endpoint=True))
            if len(places) and rng.random() < ON_A_STRUCTURE:
                place = np.array(np.unravel_index(places[rng.integers(len(places))].as_py(), shape))
                start = start.clip(place - 3 * np.array(self.shape) // 4, place - np.array(self.shape) // 4)
            starts.append(start.clip(first, last))
        return self._patches(rows, starts, device)

    def _patches(self, rows: np.ndarray, starts: list[np.ndarray], device: torch.device) -> Sample:
        def cut(column: str, filling: int) -> Tensor:
            pairs = zip(rows.tolist(), starts, strict=True)
            return to_device(
                np.stack([cut_patch(self._view(column, row), at, self.shape, filling) for row, at in pairs]), device
            )

        labels = cut("classes", IGNORE)[:, 0].long() if self.has_masks else None
        return Sample(cut("pixels", 0), to_device(self.attribute_ids[rows], device), to_device(rows, device), labels)

    def _shape(self, row: int) -> np.ndarray:
        return np.array(self.planes.data.column("shape")[row].as_py())

    def _view(self, column: str, row: int) -> np.ndarray:
        cell = self.planes.data.column(column)[row].as_buffer()
        return np.frombuffer(cell, np.float32 if column == "pixels" else np.uint8).reshape(-1, *self._shape(row))

    def sideways_masks(self, chosen: np.ndarray) -> Iterator[np.ndarray]:
        axis = mirror_axis(self.processor.voxel_rule)
        masks = (self._view("classes", row)[0].swapaxes(axis, -1) for row in chosen.tolist())
        return (mask.reshape(-1, mask.shape[-1]) for mask in masks)


def pool_of(rows: Dataset, processor: FairProcessor, labels: Any = None) -> Pool:
    return (VolumePool if processor.voxel_rule else Pool)(rows, processor, labels)


def mirror_axis(rule: VoxelRule) -> int:
    """The axis from left to right, or the first if the files do not say which that is."""
    return (rule.orientation or "R").replace("L", "R").index("R")


def _fine_axes(rule: VoxelRule) -> Tensor:
    """1 for each axis but one across thick slices, which tilting or bending would smear."""
    steps = torch.tensor(rule.spacing or [1.0] * 3)
    return (steps < 2 * steps.min()).float()


def random_motion(
    pixels: Tensor, rule: VoxelRule, *, flip: bool, zoom: float = 0, degrees: float = 0, shift: float = 0
) -> Tensor:
    """A (B, 3, 4) matrix for each patch, as `random_affine` gives for pictures. It turns rigidly in millimetres."""
    count, steps, is_fine = len(pixels), torch.tensor(rule.spacing or [1.0] * 3), _fine_axes(rule)
    angles = torch.empty(count, 3, 3).uniform_(-1, 1).triu(1) * math.radians(degrees) * is_fine * is_fine[:, None]
    matrices = torch.linalg.matrix_exp(angles - angles.mT) * torch.empty(count, 1, 1).uniform_(-zoom, zoom).exp()
    if flip:
        matrices[:, mirror_axis(rule)] *= torch.where(torch.rand(count, 1) < 0.5, -1, 1)
    lengths = steps * torch.tensor(rule.patch)
    matrices = (matrices * lengths / lengths[:, None]).flip(1, 2)  # torch's grids begin with the last axis
    return torch.cat([matrices, torch.empty(count, 3, 1).uniform_(-2 * shift, 2 * shift)], 2).to(pixels.device)


def bent(grid: Tensor, rule: VoxelRule, deviation: float) -> Tensor:
    """A (B, X, Y, Z, 3) grid with a smooth random displacement. At its knots that has this share of each side."""
    knots = 2 * deviation * torch.randn(len(grid), 3, *[BENDING_KNOTS] * 3) * _fine_axes(rule).flip(0).view(3, 1, 1, 1)
    field = F.interpolate(knots.to(grid.device), grid.shape[1:4], mode="trilinear", align_corners=True)
    return grid + field.movedim(1, -1)


def _moments(pixels: Tensor) -> tuple[Tensor, Tensor]:
    deviation, mean = torch.std_mean(pixels, (2, 3, 4), keepdim=True)
    return mean, deviation + 1e-6


def restyle_patches(pixels: Tensor, strength: float) -> Tensor:
    """Another scanner's look: gamma, shading, thicker slices, contrast and level. Values may have any range."""
    mean, deviation = _moments(pixels)
    lowest = pixels.amin((2, 3, 4), keepdim=True)
    styled = (pixels - lowest) / (pixels.amax((2, 3, 4), keepdim=True) - lowest + 1e-6)
    knots = 0.15 * strength * torch.randn(*pixels.shape[:2], 3, 3, 3, device=pixels.device)
    shading = F.interpolate(knots, pixels.shape[2:], mode="trilinear", align_corners=True).exp()
    styled = styled ** (uniform(pixels, -0.5, 0.5) * strength).exp() * shading
    styled = sometimes(0.5, torch.cat([thickened(patch, strength) for patch in styled.split(1)]), styled)
    styled_mean, styled_deviation = _moments(styled)
    gain, offset = (uniform(pixels, -0.2, 0.2) * strength).exp(), uniform(pixels, -0.1, 0.1) * strength
    return ((styled - styled_mean) / styled_deviation * gain + offset) * deviation + mean


def thickened(pixels: Tensor, strength: float) -> Tensor:
    """As if taken in slices up to 1 + 3 x `strength` times as thick, across any one axis."""
    coarse, axis = list(pixels.shape[2:]), int(torch.randint(3, ()))
    coarse[axis] = math.ceil(coarse[axis] / (1 + 3 * strength * float(torch.rand(()))))
    return F.interpolate(F.interpolate(pixels, coarse, mode="area"), pixels.shape[2:], mode="trilinear")


def roughen_patches(pixels: Tensor) -> Tensor:
    """Half of them get noise."""
    return sometimes(0.5, pixels + uniform(pixels, 0, 0.2) * _moments(pixels)[1] * torch.randn_like(pixels), pixels)


def borrow_levels(pixels: Tensor, lenders: Tensor) -> Tensor:
    """Give each channel the mean of the lender's, and a deviation between its own and the lender's."""
    (mean, deviation), (lent_mean, lent_deviation) = _moments(pixels), _moments(lenders)
    return (pixels - mean) * (lent_deviation / deviation) ** uniform(pixels, 0, 1) + lent_mean
