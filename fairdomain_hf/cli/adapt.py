"""`fairdomain adapt`."""

import argparse

from fairdomain_hf.cli.startup import loaded
from fairdomain_hf.inference.settings import MODEL_HELP
from fairdomain_hf.settings import add_settings, settings_from
from fairdomain_hf.trainers.adapt.settings import AdaptSettings


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="fairdomain adapt",
        usage="%(prog)s MODEL --data PATH [options]",
        description="Mend a model from a few labels of a new scanner, or keep it if nothing does better.",
    )
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("--data", required=True, help="a filled-in worklist, or a folder or table with some labels")
    parser.add_argument("--output-dir", default="adapted", help="a new folder for the model (default: adapted)")
    add_settings(parser, AdaptSettings)
    flags = vars(parser.parse_args(argv))
    places = [flags.pop(name) for name in ("model", "data", "output_dir")]
    settings_from(AdaptSettings, flags)  # refused before torch is loaded
    loaded("adapt")(*places, **flags)
