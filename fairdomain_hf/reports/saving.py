"""Write an audit or a comparison to a folder."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from fairdomain_hf.errors import InputError
from fairdomain_hf.reports.markup import to_latex, to_markdown
from fairdomain_hf.reports.page import report_page
from fairdomain_hf.reports.text_tables import LEGEND, audit_tables, change_tables, comparison_parts
from fairdomain_hf.scoring import Audit, Comparison
from fairdomain_hf.scoring.results import Record
from fairdomain_hf.tables import write_table

AUDIT_FILES = ("audit.json", "cases.csv", "report.html", "tables.md", "tables.tex")
COMPARISON_FILES = ("comparison.json", "comparison.md", "comparison.tex")


def save_audit(audit: Audit, folder: str | Path) -> None:
    """Write the `AUDIT_FILES`, replacing those of an earlier audit. Only `cases.csv` holds ids or case rows."""
    report = audit.to_dict()
    tables, notes = audit_tables(report), [*report["notes"], LEGEND]
    with staged(Path(folder), AUDIT_FILES) as stage:
        (stage / "audit.json").write_text(json_text(report), "utf-8")
        (stage / "report.html").write_text(report_page(report), "utf-8")
        (stage / "tables.md").write_text(to_markdown(tables, notes), "utf-8")
        (stage / "tables.tex").write_text(to_latex(tables, notes), "utf-8")
        write_table(audit.cases, stage / "cases.csv")


def save_comparison(comparison: Comparison, folder: str | Path) -> None:
    record = comparison.to_dict()
    tables = [table for title, changes in comparison_parts(record) for table in change_tables(changes, title)]
    with staged(Path(folder), COMPARISON_FILES) as stage:
        (stage / "comparison.json").write_text(json_text(record), "utf-8")
        (stage / "comparison.md").write_text(to_markdown(tables, comparison.notes), "utf-8")
        (stage / "comparison.tex").write_text(to_latex(tables, comparison.notes), "utf-8")


def check_folder(folder: Path, names: Sequence[str]) -> None:
    """Refuse to replace files that are not ours. Ours come with the first of `names`."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder as --output-dir.")
    taken = [name for name in names if (folder / name).exists()]
    if taken and not (taken[0] == names[0] and b'"format_version"' in (folder / names[0]).read_bytes()[:100]):
        raise InputError(f"{folder / taken[0]} exists and was not written by fairdomain. Choose another --output-dir.")


@contextmanager
def staged(folder: Path, names: Sequence[str]) -> Iterator[Path]:
    """Write beside the final place and rename, so that a full disk leaves the earlier files whole."""
    check_folder(folder, names)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=".writing-") as stage:
            yield Path(stage)
            for name in names:
                (Path(stage) / name).replace(folder / name)
    except OSError as error:
        raise InputError(f"Cannot write to {folder} ({error.strerror}). Choose another --output-dir.") from None


def json_text(record: Record) -> str:
    return json.dumps(record, indent=1, ensure_ascii=False, allow_nan=False) + "\n"
