"""`fairdomain evaluate`."""

import argparse

from fairdomain_hf.inference import evaluate_model
from fairdomain_hf.inference.evaluation.settings import EvaluationSettings
from fairdomain_hf.settings import add_settings


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="fairdomain evaluate",
        usage="%(prog)s MODEL --data PATH --output-dir DIR [options]",
        description="Predict a labelled split and audit it, then see how much the model leans on what it is told.",
    )
    parser.add_argument("model", metavar="MODEL", help="a run's folder, a model's folder or a Hub id")
    parser.add_argument("--data", required=True, help="a folder, table, zip or Hub dataset, or simulated")
    parser.add_argument("--output-dir", required=True, help="where to save the audits")
    add_settings(parser, EvaluationSettings)
    evaluate_model(**vars(parser.parse_args(argv)))
