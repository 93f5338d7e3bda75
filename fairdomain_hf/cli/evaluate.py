"""`fairdomain evaluate`."""

from fairdomain_hf.cli.startup import run_on_data
from fairdomain_hf.inference.settings import EvaluationSettings
from fairdomain_hf.settings import CommandParser


def main(argv: list[str]) -> None:
    parser = CommandParser(
        prog="fairdomain evaluate",
        usage="%(prog)s MODEL --data PATH --output-dir DIR [options]",
        description="Predict a split and audit it, then see how much the model leans on what it is told.",
    )
    parser.add_argument("--data", required=True, help="a folder, table, zip or Hub dataset, or simulated")
    parser.add_argument("--output-dir", required=True, help="where to save the audits")
    run_on_data("evaluate_model", parser, EvaluationSettings, argv)
