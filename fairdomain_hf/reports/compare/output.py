"""Print a comparison, or write it to a folder."""

from collections.abc import Iterator
from pathlib import Path

from fairdomain_hf.files import json_text, write_folder
from fairdomain_hf.reports.changes import change_tables
from fairdomain_hf.reports.compare.summary import (
    brief_comparison_table,
    comparison_findings,
    comparison_headlines,
    comparison_parts,
    comparison_tables,
)
from fairdomain_hf.reports.markup import to_latex, to_markdown
from fairdomain_hf.reports.pages import Axis, render
from fairdomain_hf.reports.terminal import bullets, print_parts, rendered, styled
from fairdomain_hf.reports.wording import leading, terms_in
from fairdomain_hf.scoring.compare.command import Comparison
from fairdomain_hf.scoring.stats.results import Record
from fairdomain_hf.scoring.stats.summaries import group_by

COMPARISON_FILES = ("comparison.json", "comparison.html", "comparison.md", "comparison.tex")


def print_comparison(comparison: Comparison, full: bool = False) -> None:
    """The findings and one table, with the scores that saved reports withhold. `full` prints every metric."""
    record = comparison.to_dict(withhold=False)
    print_parts(
        [
            *(styled(sentence, "bold") for _, sentence in comparison_headlines(record)),
            bullets(comparison_findings(record)),
            *rendered(comparison_tables(record) if full else [brief_comparison_table(record)]),
            *map(styled, record["notes"]),
        ]
    )


def save_comparison(comparison: Comparison, folder: str | Path) -> None:
    """Write the `COMPARISON_FILES`, replacing those of an earlier comparison. None shows cases."""
    record = comparison.to_dict()
    tables, headlines = comparison_tables(record), [sentence for _, sentence in comparison_headlines(record)]
    notes = [*headlines, *comparison_findings(record), *record["notes"]]
    with write_folder(folder, replace=COMPARISON_FILES) as stage:
        (stage / "comparison.json").write_text(json_text(record), "utf-8")
        (stage / "comparison.html").write_text(_page(record), "utf-8")
        (stage / "comparison.md").write_text(to_markdown(tables, notes), "utf-8")
        (stage / "comparison.tex").write_text(to_latex(tables, notes), "utf-8")


def _page(comparison: Record) -> str:
    parts = [
        {"title": title, "panels": list(_change_panels(changes)), "tables": list(change_tables(changes, title))}
        for title, changes in comparison_parts(comparison)
    ]
    findings = comparison_findings(comparison)
    return render(
        "compare/comparison.html",
        comparison=comparison,
        headlines=list(comparison_headlines(comparison)),
        findings=findings,
        terms=terms_in(findings, comparison["changes"]),
        parts=parts,
    )


def _change_panels(changes: list[Record]) -> Iterator[Record]:
    """A plot of each group's change, for each leading metric and attribute that could be tested."""
    tested = [each for each in leading(changes) if each["overall"] and each["overall"]["interval"]]
    for _, members in group_by(tested, "metric"):
        moves = [move for each in members for move in [each["overall"], *each["groups"].values()]]
        axis = Axis.around([0, *(end for move in moves for end in move["interval"])])
        yield from ({"change": change, "axis": axis} for change in members)
