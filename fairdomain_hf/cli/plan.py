"""`fairdomain plan`: choose which cases to label."""

import argparse
from pathlib import Path


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="fairdomain plan",
        description="Choose which cases to label, so that few labels say much about every group. It writes "
        "worklist.csv for the labeller, and plan.csv, which `fairdomain audit` finds from the filled-in worklist.",
        argument_default=argparse.SUPPRESS,
    )
    add = parser.add_argument
    add("table", type=Path, help="a row per case with its confidence or score, as `fairdomain predict` writes")
    add("--attributes", metavar="A,B", help="columns whose groups are to be compared; race*sex is an intersection")
    add("--labels", type=int, metavar="N", help="how many cases can be labelled")
    add("--gap", type=float, help="the gap in Dice or AUC to be found: says how many labels that needs")
    add("--output-dir", type=Path, help="where to write the two files (default: beside the table)")
    add("--bins", action="append", metavar="age=40,60,80", help="cut a column into bands (age: at 60); may be repeated")
    add("--columns", metavar="score=prob", help="your names for our columns")
    add("--split", help="choose only among the rows of this split")
    add("--positive-label", metavar="LABEL", help="the class that a high score means")
    add("--spread", type=float, help="the standard deviation of Dice among cases of one confidence (default: 0.1)")
    add("--seed", type=int, help="the seed of the draw (default: 0)")
    options = vars(parser.parse_args(argv))

    from fairdomain_hf.reports.wording import printable
    from fairdomain_hf.scoring.cases.worklist import WORKLIST_FILE
    from fairdomain_hf.scoring.plan.command import plan

    table = options.pop("table")
    folder = options.pop("output_dir", table.parent)
    result = plan(table, **options)
    result.save(folder)
    groups = result.groups.drop(columns=["domain"] * (result.groups["domain"].nunique() == 1))
    print(groups.map(lambda cell: printable(str(cell))).to_string(index=False), end="\n\n")
    print(*map(printable, result.notes), sep="\n")
    worklist, asked = folder / WORKLIST_FILE, result.worklist.columns[-1]
    what = "1 or 0 under each finding" if ":" in asked else f"each case's {asked}"
    if asked == "label" and "prediction" in result.table.columns:
        what += f" ({', '.join(sorted(set(result.table['prediction']))[:10])}, or another of the model's classes)"
    flags = "".join(f" --bins {each}" for each in options.get("bins", []))
    flags += f" --attributes '{options['attributes']}'" if "attributes" in options else ""
    print(printable(f"Fill in {what} in {worklist}, then run: fairdomain audit {worklist}{flags}"))
