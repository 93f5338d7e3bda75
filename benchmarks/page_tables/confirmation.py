"""From the scores of the confirmation grid."""

from collections import defaultdict
from statistics import mean

import pandas as pd

from fairdomain_hf.reports.grid.results import POOLED
from fairdomain_hf.trainers.grid.definition import read_grid
from page_tables.kept import RESULTS, Table, read_rows

FOLDER = RESULTS / "confirmation"
TASKS = {"dice": "Segmenters, Dice", "auc": "Classifiers, AUC"}


def titles() -> dict[str, str]:
    return {grid.part: grid.title for grid in read_grid("confirmation", given={"data": ""})}


def overall_and_worst(scores: pd.DataFrame, row: str) -> tuple[float, str, float]:
    """The worst group is that of any attribute with the lowest mean over seeds. A target without groups is one."""
    own = scores[(scores["row"] == row) & (scores["mean"] != "")].astype({"mean": float})
    overall = own[own["figure"] == "overall"].iloc[0]
    groups = own[(own["figure"] == "groups") & (own["attribute"] == POOLED)]
    if groups.empty:
        return overall["mean"], overall["domain"], overall["mean"]
    worst = groups.loc[groups["mean"].idxmin()]
    return overall["mean"], worst["group"].removeprefix("sex: ").replace(":", ""), worst["mean"]


def headline() -> Table:
    rows, lifts = defaultdict(list), defaultdict(list)
    for part, title in titles().items():
        if not len(scores := read_rows(FOLDER / f"{part}.csv")):
            continue
        before, after = (overall_and_worst(scores, row) for row in ("erm", "robust"))
        metric, seeds = scores.iloc[0][["metric", "seeds"]]
        lifts[metric].append(lift := after[2] - before[2])
        figures = [f"{each[0]:.3f} / {each[2]:.3f} ({each[1]})" for each in (before, after)]
        rows[metric].append([title, seeds, *figures, f"{lift:+.3f}"])
    table = [
        ["Shift", "Seeds", "Plain training: all / worst group", "`robust`: all / worst group", "Worst group's gain"]
    ]
    for metric, own in rows.items():
        table += [[f"**{TASKS[metric]}**", "", "", "", f"**{mean(lifts[metric]):+.3f}** on average"], *own]
    return table


def changes() -> Table:
    """From `erm`, with 95% intervals. The worst group is taken within each attribute."""

    def shown(change: pd.Series) -> str:
        return "{:+.3f} ({:+.3f} to {:+.3f})".format(*change[["change", "low", "high"]].astype(float))

    rows = []
    for part in titles():
        for name, own in read_rows(FOLDER / f"{part}-changes.csv").groupby("row", sort=False):
            overall = own[own["figure"] == "overall"].iloc[0]
            worst = {each["attribute"]: shown(each) for _, each in own[own["figure"] == "worst"].iterrows()}
            by_attribute = (worst.get(attribute, "-") for attribute in ("age", "sex"))
            rows.append([f"`{part}`", f"`{name}`", overall["seeds"], overall["device"], shown(overall), *by_attribute])
    return [["Shift", "Run", "Seeds", "Device", "All", "Worst age group", "Worst sex"], *rows]
