"""Files and folders that appear whole or not at all."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError

from fairdomain_hf.errors import InputError

UNFINISHED = ".writing-"
_WRONG_PLACE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EEXIST, errno.ENOTDIR, errno.EISDIR, errno.ENOTEMPTY)


class WriteError(InputError, OSError):
    """The disk did not take what was written, most often because it is full."""


@contextmanager
def failure_explained(path: Path) -> Iterator[None]:
    try:
        yield
    except WriteError:
        raise
    except (OSError, SafetensorError) as error:
        if isinstance(error, OSError) and error.errno in _WRONG_PLACE:
            raise WriteError(f"Cannot write {path} ({error.strerror}). Choose another --output-dir.") from None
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
def scratch_folder(target: Path, inside: Path) -> Iterator[Path]:
    """A new owner-only folder in which to prepare `target`. What is not renamed out of it is removed."""
    with failure_explained(target):
        inside.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=inside, prefix=UNFINISHED) as scratch:
            yield Path(scratch)


@contextmanager
def written_whole(folder: Path) -> Iterator[Path]:
    """Yield a scratch folder that replaces `folder` once all of it is on the disk.

    Its name is fixed, so the next call clears what a kill left, and only one process may write `folder` at a time.
    """
    scratch = folder.with_name(f"{UNFINISHED}{folder.name}")
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        with failure_explained(folder):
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
    with failure_explained(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            scratch.write_text(text, encoding="utf-8")
            _flush(scratch)
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
