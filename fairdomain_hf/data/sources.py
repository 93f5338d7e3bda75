"""Bring a dataset's files within reach: download a Hub repository, unpack a zip, list a folder."""

import os
import re
import shutil
import stat
import zipfile
from pathlib import Path, PureWindowsPath

import huggingface_hub
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

from fairdomain_hf.data.cache import CURE, cache_folder, stamp
from fairdomain_hf.errors import InputError
from fairdomain_hf.files import write_once
from fairdomain_hf.images.decoding import reading
from fairdomain_hf.images.folders import is_clutter
from fairdomain_hf.tables.rows import TABLE_SUFFIXES
from fairdomain_hf.tasks import TASKS

_HUB_PREFIX = r"(hf://datasets/|https://huggingface\.co/datasets/)"


def hub_id(source: str) -> str | None:
    """The repository that a name which is no local path stands for. A mistyped path should not be sent anywhere."""
    match = re.fullmatch(rf"{_HUB_PREFIX}?(?P<id>(?P<owner>\w[\w.-]*)/\w[\w.-]*)/?", source)
    if match is None:
        return None
    looks_local = os.path.exists(match["owner"]) or source.lower().endswith((*TABLE_SUFFIXES, ".zip"))
    return match["id"] if match[1] or not looks_local else None


def other_tasks(task: str | None) -> list[str]:
    """A release that serves several tasks has a folder for each. These are the ones that are not needed."""
    return [name for name, other in TASKS.items() if task and other.with_findings(False) == name != task]


def download(repository: str, task: str | None) -> Path:
    unwanted = [f"{other.capitalize()}/*" for other in other_tasks(task)]
    try:
        return Path(huggingface_hub.snapshot_download(repository, repo_type="dataset", ignore_patterns=unwanted))
    except GatedRepoError:
        raise InputError(
            f"{repository} is gated. Ask for access at https://huggingface.co/datasets/{repository}, "
            "then sign in with `hf auth login` and run this again."
        ) from None
    except RepositoryNotFoundError:
        raise InputError(
            f"{repository} is no folder here, and no dataset that the Hub shows you. Check the name; "
            "if the dataset is private, sign in with `hf auth login`."
        ) from None
    except Exception as error:  # The Hub's client passes on the errors of whichever transport it uses.
        raise InputError(
            f"{repository} is no folder here, and could not be fetched from the Hub ({type(error).__name__}: "
            f"{str(error).partition('.')[0]}). Check the name, the connection and HF_HUB_OFFLINE, or run "
            f"`hf download {repository} --repo-type dataset --local-dir DIR` elsewhere and pass that folder."
        ) from error


def unpack(archive: Path) -> Path:
    """A zip's content in the owner-only cache, unpacked once for each state of the file."""
    folder = cache_folder() / f"unpacked-{stamp([archive])}"
    write_once(folder, lambda scratch: _extract(archive, scratch), CURE)
    return folder


def _extract(archive: Path, folder: Path) -> None:
    with reading(archive), zipfile.ZipFile(archive) as opened:
        entries = [(entry, PureWindowsPath(entry.filename)) for entry in opened.infolist()]
        for entry, name in entries:
            if name.anchor or ".." in name.parts or stat.S_ISLNK(entry.external_attr >> 16):
                raise InputError(
                    f"{archive}: the entry {entry.filename!r} is a link or points outside the archive's folder. "
                    "Nothing was unpacked. Get the archive from a source that you trust."
                )
        needed, free = sum(entry.file_size for entry, _ in entries), shutil.disk_usage(folder).free
        if needed > free:
            raise InputError(
                f"{archive} unpacks to {needed / 1e9:.1f} GB, but {folder.parent} has {free / 1e9:.1f} GB free. "
                "Make room, or set HF_DATASETS_CACHE."
            )
        for entry, name in entries:
            if not entry.filename.endswith(("/", "\\")) and not any(map(is_clutter, name.parts)):
                target = folder.joinpath(*name.parts)
                target.parent.mkdir(parents=True, exist_ok=True)
                with opened.open(entry) as source, target.open("wb") as copy:
                    shutil.copyfileobj(source, copy)
