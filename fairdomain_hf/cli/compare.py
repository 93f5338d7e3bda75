"""`fairdomain compare`: set audited runs against a baseline."""

import argparse
from pathlib import Path


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="fairdomain compare", description="Is each run better or fairer than the first, or only levelled down?"
    )
    add = parser.add_argument
    add("runs", nargs="+", type=Path, metavar="RUN", help="a run's or an audit's folder, baseline first")
    add("--attributes", metavar="A,B", help="by default, those that every run was audited for")
    add("--output-dir", type=Path, help="also save the comparison as a page, and as JSON, Markdown and LaTeX")
    add("--full", action="store_true", help="print every table")
    add("--resamples", type=int, default=1000)
    add("--seed", type=int, default=0)
    options = parser.parse_args(argv)

    from fairdomain_hf.reports import print_comparison, save_comparison
    from fairdomain_hf.scoring.compare.command import compare

    comparison = compare(options.runs, attributes=options.attributes, resamples=options.resamples, seed=options.seed)
    if options.output_dir is not None:
        save_comparison(comparison, options.output_dir)
    print_comparison(comparison, full=options.full)
