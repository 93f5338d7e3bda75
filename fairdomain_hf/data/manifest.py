"""`fairdomain.json`: what a folder that we wrote says about itself, and its table or Parquet files cannot."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from fairdomain_hf.data.cases import Layout, check_scaling
from fairdomain_hf.errors import InputError
from fairdomain_hf.files import json_text, read_stored
from fairdomain_hf.images import IGNORE, MaskCoding, parse_scaling

MANIFEST = "fairdomain.json"
FORMAT_VERSION = 2
# A reader of format 1 would misread data with any of these. Other data is still written in format 1.
_SINCE_FORMAT_2 = ("multi_label", "volumes", "rescaled", "ignores_pixels")
# Attributes of `Layout` that a manifest may set, and their types.
_FIELDS: dict[str, Callable[[Any], object]] = {
    "simulated": bool,
    "licence": str,
    "default_source": str,
    "default_target": str,
    "classes_declared": bool,
    "label_classes": list,
    "text_columns": list,
    "multi_label": bool,
    "volumes": bool,
    "rescaled": bool,
    "grey_scaling": parse_scaling,
}


def indexed_coding(names: Sequence[str], ignoring: bool = True) -> MaskCoding:
    """The coding of masks that hold class indices already. Torch's losses mark ignored pixels with -100."""
    ignored = dict.fromkeys((IGNORE, -100) if ignoring else (), IGNORE)
    return MaskCoding(list(names), {index: index for index in range(len(names))} | ignored)


def write_manifest(folder: Path, **fields: object) -> None:
    version = 2 if any(map(fields.get, _SINCE_FORMAT_2)) else 1
    (folder / MANIFEST).write_text(json_text({"format_version": version, **fields}), encoding="utf-8")


def apply_manifest(path: Path, layout: Layout) -> None:
    manifest = read_stored(path, FORMAT_VERSION)
    try:
        for name in _FIELDS.keys() & manifest.keys():
            value = None if manifest[name] is None else _FIELDS[name](manifest[name])
            setattr(layout, "other_columns" if name == "text_columns" else name, value)
        if names := [str(name) for name in manifest.get("mask_classes", [])]:
            layout.coding = indexed_coding(names, bool(manifest.get("ignores_pixels")))
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged ({error!r}). Copy or write the dataset again.") from None
    wanted, layout.manifest = layout.options.grey_scaling, path
    layout.grey_scaling = check_scaling(wanted, layout.grey_scaling, layout.rescaled, layout.source)
