"""`fairdomain audit`: audit any model's predictions. It exits with status 3 on the verdicts that --fail-on names."""

from pathlib import Path

from fairdomain_hf.errors import InputError
from fairdomain_hf.scoring.settings import AuditSettings
from fairdomain_hf.settings import CommandParser, add_settings


def main(argv: list[str]) -> None:
    parser = CommandParser(
        prog="fairdomain audit",
        usage="%(prog)s TABLE [options]",
        description="Audit a table with a row per case: label and score (or score:CLASS for each class), "
        "mask_file_name and prediction_file_name, or any per-case numbers. patient_id and domain are used if present. "
        "Predictions without labels get warnings, and a worklist of `fairdomain plan` is read once it is filled in.",
    )
    add = parser.add_argument
    add("table", type=Path, metavar="TABLE", help="CSV, TSV, xlsx, Parquet or JSON Lines")
    add("--output-dir", type=Path, help="where to save the report; without it, the audit is only printed")
    add("--full", action="store_true", help="print every table")
    add_settings(parser, AuditSettings)
    options = parser.parse_flags(argv)

    from fairdomain_hf.files import check_folder
    from fairdomain_hf.reports import AUDIT_FILES, WorstCases, print_audit, save_audit
    from fairdomain_hf.scoring.audit.command import audit

    table, folder, full = options.pop("table"), options.pop("output_dir"), options.pop("full")
    if folder is not None:
        check_folder(folder, AUDIT_FILES)
        if table.resolve() in [(folder / name).resolve() for name in AUDIT_FILES]:
            raise InputError(f"The audit would replace {table}, which it reads. Choose another --output-dir.")
    gallery = WorstCases()
    result = audit(table, **options, on_case=gallery.add if folder else None)
    if folder is not None:
        save_audit(result, folder, gallery or None)
    print_audit(result, full=full)
    if folder is not None:
        print(f"\nOpen {folder / 'report.html'}, or {folder / 'acceptance.html'} to print and sign.")
    if result.fails:
        raise SystemExit(3)
