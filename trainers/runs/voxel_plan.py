"""The input rule of a new 3-D network, from its training volumes. The choices are after nnU-Net's."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from datasets import Dataset

from fairdomain_hf.data.volumes import spread_evenly, volume_rows, voxels_of
from fairdomain_hf.errors import InputError
from fairdomain_hf.images.input_rule import DEFAULT_SCALING, WINDOW_CURE, has_air_and_tissue
from fairdomain_hf.images.voxels import ZSCORE, VoxelRule
from fairdomain_hf.models.architectures.unet3d import stages_for

MEASURED_VOLUMES = 32
MAX_PATCH_VOXELS, SHORTEST_SIDE = 128**3, 8
THICK = 3  # an axis with steps so many times the others' is sampled more finely than its median


def planned_rule(rows: Dataset, stated: Mapping[str, Any], window: str) -> dict[str, Any]:
    """What is `stated` holds, and the rest follows from the volumes. `window` is the rule that `--window` gives."""
    if stray := stated.keys() - (known := asdict(VoxelRule([])).keys() - {"channels"}):
        raise InputError(f"--model-config: voxel_rule has no {min(stray)!r}. It has: {', '.join(sorted(known))}.")
    spans, volumes, seems_ct = volume_rows(rows), [], False
    for place in spread_evenly(len(spans), MEASURED_VOLUMES):
        voxels = voxels_of(rows, spans[place].start)
        seems_ct |= has_air_and_tissue(voxels.view.apply(voxels.values[0]))
        volumes.append(replace(voxels, values=np.broadcast_to(0, voxels.values.shape)))  # only its grid is kept
    if seems_ct and window == DEFAULT_SCALING and "intensity" not in stated:
        raise InputError(f"These volumes seem to be CT in Hounsfield units, which needs a window. {WINDOW_CURE}")
    usual = {
        "patch": [SHORTEST_SIDE] * 3,
        "orientation": "RAS" if any(each.affine is not None for each in volumes) else None,
        "intensity": ZSCORE if window == DEFAULT_SCALING else window,
        "channels": len(volumes[0].values),
        "overlap": 0.5,
        "blend": "gaussian",
    }
    rule = VoxelRule.checked(**usual | dict(stated))
    steps = [np.take(each.steps, each.turn(rule.orientation).axes) for each in volumes if each.steps]
    if steps and "spacing" not in stated:
        rule = replace(rule, spacing=usual_spacing(np.array(steps)))
    if "patch" not in stated:
        shape = np.median([rule.grid_of(each).shape for each in volumes], axis=0)
        rule = replace(rule, patch=patch_for(np.ceil(shape).astype(int).tolist(), rule.spacing))
    return asdict(rule)


def usual_spacing(steps: np.ndarray) -> list[float]:
    """The median of each axis. Across thick slices it is the lowest tenth, so that thinner ones are not wasted."""
    spacing = np.median(steps, axis=0)
    if spacing.max() > THICK * np.median(spacing):
        spacing[spacing.argmax()] = np.percentile(steps[:, spacing.argmax()], 10)
    return spacing.round(4).tolist()


def patch_for(shape: list[int], spacing: Any) -> list[int]:
    """The usual volume, cut along its longest side in millimetres until it is small enough, in sides that halve."""
    sides = np.maximum(shape, SHORTEST_SIDE)
    sides[sides.argmax()] = max(sides.max(), 2 * SHORTEST_SIDE)  # The network halves it twice at least.
    while sides.prod() > MAX_PATCH_VOXELS:
        sides[np.where(sides > SHORTEST_SIDE, sides * (spacing or 1), 0).argmax()] -= 1
    # Rounding up would spend much of each step on padding.
    return (sides - sides % np.prod(stages_for(sides.tolist(), spacing)[1], axis=0)).tolist()
