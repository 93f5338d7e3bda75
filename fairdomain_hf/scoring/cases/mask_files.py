"""Score the pairs of mask files that a table names, one pair in memory at a time."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from fairdomain_hf.errors import InputError
from fairdomain_hf.images import IGNORE, Geometry, MaskCoding, MaskSurvey, PaletteWatch, read_geometry
from fairdomain_hf.images.formats import has_voxels, holds_outlines
from fairdomain_hf.images.geometry import Reorientation, scoring_spacing, spacing_of
from fairdomain_hf.images.masks import StoredMask
from fairdomain_hf.images.placement import box_in, lay, shared_grid
from fairdomain_hf.images.runs import Runs
from fairdomain_hf.scoring.cases.mask_codings import Codings
from fairdomain_hf.scoring.cases.masks import Spacing, check_tolerance, score_masks
from fairdomain_hf.scoring.metrics import structure_metrics
from fairdomain_hf.scoring.settings import read_spacing
from fairdomain_hf.tables.cells import cell_text, locate, read_spacings, resolve_path
from fairdomain_hf.tables.domains import read_domains
from fairdomain_hf.tables.groups import Bins, assign_groups, columns_of
from fairdomain_hf.threads import in_threads

MASK_COLUMNS = ["mask_file_name", "prediction_file_name"]
# Where a row's image is, if not at its file_name.
IMAGE_COLUMN = "image_beside_mask"
# References that were read to learn their coding are kept as runs, which are tiny, up to this many bytes in all.
_KEPT_BYTES = 64 << 20


@dataclass(frozen=True)
class ScoredPair:
    """One case as `on_case` and the gallery see it.

    Args:
        name: What to call it.
        image: Its pixels, its file, or None.
        reference: Class indices, on the image.
        prediction: Likewise.
        scores: From `score_masks`.
        class_names: By index.
        groups: Its domain and its group under each attribute.

    Example:
        `audit("masks.csv", on_case=lambda pair: print(pair.name, pair.scores))`
    """

    name: str
    image: np.ndarray | Path | None
    reference: np.ndarray
    prediction: np.ndarray
    scores: Mapping[str, float]
    class_names: Sequence[str]
    groups: Mapping[str, str] = field(default_factory=dict)


OnCase = Callable[[ScoredPair], None]


def case_groups(frame: pd.DataFrame, attributes: Sequence[str], bins: Bins | None = None) -> list[dict[str, str]]:
    """Each row's domain, if the table has several or names one, and its groups."""
    domains = read_domains(frame)
    columns = {"domain": domains} if set(domains) != {"all"} else {}
    columns |= {column: assign_groups(frame, column, bins) for column in columns_of(attributes) if column != "domain"}
    names = {
        column: [name if isinstance(name, str) else "unknown" for name in each] for column, each in columns.items()
    }
    return [{column: each[row] for column, each in names.items()} for row in range(len(frame))]


def score_mask_files(
    frame: pd.DataFrame,
    folder: Path,
    mask_values: str | None = None,
    prediction_values: str | None = None,
    spacing: Spacing | float = None,
    on_case: OnCase | None = None,
    *,
    mask_axes: str | None = None,
    nsd_tolerance: float | None = None,
    attributes: Sequence[str] = (),
    bins: Bins | None = None,
) -> pd.DataFrame:
    """The table with the columns of `score_masks` added. A row that lacks either file gets no scores."""
    check_tolerance(nsd_tolerance)
    if mask_axes:
        Reorientation.parse(mask_axes)
    spacings = read_spacings(frame) if spacing is None else [read_spacing(spacing)] * len(frame)
    images = paths_in(frame, IMAGE_COLUMN if IMAGE_COLUMN in frame.columns else "file_name", folder)
    truths, guesses = (paths_in(frame, column, folder) for column in MASK_COLUMNS)
    if not any(truth and guess for truth, guess in zip(truths, guesses, strict=True)):
        raise InputError(f"{locate(frame)}: no row has both a mask_file_name and a prediction_file_name.")
    _refuse_two_references(frame, images, truths, guesses)
    references = _References()
    codings = Codings.decide(
        frame, mask_values, prediction_values, lambda: references.coding(frame, truths, guesses), (truths, guesses)
    )
    scorer = _PairScorer(references, codings, mask_axes, nsd_tolerance, ours="prediction_values" in frame.columns)
    groups = case_groups(frame, attributes, bins) if on_case else []
    rows: list[Mapping[str, float]] = []
    for place, (row, image, truth, guess) in enumerate(zip(frame.index, images, truths, guesses, strict=True)):
        if truth is None or guess is None:
            rows.append({})
            continue
        with at_row(frame, row):
            pair = scorer.score(image, truth, guess, spacings[place])
        rows.append(pair.scores)
        if on_case is not None:
            on_case(replace(pair, groups=groups[place]))
        del pair
    codings.check(locate(frame))
    scores = pd.DataFrame(rows, index=frame.index).rename(columns=str.lower)
    if "mask_depth" in scores and scores["mask_depth"].count() < scores["mask_height"].count():
        raise InputError(f"{locate(frame)} names both volumes and 2-D masks, whose scores differ. Audit them apart.")
    stale = [column for column in frame.columns if column in scores or column.partition(":")[0] in structure_metrics()]
    scored = pd.concat([frame.drop(columns=stale), scores], axis=1)
    scored.attrs = frame.attrs
    # A reference names its case, unless several share it, as the healthy may share one empty mask.
    is_shared = pd.DataFrame({"domain": read_domains(frame).to_numpy(), "mask": truths}).dropna().duplicated().any()
    return scored if "file_name" in frame.columns or is_shared else scored.assign(file_name=frame["mask_file_name"])


class _References:
    """Reads each reference once, even where all must be seen before any is scored."""

    def __init__(self) -> None:
        self._palettes = PaletteWatch()
        self._kept: dict[Path, tuple[Runs, Geometry]] = {}

    def coding(self, frame: pd.DataFrame, paths: Sequence[Path | None], guesses: Sequence[Path | None]) -> MaskCoding:
        guess_of = dict(zip(paths, guesses, strict=True))
        survey, rows = MaskSurvey(), {path: row for row, path in zip(frame.index, paths, strict=True) if path}

        def look_at(path: Path) -> None:
            with at_row(frame, rows[path]):
                mask, runs = self.open(path)
                guess = guess_of[path] if has_voxels(path) and mask.values[[0, -1]].any() else None
                is_box = guess and not holds_outlines(guess) and box_in(mask.geometry, read_geometry(guess))
            if is_box:  # Its structures reach its edges, and the background lies beyond them.
                survey.add(np.pad(mask.values, 1), path)
            else:
                survey.add(mask.values, path, runs.distinct())
            if runs.nbytes * len(rows) <= _KEPT_BYTES:
                self._kept[path] = runs, mask.geometry

        list(in_threads(look_at, rows, 2 if all(map(has_voxels, rows)) else 1))
        return survey.coding(f"{locate(frame)}: the reference masks")

    def open(
        self, path: Path, onto: Geometry | None = None, coding: MaskCoding | None = None
    ) -> tuple[StoredMask, Runs]:
        if path in self._kept:
            runs, geometry = self._kept[path]
            return StoredMask(runs.array(), geometry), runs
        mask = self._palettes.open_mask(path, onto, coding)
        return mask, Runs.of(mask.values)


@dataclass
class _PairScorer:
    references: _References
    codings: Codings
    axes: str | None
    nsd_tolerance: float | None
    ours: bool  # `predict` wrote the predictions, so pictures among them lie on the image as it is shown
    _palettes: PaletteWatch = field(default_factory=PaletteWatch)

    def score(self, image: Path | None, truth: Path, guess: Path, stated: tuple[float, ...] | None) -> ScoredPair:
        name, grid = (image or truth).name, None
        with suppress(InputError):  # An audit needs no image, and tables often name images that are elsewhere.
            grid = read_geometry(image) if image else None
        canvas = _grid_for_outlines(grid, truth, guess)
        readers = (lambda: self._reference(truth, canvas), lambda: self._prediction(guess, canvas))
        reference, prediction = in_threads(operator.call, readers, 2 if has_voxels(truth) else 1)
        own, other = reference.geometry, prediction.geometry
        if grid is None or (sorted(grid.sides) != sorted(own.sides) and box_in(own, grid) is None):
            # A picture of another size can still stand behind the outlines, but its spacing is not the masks'.
            image = image if grid and not grid.is_volume and not own.is_volume else None
            grid = None
        scored_on = grid or shared_grid(own, other)
        try:
            truths, guesses = self._laid(reference, prediction, scored_on)
        except InputError:
            # Two masks that fit each other can be scored without knowing which way round they lie on the image.
            if (
                grid is None
                or own.has_voxels != other.has_voxels
                or (grid.is_placed and other.is_placed > own.is_placed)
            ):
                raise
            image, scored_on = None, shared_grid(own, other)
            truths, guesses = self._laid(reference, prediction, scored_on)
            if grid.steps and stated is None and set(spacing_of(own, other) or [1]) == {1}:
                if (steps := _steps_in_any_order(grid, scored_on.sides)) is None:
                    raise
                scored_on = replace(scored_on, steps=steps, rival=None)
        return self._scored(name, image, truths, guesses, scoring_spacing(scored_on, own, other, stated=stated))

    def _reference(self, path: Path, canvas: Geometry | None) -> StoredMask:
        mask, runs = self.references.open(path, canvas, self.codings.reference)
        return replace(mask, values=self.codings.reference_indices(mask, runs))

    def _prediction(self, path: Path, canvas: Geometry | None) -> StoredMask:
        mask = self._palettes.open_mask(path, canvas, self.codings.prediction)
        return replace(mask, values=self.codings.prediction_indices(mask))

    def _laid(self, reference: StoredMask, prediction: StoredMask, grid: Geometry) -> tuple[np.ndarray, np.ndarray]:
        own, other = reference.geometry, prediction.geometry
        if own.has_voxels and other.has_voxels and not grid.is_placed and grid.path not in (own.path, other.path):
            # The masks lie on each other first, since the image says nothing of its place.
            shared = shared_grid(own, other)
            truth, guess = (shared.stored(each) for each in self._laid(reference, prediction, shared))
            axes = None if grid.has_voxels else self.axes
            return lay(truth, shared, grid, axes), lay(guess, shared, grid, axes)
        if own.has_voxels and other.has_voxels and own.is_placed > other.is_placed and box_in(own, grid) is None:
            guess = lay(own.stored(lay(prediction.values, other, own, self.axes)), own, grid, self.axes)
        elif self.ours and not other.has_voxels and other.shape == grid.shape:
            guess = other.shown(prediction.values)
        else:
            guess = lay(prediction.values, other, grid, self.axes)
        return lay(reference.values, own, grid, self.axes), guess

    def _scored(
        self, name: str, image: Path | None, reference: np.ndarray, prediction: np.ndarray, spacing: Spacing
    ) -> ScoredPair:
        names, regions = self.codings.reference.class_names, self.codings.regions
        if IGNORE in self.codings.prediction.indices.values() and (reference[prediction == IGNORE] != IGNORE).any():
            raise InputError(
                "the prediction marks pixels as ignored that the reference does not. "
                "Give each of its values a class with --prediction-values."
            )
        if not regions:
            scores = score_masks(reference, prediction, names, spacing, nsd_tolerance=self.nsd_tolerance)
            self.codings.watch(reference, prediction, [scores[f"dice:{each}"] for each in names[1:]])
            return ScoredPair(name, image, reference, prediction, scores, names)
        scores, painted = {}, np.zeros(IGNORE + 1, dtype=np.uint8)
        runs = Runs.of(reference), Runs.of(prediction)
        for number, indices in sorted(enumerate(regions.values(), 1), key=lambda each: -len(each[1])):
            painted[indices], painted[IGNORE] = number, IGNORE  # A smaller region is drawn over one that holds it.
        for region, indices in regions.items():
            member = np.zeros(IGNORE + 1, dtype=np.uint8)
            member[indices], member[IGNORE] = 1, IGNORE
            truth, guess = (each.holding(member[each.values]).array() for each in runs)
            scores |= score_masks(truth, guess, [names[0], region], spacing, nsd_tolerance=self.nsd_tolerance)
        truth, guess = (each.holding(painted[each.values]).array() for each in runs)
        return ScoredPair(name, image, truth, guess, scores, [names[0], *regions])


def _grid_for_outlines(image: Geometry | None, truth: Path, guess: Path) -> Geometry | None:
    """Where DICOM's outlines are drawn: on the image, else on the other mask's grid, else in the box round two SEGs."""
    label_maps = [path for path in (truth, guess) if not holds_outlines(path)]
    if len(label_maps) == 2 or image is not None:
        return image
    if label_maps:  # A mask that is saved as DICOM images is a series of its own.
        return replace(read_geometry(label_maps[0]), uids=frozenset())
    return shared_grid(read_geometry(truth), read_geometry(guess))


def _steps_in_any_order(grid: Geometry, sides: tuple[int, ...]) -> tuple[float, ...] | None:
    """The grid's steps along axes of these sides, if the sides alone tell them."""
    if grid.steps is None or grid.rival_spacing or sorted(sides) != sorted(grid.sides):
        return None
    steps = dict(zip(grid.view.axes[-len(grid.shape) :], grid.spacing or (), strict=True))
    by_side = {grid.sides[axis]: step for axis, step in steps.items()}
    if not np.allclose([by_side[grid.sides[axis]] for axis in steps], list(steps.values()), rtol=1e-4):
        return None
    return tuple(by_side.get(side, 1.0) for side in sides)


def paths_in(frame: pd.DataFrame, column: str, folder: Path) -> list[Path | None]:
    cells = map(cell_text, frame[column]) if column in frame.columns else [""] * len(frame)
    return [resolve_path(folder, cell) if cell else None for cell in cells]


def _refuse_two_references(frame: pd.DataFrame, *paths: Sequence[Path | None]) -> None:
    first: dict[tuple[Path, Path], tuple[object, Path]] = {}
    for row, image, truth, guess in zip(frame.index, *paths, strict=True):
        if image and truth and guess and (earlier := first.setdefault((image, guess), (row, truth)))[1] != truth:
            raise InputError(
                f"{locate(frame, row)}: {image.name} has two masks, {truth.name} here and {earlier[1].name} in row "
                f"{earlier[0]}, for one prediction. Merge them into one label map, or audit each rater apart."
            )


@contextmanager
def at_row(frame: pd.DataFrame, row: object) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{locate(frame, row)}: {error}") from None
