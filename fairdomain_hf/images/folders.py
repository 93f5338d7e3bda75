"""Find the images in a folder, the same way for datasets, predictions and audits."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from fairdomain_hf.errors import InputError
from fairdomain_hf.images.formats import is_image, is_volume, source_files

_DEEPEST_FOLDER = 6


def is_clutter(name: str) -> bool:
    """Whether an operating system or an office program left this behind."""
    return name.startswith((".", "~$")) or name in ("__MACOSX", "Thumbs.db", "desktop.ini")


def list_files(root: Path, complete: bool = False) -> list[Path]:
    """The files below a folder, in a fixed order, without clutter.

    Folders past a certain depth are left out or, with `complete`, refused.
    """
    files = []
    for parent, folders, names in os.walk(root, followlinks=True):
        folder = Path(parent)
        too_deep = len(folder.parts) - len(root.parts) >= _DEEPEST_FOLDER
        wanted = sorted(name for name in folders if not is_clutter(name))
        if too_deep and wanted and complete:
            raise InputError(
                f"{folder / wanted[0]} is more than {_DEEPEST_FOLDER} folders deep, or a link loops. "
                "Name folders nearer to the images."
            )
        folders[:] = [] if too_deep else wanted
        files += [folder / name for name in sorted(names) if not is_clutter(name)]
    return files


def images_in(folder: Path) -> list[Path]:
    """The image and mask files that lie directly in a folder, sorted."""
    paths = sorted(folder.iterdir())
    return [path for path in paths if not is_clutter(path.name) and not path.is_dir() and is_image(path)]


def with_series_joined(files: Iterable[Path]) -> list[Path]:
    """The files, where a folder that is one volume stands in place of its slices."""
    files, volume_of = list(files), dict[Path, Path]()
    for folder in {file.parent for file in files}:
        with suppress(InputError):  # A damaged file is reported when it is read.
            if is_volume(folder):
                volume_of |= dict.fromkeys(source_files(folder), folder)
    return list(dict.fromkeys(volume_of.get(file, file) for file in files))
