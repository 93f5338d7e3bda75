"""A grid from start to end: check every cell, run those that are left, and report on all."""

import os
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from fairdomain_hf.errors import InputError
from fairdomain_hf.reports.grid_saving import GRID_FILES, save_grid
from fairdomain_hf.reports.saving import check_folder
from fairdomain_hf.reports.wording import counted, printable
from fairdomain_hf.trainers.grid.cells import DONE, FAILED, LOGS, Cell, plan_cells
from fairdomain_hf.trainers.grid.collecting import collect_results
from fairdomain_hf.trainers.grid.definition import read_grid
from fairdomain_hf.trainers.grid.running import run_cells, shard_of


@dataclass(frozen=True)
class Outcome:
    """`folder` holds the tables and figures. `failed` lists those of this call's cells that failed."""

    folder: Path
    cells: list[Cell]
    failed: list[Cell]


def benchmark(
    grid: str | Path,
    output_dir: str | Path,
    *,
    preset: str | None = None,
    shard: str | None = None,
    dry_run: bool = False,
    tables_only: bool = False,
    **given: Any,
) -> Outcome:
    """Do what `fairdomain benchmark` does. The keywords are its flags, such as `data`, `seeds` and `max_steps`."""
    number, count = _read_shard(shard)
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise InputError("A grid runs each cell in one process. Start one for each GPU, with --shard 1/N and so on.")
    definition, root = read_grid(grid, preset, given), Path(output_dir)
    folder = root / definition.name
    check_folder(folder, GRID_FILES)
    print(f"{printable(definition.title)}: checking {counted(len(definition.rows), 'row')}.", flush=True)
    definition, cells = plan_cells(definition, root)
    runs = shard_of(cells, number, count)
    done = sum(all(cell.state == DONE for cell in sharing) for sharing in runs)
    print(f"{counted(len(runs), 'run')}, of which {done} finished earlier.")
    if dry_run:
        _list(runs)
        return Outcome(folder, cells, [])
    _make_folder(root / LOGS)
    if not tables_only:
        run_cells(runs)
    # Whichever shard ends last holds the lock last, and so its tables have every cell.
    with FileLock(root / LOGS / f"{definition.name}.lock"):
        save_grid(collect_results(definition, cells), folder)
    states = ", ".join(f"{count} {state}" for state, count in Counter(cell.state for cell in cells).items())
    print(f"Cells: {states}. The tables are in {folder / 'tables.md'}, with the figures beside them.")
    failed = [cell for sharing in runs for cell in sharing if cell.state == FAILED]
    if failed:
        print("The same command tries the failed cells again.")
    return Outcome(folder, cells, failed)


def _read_shard(shard: str | None) -> tuple[int, int]:
    parts = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", "1/1" if shard is None else str(shard))
    if not parts or not 1 <= int(parts[1]) <= int(parts[2]):
        raise InputError(f"--shard is {shard}. Write I/N with I from 1 to N, such as 2/4.")
    return int(parts[1]), int(parts[2])


def _make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write to {folder.parent} ({error.strerror}). Choose another --output-dir.") from None


def _list(runs: list[list[Cell]]) -> None:
    for sharing in runs:
        states = ", ".join(dict.fromkeys(cell.state for cell in sharing))
        rows = "; ".join(dict.fromkeys(printable(cell.row.name) for cell in sharing))
        print(f"  {states:8} {sharing[0].folder.name:36} {rows}")
