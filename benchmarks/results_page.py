"""Write the tables of docs/reference/results.md from the scores in `benchmarks/results/`."""

import json
import re
from pathlib import Path

import pandas as pd

RESULTS = Path(__file__).parent / "results"
PAGE = Path(__file__).parents[1] / "docs" / "reference" / "results.md"
METRIC_NAMES = {"dice": "Dice", "auc": "AUC"}
GRID_COLUMNS = [("en-face", "overall"), ("slo", "overall"), ("slo", "worst"), ("slo", "gap")]
FIGURE_NAMES = {"worst": "worst group", "gap": "gap"}


def heading(key: str) -> str:
    if "/" not in key:
        return key.capitalize()
    domain, metric, *class_name = key.split("/")
    return " ".join([f"`{domain}`", *(name for name in class_name if name != "class_1"), METRIC_NAMES[metric]])


def spread(mean: float, deviation: float) -> str:
    return f"{mean:.3f}" + ("" if pd.isna(deviation) else f" ± {deviation:.3f}")


def markdown(header: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(cells)} |\n" for cells in [header, ["---"] * len(header), *rows])


def task_table(task: str) -> str:
    """From the files that `learning.py` and `prompt_task.py` keep."""
    paths = (RESULTS / "learning" / task).glob("*.json")
    runs = sorted(paths, key=lambda path: (not path.name.startswith("erm"), path.name))
    scores = pd.DataFrame([json.loads(path.read_text())["scores"] for path in runs])
    rows = [
        [f"`{name}`", str(len(seeds)), *(spread(seeds[key].mean(), seeds[key].std()) for key in scores)]
        for name, seeds in scores.groupby([path.stem.rpartition("-")[0] for path in runs], sort=False)
    ]
    return markdown(["Run", "Seeds", *map(heading, scores)], rows)


def grid_table(grid: str) -> str:
    """From the `scores.csv` of `fairdomain benchmark`. A segmenter's figures are means over its classes."""
    scores = pd.read_csv(RESULTS / "grids" / grid / "scores.csv", dtype={"class_name": str}).dropna(subset="metric")
    scores = scores[scores["class_name"].fillna("(mean)") == "(mean)"]
    metric, rows = METRIC_NAMES[scores["metric"].iloc[0]], []
    for name, own in scores.groupby("row", sort=False):
        figures = own[own["figure"] != "groups"].set_index(["domain", "figure"])
        cells = [spread(*figures.loc[column, ["mean", "sd"]]) for column in GRID_COLUMNS]
        rows.append([f"`{name}`", str(own["seeds"].max()), *cells])
    headings = [f"`{domain}` {FIGURE_NAMES.get(figure, metric)}" for domain, figure in GRID_COLUMNS]
    return markdown(["Method", "Seeds", *headings], rows)


def with_tables(page: str) -> str:
    """Each `<!-- TASK -->` or `<!-- grid NAME -->` comment is followed by its table."""

    def filled(found: re.Match) -> str:
        return found[1] + (grid_table if found[2] else task_table)(found[3])

    return re.sub(r"(<!-- (grid )?([\w-]+) -->\n)(?:\|.*\n)*", filled, page)


if __name__ == "__main__":
    PAGE.write_text(with_tables(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
