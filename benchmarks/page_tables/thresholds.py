"""From the benchmark of `calibrate`."""

import pandas as pd

from page_tables.kept import Table, read_json

_WAYS = {
    "left": "Leave the threshold",
    "refitted": "Refit it on random labels",
    "matched": "Match the scores' quantiles (UPA)",
    "calibrate": "`calibrate`",
}
_DATA = {"mammography": "Mammograms", "histopathology": "Tissue"}


def shortfalls(study: str) -> Table:
    """The mean over draws, in the worst of each data set's settings."""
    found = pd.DataFrame(read_json("thresholds")[study]).groupby(["data", "labels"], sort=False)
    worst = found.max(numeric_only=True)
    header = ["Worst shortfall", *(f"{_DATA[data]}, {labels or 'no'} labels" for data, labels in worst.index)]
    rows = [[title, *(f"{value:.3f}" for value in worst[way])] for way, title in _WAYS.items()]
    for rate in ("sensitivity", "specificity"):
        rows.append([f"Its interval holds the {rate}", *(f"{each:.0%}" for each in found[f"{rate}_covered"].mean())])
    return [header, *rows]


def headline() -> Table:
    found = pd.DataFrame(read_json("thresholds")["sensitivity"])
    worst = found[found["labels"] == 40].groupby("data", sort=False).max(numeric_only=True)
    rows = [[title, *(f"{value:.3f}" for value in worst[way])] for way, title in _WAYS.items()]
    return [["Shortfall with 40 labels", *map(_DATA.get, worst.index)], *rows]


def age_bands() -> Table:
    titles = {"plain": "Without `--attributes`", "shared": "One shared threshold", "by_group": "`--by-group`"}
    rows = [
        [titles[each["way"]], f"{each['worst_band']:.3f}", f"{each['specificity']:.3f}"]
        for each in read_json("thresholds")["age_bands"]
    ]
    return [["", "Sensitivity of the worst band", "Specificity"], *rows]
