"""Where loaded data is kept, and how a change in its files is noticed."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from fairdomain_hf.files import failure_explained

CURE = "Set HF_DATASETS_CACHE to a folder that you can write to."


def cache_folder() -> Path:
    """A folder in the `datasets` cache that only its owner can open. Users who share that cache each get their own."""
    import datasets

    owner = f"-{os.getuid()}" if hasattr(os, "getuid") else ""
    folder = Path(datasets.config.HF_DATASETS_CACHE).expanduser() / f"fairdomain{owner}"
    with failure_explained(folder, CURE):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if folder.stat().st_mode & 0o077:
            folder.chmod(0o700)
    return folder


def stamp(files: Iterable[Path | str], *settings: object) -> str:
    """Changes when any of the files does, without reading them.

    The change time and the inode give away a file that was replaced by one of the same size and date.
    """
    digest = hashlib.sha256(repr(settings).encode())
    for file in files:
        try:
            status = os.stat(file)
            state = (status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
        except (OSError, ValueError):
            state = None
        digest.update(repr((os.path.abspath(file), state)).encode())
    return digest.hexdigest()[:32]
