"""One case's segmentation scores, taken on the reference mask's grid."""

import math
from collections.abc import Sequence

import numpy as np

from fairdomain_hf.errors import InputError
from fairdomain_hf.images.coding import IGNORE
from fairdomain_hf.images.runs import memory_order, shared_runs
from fairdomain_hf.scoring.cases.surfaces import surface_scores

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
        reference: Its pixels of 255 are ignored in both masks.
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
    truth, guess, all_ignored = _cropped(reference.transpose(axes), prediction.transpose(axes), len(class_names))
    counts = overlaps(truth, guess, len(class_names))
    surfaces = {}
    if distances and truth.size:
        surfaces = surface_scores(truth, guess, len(class_names), tuple(steps[a] for a in axes), tolerance or 0.0)
    diagonal = math.hypot(*np.multiply(steps, shape))
    voxel = 1.0 if spacing is None else math.prod(steps) / 1000
    scores: dict[str, float] = {}
    for index, name in enumerate(class_names[1:], 1):
        pixels, predicted = int(counts[index].sum()), int(counts[:, index].sum())
        own = dict(zip(("dice", "iou"), dice_and_iou(int(counts[index, index]), pixels, predicted), strict=True))
        if distances:
            own["hd95"], nsd = surfaces.get(index, (diagonal, 0.0) if pixels or predicted else (0.0, 1.0))
            own |= {} if tolerance is None else {"nsd": nsd}
            own |= {"volume_error": abs(predicted - pixels) * voxel} if is_volume else {}
        if all_ignored or (is_volume and not pixels and not predicted):
            own = dict.fromkeys(own, math.nan)
        scores |= {f"{metric}:{name}": value for metric, value in own.items()} | {f"reference_pixels:{name}": pixels}
    if distances and not is_volume:
        scores |= _cup_to_disc_error(truth, guess, class_names)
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
        axes = ["rows and columns", "slices, rows and columns"][reference.ndim - 2]
        raise InputError(f"The spacing is {list(spacing)}, but it must give the millimetres between {axes}, above 0.")
    check_tolerance(tolerance)


def _cropped(reference: np.ndarray, prediction: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray, bool]:
    """Both masks within the box round their structures, cleared where ignored; and whether every pixel is."""
    masks = [_as_indices(mask, classes) for mask in (reference, prediction)]
    box = _box(*masks)
    truth, guess = (np.ascontiguousarray(mask[box]) for mask in masks)
    all_ignored = False
    if classes <= IGNORE and truth.max(initial=0) >= IGNORE:
        scored = truth != IGNORE
        all_ignored = truth.size == reference.size and not scored.any()
        truth, guess = truth * scored, guess * scored
    for mask, whole in ((truth, reference), (guess, prediction)):
        if mask.max(initial=0) >= classes:
            raise _not_indices(whole, classes)
    return truth, guess, all_ignored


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


def dice_and_iou(shared: int, in_reference: int, in_prediction: int) -> tuple[float, float]:
    """Both scores from three pixel counts. Two empty masks agree perfectly."""
    total = in_reference + in_prediction
    return (2 * shared / total, shared / (total - shared)) if total else (1.0, 1.0)


def cup_to_disc_ratio(mask: np.ndarray, class_names: Sequence[str]) -> float | None:
    """The cup's height over that of cup and rim together: NaN without a disc, None if those are not the classes.

    The disc is the largest connected piece of both, and the cup the largest piece within it.
    """
    names = [name.lower() for name in class_names]
    if "cup" not in names or "rim" not in names:
        return None
    cup = mask == names.index("cup")
    disc = cup | (mask == names.index("rim"))
    if not disc.any():
        return math.nan
    disc = _largest_piece(disc)
    return np.count_nonzero(_largest_piece(cup & disc).any(axis=1)) / np.count_nonzero(disc.any(axis=1))


def _largest_piece(mask: np.ndarray) -> np.ndarray:
    padded = np.zeros((len(mask), mask.shape[1] + 2), dtype=bool)
    padded[:, 1:-1] = mask
    starts, lengths = shared_runs(padded.ravel())
    starts, ends = starts[1::2], (starts + lengths)[1::2]
    # Most are plainly one piece: a run in each row, which touches the run above it.
    if (starts[1:] - padded.shape[1] <= ends[:-1]).all() and (ends[1:] - padded.shape[1] >= starts[:-1]).all():
        return mask
    from scipy.ndimage import label  # slow to import, and tables of scores never need it

    pieces = label(mask, np.ones((3, 3)))[0]
    return pieces == 1 + np.bincount(pieces[mask])[1:].argmax()


def _cup_to_disc_error(reference: np.ndarray, prediction: np.ndarray, class_names: Sequence[str]) -> dict[str, float]:
    true_ratio, ratio = cup_to_disc_ratio(reference, class_names), cup_to_disc_ratio(prediction, class_names)
    if true_ratio is None or ratio is None:
        return {}
    missed = math.isnan(ratio) and not math.isnan(true_ratio)
    return {"cdr_error": 1.0 if missed else abs(ratio - true_ratio)}
