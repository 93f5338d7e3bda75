"""Write an audit or a comparison to a folder."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from fairdomain_hf.errors import InputError
from fairdomain_hf.files import failure_explained, scratch_folder
from fairdomain_hf.reports.gallery import GALLERY_FILE, WorstCases
from fairdomain_hf.reports.markup import to_latex, to_markdown
from fairdomain_hf.reports.page import report_page
from fairdomain_hf.reports.text_tables import LEGEND, audit_tables, change_tables, comparison_parts
from fairdomain_hf.scoring import Audit, Comparison
from fairdomain_hf.scoring.results import Record
from fairdomain_hf.tables.rows import write_table

AUDIT_FILES = ("audit.json", "cases.csv", "report.html", "tables.md", "tables.tex", GALLERY_FILE)
COMPARISON_FILES = ("comparison.json", "comparison.md", "comparison.tex")


def save_audit(audit: Audit, folder: str | Path, gallery: WorstCases | None = None) -> None:
    """Write the `AUDIT_FILES`, replacing those of an earlier audit. Only `cases.csv` and the gallery show cases."""
    report = audit.to_dict()
    tables, notes = audit_tables(report), [*report["notes"], LEGEND]
    with staged(Path(folder), AUDIT_FILES) as stage:
        (stage / "audit.json").write_text(json_text(report), "utf-8")
        (stage / "report.html").write_text(report_page(report), "utf-8")
        (stage / "tables.md").write_text(to_markdown(tables, notes), "utf-8")
        (stage / "tables.tex").write_text(to_latex(tables, notes), "utf-8")
        write_table(audit.cases, stage / "cases.csv")
        if gallery is not None:
            gallery.save(stage)


def save_comparison(comparison: Comparison, folder: str | Path) -> None:
    record = comparison.to_dict()
    tables = [table for title, changes in comparison_parts(record) for table in change_tables(changes, title)]
    with staged(Path(folder), COMPARISON_FILES) as stage:
        (stage / "comparison.json").write_text(json_text(record), "utf-8")
        (stage / "comparison.md").write_text(to_markdown(tables, comparison.notes), "utf-8")
        (stage / "comparison.tex").write_text(to_latex(tables, comparison.notes), "utf-8")


def check_folder(folder: Path, names: Sequence[str]) -> None:
    """Refuse to replace files that are not ours. Ours come with the first of `names`."""
    with failure_explained(folder):
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is a file. Name a folder as --output-dir.")
        taken = [folder / name for name in names if (folder / name).exists()]
        if taken and not (taken[0] == folder / names[0] and b'"format_version"' in taken[0].read_bytes()[:100]):
            raise InputError(f"{taken[0]} exists and was not written by fairdomain. Choose another --output-dir.")


@contextmanager
def staged(folder: Path, names: Sequence[str]) -> Iterator[Path]:
    """Write beside the final place and rename, so that a full disk leaves the earlier files whole.

    An earlier file that the block does not write again is removed, or it would pass for one of these results.
    """
    check_folder(folder, names)
    with scratch_folder(folder, inside=folder) as stage:
        yield stage
        for name in names:
            if (stage / name).exists():
                (stage / name).replace(folder / name)
            else:
                (folder / name).unlink(missing_ok=True)


def json_text(record: Record) -> str:
    return json.dumps(record, indent=1, ensure_ascii=False, allow_nan=False) + "\n"
