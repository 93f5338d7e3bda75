"""Train and audit a grid's cells, one after another in this process."""

import json
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

from filelock import FileLock, Timeout
from transformers.trainer_utils import get_last_checkpoint

from fairdomain_hf.errors import InputError
from fairdomain_hf.reports.wording import printable
from fairdomain_hf.trainers.grid.cells import DONE, LAUNCH_FILE, Cell
from fairdomain_hf.trainers.grid.identity import run_identity, run_name
from fairdomain_hf.trainers.grid.isolation import isolated, quick_collections
from fairdomain_hf.trainers.runs.folder import RECIPE_FILE
from fairdomain_hf.trainers.runs.recipe import read_recipe_file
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


@quick_collections()
def run_cells(runs: list[list[Cell]]) -> None:
    """Finish whatever is not finished. A failure is recorded and stops only the cells that it concerns."""
    for position, sharing in enumerate(runs, 1):
        if all(cell.state == DONE for cell in sharing):
            continue
        first, began = sharing[0], time.monotonic()
        print(f"[{position}/{len(runs)}] {printable(first.row.name)}, seed {first.seed}: {first.folder}", flush=True)
        with _locked(first.log.with_suffix(".lock")):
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
                    _train(cell)
                cell.audit.write(cell.folder)
                continue
            except Exception as error:
                traceback.print_exc(file=log)
                problems.append(str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}")
        for failed in [cell] if cell.is_trained else waiting[position:]:
            failed.failure.write_text(problems[-1] + "\n", "utf-8")
        if not cell.is_trained:
            break
    return problems


def _train(cell: Cell) -> None:
    options = cell.options | {"seed": cell.seed, "output_dir": cell.folder}
    if (recipe := cell.folder / RECIPE_FILE).exists():
        # A grid with other attributes may have begun this run. What it trains on must not follow from them.
        saved = read_recipe_file(recipe)
        options |= {name: saved.get(name) for name in ("attributes", "dafn", "objective_attributes")}
    run = Run.prepare(**options)
    if run_name(run_identity(run.resolved), cell.seed) != cell.folder.name:
        raise InputError("Its data or its files have changed since the grid began. Run the command again.")
    if cell.folder.is_dir() and (checkpoint := get_last_checkpoint(cell.folder)):
        (cell.folder / LAUNCH_FILE).write_text(json.dumps({"resumed_at": int(checkpoint.rpartition("-")[2])}))
    run.fit()


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """The system drops the lock when its holder is killed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        print("  Another process has this cell. Waiting for it.", flush=True)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
