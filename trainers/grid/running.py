"""Train and audit a grid's cells, one after another in this process."""

import time
import traceback
from contextlib import AbstractContextManager, redirect_stdout
from pathlib import Path

from transformers.trainer_utils import get_last_checkpoint

from fairdomain_hf.errors import InputError, message_for_user
from fairdomain_hf.files import discard, json_text, lock_folder, write_file
from fairdomain_hf.reports.wording import printable
from fairdomain_hf.trainers.grid.cells import DONE, LAUNCH_FILE, Cell
from fairdomain_hf.trainers.grid.identity import run_name
from fairdomain_hf.trainers.grid.isolation import isolated, quick_collections
from fairdomain_hf.trainers.runs.folder import RECIPE_FILE
from fairdomain_hf.trainers.runs.recipe import read_recipe
from fairdomain_hf.trainers.runs.run import Run


def shard_of(cells: list[Cell], number: int, count: int) -> list[list[Cell]]:
    """One shard's cells, grouped by the run that they share. Every row's first seed comes before any second one."""
    by_run: dict[Path, list[Cell]] = {}
    for cell in cells:
        by_run.setdefault(cell.folder, []).append(cell)
    # Dealt out row by row, so that the seeds of a slow row go to different shards.
    dealt = list(by_run.values())[number - 1 :: count]
    seeds = list(dict.fromkeys(cell.seed for cell in cells))
    return sorted(dealt, key=lambda sharing: seeds.index(sharing[0].seed))


def list_runs(runs: list[list[Cell]]) -> None:
    for sharing in runs:
        states = ", ".join(dict.fromkeys(cell.state for cell in sharing))
        rows = "; ".join(dict.fromkeys(printable(cell.row.name) for cell in sharing))
        print(f"  {states:8} {sharing[0].folder.name:36} {rows}")


@quick_collections()
def run_cells(runs: list[list[Cell]]) -> None:
    """Finish whatever is not finished. A failure is recorded and stops only the cells that it concerns."""
    for position, sharing in enumerate(runs, 1):
        if all(cell.state == DONE for cell in sharing):
            continue
        first, began = sharing[0], time.monotonic()
        print(f"[{position}/{len(runs)}] {printable(first.row.name)}, seed {first.seed}: {first.folder}", flush=True)
        with _locked(first):
            problems = _finish(sharing)
        outcome = "".join(f"  Failed: {printable(problem)}\n" for problem in problems) + f"  See {first.log}"
        print(outcome if problems else f"  Done in {time.monotonic() - began:.0f} s.", flush=True)


def _finish(sharing: list[Cell]) -> list[str]:
    waiting = list({cell.audit_folder: cell for cell in sharing if cell.state != DONE}.values())
    problems = []
    for cell in waiting:
        cell.failure.unlink(missing_ok=True)
    for position, cell in enumerate(waiting):
        with cell.log.open("a", encoding="utf-8") as log, redirect_stdout(log), isolated():
            try:
                if not cell.is_trained:
                    _make_model(cell)
                cell.audit.write(cell.folder)
                continue
            except Exception as error:
                traceback.print_exc(file=log)
                problems.append(message_for_user(error) or f"{type(error).__name__}: {error}")
        for failed in [cell] if cell.is_trained else waiting[position:]:
            write_file(failed.failure, problems[-1] + "\n")
        if not cell.is_trained:
            break
    return problems


def _make_model(cell: Cell) -> None:
    if cell.start and not cell.start.is_trained:  # it fell to another shard, or failed
        with _locked(cell.start), isolated():
            _train(cell.start)
    if cell.start:
        _adapt(cell, cell.start)
    else:
        _train(cell)


def _train(cell: Cell) -> None:
    if cell.is_trained:
        return
    options, resumed_at = cell.options | {"output_dir": cell.folder}, 0
    if is_begun := (recipe := cell.folder / RECIPE_FILE).exists():
        # A grid with other attributes may have begun this run. What it trains on must not follow from them.
        saved = read_recipe(recipe)
        options |= {name: saved.get(name) for name in ("attributes", "dafn", "objective_attributes")}
        resumed_at = int((get_last_checkpoint(cell.folder) or "0").rpartition("-")[2])
    run = Run.prepare(**options)
    if not is_begun and run_name(run.resolved) != cell.folder.name:
        raise InputError("Its data or its files have changed since the grid began. Run the command again.")
    began = time.process_time()
    run.fit()
    write_file(cell.folder / LAUNCH_FILE, json_text({"resumed_at": resumed_at, "cpu": time.process_time() - began}))


def _adapt(cell: Cell, start: Cell) -> None:
    from fairdomain_hf.trainers.adapt.command import adapt

    discard(cell.folder)  # what a killed adaptation left
    wall, cpu = time.monotonic(), time.process_time()
    adapt(start.folder, start.resolved["data"], cell.folder, **cell.options)
    spent = {"wall": time.monotonic() - wall, "cpu": time.process_time() - cpu}
    write_file(cell.folder / LAUNCH_FILE, json_text(spent))


def _locked(cell: Cell) -> AbstractContextManager[None]:
    """The run and its audits together. `Run` and `adapt` lock the cell's own folder, so this lies beside the log."""
    waiting = "  Another process has this cell. Waiting for it."
    return lock_folder(cell.log.with_suffix(".locks"), on_wait=lambda: print(waiting, flush=True))
