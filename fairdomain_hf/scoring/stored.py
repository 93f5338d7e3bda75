"""Read a saved audit."""

import json
from pathlib import Path
from typing import Any

from fairdomain_hf.errors import InputError

FORMAT_VERSION = 1


def audit_folder(path: str | Path) -> Path:
    """The folder that holds `audit.json`, given that file, its folder or a run."""
    path = Path(path)
    for folder in (path.parent,) if path.name == "audit.json" else (path, path / "audit"):
        if (folder / "audit.json").is_file():
            return folder
    raise InputError(f"{path} holds no audit.json. Name a finished run, or the --output-dir of an audit.")


def read_audit(path: str | Path) -> dict[str, Any]:
    """The contents of `audit.json`, refusing a format that this version cannot know."""
    file = audit_folder(path) / "audit.json"
    try:
        saved = json.loads(file.read_bytes())
        is_newer = saved["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{file} is damaged or is not an audit. Run the audit again.") from None
    if is_newer:
        raise InputError(
            f"{file} has format {saved['format_version']}, and this version reads up to format {FORMAT_VERSION}. "
            "Upgrade fairdomain-hf."
        )
    return saved
