"""A grid's YAML: found by name or path, laid over the grid that it extends, in parts, with a preset applied."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import yaml

from fairdomain_hf.errors import InputError, did_you_mean
from fairdomain_hf.files import read_yaml
from fairdomain_hf.settings import AsWritten

GRIDS, RECIPES = Path(__file__).parent / "grids", Path(__file__).parent / "recipes"
_MERGED = ("inputs", "defaults", "budget", "settings", "evaluate", "adapt")
_REPLACED = ("title", "notes", "attributes", "seeds", "resamples", "rows", "tables", "figures")
_VARIANTS = ("parts", "presets")

Document = dict[str, Any]


class _Strict(AsWritten):
    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        names = [key.value for key, _ in node.value]
        for position, (key, value) in enumerate(node.value):
            if key.value in names[:position]:  # YAML would keep the last, and lose a row without a word
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} stands twice", problem_mark=key.start_mark)
            if node.flow_style and value.value == "" and not value.style:  # `{fia: race,age}` would lose age
                problem = f"{key.value!r} has no value. Between braces, put quotes around a value that has commas,"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


def shipped_grids() -> list[str]:
    def in_number_order(name: str) -> str:
        return re.sub(r"\d+", lambda digits: digits.group().zfill(3), name)

    return sorted((path.stem for path in GRIDS.glob("*.yaml")), key=in_number_order)


def find_file(name: str | Path, beside: Path, shipped: Path) -> Path:
    """The user's file of that name, or else the package's."""
    for path in (beside / name, shipped / f"{name}.yaml"):
        if path.is_file():
            return path
    names = shipped_grids() if shipped == GRIDS else sorted(path.stem for path in shipped.glob("*.yaml"))
    raise InputError(f"There is no file {beside / name}. The shipped {shipped.name} are: {', '.join(names)}.")


def read_parts(path: Path, preset: str | None) -> dict[str, Document]:
    """Each part as a whole grid. A grid without parts is one, with an empty name."""
    document = _extended(path, ())
    presets, parts = document.pop("presets"), document.pop("parts") or {"": {}}
    if preset is not None and preset not in presets:
        raise InputError(f"there is no preset {preset!r}. The presets are: {', '.join(presets) or 'none'}.")
    for name in parts:
        if not re.fullmatch(r"[\w-]*", name):
            raise InputError(f"the part {name!r} names a folder. Use only letters, digits and dashes.")
    return {name: _laid_over(_laid_over(document, part), presets.get(preset, {})) for name, part in parts.items()}


def mapping(value: Any, what: str) -> Document:
    if not isinstance(value, dict | None):
        raise InputError(f"{what} must hold `name: value` lines, each indented under it.")
    return {str(name): item for name, item in (value or {}).items()}


def named_values(value: Any, what: str, known: Collection[str] | None = None) -> Document:
    """A mapping whose names are those of flags, in which `-` and `_` are alike."""
    found: Document = {}
    for typed, item in mapping(value, what).items():
        name = typed.replace("-", "_")
        if known is not None and name not in known:
            raise InputError(f"{what} has no {typed!r}.{did_you_mean(name, known)} It takes: {', '.join(known)}.")
        if name in found:
            raise InputError(f"{what} has {name} twice. Keep one.")
        found[name] = item
    return found


def _extended(path: Path, children: tuple[Path, ...]) -> Document:
    if path.resolve() in children:
        raise InputError(f"{path.name} extends itself.")
    own = named_values(read_yaml(path, _Strict), "a grid", ("extends", *_REPLACED, *_MERGED, *_VARIANTS))
    base: Document = {}
    if parent := own.pop("extends", None):
        base = _extended(find_file(str(parent), path.parent, GRIDS), (*children, path.resolve()))
    variants = {kind: dict(base.get(kind, {})) for kind in _VARIANTS}
    for kind, found in variants.items():
        for name, changes in mapping(own.pop(kind, None), kind).items():
            changes = named_values(changes, f"{name}, in {kind},", (*_REPLACED, *_MERGED))
            found[name] = _laid_over(found.get(name, {}), _with_recipes_found(changes, path.parent))
    return _laid_over(base, _with_recipes_found(own, path.parent)) | variants


def _with_recipes_found(document: Document, beside: Path) -> Document:
    """A recipe's path is relative to the file that names it, whichever grid extends that file."""
    if "rows" not in document:
        return document
    rows = {name: named_values(row, f"the row {name!r}") for name, row in mapping(document["rows"], "rows").items()}
    for row in rows.values():
        if row.get("recipe"):
            row["recipe"] = find_file(str(row["recipe"]), beside, RECIPES)
    return document | {"rows": rows}


def _laid_over(base: Document, changes: Document) -> Document:
    merged = {part: base.get(part, {}) | named_values(changes.get(part), part) for part in _MERGED}
    return base | changes | merged
