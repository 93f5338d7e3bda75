"""`fairdomain calibrate`. It exits with status 3 if the ranking is broken, so that no threshold will do."""

from pathlib import Path

from fairdomain_hf.errors import InputError
from fairdomain_hf.scoring.settings import CalibrationSettings
from fairdomain_hf.settings import CommandParser, add_settings


def main(argv: list[str]) -> None:
    parser = CommandParser(
        prog="fairdomain calibrate",
        usage="%(prog)s [OLD] TABLE --threshold GOAL [options]",
        description="Find the threshold that meets a goal on a new scanner, from a classifier's scores alone.",
    )
    add = parser.add_argument
    add("tables", nargs="+", type=Path, metavar="TABLE", help="both scanners' scores, or a table for each, old first")
    add("--output-dir", type=Path, help="where to write decision.json; in a model's folder it becomes the default")
    add_settings(parser, CalibrationSettings)
    options = parser.parse_flags(argv)

    from fairdomain_hf.reports.calibrate.terminal import print_rule
    from fairdomain_hf.scoring.calibrate.command import calibrate
    from fairdomain_hf.scoring.cases.decision import DECISION_FILE

    tables, folder = options.pop("tables"), options.pop("output_dir")
    if folder is not None and (folder / "model").is_dir():
        folder /= "model"
    if folder is not None and (folder / DECISION_FILE).exists():
        raise InputError(
            f"{folder / DECISION_FILE} exists, and may be in use. Move it, or choose another --output-dir."
        )
    rule = calibrate(tables, **options)
    print_rule(rule)
    if folder is not None:
        print(f"The rule is in {rule.save(folder)}.")
    if any(each["ranking_is_broken"] for each in rule.expected.values()):
        raise SystemExit(3)
