"""`fairdomain predict`. It exits with status 1 if some files could not be read."""

from fairdomain_hf.cli.startup import loaded
from fairdomain_hf.inference.settings import MODEL_HELP, PredictionSettings
from fairdomain_hf.settings import CommandParser, add_settings


def main(argv: list[str]) -> None:
    parser = CommandParser(
        prog="fairdomain predict",
        usage="%(prog)s MODEL INPUT... --output-dir DIR [options]",
        description="Write predictions.csv, with each case's confidence, and the masks that it names. "
        "`fairdomain plan` and `fairdomain audit` read it as it is.",
    )
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument(
        "inputs", nargs="+", metavar="INPUT", help="an image, a volume, a folder, or a table with file_name"
    )
    parser.add_argument("--output-dir", required=True, help="a new folder")
    add_settings(parser, PredictionSettings)
    options = parser.parse_flags(argv)
    if len(loaded("predict")(**options).unreadable):
        raise SystemExit(1)
