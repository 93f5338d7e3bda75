"""Write an audit or a comparison to a folder."""

from pathlib import Path

from fairdomain_hf.files import json_text, write_folder
from fairdomain_hf.reports.audit.findings import summary_of
from fairdomain_hf.reports.audit.gallery import GALLERY_FILE, WorstCases
from fairdomain_hf.reports.audit.page import comparison_page, report_page
from fairdomain_hf.reports.audit.tables import LEGEND, audit_tables
from fairdomain_hf.reports.changes.findings import comparison_findings, comparison_headlines
from fairdomain_hf.reports.changes.tables import comparison_tables
from fairdomain_hf.reports.markup import to_latex, to_markdown
from fairdomain_hf.scoring.audit.command import Audit
from fairdomain_hf.scoring.compare.command import Comparison
from fairdomain_hf.tables.rows import write_table

AUDIT_FILES = ("audit.json", "cases.csv", "report.html", "tables.md", "tables.tex", GALLERY_FILE)
COMPARISON_FILES = ("comparison.json", "comparison.html", "comparison.md", "comparison.tex")


def save_audit(audit: Audit, folder: str | Path, gallery: WorstCases | None = None) -> None:
    """Write the `AUDIT_FILES`, replacing those of an earlier audit.

    Only `cases.csv` and the gallery show cases, and only their owner can read them.
    """
    report = audit.to_dict()
    tables, notes = audit_tables(report), [*summary_of(report, full=True).lines, *report["notes"], LEGEND]
    with write_folder(folder, replace=AUDIT_FILES) as stage:
        (stage / "audit.json").write_text(json_text(report), "utf-8")
        (stage / "report.html").write_text(report_page(report), "utf-8")
        (stage / "tables.md").write_text(to_markdown(tables, notes), "utf-8")
        (stage / "tables.tex").write_text(to_latex(tables, notes), "utf-8")
        write_table(audit.cases, stage / "cases.csv", private=True)
        if gallery is not None:
            gallery.save(stage)


def save_comparison(comparison: Comparison, folder: str | Path) -> None:
    """Write the `COMPARISON_FILES`, replacing those of an earlier comparison. None shows cases."""
    record = comparison.to_dict()
    tables, headlines = comparison_tables(record), [sentence for _, sentence in comparison_headlines(record)]
    notes = [*headlines, *comparison_findings(record), *record["notes"]]
    with write_folder(folder, replace=COMPARISON_FILES) as stage:
        (stage / "comparison.json").write_text(json_text(record), "utf-8")
        (stage / "comparison.html").write_text(comparison_page(record), "utf-8")
        (stage / "comparison.md").write_text(to_markdown(tables, notes), "utf-8")
        (stage / "comparison.tex").write_text(to_latex(tables, notes), "utf-8")
