"""What a grid asks for: rows by attributes by seeds, under one budget, and the tables to make of them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from string import Template
from typing import Any

import yaml

from fairdomain_hf.errors import InputError, did_you_mean
from fairdomain_hf.reports.grid_results import FIGURES, Layout
from fairdomain_hf.scoring.settings import Settings as AuditSettings
from fairdomain_hf.settings import as_flag_text, flag_of
from fairdomain_hf.tables.groups import parse_names
from fairdomain_hf.trainers.grid.documents import GRIDS, Document, find_file, named_values, read_document, read_recipe
from fairdomain_hf.trainers.runs.recipe import all_setting_names

REQUIRED_BUDGET = ("max_steps", "per_device_train_batch_size", "image_size")
BUDGET = (*REQUIRED_BUDGET, "gradient_accumulation_steps")
MAX_SEEDS = 100
_SET_BY_THE_GRID = {
    "num_train_epochs": "An epoch's length depends on the data; set max_steps in the budget",
    "seed": "List the seeds under `seeds`, or give --seeds",
    "output_dir": "Each cell gets a folder of its own",
    "config": "Name a recipe in a row, with `recipe`",
    "push_to_hub": "Publish a cell's model when the grid has run",
}
_ROW_WORDS = ("recipe", "baseline", "domain", "protocol", "evaluate")

Flags = dict[str, str]


@dataclass(frozen=True)
class Row:
    """A line of the tables. `training` and `evaluation` hold flags as text, for each attribute.

    An evaluation flag of None drops the loader's option of that name, which scoring otherwise takes from training.
    """

    name: str
    training: dict[str, Flags]
    evaluation: dict[str, dict[str, str | None]]
    baselines: list[str]
    domains: list[str]
    protocol: str | None


@dataclass(frozen=True)
class Grid:
    """`name` is that of the folder for its tables."""

    path: Path
    name: str
    title: str
    notes: list[str]
    attributes: list[str]
    seeds: list[int]
    resamples: int
    rows: list[Row]
    layouts: list[Layout]
    figures: list[str]


def read_grid(name: str | Path, preset: str | None = None, given: Mapping[str, Any] | None = None) -> Grid:
    """`given` holds the grid's inputs, `attributes`, `seeds` and `resamples`, and training settings for every row."""
    path = find_file(name, Path(), GRIDS)
    try:
        return _grid(path, preset, read_document(path, preset), dict(given or {}))
    except InputError as error:
        raise InputError(f"{path.name}: {error}") from None


def _grid(path: Path, preset: str | None, document: Document, given: Document) -> Grid:
    if isinstance(count := document.get("seeds"), str) and count.isdecimal():
        raise InputError(f"`seeds: {count}` could be a count or one seed. List them, as in [0, 1, 2] or [{count}].")
    document |= {name: given.pop(name) for name in ("attributes", "seeds", "resamples") if name in given}
    inputs = _inputs(document, given)
    attributes = parse_names(_listed(document.get("attributes")))
    seeds = [_whole(seed, "seeds") for seed in _listed(document.get("seeds", "0,1,2"))]
    if not 1 <= len(set(seeds)) == len(seeds) <= MAX_SEEDS:
        raise InputError(f"seeds must list 1 to {MAX_SEEDS} different numbers, such as [0, 1, 2].")
    if not document.get("rows"):
        raise InputError("there are no rows. Write `rows:` and under it lines such as `ERM: {method: erm}`.")
    shared = _shared_settings(document, given)
    rows = [_row(name, document, shared, inputs, attributes) for name in document["rows"]]
    figures = _listed(document.get("figures", FIGURES))
    if unknown := sorted(set(figures) - set(FIGURES)):
        raise InputError(f"there is no figure {unknown[0]!r}. The figures are: {', '.join(FIGURES)}.")
    return Grid(
        path=path,
        name=f"{path.stem}-{preset}" if preset else path.stem,
        title=str(document.get("title") or path.stem) + (f", {preset} preset" if preset else ""),
        notes=[str(note) for note in _one_or_many(document.get("notes"))],
        attributes=attributes,
        seeds=seeds,
        resamples=AuditSettings(resamples=_whole(document.get("resamples", 1000), "resamples")).resamples,
        rows=rows,
        layouts=[_layout(table) for table in _one_or_many(document.get("tables")) or [{}]],
        figures=figures,
    )


def _inputs(document: Document, given: Document) -> Flags:
    """The values of the grid's own flags, which are taken out of `given`."""
    values = document["defaults"] | {name: given.pop(name) for name in document["inputs"] if name in given}
    if missing := [name for name in document["inputs"] if values.get(name) is None]:
        wanted = "; ".join(f"{flag_of(name)}, {document['inputs'][name]}" for name in missing)
        raise InputError(f"this grid needs {wanted}.")
    return {name: as_flag_text(name, value) for name, value in values.items()}


def _shared_settings(document: Document, given: Document) -> Document:
    """What every row lays over its recipe. A recipe's own length and batch give way to the budget."""
    budget = named_values(document["budget"], "budget", BUDGET)
    _refuse_fixed(document["settings"], "settings")
    _refuse_misspelt_nulls(document["settings"], "settings")
    _refuse_fixed({name: value for name, value in given.items() if name not in BUDGET}, "the command")
    shared = dict.fromkeys([*BUDGET, *_SET_BY_THE_GRID, "attributes"]) | document["settings"] | budget
    # A flag's value is the user's own text, in which `$` stands for itself.
    shared |= {name: value if value is None else _literal(name, value) for name, value in given.items()}
    if missing := [name for name in REQUIRED_BUDGET if shared[name] is None]:
        raise InputError(f"the budget lacks {missing[0]}. It must set {', '.join(REQUIRED_BUDGET)}.")
    return shared


def _refuse_fixed(settings: Document, where: str) -> None:
    for name in settings:
        if name in BUDGET:
            raise InputError(f"{where} sets {name}, but all cells have one budget. Set it under `budget` alone.")
        if name in _SET_BY_THE_GRID:
            raise InputError(f"{where} sets {name}, which a grid does not take. {_SET_BY_THE_GRID[name]}.")


def _refuse_misspelt_nulls(settings: Document, where: str) -> None:
    """Training never sees a null, so a misspelt one would leave on what it was meant to switch off."""
    known = all_setting_names()
    for name, value in settings.items():
        if value is None and name not in known:
            raise InputError(f"{where} takes away {name}, which is no setting.{did_you_mean(name, known)}")


def _row(name: str, document: Document, shared: Document, inputs: Flags, attributes: list[str]) -> Row:
    row, where = document["rows"][name], f"the row {name!r}"
    own = {key: value for key, value in row.items() if key not in _ROW_WORDS}
    _refuse_fixed(own, where)
    _refuse_misspelt_nulls(own, where)
    recipe = read_recipe(row["recipe"]) if row.get("recipe") else {}
    from_recipe = {key: _flag_text(key, value) for key, value in recipe.items()}
    evaluate = document["evaluate"] | named_values(row.get("evaluate"), f"`evaluate` in {where}")
    training, evaluation = {}, {}
    for attribute in attributes or [""]:
        values = inputs | ({"attribute": attribute} if attribute else {})
        flags = from_recipe | _filled(shared | own, values, where)
        training[attribute] = {key: text for key, text in flags.items() if text is not None}
        evaluation[attribute] = _filled(evaluate, values, where)
    names = list(document["rows"])
    baselines = [str(other) for other in _one_or_many(row.get("baseline", names[0])) if other != name]
    if unknown := [other for other in baselines if other not in names]:
        raise InputError(f"{where} has the baseline {unknown[0]!r}, which is no row. The rows are: {', '.join(names)}.")
    shown = _filled({key: row.get(key) for key in ("domain", "protocol")}, inputs, where)
    return Row(name, training, evaluation, baselines, _listed(shown["domain"]), shown["protocol"])


def _filled(settings: Document, values: Flags, where: str) -> dict[str, str | None]:
    """The settings as flags' text, with each `$name` replaced."""
    texts = {name: _flag_text(name, value) for name, value in settings.items()}
    try:
        return {name: text and Template(text).substitute(values) for name, text in texts.items()}
    except (KeyError, ValueError) as error:
        known = ", ".join(f"${name}" for name in values) or "none"
        typed = f"${error.args[0]}" if isinstance(error, KeyError) else "a lone $"
        raise InputError(
            f"{where} uses {typed}. The known names are: {known}. For the sign itself, write $$."
        ) from None


def _literal(name: str, value: Any) -> str:
    return as_flag_text(name, value).replace("$", "$$")


def _flag_text(name: str, value: Any) -> str | None:
    if isinstance(value, dict) and name == "label_map":
        return as_flag_text("columns", value)
    if isinstance(value, dict) and name not in ("bins", "columns", "mask_values"):
        return json.dumps(_typed(value))
    return None if value is None else as_flag_text(name, value)


def _typed(value: Any) -> Any:
    """A flag that takes JSON needs its numbers as numbers."""
    if isinstance(value, dict):
        return {name: _typed(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_typed(item) for item in value]
    try:
        return json.loads(value)
    except (TypeError, ValueError):
        return yaml.SafeLoader.bool_values.get(str(value).lower(), value)


def _layout(table: Any) -> Layout:
    given = named_values(table, "a table", [entry.name for entry in fields(Layout)])
    lists: Document = {name: _listed(given[name]) for name in ("metrics", "columns") if name in given}
    return Layout(**given | lists)


def _one_or_many(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | range) else [] if value is None else [value]


def _listed(value: Any) -> list[str]:
    """A YAML list, or names with commas between them."""
    return [word.strip() for item in _one_or_many(value) for word in str(item).split(",") if word.strip()]


def _whole(value: Any, name: str) -> int:
    if not str(value).isdecimal() or int(value) >= 2**32:
        raise InputError(f"{name} has {value!r}. Write a whole number, from 0 to {2**32 - 1}.")
    return int(value)
