"""A grid from start to end: check every cell, run those that are left, and report on all."""

import os
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairdomain_hf.errors import InputError
from fairdomain_hf.files import check_folder, failure_explained, lock_folder

if TYPE_CHECKING:
    from fairdomain_hf.trainers.grid.cells import Cell
    from fairdomain_hf.trainers.grid.definition import Grid


@dataclass(frozen=True)
class Outcome:
    """`folder` holds the tables and figures. `failed` lists those of this call's cells that failed."""

    folder: Path
    cells: "list[Cell]"
    failed: "list[Cell]"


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
    """Do what `fairdomain benchmark` does: train and audit each cell that is left, and write the tables.

    Args:
        grid: a YAML file, or a shipped grid's name.
        output_dir: where the cells and the tables go.
        preset, shard, dry_run, tables_only: the flags of those names.
        **given: the other flags: `parts`, `rows`, `seeds`, the grid's inputs, and training settings for every row.

    Example:
        >>> benchmark("real-shifts", "runs", data="public/", parts=["skin"], rows=["erm", "robust"]).failed
        []
    """
    from fairdomain_hf.reports.grid.saving import GRID_FILES, JOINED_FILES
    from fairdomain_hf.trainers.grid.definition import read_grid

    part = _read_shard(shard)
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise InputError("A grid runs each cell in one process. Start one for each GPU, with --shard 1/N and so on.")
    grids, root = read_grid(grid, preset, given), Path(output_dir).expanduser()
    for each in grids:
        check_folder(root / each.name, JOINED_FILES)
        check_folder(root / each.name / each.part, GRID_FILES)
    return _run(grids, root, part, dry_run, tables_only)


def _run(grids: "list[Grid]", root: Path, shard: tuple[int, int], dry_run: bool, tables_only: bool) -> Outcome:
    """Only this needs torch."""
    from fairdomain_hf.reports.grid.saving import join_parts, save_grid
    from fairdomain_hf.reports.wording import counted, printable
    from fairdomain_hf.trainers.grid.cells import DONE, FAILED, LOGS, plan_cells
    from fairdomain_hf.trainers.grid.collecting import collect_results
    from fairdomain_hf.trainers.grid.running import list_runs, run_cells, shard_of

    folder, rows = root / grids[0].name, sum(len(grid.rows) for grid in grids)
    print(f"{printable(folder.name)}: checking {counted(rows, 'row')}.", flush=True)
    planned = plan_cells(grids, root)
    cells = [cell for _, own in planned for cell in own]
    runs = shard_of(cells, *shard)
    done = sum(all(cell.state == DONE for cell in sharing) for sharing in runs)
    print(f"{counted(len(runs), 'run')}, of which {done} finished earlier.")
    if dry_run:
        list_runs(runs)
        return Outcome(folder, cells, [])
    with failure_explained(root):
        (root / LOGS).mkdir(parents=True, exist_ok=True)
    if not tables_only:
        run_cells(runs)
    # Whichever shard ends last holds the lock last, and so its tables have every cell.
    with lock_folder(folder, on_wait=lambda: None):
        for grid, own in planned:
            save_grid(collect_results(grid, own), folder / grid.part)
        if grids[0].part:
            join_parts(folder, grids[0].parts)
    states = ", ".join(f"{count} {state}" for state, count in Counter(cell.state for cell in cells).items())
    print(f"Cells: {states}. The tables are in {folder / 'tables.md'}.")
    failed = [cell for sharing in runs for cell in sharing if cell.state == FAILED]
    if failed:
        print("The same command tries the failed cells again.")
    return Outcome(folder, cells, failed)


def _read_shard(shard: str | None) -> tuple[int, int]:
    parts = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", "1/1" if shard is None else str(shard))
    if not parts or not 1 <= int(parts[1]) <= int(parts[2]):
        raise InputError(f"--shard is {shard}. Write I/N with I from 1 to N, such as 2/4.")
    return int(parts[1]), int(parts[2])
