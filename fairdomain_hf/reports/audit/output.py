"""Print an audit, or write it to a folder."""

import hashlib
from pathlib import Path

from rich.console import RenderableType

from fairdomain_hf.files import json_text, write_folder
from fairdomain_hf.reports.audit.acceptance import acceptance_page
from fairdomain_hf.reports.audit.findings import summary_of
from fairdomain_hf.reports.audit.gallery import GALLERY_FILE, WorstCases
from fairdomain_hf.reports.audit.looks import looks_of
from fairdomain_hf.reports.audit.page import report_page
from fairdomain_hf.reports.audit.tables import LEGEND, audit_tables, brief_tables
from fairdomain_hf.reports.markup import to_latex, to_markdown
from fairdomain_hf.reports.terminal import VERDICT_STYLES, bullets, print_parts, rendered, styled
from fairdomain_hf.scoring.audit.command import Audit
from fairdomain_hf.tables.rows import write_table

AUDIT_FILES = ("audit.json", "cases.csv", "report.html", "acceptance.html", "tables.md", "tables.tex", GALLERY_FILE)


def print_audit(audit: Audit, full: bool = False) -> None:
    """The findings, what to do next and one table, with the scores that saved reports withhold.

    `full` prints every finding and every table.
    """
    report = audit.to_dict(withhold=False)
    summary = summary_of(report, full)
    parts: list[RenderableType] = [styled(summary.headline, VERDICT_STYLES.get(summary.verdict or "", "bold"))]
    if summary.detail:
        parts.append(styled(summary.detail))
    if summary.findings:
        parts.append(bullets(summary.findings))
    if summary.steps:
        parts += [styled(""), styled("What to do next", "bold"), bullets(summary.steps)]
    parts += rendered(audit_tables(report) if full else brief_tables(report))
    print_parts([*parts, styled(LEGEND, "dim"), *map(styled, report["notes"])])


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
        data_hash = hashlib.sha256((stage / "cases.csv").read_bytes()).hexdigest()
        (stage / "acceptance.html").write_text(acceptance_page(audit, report, data_hash), "utf-8")
        if (looks := looks_of(audit)) or gallery is not None:
            (gallery or WorstCases()).save(stage, looks)
