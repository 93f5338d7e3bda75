"""`fairdomain plan`: choose which cases to label."""

import argparse
import shlex
from pathlib import Path

from fairdomain_hf.scoring.settings import PlanSettings
from fairdomain_hf.settings import add_settings


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="fairdomain plan",
        usage="%(prog)s TABLE (--labels N | --gap GAP) [options]",
        description="Choose which cases to label, so that few labels say much about every group. It writes "
        "worklist.csv for the labeller, and plan.csv, which `fairdomain audit` finds from the filled-in worklist.",
    )
    add = parser.add_argument
    add("table", type=Path, metavar="TABLE", help="each case's confidence or score, as `fairdomain predict` writes")
    add("--output-dir", type=Path, help="where to write the two files (default: beside the table)")
    add_settings(parser, PlanSettings)
    options = vars(parser.parse_args(argv))

    from fairdomain_hf.reports.wording import printable
    from fairdomain_hf.scoring.cases.worklist import WORKLIST_FILE
    from fairdomain_hf.scoring.plan.command import plan

    table = options.pop("table")
    folder = options.pop("output_dir") or table.parent
    result = plan(table, **options)
    result.save(folder)
    groups = result.groups if result.groups["domain"].nunique() > 1 else result.groups.drop(columns="domain")
    print(groups.map(lambda cell: printable(str(cell))).to_string(index=False), end="\n\n")
    print(*map(printable, result.notes), sep="\n")
    worklist, asked = folder / WORKLIST_FILE, result.worklist.columns[-1]
    what = "1 or 0 under each finding" if ":" in asked else f"each case's {asked}"
    if asked == "label" and "prediction" in result.table.columns:
        what += f" ({', '.join(sorted(set(result.table['prediction']))[:10])}, or another of the model's classes)"
    command = ["fairdomain", "audit", str(worklist)]
    for column, edges in options.get("bins", {}).items():
        command += ["--bins", f"{column}={','.join(f'{edge:.15g}' for edge in edges)}"]
    if options.get("attributes"):
        command += ["--attributes", ",".join(options["attributes"])]
    if "ids_within" in options:
        command += ["--ids-within", options["ids_within"]]
    print(printable(f"Fill in {what} in {worklist}, then run: {shlex.join(command)}"))
