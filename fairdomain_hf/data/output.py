"""Fill a folder that the user names, whole or not at all, and never over anything."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fairdomain_hf.errors import InputError
from fairdomain_hf.files import failure_explained, scratch_folder


@contextmanager
def new_folder(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A folder to fill, which takes the place of `path` when the block ends well. Only its owner can open it."""
    target = Path(path).expanduser().resolve()
    with failure_explained(target):
        if target.exists() and (target.is_file() or any(target.iterdir())):
            raise InputError(f"{path} is not an empty folder, and nothing was written. Choose a new one.")
    if target == Path.cwd() or os.path.ismount(target):
        kind = "the working folder" if target == Path.cwd() else "a mounted volume"
        raise InputError(f"{path} is {kind}, which cannot be replaced. Name a new folder inside it.")
    with scratch_folder(target, inside=target.parent) as scratch:
        yield scratch
        if target.exists():
            target.rmdir()
        scratch.rename(target)
