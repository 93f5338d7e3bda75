"""Resolve a grid into its cells. All that a run or an audit would refuse is refused here, before any training."""

import io
import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fairdomain_hf.data import describe
from fairdomain_hf.data.selecting import refuse_absent_attributes
from fairdomain_hf.errors import InputError
from fairdomain_hf.inference.evaluation.protocols import protocols_for
from fairdomain_hf.inference.predictor import Predictor
from fairdomain_hf.models import CLASSIFICATION, SEGMENTATION
from fairdomain_hf.reports.grid_results import METRICS, simple_attributes
from fairdomain_hf.settings import flag_of
from fairdomain_hf.trainers.grid.audits import Datasets, Scoring, Untrained, plan_scoring
from fairdomain_hf.trainers.grid.definition import Flags, Grid, Row
from fairdomain_hf.trainers.grid.identity import run_identity, run_name
from fairdomain_hf.trainers.grid.isolation import isolated, quick_collections
from fairdomain_hf.trainers.runs.assembly import model_class_of
from fairdomain_hf.trainers.runs.flags import read_flags
from fairdomain_hf.trainers.runs.recipe import split_options
from fairdomain_hf.trainers.runs.run import Run

DONE, FAILED, NOT_RUN = "done", "failed", "not run"
CELLS, LOGS = "cells", "logs"
LAUNCH_FILE = "launch.json"
USUAL_METRICS = {SEGMENTATION: ["dice", "iou"], CLASSIFICATION: ["auc"]}
# torch keeps these for the whole process, so a cell that set one would pass it on to the next.
_PROCESS_WIDE = ("tf32", "full_determinism", "torch_compile", "torch_compile_backend", "torch_compile_mode")

Options = dict[str, Any]


@dataclass(frozen=True)
class Cell:
    """One row under one attribute and seed. Cells with the same `folder` are one training run."""

    row: Row
    attribute: str
    seed: int
    options: Options
    resolved: Options
    audit: Scoring
    folder: Path

    @property
    def audit_folder(self) -> Path:
        return self.folder / self.audit.name

    @property
    def log(self) -> Path:
        return self.folder.parents[1] / LOGS / f"{self.folder.name}.log"

    @property
    def failure(self) -> Path:
        return self.log.with_suffix(f".{self.audit.name}.failed")

    @property
    def is_trained(self) -> bool:
        return (self.folder / "model").is_dir()

    @property
    def state(self) -> str:
        return DONE if self.audit_folder.is_dir() else FAILED if self.failure.exists() else NOT_RUN


@quick_collections()
def plan_cells(grid: Grid, root: Path) -> tuple[Grid, list[Cell]]:
    """The grid with its tables' metrics filled in, and its cells, row by row."""
    parsed, tasks = {}, set()
    for row in grid.rows:  # first all that can be refused without loading anything
        with _about(grid, row):
            for attribute, flags in row.training.items():
                parsed[row.name, attribute] = options = _parse(flags)
                tasks.add(model_class_of(split_options(_audited(options, grid.attributes)).recipe).task)
    with _about(grid):
        if len(tasks) > 1:
            raise InputError("some rows segment and some classify. Make a grid of each.")
        _refuse_process_wide_differences(list(parsed.values()))
        grid = _with_metrics(grid, task := tasks.pop())
    datasets, cells = Datasets(task), []
    checked: dict[str, tuple[Options, Untrained, Options]] = {}
    for row in grid.rows:
        with _about(grid, row):
            for attribute, flags in row.training.items():
                if (key := json.dumps(flags, sort_keys=True)) not in checked:
                    checked[key] = _resolve(parsed[row.name, attribute], grid, datasets)
                options, model, identity = checked[key]
                audit, resolved = plan_scoring(grid, row, attribute, model, datasets), model.resolved
                cells += [
                    Cell(row, attribute, seed, options, resolved, audit, root / CELLS / run_name(identity, seed))
                    for seed in grid.seeds
                ]
    with _about(grid):
        refuse_absent_attributes(grid.attributes, datasets.attributes(), "the data")
    return grid, cells


@contextmanager
def _about(grid: Grid, row: Row | None = None) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{grid.path.name}{f', row {row.name!r}' if row else ''}: {error}") from None


def _parse(flags: Flags) -> Options:
    """As `fairdomain train` reads them. Its parser would print its own usage and exit, without naming the row."""
    with redirect_stderr(io.StringIO()) as printed:
        try:
            return read_flags([f"{flag_of(name)}={text}" for name, text in flags.items()])
        except SystemExit:
            raise InputError(printed.getvalue().partition("error: ")[2].strip()) from None


def _audited(options: Options, attributes: list[str]) -> Options:
    """Intersections are left out, so that adding one to a grid changes nothing that a method trains on."""
    return {"attributes": ",".join(simple_attributes(attributes)) or None} | options


def _resolve(options: Options, grid: Grid, datasets: Datasets) -> tuple[Options, Untrained, Options]:
    """The keywords of `train`, the model that they describe, and its identity. The seed changes none of them."""
    recipe = split_options(_audited(options, grid.attributes)).recipe
    known = describe(datasets.load(recipe.data, recipe)).attributes
    options = _audited(options, [name for name in grid.attributes if name in known])
    with tempfile.TemporaryDirectory() as nowhere, isolated():
        model = _untrained(Run.prepare(**options, seed=grid.seeds[0], output_dir=nowhere))
    return options, model, run_identity(model.resolved)


def _untrained(run: Run) -> Untrained:
    processor = run.trainer.processor
    protocols = protocols_for(Predictor(run.trainer.network, processor), None)
    return Untrained(run.resolved, processor, protocols, str(run.trainer.args.device))


def _refuse_process_wide_differences(rows: list[Options]) -> None:
    for name in _PROCESS_WIDE:
        if len({options.get(name) for options in rows}) > 1:
            raise InputError(f"{name} holds for a whole process, so rows cannot differ in it. Put it under `settings`.")


def _with_metrics(grid: Grid, task: str) -> Grid:
    layouts = [replace(layout, metrics=layout.metrics or USUAL_METRICS[task]) for layout in grid.layouts]
    if unknown := [metric for layout in layouts for metric in layout.metrics if metric not in METRICS[task]]:
        raise InputError(f"a table names the metric {unknown[0]!r}. For {task}, take: {', '.join(METRICS[task])}.")
    return replace(grid, layouts=layouts)
