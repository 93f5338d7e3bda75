"""One case's segmentation scores, taken on the reference mask's grid."""

import math
from collections.abc import Sequence

import numpy as np

from fairdomain_hf.errors import InputError
from fairdomain_hf.images.runs import memory_order, shared_runs
from fairdomain_hf.scoring.cases.surfaces import surface_scores
from fairdomain_hf.scoring.metrics import Structure, mask_metrics
from fairdomain_hf.tasks import IGNORE

Spacing = Sequence[float] | None

DEFAULT_NSD_TOLERANCE = 1.0
_SIDE_COLUMNS = ("mask_depth", "mask_height", "mask_width")
_STEP_COLUMNS = ("mask_slice_mm", "mask_row_mm", "mask_column_mm")


def score_masks(
    reference: np.ndarray,
    prediction: np.ndarray,
    class_names: Sequence[str],
    spacing: Spacing = None,
    *,
    distances: bool = True,
    nsd_tolerance: float | None = None,
) -> dict[str, float]:
    """A case's columns for `cases.csv`, from two 2-D or 3-D arrays of class indices.

    Args:
        reference: Its pixels of 255 are ignored in both masks, and their edge is no border.
        prediction: On the reference's grid.
        class_names: By index. The first is the background.
        spacing: Millimetres along each axis. Without it, distances are in pixels and volumes in voxels.
        distances: False gives Dice and IoU alone.
        nsd_tolerance: Adds the surface Dice at this distance. Volumes get it anyway, at 1.

    An organ that is in neither volume has NaN for its scores.
    """
    reference, prediction = np.asarray(reference), np.asarray(prediction)
    _check(reference, prediction, spacing, nsd_tolerance)
    shape, is_volume = reference.shape, reference.ndim == 3
    steps = (1.0,) * len(shape) if spacing is None else tuple(map(float, spacing))
    tolerance = DEFAULT_NSD_TOLERANCE if nsd_tolerance is None and is_volume else nsd_tolerance
    axes = memory_order(reference) if is_volume else (0, 1)
    truth, guess, ignored = _cropped(reference.transpose(axes), prediction.transpose(axes), len(class_names))
    all_ignored = ignored is not None and ignored.size == reference.size and bool(ignored.all())
    counts = overlaps(truth, guess, len(class_names))
    map_steps, surfaces = tuple(steps[axis] for axis in axes), {}
    if distances and truth.size:
        surfaces = surface_scores(truth, guess, len(class_names), map_steps, tolerance or 0.0, ignored)
    diagonal = math.hypot(*np.multiply(steps, shape))
    voxel = 1.0 if spacing is None else math.prod(steps) / 1000
    metrics = {name: metric for name, metric in mask_metrics().items() if distances or metric.is_overlap}
    scores: dict[str, float] = {}
    for index, class_name in enumerate(class_names[1:], 1):
        pixels, predicted = int(counts[index].sum()), int(counts[:, index].sum())
        agree = pixels == predicted == counts[index, index]
        hd95, surface_dice = surfaces.get(index, (0.0, 1.0) if agree else (diagonal, 0.0))
        structure = Structure(
            index,
            label_maps=(truth, guess),
            spacing=map_steps,
            voxel=voxel if is_volume else None,
            in_both=int(counts[index, index]),
            in_reference=pixels,
            in_prediction=predicted,
            hd95=hd95 if distances else None,
            surface_dice=surface_dice if distances and tolerance is not None else None,
        )
        is_undefined = all_ignored or (is_volume and not pixels and not predicted)
        for name, metric in metrics.items():
            if metric.of_structure and (value := metric.of_structure(structure)) is not None:
                scores[f"{name}:{class_name}"] = math.nan if is_undefined else value
        scores[f"reference_pixels:{class_name}"] = pixels
    for name, metric in metrics.items():
        if metric.of_image and not is_volume and (value := metric.of_image(truth, guess, class_names)) is not None:
            scores[name] = value
    if distances and tolerance is not None:
        scores["nsd_tolerance"] = float(tolerance)
    scores |= dict(zip(_SIDE_COLUMNS[-len(shape) :], shape, strict=True))
    return scores if spacing is None else scores | dict(zip(_STEP_COLUMNS[-len(shape) :], steps, strict=True))


def check_tolerance(tolerance: float | None) -> None:
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise InputError(f"--nsd-tolerance is {tolerance}. It is a distance in millimetres, from 0 up.")


def _check(reference: np.ndarray, prediction: np.ndarray, spacing: Spacing, tolerance: float | None) -> None:
    if reference.ndim not in (2, 3) or reference.shape != prediction.shape or not reference.size:
        raise InputError(
            f"The reference has the shape {reference.shape} and the prediction {prediction.shape}. "
            "Both must be 2-D or 3-D, and on the reference's grid: resize the prediction by nearest neighbour."
        )
    if spacing is not None and not (len(spacing) == reference.ndim and all(0 < step < math.inf for step in spacing)):
        axes = "rows and columns" if reference.ndim == 2 else "slices, rows and columns"
        raise InputError(f"The spacing is {list(spacing)}, but it must give the millimetres between {axes}, above 0.")
    check_tolerance(tolerance)


def _cropped(
    reference: np.ndarray, prediction: np.ndarray, classes: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Both masks within the box round their structures, cleared where ignored; and where that is, if anywhere."""
    masks = [_as_indices(mask, classes) for mask in (reference, prediction)]
    box = _box(*masks)
    truth, guess = (np.ascontiguousarray(mask[box]) for mask in masks)
    ignored = None
    if classes <= IGNORE and truth.max(initial=0) >= IGNORE:
        ignored = truth == IGNORE
        truth, guess = truth * ~ignored, guess * ~ignored
    for mask, whole in ((truth, reference), (guess, prediction)):
        if mask.max(initial=0) >= classes:
            raise _not_indices(whole, classes)
    return truth, guess, ignored


def _as_indices(mask: np.ndarray, classes: int) -> np.ndarray:
    if mask.dtype in (np.uint8, np.bool_):
        return mask.view(np.uint8)
    with np.errstate(invalid="ignore"):
        indices = mask.astype(np.uint8 if classes <= 256 else np.uint16)
    if not np.array_equal(indices, mask):
        raise _not_indices(mask, classes)
    return indices


def _not_indices(mask: np.ndarray, classes: int) -> InputError:
    return InputError(
        f"A mask holds values from {mask.min()} to {mask.max()}, but the class indices are the whole numbers from 0 "
        f"to {classes - 1}. A reference may also hold {IGNORE} for pixels to ignore."
    )


def _box(*masks: np.ndarray) -> tuple[slice, ...]:
    """The smallest box that holds everything but the background."""
    filled = [np.zeros(side, dtype=bool) for side in masks[0].shape]
    for mask in masks:
        axes = memory_order(mask)
        mask = mask.transpose(axes)
        for axis in axes:  # Only the first reduction sees the whole mask, and it runs along memory.
            along = mask.max(axis=tuple(range(1, mask.ndim))) > 0
            filled[axis] |= along
            mask = mask[_extent(along)].max(axis=0, initial=0)
    return tuple(map(_extent, filled))


def _extent(filled: np.ndarray) -> slice:
    positions = np.flatnonzero(filled)
    return slice(int(positions[0]), int(positions[-1]) + 1) if len(positions) else slice(0, 0)


def overlaps(reference: np.ndarray, prediction: np.ndarray, classes: int) -> np.ndarray:
    """The number of pixels of each reference class (rows) that got each predicted class (columns)."""
    truth, guess = reference.ravel(), prediction.ravel()
    starts, lengths = shared_runs(truth, guess)
    pairs = truth[starts].astype(np.intp) * classes + guess[starts]
    return np.bincount(pairs, lengths, classes * classes).reshape(classes, classes)
