"""Files and folders that appear whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError

from fairdomain_hf.errors import InputError

UNFINISHED = ".writing-"


class WriteError(InputError, OSError):
    """The disk did not take what was written, most often because it is full."""


@contextmanager
def _failure_explained(path: Path) -> Iterator[None]:
    try:
        yield
    except WriteError:
        raise
    except (OSError, SafetensorError) as error:
        free = shutil.disk_usage(next(folder for folder in path.absolute().parents if folder.is_dir())).free
        raise WriteError(
            f"Cannot write {path} ({error}). Its disk has {free / 1e6:,.0f} MB free. What was saved before is kept: "
            "make room there, and run the same command again."
        ) from None


def _flush(path: Path) -> None:
    """Wait until a file's content, or a folder's names, would outlive a power cut."""
    if path.is_dir() and os.name != "posix":
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _set_aside(folder: Path) -> Path:
    """Renaming is one act and deleting is many, so a kill never leaves half a folder under its own name."""
    aside = folder.with_name(f"{UNFINISHED}{folder.name}.old")
    shutil.rmtree(aside, ignore_errors=True)
    if folder.is_dir():
        folder.rename(aside)
    return aside


def discard(folder: Path) -> None:
    shutil.rmtree(_set_aside(folder), ignore_errors=True)


@contextmanager
def written_whole(folder: Path) -> Iterator[Path]:
    """Yield a scratch folder that takes the name `folder` once all of it is on the disk."""
    scratch = folder.with_name(f"{UNFINISHED}{folder.name}")
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        with _failure_explained(folder):
            scratch.mkdir(parents=True)
            yield scratch
            for path in [*scratch.rglob("*"), scratch]:
                _flush(path)
            replaced = _set_aside(folder)
            scratch.rename(folder)
            _flush(folder.parent)
        shutil.rmtree(replaced, ignore_errors=True)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def write_whole(path: Path, text: str) -> None:
    scratch = path.with_name(f"{UNFINISHED}{path.name}")
    with _failure_explained(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            scratch.write_text(text, encoding="utf-8")
            _flush(scratch)
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
