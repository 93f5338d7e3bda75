"""`fairdomain compare`: set audited runs against a baseline."""

import argparse
from pathlib import Path

from fairdomain_hf.scoring.settings import CompareSettings
from fairdomain_hf.settings import add_settings


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="fairdomain compare", description="Is each run better or fairer than the first, or only levelled down?"
    )
    add = parser.add_argument
    add("runs", nargs="+", type=Path, metavar="RUN", help="a run's or an audit's folder, baseline first")
    add("--output-dir", type=Path, help="also save the comparison as a page, and as JSON, Markdown and LaTeX")
    add("--full", action="store_true", help="print every table")
    add_settings(parser, CompareSettings)
    options = vars(parser.parse_args(argv))

    from fairdomain_hf.reports import print_comparison, save_comparison
    from fairdomain_hf.scoring.compare.command import compare

    runs, folder, full = options.pop("runs"), options.pop("output_dir"), options.pop("full")
    comparison = compare(runs, **options)
    if folder is not None:
        save_comparison(comparison, folder)
    print_comparison(comparison, full=full)
