"""Write a dataset's folder whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fairdomain_hf.errors import InputError


@contextmanager
def new_folder(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A folder to fill, which takes the place of `path` when the block ends well. Only its owner can open it."""
    target = Path(path).expanduser().resolve()
    try:
        if target.exists() and (target.is_file() or any(target.iterdir())):
            raise InputError(f"{path} is not an empty folder, and nothing was written. Choose a new one.")
        if target == Path.cwd():
            raise InputError(f"{path} is the working folder, which cannot be replaced. Choose a new one.")
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = Path(tempfile.mkdtemp(prefix=f".{target.name}.incomplete-", dir=target.parent))
        try:
            yield partial
            if target.exists():
                target.rmdir()
            partial.rename(target)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    except OSError as error:
        raise InputError(f"Cannot write {path} ({error.strerror or error}). Choose another folder.") from None
