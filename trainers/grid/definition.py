"""What a grid asks for: rows by attributes by seeds, under one budget, and the tables to make of them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from pathlib import Path
from string import Template
from typing import Any

from fairdomain_hf.errors import InputError, did_you_mean
from fairdomain_hf.reports.grid.results import FIGURES, Layout
from fairdomain_hf.scoring.settings import AuditSettings
from fairdomain_hf.settings import flag_of, typed
from fairdomain_hf.tables.flags import parse_names
from fairdomain_hf.trainers.grid.documents import GRIDS, Document, find_file, named_values, read_parts
from fairdomain_hf.trainers.runs.recipe import all_setting_names, recipe_options, typed_options

REQUIRED_BUDGET = ("max_steps", "per_device_train_batch_size", "image_size")
BUDGET = (*REQUIRED_BUDGET, "gradient_accumulation_steps")
MAX_SEEDS, MAX_CELLS = 100, 20_000
_SET_BY_THE_GRID = {
    "num_train_epochs": "An epoch's length depends on the data; set max_steps in the budget",
    "seed": "List the seeds under `seeds`, or give --seeds",
    "output_dir": "Each cell gets a folder of its own",
    "config": "Name a recipe in a row, with `recipe`",
    "push_to_hub": "Publish a cell's model when the grid has run",
}
_ROW_WORDS = ("recipe", "baseline", "domain", "protocol", "evaluate", "adapts")

Options = dict[str, Any]


@dataclass(frozen=True)
class Row:
    """A line of the tables. `training` and `evaluation` hold keywords, for each attribute.

    A row that `adapts` another's model has the keywords of `adapt` as its `training`. An evaluation keyword of None
    drops the loader's option of that name, which scoring otherwise takes from training.
    """

    name: str
    training: dict[str, Options]
    evaluation: dict[str, Options]
    baselines: list[str]
    domains: list[str]
    protocol: str | None
    adapts: str | None


@dataclass(frozen=True)
class Grid:
    """A whole grid, or one `part` of all its `parts`. `name` is that of the folder for its tables."""

    path: Path
    name: str
    part: str
    parts: list[str]
    title: str
    notes: list[str]
    attributes: list[str]
    seeds: list[int]
    resamples: int
    rows: list[Row]
    layouts: list[Layout]
    figures: list[str]


@contextmanager
def about(path: Path, part: str = "", row: str | None = None) -> Iterator[None]:
    """Say in a refusal which place of a grid it concerns."""
    try:
        yield
    except InputError as error:
        place = path.name
        if part:
            place += f", part {part}"
        if row is not None:
            place += f", row {row!r}"
        raise InputError(f"{place}: {error}") from None


def read_grid(name: str | Path, preset: str | None = None, given: Mapping[str, Any] | None = None) -> list[Grid]:
    """A grid's parts.

    `given` holds its inputs, `attributes`, `seeds` and `resamples`, training settings for every row, and the names of
    the only `parts` and `rows` to keep.
    """
    path, given = find_file(name, Path(), GRIDS), dict(given or {})
    parts, rows = given.pop("parts", None), given.pop("rows", None)
    with about(path):
        documents = read_parts(path, preset)
        chosen = _chosen("parts", parts, list(documents))
    grids = [_grid(path, part, preset, documents, dict(given)) for part in chosen]
    if rows is None:
        return grids
    with about(path):
        chosen = _chosen("rows", rows, list(dict.fromkeys(row.name for grid in grids for row in grid.rows)))
    return [kept for grid in grids if (kept := _with_rows(grid, chosen)).rows]


def _chosen(kind: str, wanted: Any, names: list[str]) -> list[str]:
    """A name may itself hold commas, so the longest run of items that is one counts."""
    if wanted is None:
        return names
    items, known, chosen = _listed(wanted) or [""], {tuple(_listed(name)): name for name in names}, []
    while items:
        length = next((end for end in range(len(items), 0, -1) if tuple(items[:end]) in known), 0)
        if not length:
            raise InputError(f"--{kind} names {items[0]!r}. The {kind} are: {'; '.join(names) or 'none'}.")
        chosen.append(known[tuple(items[:length])])
        items = items[length:]
    return list(dict.fromkeys(chosen))


def _with_rows(grid: Grid, names: list[str]) -> Grid:
    """In the order of `names`, each after the row that it adapts."""
    rows = {row.name: row for row in grid.rows}
    kept = dict.fromkeys(each for name in names if name in rows for each in (rows[name].adapts, name) if each)
    return replace(
        grid, rows=[replace(rows[name], baselines=[b for b in rows[name].baselines if b in kept]) for name in kept]
    )


def _grid(path: Path, part: str, preset: str | None, documents: dict[str, Document], given: Document) -> Grid:
    document, parts = documents[part], list(documents)
    with about(path, part):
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
        if len(parts) * len(document["rows"]) * max(len(attributes), 1) * len(seeds) > MAX_CELLS:
            raise InputError(f"parts by rows by attributes by seeds come to over {MAX_CELLS:,} cells. Split the grid.")
        shared = _shared_settings(document, given)
        rows = [_row(name, document, shared, given, inputs, attributes) for name in document["rows"]]
        figures = _listed(document.get("figures", FIGURES))
        if unknown := sorted(set(figures) - set(FIGURES)):
            raise InputError(f"there is no figure {unknown[0]!r}. The figures are: {', '.join(FIGURES)}.")
        resamples = AuditSettings(resamples=_whole(document.get("resamples", 1000), "resamples")).resamples
        layouts = [_layout(table) for table in _one_or_many(document.get("tables")) or [{}]]
    for row in (row for row in rows if not row.adapts):
        with about(path, part, row.name):
            row.training.update({attribute: typed_options(options) for attribute, options in row.training.items()})
    name = f"{path.stem}-{preset}" if preset else path.stem
    title = str(document.get("title") or part or path.stem) + (f", {preset} preset" if preset else "")
    notes = [str(note) for note in _one_or_many(document.get("notes"))]
    return Grid(path, name, part, parts, title, notes, attributes, seeds, resamples, rows, layouts, figures)


def _inputs(document: Document, given: Document) -> Options:
    """The values of the grid's own flags, which are taken out of `given`."""
    values = document["defaults"] | {name: given.pop(name) for name in document["inputs"] if name in given}
    if missing := [name for name in document["inputs"] if values.get(name) is None]:
        wanted = "; ".join(f"{flag_of(name)}, {document['inputs'][name]}" for name in missing)
        raise InputError(f"this grid needs {wanted}.")
    return values


def _shared_settings(document: Document, given: Document) -> Document:
    """What every row lays over its recipe. A recipe's own length and batch give way to the budget."""
    budget = named_values(document["budget"], "budget", BUDGET)
    _refuse_fixed(document["settings"], "settings")
    _refuse_misspelt_nulls(document["settings"], "settings")
    _refuse_fixed({name: value for name, value in given.items() if name not in BUDGET}, "the command")
    if missing := [name for name in REQUIRED_BUDGET if (budget | given).get(name) is None]:
        raise InputError(f"the budget lacks {missing[0]}. It must set {', '.join(REQUIRED_BUDGET)}.")
    return dict.fromkeys([*BUDGET, *_SET_BY_THE_GRID, "attributes"]) | document["settings"] | budget


def _refuse_fixed(settings: Document, where: str) -> None:
    for name in settings:
        if name in BUDGET:
            raise InputError(f"{where} sets {name}, but all cells have one budget. Set it under `budget` alone.")
        if name in _SET_BY_THE_GRID:
            raise InputError(f"{where} sets {name}, which a grid does not take. {_SET_BY_THE_GRID[name]}.")


def _refuse_misspelt_nulls(settings: Document, where: str) -> None:
    """Training never sees a null, so a misspelt one would leave on what it was meant to switch off."""
    for name, value in settings.items():
        if value is None and name not in (known := all_setting_names()):
            raise InputError(f"{where} takes away {name}, which is no setting.{did_you_mean(name, known)}")


def _row(
    name: str, document: Document, shared: Document, given: Document, inputs: Options, attributes: list[str]
) -> Row:
    row, where, names = document["rows"][name], f"the row {name!r}", list(document["rows"])
    own = {key: value for key, value in row.items() if key not in _ROW_WORDS}
    recipe = recipe_options(row["recipe"]) if row.get("recipe") else {}
    if adapts := typed("adapts", str, row.get("adapts")):
        if recipe or adapts not in names[: names.index(name)] or document["rows"][adapts].get("adapts"):
            raise InputError(f"{where} adapts {adapts!r}. Name a row above it that trains a model, and no recipe.")
        shared, given = document["adapt"], {}
    else:
        _refuse_fixed(own, where)
        _refuse_misspelt_nulls(own, where)
    evaluate = document["evaluate"] | named_values(row.get("evaluate"), f"`evaluate` in {where}")
    training, evaluation = {}, {}
    for attribute in attributes or [""]:
        values = inputs | ({"attribute": attribute} if attribute else {})
        # A flag's value is the user's own, in which `$` stands for itself.
        usual = _filled({key: shared[key] for key in shared if key not in own | given}, values, where)
        options = recipe | usual | given | _filled(own, values, where)
        training[attribute] = {key: value for key, value in options.items() if value is not None}
        evaluation[attribute] = _filled(evaluate, values, where)
    baselines = [str(other) for other in _one_or_many(row.get("baseline", adapts or names[0])) if other != name]
    if unknown := [other for other in baselines if other not in names]:
        raise InputError(f"{where} has the baseline {unknown[0]!r}, which is no row. The rows are: {', '.join(names)}.")
    domains, protocol = _filled([row.get("domain"), row.get("protocol")], inputs, where)
    return Row(name, training, evaluation, baselines, _listed(domains), typed("protocol", str, protocol), adapts)


def _filled(value: Any, values: Options, where: str) -> Any:
    """With each `$name` replaced. One that stands alone keeps its value's type."""
    if isinstance(value, dict):
        return {name: _filled(item, values, where) for name, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, values, where) for item in value]
    if not isinstance(value, str) or "$" not in value:
        return value
    if value[0] == "$" and value[1:] in values:
        return values[value[1:]]
    try:
        return Template(value).substitute(values)
    except (KeyError, ValueError) as error:
        known = ", ".join(f"${name}" for name in values) or "none"
        used = f"${error.args[0]}" if isinstance(error, KeyError) else "a lone $"
        raise InputError(f"{where} uses {used}. The known names are: {known}. For the sign itself, write $$.") from None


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
