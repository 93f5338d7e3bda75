"""`fairdomain predict`. It exits with status 1 if some files could not be read."""

import argparse

from fairdomain_hf.inference import predict
from fairdomain_hf.inference.prediction.command import PredictionSettings
from fairdomain_hf.settings import add_settings


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="fairdomain predict",
        usage="%(prog)s MODEL INPUT... --output-dir DIR [options]",
        description="Write predictions.csv and the masks that it names. `fairdomain audit` reads it as it is.",
    )
    parser.add_argument("model", metavar="MODEL", help="a run's folder, a model's folder or a Hub id")
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="an image, a folder, or a table with file_name")
    parser.add_argument("--output-dir", required=True, help="a new folder")
    add_settings(parser, PredictionSettings)
    if len(predict(**vars(parser.parse_intermixed_args(argv))).unreadable):
        raise SystemExit(1)
