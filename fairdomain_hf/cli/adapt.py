"""`fairdomain adapt`."""

from fairdomain_hf.cli.startup import run_on_data
from fairdomain_hf.settings import CommandParser
from fairdomain_hf.trainers.adapt.settings import AdaptSettings


def main(argv: list[str]) -> None:
    parser = CommandParser(
        prog="fairdomain adapt",
        usage="%(prog)s MODEL --data PATH [options]",
        description="Mend a model from a few labels of a new scanner, or keep it if nothing does better.",
    )
    parser.add_argument("--data", required=True, help="a filled-in worklist, or a folder or table with some labels")
    parser.add_argument("--output-dir", default="adapted", help="a new folder for the model (default: adapted)")
    run_on_data("adapt", parser, AdaptSettings, argv)
