"""`fairdomain audit`: audit any model's predictions."""

import argparse
from pathlib import Path

import numpy as np

from fairdomain_hf.errors import InputError
from fairdomain_hf.reports import WorstCases, print_audit, save_audit
from fairdomain_hf.reports.saving import AUDIT_FILES, check_folder
from fairdomain_hf.scoring import audit
from fairdomain_hf.scoring.equity import SCALINGS
from fairdomain_hf.scoring.settings import DEFAULT_MARGIN


def main(argv: list[str]) -> None:
    options = vars(_parser().parse_args(argv))
    table, folder = options.pop("table"), options.pop("output_dir")
    galleries: list[WorstCases] = []  # one, made when the masks' classes are known
    if folder is not None:
        check_folder(folder, AUDIT_FILES)
        if table.resolve() in [(folder / name).resolve() for name in AUDIT_FILES]:
            raise InputError(f"The audit would replace {table}, which it reads. Choose another --output-dir.")

    def keep_if_bad(
        name: str, image: Path | None, reference: np.ndarray, prediction: np.ndarray, scores: dict, classes: list[str]
    ) -> None:
        if not galleries:
            galleries.append(WorstCases(classes))
        galleries[0].add(name, image, reference, prediction, scores)

    options["margin"], options["margins"] = options["margin"]
    result = audit(table, **options, on_case=keep_if_bad if folder else None)
    if folder is not None:
        save_audit(result, folder, galleries[0] if galleries else None)
    print_audit(result, full=True)
    if folder is not None:
        print(f"\nOpen {folder / 'report.html'}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="fairdomain audit",
        description="Audit a table with a row per case: label and score (or score:CLASS for each class), "
        "mask_file_name and prediction_file_name, or any per-case numbers. patient_id and domain are used if present.",
    )
    add = parser.add_argument
    add("table", type=Path, help="CSV, TSV, xlsx, Parquet or JSON Lines")
    add("--attributes", metavar="A,B", help="columns to compare groups by; race*sex is an intersection")
    add("--output-dir", type=Path, help="where to save the report; without it, the audit is only printed")
    add("--columns", metavar="label=dx,score=prob", help="your names for our columns")
    add("--bins", action="append", metavar="age=40,60,80", help="cut a column into bands (age: at 60); may be repeated")
    add("--split", help="audit only the rows of this split")
    add("--skip-missing", action="store_true", help="leave out rows without a score or label, instead of stopping")
    add("--source", metavar="DOMAINS", help="domains to compare from")
    add("--target", metavar="DOMAINS", help="domains to compare to")
    add("--note", dest="notes", action="append", default=[], metavar="TEXT", help="shown at the top of the report")

    add = parser.add_argument_group("classification").add_argument
    add("--positive-label", metavar="LABEL", help="the class that a high score means")
    add("--threshold", type=float, help="a score of this or more is positive (0.5 for scores from 0 to 1)")

    add = parser.add_argument_group("segmentation").add_argument
    add("--mask-values", metavar="0=background,1=rim,2=cup", help="what the masks' values mean")
    add("--prediction-values", metavar="CODING", help="the same for the predictions, if they differ")
    add("--spacing", type=_spacing, metavar="MM[,MM]", help="between rows and columns, for every mask")

    add = parser.add_argument_group("per-case numbers").add_argument
    add("--values", metavar="COLUMNS", help="audit the means of these columns")
    add("--lower-is-better", metavar="COLUMNS", help="the default for names such as error, loss or distance")
    add("--higher-is-better", metavar="COLUMNS", help="the default for all other names")

    add = parser.add_argument_group("statistics").add_argument
    add("--margin", type=_margin, default="", metavar="0.05[,hd95=2]", help="the largest acceptable gap (0.05)")
    add("--scaling", choices=SCALINGS, default=SCALINGS[0], help="the form of equity scaling")
    add("--resamples", type=int, default=1000)
    add("--seed", type=int, default=0)
    return parser


def _spacing(text: str) -> float | list[float]:
    try:
        steps = [float(step) for step in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError("write it like 0.2 or 0.2,0.3") from None
    return steps[0] if len(steps) == 1 else steps


def _margin(text: str) -> tuple[float, dict[str, float]]:
    pairs = [part.rpartition("=") for part in text.split(",") if part.strip()]
    try:
        margins = {metric.strip(): float(value) for metric, _, value in pairs}
    except ValueError:
        margins = {}
    if len(margins) < len(pairs):
        raise argparse.ArgumentTypeError("write it like 0.05 or 0.05,hd95=2, with a decimal point")
    return margins.pop("", DEFAULT_MARGIN), margins
