"""`fairdomain.json`: what a folder that we wrote says about itself, and its table or Parquet files cannot."""

import json
from pathlib import Path

from fairdomain_hf.data.cases import Layout
from fairdomain_hf.errors import InputError
from fairdomain_hf.images.masks import MaskCoding

MANIFEST = "fairdomain.json"
FORMAT_VERSION = 1
# Attributes of `Layout` that a manifest may set, and their types.
_FIELDS = {
    "simulated": bool,
    "licence": str,
    "default_source": str,
    "default_target": str,
    "classes_declared": bool,
    "label_classes": list,
    "text_columns": list,
}


def write_manifest(folder: Path, **fields: object) -> None:
    text = json.dumps({"format_version": FORMAT_VERSION, **fields}, indent=2, ensure_ascii=False)
    (folder / MANIFEST).write_text(text + "\n", encoding="utf-8")


def apply_manifest(path: Path, layout: Layout) -> None:
    try:
        manifest = json.loads(path.read_bytes())
        newer = manifest["format_version"] > FORMAT_VERSION
        if not newer:
            for name in _FIELDS.keys() & manifest.keys():
                setattr(layout, name, None if manifest[name] is None else _FIELDS[name](manifest[name]))
            if names := [str(name) for name in manifest.get("mask_classes", [])]:
                layout.coding = MaskCoding(names, {index: index for index in range(len(names))})
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise InputError(f"{path} is damaged ({error!r}). Copy or write the dataset again.") from None
    if newer:
        raise InputError(f"{path} has format {manifest['format_version']}, which needs a newer fairdomain-hf.")
    layout.manifest = path
