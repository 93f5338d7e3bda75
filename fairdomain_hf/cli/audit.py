"""`fairdomain audit`: audit any model's predictions."""

import argparse
from pathlib import Path

from fairdomain_hf.errors import InputError
from fairdomain_hf.scoring.options import AuditOptions
from fairdomain_hf.settings import add_settings


def main(argv: list[str]) -> None:
    options = vars(_parser().parse_args(argv))

    from fairdomain_hf.files import check_folder
    from fairdomain_hf.reports import WorstCases, print_audit, save_audit
    from fairdomain_hf.reports.audit.saving import AUDIT_FILES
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
        print(f"\nOpen {folder / 'report.html'}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="fairdomain audit",
        description="Audit a table with a row per case: label and score (or score:CLASS for each class), "
        "mask_file_name and prediction_file_name, or any per-case numbers. patient_id and domain are used if present. "
        "Predictions without labels get warnings, and a worklist of `fairdomain plan` is read once it is filled in.",
    )
    add = parser.add_argument
    add("table", type=Path, help="CSV, TSV, xlsx, Parquet or JSON Lines")
    add("--attributes", metavar="A,B", help="columns to compare groups by; race*sex is an intersection")
    add("--output-dir", type=Path, help="where to save the report; without it, the audit is only printed")
    add("--full", action="store_true", help="print every table")
    add("--columns", metavar="label=dx,score=prob", help="your names for our columns")
    add("--bins", action="append", metavar="age=40,60,80", help="cut a column into bands (age: at 60); may be repeated")
    add("--split", help="audit only the rows of this split")
    add("--skip-missing", action="store_true", help="leave out the scores and labels that are missing, and go on")
    add("--source", metavar="DOMAINS", help="domains to compare from")
    add("--target", metavar="DOMAINS", help="domains to compare to")
    add("--model-name", metavar="TEXT", help="what the report calls the model")
    add("--data-name", metavar="TEXT", help="what the report calls the data (default: the table's name)")
    add("--note", dest="notes", action="append", default=[], metavar="TEXT", help="shown at the top of the report")
    add_settings(parser.add_argument_group("what is judged"), AuditOptions)

    add = parser.add_argument_group("classification").add_argument
    add("--positive-label", metavar="LABEL", help="the class that a high score means")
    add("--blank-labels", metavar="negative|ignore", help="what an empty cell means, with several findings a case")
    add("--uncertain-labels", metavar="positive|negative|ignore", help="what -1 means there")

    add = parser.add_argument_group("segmentation").add_argument
    add("--references", type=Path, metavar="DIR", help="a folder of reference masks, named by case id")
    add("--predictions", type=Path, metavar="DIR", help="a folder of predicted masks, named alike")
    add("--id", metavar="COLUMN", help="the table's column of those case ids")
    add("--mask-values", metavar="0=background,1=rim,2=cup", help="what the masks' values mean")
    add("--prediction-values", metavar="CODING", help="the same for the predictions, if they differ")
    add("--spacing", type=_spacing, metavar="MM[,MM[,MM]]", help="between slices, rows and columns, for every mask")
    add("--nsd-tolerance", type=float, metavar="MM", help="of the normalised surface Dice (volumes: 1)")

    add = parser.add_argument_group("per-case numbers").add_argument
    add("--values", metavar="COLUMNS", help="audit the means of these columns")
    add("--lower-is-better", metavar="COLUMNS", help="the default for names such as error, loss or distance")
    add("--higher-is-better", metavar="COLUMNS", help="the default for all other names")
    return parser


def _spacing(text: str) -> float | list[float]:
    try:
        steps = [float(step) for step in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError("write it like 0.2 or 0.2,0.3") from None
    return steps[0] if len(steps) == 1 else steps
