"""`fairdomain evaluate`."""

import argparse

from fairdomain_hf.cli.startup import loaded
from fairdomain_hf.inference.settings import MODEL_HELP, EvaluationSettings
from fairdomain_hf.settings import add_settings, settings_from


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="fairdomain evaluate",
        usage="%(prog)s MODEL --data PATH --output-dir DIR [options]",
        description="Predict a split and audit it, then see how much the model leans on what it is told.",
    )
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("--data", required=True, help="a folder, table, zip or Hub dataset, or simulated")
    parser.add_argument("--output-dir", required=True, help="where to save the audits")
    add_settings(parser, EvaluationSettings)
    flags = vars(parser.parse_args(argv))
    places = [flags.pop(name) for name in ("model", "data", "output_dir")]
    settings_from(EvaluationSettings, flags)  # flags that do not go together are refused before torch is loaded
    loaded("evaluate_model")(*places, **flags)
