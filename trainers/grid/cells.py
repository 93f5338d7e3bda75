"""Resolve a grid into its cells. All that a run or an audit would refuse is refused here, before any training."""

import json
import tempfile
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from fairdomain_hf.data import describe
from fairdomain_hf.data.options import loader_keywords
from fairdomain_hf.data.selecting import refuse_absent_attributes
from fairdomain_hf.errors import InputError
from fairdomain_hf.inference.evaluation.protocols import protocols_for
from fairdomain_hf.inference.predictor import Predictor
from fairdomain_hf.reports.grid.results import simple_attributes, table_metrics, usual_metrics
from fairdomain_hf.settings import settings_from
from fairdomain_hf.tasks import Task, task_named
from fairdomain_hf.trainers.grid.audits import Datasets, Scoring, Untrained, plan_scoring
from fairdomain_hf.trainers.grid.definition import Grid, Options, Row, about
from fairdomain_hf.trainers.grid.identity import StoredRuns, adaptation_name, of_every_method, run_name
from fairdomain_hf.trainers.grid.isolation import isolated, quick_collections
from fairdomain_hf.trainers.runs.run import Run
from fairdomain_hf.trainers.runs.setup import Setup

DONE, FAILED, NOT_RUN = "done", "failed", "not run"
CELLS, LOGS = "cells", "logs"
LAUNCH_FILE, ADAPTATION_FILE = "launch.json", "adaptation.json"
# torch keeps these for the whole process, so a cell that set one would pass it on to the next.
_PROCESS_WIDE = ("tf32", "full_determinism", "torch_compile", "torch_compile_backend", "torch_compile_mode")


@dataclass(frozen=True)
class Cell:
    """One row under one attribute and seed. Cells with the same `folder` are one training run.

    A cell with a `start` adapts that cell's model: its `options` are those of `adapt`, and `resolved` is the start's.
    """

    row: Row
    attribute: str
    seed: int
    options: Options
    resolved: Options
    audit: Scoring
    folder: Path
    start: "Cell | None" = None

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
        return (self.folder / (ADAPTATION_FILE if self.start else "model")).exists()

    @property
    def state(self) -> str:
        return DONE if self.audit_folder.is_dir() else FAILED if self.failure.exists() else NOT_RUN


@quick_collections()
def plan_cells(grids: list[Grid], root: Path) -> list[tuple[Grid, list[Cell]]]:
    """Each part, with its tables' metrics filled in, and its cells, row by row."""
    with about(grids[0].path):
        _refuse_process_wide_differences(
            [each for grid in grids for row in grid.rows for each in row.training.values()]
        )
    planner = _Planner(StoredRuns(root / CELLS))
    return [planner.plan(grid) for grid in grids]


class _Planner:
    def __init__(self, stored: StoredRuns) -> None:
        self.stored, self.datasets = stored, Datasets()
        self._resolved: dict[str, tuple[Options, Untrained]] = {}

    def plan(self, grid: Grid) -> tuple[Grid, list[Cell]]:
        trained = {(row.name, key): row.training[key] for row in grid.rows if not row.adapts for key in row.training}
        # A grid that an earlier release began goes on under that release's defaults, so that its rows stay comparable.
        former = {key: self._former_settings(grid, options) for key, options in trained.items()}
        shared = of_every_method({name: value for each in former.values() for name, value in each.items()})
        cells: dict[tuple[str, str, int], Cell] = {}
        models: dict[tuple[str, str], Untrained] = {}
        for row in grid.rows:
            with about(grid.path, grid.part, row.name):
                for attribute in row.training:
                    key = (row.adapts or row.name, attribute)
                    options, models[key] = self._resolve(grid, shared | former[key] | trained[key])
                    if len({model.task for model in models.values()}) > 1:
                        raise InputError("some rows segment and some classify. Put them in `parts` of their own.")
                    audit = plan_scoring(grid, row, attribute, models[key], self.datasets)
                    for seed in grid.seeds:
                        cells[row.name, attribute, seed] = (
                            _adapting(cells[*key, seed], row, audit, task_named(models[key].task))
                            if row.adapts
                            else self._training(row, attribute, seed, options, models[key], audit)
                        )
        with about(grid.path, grid.part):
            known = dict.fromkeys(name for cell in cells.values() for name in cell.audit.known_attributes)
            refuse_absent_attributes(grid.attributes, list(known), "the data")
            grid = _with_metrics(grid, next(iter(models.values())).task)
        return replace(grid, notes=grid.notes + _former_note([shared, *former.values()])), list(cells.values())

    def _training(
        self, row: Row, attribute: str, seed: int, options: Options, model: Untrained, audit: Scoring
    ) -> Cell:
        resolved = model.resolved | {"seed": seed}
        folder = self.stored.find(resolved) or self.stored.folder / run_name(resolved)
        return Cell(row, attribute, seed, options | {"seed": seed}, resolved, audit, folder)

    def _former_settings(self, grid: Grid, options: Options) -> Options:
        for former in self.stored.former_settings(options):
            with suppress(InputError):
                _, model = self._resolve(grid, former | options)
                if any(self.stored.find(model.resolved | {"seed": seed}) for seed in self.stored.seeds):
                    return former
        return {}

    def _resolve(self, grid: Grid, options: Options) -> tuple[Options, Untrained]:
        """The keywords of `train`, and the model that they describe. The seed changes neither."""
        # Intersections are left out, so that adding one to a grid changes nothing that a method trains on.
        attributes = simple_attributes(grid.attributes)
        if (key := json.dumps([options, attributes], sort_keys=True, default=repr)) not in self._resolved:
            with tempfile.TemporaryDirectory() as nowhere, isolated():
                setup = Setup(**{"attributes": attributes or None} | options, output_dir=nowhere)
                known = describe(self.datasets.load(setup.recipe.data, setup.loader_options)).attributes
                usual = {
                    "attributes": [name for name in attributes if name in known] or None,
                    "model": setup.recipe.model,
                }
                options = usual | options
                self._resolved[key] = options, _untrained(Run.prepare(**options, output_dir=nowhere))
        return self._resolved[key]


def _untrained(run: Run) -> Untrained:
    network, processor = run.trainer.network, run.trainer.processor
    protocols = protocols_for(Predictor(network, processor), None)
    return Untrained(run.resolved, network.task.name, processor, protocols, str(run.trainer.args.device))


def _adapting(start: Cell, row: Row, audit: Scoring, task: Task) -> Cell:
    from fairdomain_hf.trainers.adapt.settings import AdaptSettings

    if not start.resolved.get("target"):
        raise InputError(f"{row.adapts!r} has no target to adapt to. Give it one with `target`.")
    inherited = {name: start.resolved.get(name) for name in ("source", "target", "bins", *loader_keywords(None))}
    attributes = simple_attributes(audit.settings.attributes or [])
    inherited |= {"attributes": attributes or None, "use_cpu": start.options.get("use_cpu")}
    options = inherited | row.training[start.attribute] | {"seed": start.seed}
    name = adaptation_name(start.folder, settings_from(AdaptSettings, options), task)
    return replace(start, row=row, options=options, audit=audit, folder=start.folder.with_name(name), start=start)


def _former_note(settings: list[Options]) -> list[str]:
    listed = ", ".join(dict.fromkeys(f"{name}: {value}" for each in settings for name, value in each.items()))
    return [f"An earlier release began these cells, so its defaults are kept ({listed})."] if listed else []


def _refuse_process_wide_differences(rows: list[Options]) -> None:
    for name in _PROCESS_WIDE:
        if len({options.get(name) for options in rows}) > 1:
            raise InputError(f"{name} holds for a whole process, so rows cannot differ in it. Put it under `settings`.")


def _with_metrics(grid: Grid, task: str) -> Grid:
    layouts = [replace(layout, metrics=layout.metrics or usual_metrics(task)) for layout in grid.layouts]
    known = table_metrics(task)
    if unknown := [metric for layout in layouts for metric in layout.metrics if metric not in known]:
        raise InputError(f"a table names the metric {unknown[0]!r}. For {task}, take: {', '.join(known)}.")
    return replace(grid, layouts=layouts)
