"""Read cases' images and masks, each file once, on several cores where that pays."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from fairdomain_hf.data.cases import Case, Layout, Problems
from fairdomain_hf.data.encoding import read_plain
from fairdomain_hf.data.manifest import indexed_coding
from fairdomain_hf.errors import InputError
from fairdomain_hf.images import MaskCoding, MaskSurvey
from fairdomain_hf.images.decoding import reading
from fairdomain_hf.images.runs import Runs
from fairdomain_hf.images.voxels import Voxels
from fairdomain_hf.threads import in_threads

_KEPT_BYTES = 200_000_000  # of masks, between finding their coding and using it
_THREADS = 8
_WORTH_A_THREAD = 250_000  # values in an image. Below that, threads mostly wait for Python's lock.
_TOO_MUCH_AT_ONCE = 50_000_000

Result = TypeVar("Result")


@dataclass
class Pixels:
    image: np.ndarray
    mask: np.ndarray | None  # class indices
    file: bytes | None  # the image as it came, where that can be stored
    image_hash: str
    mask_hash: str
    mask_values: list[int]  # as stored
    voxels: Voxels | None = None  # for a 3-D network


class PixelReader:
    def __init__(self, layout: Layout, cases: Sequence[Case], problems: Problems) -> None:
        self._layout = layout
        self._kept: dict[int, tuple[Runs, list[int]]] = {}
        self._size = 0  # of the last image read
        self.coding = self._coding([case for case in cases if case.read_mask], problems)

    def read(self, cases: Sequence[Case]) -> Iterator[tuple[Pixels | None, Problems]]:
        return self._each(self._read, cases)

    def _each(self, read: Callable[[Case], Result], cases: Sequence[Case]) -> Iterator[Result]:
        """The results in order. The first case's size tells whether threads pay."""
        yield from map(read, cases[:1])
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        pays = self._layout.threadsafe and _WORTH_A_THREAD < self._size < _TOO_MUCH_AT_ONCE
        yield from in_threads(read, cases[1:], min(cores, _THREADS) if pays else 1)

    def _coding(self, cases: Sequence[Case], problems: Problems) -> MaskCoding | None:
        layout = self._layout
        if not cases:
            return None
        if layout.options.mask_values:
            return MaskCoding.parse(layout.options.mask_values)
        if layout.coding:
            return layout.coding
        survey, room = MaskSurvey(), _KEPT_BYTES
        holders: dict[int, list[Case]] = {}
        for case, stored in zip(cases, self._each(self._readable_mask, cases), strict=True):
            if stored is not None:
                runs, values = _with_values(stored)
                for value in survey.add(stored, case.where, values):
                    holders.setdefault(value, []).append(case)
                if (room := room - runs.nbytes) > 0:
                    self._kept[id(case)] = runs, values
        if layout.mask_classes:
            black_and_white = len(layout.mask_classes) == 2 and survey.values <= {0, 255}
            names = list(layout.mask_classes)
            return MaskCoding(names, {0: 0, 255: 1}) if black_and_white else indexed_coding(names)
        if survey.values == {0} and layout.whole:
            problems.add(f"Every mask of {layout.source} holds only 0. Export the masks again.")
        try:
            return survey.coding(f"The masks of {layout.source}")
        except InputError as error:
            message, rarest = str(error), min(holders.values(), key=len)
            if len(holders) > 2:
                message += f" The rarest value is in {len(rarest)} of them, first at {rarest[0].where}."
            problems.add(message)
            return None

    def _readable_mask(self, case: Case) -> np.ndarray | None:
        with Problems().noting():  # An unreadable mask is reported when its case is read.
            stored = case.read_mask() if case.read_mask else None
            stored = stored.array() if isinstance(stored, Runs) else stored
            self._size = 0 if stored is None else stored.size
            return stored
        return None

    def _read(self, case: Case) -> tuple[Pixels | None, Problems]:
        problems, image, mask, file, voxels = Problems(), None, None, None, None
        values: list[int] = []
        with problems.noting(case.where):
            with reading(case.file_name):
                plain = read_plain(case.read_file()) if case.read_file else None
            image, file = plain or (case.read_image(), None)
            if isinstance(image, Voxels):
                image, voxels = image.slices(), image
        if case.read_mask:
            with problems.noting(case.where):
                kept = self._kept.pop(id(case), None)
                runs, values = kept or _with_values(case.read_mask())
                if image is not None:
                    _check_size(runs.shape, image.shape[: 2 + case.is_volume], case.file_name)
                if self.coding and all(self.coding.indices.get(value) == value for value in values):
                    mask = np.ascontiguousarray(runs.holding(runs.values.astype(np.uint8)).array())
                elif self.coding:
                    mask = np.ascontiguousarray(self.coding.to_indices(runs, f"the mask of {case.file_name}"))
        if image is None:
            return None, problems
        self._size = image.size
        mask_hash = "" if mask is None else hashlib.sha256(mask.data).hexdigest()
        return Pixels(image, mask, file, _hash(image, case.is_volume), mask_hash, values, voxels), problems


def _with_values(mask: np.ndarray | Runs) -> tuple[Runs, list[int]]:
    runs = mask if isinstance(mask, Runs) else Runs.of(mask)
    return runs, runs.distinct()


def _check_size(mask: tuple[int, ...], image: tuple[int, ...], name: str) -> None:
    if mask != image:
        turned = " A mask belongs to the upright image, so turn it." if mask[::-1] == image else ""
        raise InputError(
            f"the mask is {' x '.join(map(str, mask[::-1]))}, but the image {name} is "
            f"{' x '.join(map(str, image[::-1]))}. Save the mask at its image's size.{turned}"
        )


def _hash(image: np.ndarray, is_volume: bool) -> str:
    """Grey that was saved as RGB is the same picture. One row tells nearly every picture that is in colour."""
    if image.ndim == 3 and not is_volume:
        parts = image[len(image) // 2], image
        if all((part[..., 0] == part[..., channel]).all() for part in parts for channel in (1, 2)):
            image = image[..., 0]
    digest = hashlib.sha256(repr(image.shape).encode())
    digest.update(np.ascontiguousarray(image).data)
    return digest.hexdigest()
