"""A long job in parts, each saved as it ends, so that processes can share them and a killed one can go on."""

import json
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm.auto import tqdm

from fairdomain_hf.data.cache import stamp
from fairdomain_hf.errors import InputError
from fairdomain_hf.files import (
    WriteError,
    check_folder,
    discard,
    failure_explained,
    read_json,
    write_folder,
    write_once,
)

PICTURES = 128  # in a part, which is whole batches; a volume is a part by itself
_MARK, _FILES, _RECORD, _VECTORS = ".shared-job", "files", "part.json", "vectors.npy"


@dataclass(frozen=True)
class Outcome:
    """What a part gave besides its files: each readable row's columns and its vector for `--looks`, and problems."""

    results: dict[int, dict[str, Any]]
    problems: dict[int, str]
    vectors: np.ndarray

    def save(self, folder: Path) -> None:
        (folder / _RECORD).write_text(json.dumps([list(self.results.items()), list(self.problems.items())]))
        np.save(folder / _VECTORS, self.vectors)

    @classmethod
    def read(cls, folder: Path) -> "Outcome":
        results, problems = read_json(folder / _RECORD)
        return cls(dict(results), dict(problems), np.load(folder / _VECTORS, allow_pickle=False))


def _launched(name: str, otherwise: int) -> int:
    """What `torchrun` and `accelerate launch` tell each of their processes."""
    return int(os.environ.get(name, otherwise))


def is_shared() -> bool:
    return _launched("WORLD_SIZE", 1) > 1


def own_gpu() -> str | None:
    if is_shared() and torch.cuda.is_available():
        return f"cuda:{_launched('LOCAL_RANK', 0) % torch.cuda.device_count()}"
    return None


def check_output(folder: Path) -> None:
    """A process that starts late may find that the others have finished. `Parts` tells whether it was its job."""
    try:
        check_folder(folder)
    except InputError:
        if not (is_shared() and (folder / _MARK).exists()):
            raise


def cut(volumes: Sequence[bool]) -> list[range]:
    """The rows of each part. They never depend on the processes, so neither do the batches and their rounding."""
    parts, first = [], 0
    for end, is_volume in enumerate(volumes, 1):
        if is_volume or end - first == PICTURES or end == len(volumes):
            parts.append(range(first, end))
            first = end
    return parts


@dataclass(frozen=True)
class Parts:
    """The parts wait beside `folder`. Locks on their files are all that the processes share.

    Attributes:
        rows: each part's, by a name that changes with anything that its results follow from.
    """

    folder: Path
    rows: dict[str, range]

    @property
    def _waiting(self) -> Path:
        folder = self.folder.resolve()
        return folder.with_name(f".predicting-{folder.name}")

    @property
    def _name(self) -> str:
        return stamp([], *self.rows)

    def _is_finished(self) -> bool:
        return (self.folder / _MARK).exists() and (self.folder / _MARK).read_text() == self._name and is_shared()

    @contextmanager
    def cleared(self) -> Iterator[None]:
        """Afterwards the parts are gone, unless the same command could still finish them."""
        try:
            yield
        except InputError as error:
            if not self._is_finished():
                if not isinstance(error, WriteError):
                    self._discard_own()
                raise
        discard(self._waiting)

    def _discard_own(self) -> None:
        """Only those without any result. The error may pass, and an earlier try's images may be within reach again."""
        for name in self.rows:
            if (part := self._waiting / name).is_dir() and not Outcome.read(part).results:
                discard(part)
        with suppress(OSError):
            self._waiting.rmdir()

    def compute(self, work: Callable[[range, Path], Outcome]) -> None:
        """This process's own parts, then from the end those that the others have not reached."""
        names, processes = list(self.rows), _launched("WORLD_SIZE", 1)
        order = dict.fromkeys([*names[_launched("RANK", 0) :: processes], *reversed(names)])
        with failure_explained(self.folder):
            self._waiting.mkdir(mode=0o700, parents=True, exist_ok=True)
        total = sum(map(len, self.rows.values()))
        with tqdm(desc="Predicting", total=total, unit="image", leave=False, disable=None) as bar:
            for name in order:
                check_folder(self.folder)

                def fill(folder: Path, rows: range = self.rows[name]) -> None:
                    (folder / _FILES).mkdir()
                    work(rows, folder / _FILES).save(folder)

                write_once(self._waiting / name, fill, private=True)
                bar.update(len(self.rows[name]))

    @contextmanager
    def joined(self) -> Iterator[tuple[Path, Iterator[Outcome]]]:
        """The output folder in the making, with all the parts' files. The first process to come here gets it."""
        with write_folder(self.folder, private=True) as stage:
            for name in self.rows:  # They are copied, so that a kill now loses nothing.
                shutil.copytree(self._waiting / name / _FILES, stage, dirs_exist_ok=True, copy_function=shutil.copyfile)
            if is_shared():
                (stage / _MARK).write_text(self._name)
            yield stage, (Outcome.read(self._waiting / name) for name in self.rows)
