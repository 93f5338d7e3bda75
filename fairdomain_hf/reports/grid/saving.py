"""Write a grid's tables and figures to a folder. None of its files holds a case, a patient or a local path."""

from pathlib import Path

import pandas as pd

from fairdomain_hf.files import json_text, write_folder
from fairdomain_hf.reports.grid.results import CLASS_MEAN, FIGURES, FORMATS, GridResults
from fairdomain_hf.reports.grid.tables import change_frame, change_tables, score_tables
from fairdomain_hf.reports.markup import to_latex, to_markdown
from fairdomain_hf.tables.rows import write_table

FORMAT_VERSION = 1
JOINED_FILES = ("grid.json", "tables.md")
TABLE_FILES = ("grid.json", "tables.md", "tables.tex", "scores.csv", "seeds.csv", "changes.csv")
FIGURE_FILES = tuple(f"{name}.{suffix}" for name in FIGURES for suffix in FORMATS)
GRID_FILES = (*TABLE_FILES, *FIGURE_FILES)


def save_grid(results: GridResults, folder: Path) -> None:
    """Replace the `GRID_FILES` of an earlier call, and leave any others alone."""
    tables = [*score_tables(results), *change_tables(results)]
    record = {name: getattr(results, name) for name in ("title", "simulated", "notes", "attributes", "seeds", "cells")}
    frames = {
        "scores.csv": _without_lone_means(results.summary()),
        "seeds.csv": _without_lone_means(results.scores),
        "changes.csv": change_frame(results),
    }
    with write_folder(folder, replace=GRID_FILES) as stage:
        (stage / "grid.json").write_text(json_text({"format_version": FORMAT_VERSION, **record}), "utf-8")
        (stage / "tables.md").write_text(to_markdown(tables, results.notes), "utf-8")
        (stage / "tables.tex").write_text(to_latex(tables, results.notes, fit_page=True), "utf-8")
        for name, frame in frames.items():
            write_table(frame.round(6).assign(simulated=results.simulated), stage / name, private=False)
        if results.figures:
            from fairdomain_hf.reports.grid.figures import save_figures  # matplotlib is slow to import

            save_figures(results, stage)


def join_parts(folder: Path, parts: list[str]) -> None:
    """Put the parts' tables on one page, each as it was last written."""
    written = [part for part in parts if (folder / part / "tables.md").is_file()]
    pages = [f"## {part}\n\n{(folder / part / 'tables.md').read_text('utf-8')}" for part in written]
    with write_folder(folder, replace=JOINED_FILES) as stage:
        (stage / "grid.json").write_text(json_text({"format_version": FORMAT_VERSION, "parts": written}), "utf-8")
        (stage / "tables.md").write_text("\n".join(pages), "utf-8")


def _without_lone_means(scores: pd.DataFrame) -> pd.DataFrame:
    """The mean over one class would only repeat it."""
    classes = scores.groupby(["row", "metric"])["class_name"].transform("nunique")
    return scores[(scores["class_name"] != CLASS_MEAN) | (classes > 2)]
