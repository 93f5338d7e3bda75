"""`fairdomain export`."""

import argparse

from fairdomain_hf.cli.startup import loaded
from fairdomain_hf.inference.settings import MODEL_HELP, THRESHOLD_HELP


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="fairdomain export",
        description="Write model.onnx, which runs in ONNX Runtime without torch. It is checked against torch first.",
    )
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("--output-dir", default="onnx", help="a new folder (default: onnx)")
    parser.add_argument("--window", help="for CT and a model that stores none, the centre and width, as for predict")
    parser.add_argument("--grey-scaling", help="how deep images become 8-bit, for a model that stores no such rule")
    parser.add_argument("--threshold", help=THRESHOLD_HELP)
    parser.add_argument("--positive-label", help="which of a classifier's two classes is the positive one")
    options = vars(parser.parse_args(argv))
    loaded("export_model")(**options)
