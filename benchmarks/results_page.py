"""Write the manual's tables of measured figures, and its picture, from the files in `benchmarks/results/`.

    python benchmarks/results_page.py [GRID_FOLDER] [--device NAME]

The finished rows of the grids in `GRID_FOLDER` first replace the kept ones. Rows that it lacks stay.
`page_tables/__init__.py` says how to add a table.
"""

import argparse
from pathlib import Path

from page_tables import shifts, with_tables

ROOT = Path(__file__).parents[1]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--device", default="CPU", help="what the grids ran on, to keep with their scores")
    arguments = parser.parse_args()
    if arguments.folder:
        shifts.keep_finished_rows(arguments.folder, arguments.device)
        shifts.draw_picture()
    for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]:
        page.write_text(with_tables(page.read_text(encoding="utf-8")), encoding="utf-8")
