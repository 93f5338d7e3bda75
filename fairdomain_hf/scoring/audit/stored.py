"""Read a saved audit."""

from pathlib import Path
from typing import Any

from fairdomain_hf.errors import InputError
from fairdomain_hf.files import read_stored

FORMAT_VERSION = 1
SAMPLED_FORMAT = 2  # of an audit with `label_chance`, whose cases a reader of format 1 would not weight


def audit_folder(path: str | Path) -> Path:
    """The folder that holds `audit.json`, given that file, its folder or a run."""
    path = Path(path)
    for folder in (path.parent,) if path.name == "audit.json" else (path, path / "audit"):
        if (folder / "audit.json").is_file():
            return folder
    raise InputError(f"{path} holds no audit.json. Name a finished run, or the --output-dir of an audit.")


def read_audit(path: str | Path) -> dict[str, Any]:
    """The contents of `audit.json`, refusing a format that this version cannot know."""
    return read_stored(audit_folder(path) / "audit.json", SAMPLED_FORMAT)
