"""Read a grid's finished cells into the results that its tables and figures are made of."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import pandas as pd

from fairdomain_hf.files import read_json
from fairdomain_hf.inference.evaluation.command import PROTOCOLS_FOLDER
from fairdomain_hf.inference.evaluation.protocols import REWORDED
from fairdomain_hf.reports.grid.results import POOLED, GridResults, Line, figures_of, score_frame, simple_attributes
from fairdomain_hf.scoring.audit.command import load_audit
from fairdomain_hf.scoring.audit.stored import read_audit
from fairdomain_hf.scoring.stats.estimates import Record
from fairdomain_hf.trainers.grid.cells import ADAPTATION_FILE, DONE, FAILED, LAUNCH_FILE, Cell
from fairdomain_hf.trainers.grid.definition import Grid
from fairdomain_hf.trainers.grid.paired import paired_changes, read_cases
from fairdomain_hf.trainers.runs.folder import RECIPE_FILE
from fairdomain_hf.trainers.runs.recipe import RECORD, read_recipe
from fairdomain_hf.trainers.runs.run import HISTORY_FILE

Seeds = dict[tuple[str, str], list[Cell]]  # by row and attribute


def collect_results(grid: Grid, cells: list[Cell]) -> GridResults:
    planned: Seeds = defaultdict(list)
    for cell in cells:
        planned[cell.row.name, cell.attribute].append(cell)
    simple = simple_attributes(grid.attributes)
    if len(simple) > 1:
        for row in grid.rows:
            # A row with a model for each attribute has no one model whose groups could be pooled.
            is_one_model = len({_shown_audit(planned[row.name, attribute][0]) for attribute in simple}) == 1
            planned |= {(row.name, POOLED): planned[row.name, simple[0]]} if is_one_model else {}
    # Other shards may be finishing cells meanwhile, so each is looked at once.
    states = {cell.audit_folder: cell.state for cell in cells}
    finished = {key: [cell for cell in each if states[cell.audit_folder] == DONE] for key, each in planned.items()}
    lines = [
        line for key, each in planned.items() for line in _lines(*key, each[0], [states[c.audit_folder] for c in each])
    ]
    metrics = {metric for layout in grid.layouts for metric in layout.metrics}
    return GridResults(
        title=grid.title,
        notes=_notes(grid, cells, [cell for each in finished.values() for cell in each]),
        simulated=any(cell.audit.simulated for cell in cells),
        attributes=grid.attributes,
        seeds=grid.seeds,
        layouts=grid.layouts,
        figures=grid.figures,
        lines=lines,
        scores=score_frame(list(_scores(finished, metrics))),
        curves=pd.DataFrame(_curves(planned, finished), columns=["label", "seed", "step", "loss", "validation"]),
        changes=list(_changes(grid, lines, finished, metrics)),
        cells=[
            {"row": cell.row.name, "attribute": cell.attribute, "seed": cell.seed, "state": states[cell.audit_folder]}
            | {"audit": _shown_audit(cell).relative_to(cell.folder.parents[1]).as_posix()}
            for cell in cells
        ],
    )


def _shown_audit(cell: Cell) -> Path:
    """A variant has no audit of its own where it would tell the model the same for every image."""
    variant = cell.audit_folder / PROTOCOLS_FOLDER / str(cell.row.protocol)
    return variant if variant.is_dir() else cell.audit_folder


def _lines(row: str, attribute: str, cell: Cell, states: list[str]) -> Iterator[Line]:
    sources, shown = cell.audit.sources, cell.audit.shown
    roles = ["source" if domain in sources else "target" for domain in shown]
    for domain, role in zip(shown, roles, strict=True):
        label = row if len(shown) == 1 else f"{row} ({role if roles.count(role) == 1 else domain})"
        yield Line(row, attribute, domain, label, sources, states.count(DONE), states.count(FAILED))


def _notes(grid: Grid, cells: list[Cell], finished: list[Cell]) -> list[str]:
    recipe = cells[0].resolved
    batch = recipe["per_device_train_batch_size"] * recipe.get("gradient_accumulation_steps", 1)
    splits = " or ".join(dict.fromkeys(cell.audit.settings.split for cell in cells))
    domains = ", ".join(dict.fromkeys(domain for cell in cells for domain in cell.audit.shown[-1:]))
    notes = ["The images are simulated."] if any(cell.audit.simulated for cell in cells) else []
    notes += grid.notes
    notes.append(
        f"Every run has {recipe['max_steps']:,} steps of {batch} labelled images at {recipe['image_size']} px. "
        f"Seeds: {', '.join(map(str, grid.seeds))}. Scores are on the {splits} split"
        + ("." if domains == "all" else f" of {domains}, unless a row names another domain.")
    )
    saved = (
        read_recipe(folder / RECIPE_FILE)[RECORD] for folder in {cell.folder for cell in finished if not cell.start}
    )
    versions = {pair for record in saved for pair in record["versions"].items()}
    if len(versions) > len(dict(versions)):
        listed = ", ".join(f"{name} {version}" for name, version in sorted(versions))
        notes.append(f"The runs were not all trained with the same releases: {listed}.")
    return notes


def _scores(finished: Seeds, metrics: set[str]) -> Iterator[Record]:
    @cache
    def results_of(audit: Path) -> list[Record]:
        if "disclosure" not in (saved := read_audit(audit)):  # format 1 could give single patients back
            saved = load_audit(audit).to_dict()
        return [each for each in saved["results"] if each["metric"] in metrics]

    for (row, attribute), cells in finished.items():
        for cell in cells:
            figures = [*figures_of(results_of(_shown_audit(cell)), attribute), *_run_figures(cell)]
            if reworded := sorted(cell.audit_folder.glob(f"{PROTOCOLS_FOLDER}/{REWORDED}-*")):
                figures += _prompt_spread([results_of(audit) for audit in (cell.audit_folder, *reworded)])
            yield from (figure | {"row": row, "attribute": attribute, "seed": cell.seed} for figure in figures)


def _prompt_spread(wordings: list[list[Record]]) -> Iterator[Record]:
    overall = pd.DataFrame(each for results in wordings for each in figures_of(results, "")).query(
        "figure == 'overall'"
    )
    keys = ["domain", "metric", "class_name", "group", "patients"]
    spread = overall.astype({"value": float}).groupby(keys, sort=False)["value"].std().reset_index()
    yield from spread.assign(figure="prompt_std").to_dict("records")


def _run_figures(cell: Cell) -> Iterator[Record]:
    launch = read_json(path) if (path := cell.folder / LAUNCH_FILE).exists() else {}
    if cell.start:
        wall, share = launch.get("wall"), 1.0
        figures = {"adapted": float(read_json(cell.folder / ADAPTATION_FILE)["decision"] != "kept")}
    else:
        # Only the last launch is timed. The steps before it are counted at the same pace.
        wall, share = _history(cell)[-1]["train_runtime"], 1 - launch.get("resumed_at", 0) / cell.resolved["max_steps"]
        figures = {"srcp_yield": cell.resolved[RECORD].get("srcp_yield")}
    times = {"train_minutes": wall, "cpu_minutes": launch.get("cpu")}
    figures |= {name: seconds / 60 / share for name, seconds in times.items() if seconds and share}
    place = dict.fromkeys(("domain", "metric", "class_name", "group"), "")
    yield from (place | {"figure": name, "value": value} for name, value in figures.items() if value is not None)


def _history(cell: Cell) -> list[Record]:
    return [] if cell.start else read_json(cell.folder / HISTORY_FILE)


def _curves(planned: Seeds, finished: Seeds) -> Iterator[tuple[str, int, int, float | None, float | None]]:
    """Each run once. Methods add different terms to the loss, so only the supervised one is drawn."""
    seen = set()
    for (row, attribute), cells in finished.items():
        has_several = len({each[0].folder for (name, _), each in planned.items() if name == row}) > 1
        for cell in (cell for cell in cells if cell.folder not in seen):
            seen.add(cell.folder)
            for entry in _history(cell):
                loss = entry.get("source_loss", entry.get("loss"))
                yield (
                    f"{row} ({attribute})" if has_several else row,
                    cell.seed,
                    entry["step"],
                    loss,
                    entry.get("eval_score"),
                )


def _changes(grid: Grid, lines: list[Line], finished: Seeds, metrics: set[str]) -> Iterator[Record]:
    """Each line against its row's baselines, on the line's domain and the seeds that both have finished."""
    read, baselines = cache(read_cases), {row.name: row.baselines for row in grid.rows}
    seen = set()
    pairs = [(line, other) for line in lines if line.attribute != POOLED for other in baselines[line.row]]
    for line, baseline in pairs:
        before, after = ({cell.seed: cell for cell in finished[row, line.attribute]} for row in (baseline, line.row))
        seeds = [seed for seed in after if seed in before]
        audits = [[read(_shown_audit(cells[seed])) for seed in seeds] for cells in (before, after)]
        if not seeds or any(line.domain not in each[0] for each in audits):
            continue
        one, other = ([audit[line.domain] for audit in each] for each in audits)
        # Data that lacks the attribute still has an overall change, which is given once.
        attribute = (
            line.attribute if all(line.attribute in each[0].settings.attributes for each in (one, other)) else ""
        )
        subject = {"row": line.row, "label": line.label, "baseline": baseline, "attribute": attribute}
        if (key := tuple(subject.values())) not in seen:
            seen.add(key)
            changes = paired_changes(one, other, attribute, metrics, grid.resamples)
            yield from (change | subject | {"domain": line.domain} for change in changes)
