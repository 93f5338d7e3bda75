"""From the benchmarks of `adapt`."""

import pandas as pd

from page_tables.kept import Table, read_json


def harm() -> Table:
    rows = [
        [
            f"`{row['shift']}`",
            f"`{row['model']}`",
            f"{row['shuffled']:.0%} of {row['labels']}",
            row["decision"],
            f"{row['before']:.3f}",
            f"{row['after']:.3f}",
        ]
        for row in read_json("adapt_harm")["rows"]
    ]
    return [["Shift", "Model", "Labels shuffled", "Decision", "Score before", "Score after"], *rows]


def _draws(shuffled: bool = False) -> list[tuple[dict, pd.DataFrame]]:
    rows = [row for row in read_json("last_layer")["rows"] if row["shuffled"] == shuffled]
    return [(row, pd.DataFrame(row["after"])) for row in rows]


def _moved(row: dict, after: pd.DataFrame, figure: str, digits: int = 2) -> str:
    return f"{row['before'][figure]:.{digits}f} to {after[figure].mean():.{digits}f}"


def classifiers() -> Table:
    """Means over the draws, in which a kept model gains 0."""

    def losses(row: dict, after: pd.DataFrame) -> str:
        return f"{(after['auc'] < row['before']['auc'] - 0.01).sum()} of {len(after)}"

    shuffled = {(row["shift"], row["model"]): losses(row, after) for row, after in _draws(shuffled=True)}
    header = ["Shift", "Head", "Labels", "AUC", "Gain", "Adapted", "Lost over 0.01", "The same, shuffled"]
    rows = [
        [
            row["shift"],
            f"`{row['model']}`",
            str(row["labels"]),
            f"{row['before']['auc']:.3f}",
            f"{after['auc'].mean() - row['before']['auc']:+.3f}",
            str((after["decision"] == "adapted").sum()),
            losses(row, after),
            shuffled.get((row["shift"], row["model"]), "-"),
            *(_moved(row, after, rate) for rate in ("sensitivity", "specificity")),
        ]
        for row, after in _draws()
    ]
    return [[*header, "Sensitivity", "Specificity"], *rows]


def headline() -> Table:
    titles = {
        "dermatoscope": "Skin lesions, another dermatoscope",
        "tuberculosis": "Tuberculosis, another hospital",
        "atlas": "Skin photographs, another atlas",
        "view": "Chest X-rays, another view (no default was chosen on it)",
    }
    rows = [
        [titles[row["shift"]], str(row["labels"]), _moved(row, after, "auc", 3)]
        for row, after in _draws()
        if row["shift"] in titles and row["model"] == "tuned"
    ]
    return [["Shift", "Labels", "AUC before and after `adapt`"], *rows]


def skin_tones() -> Table:
    """Dark skin is scored on all its cases that got no label, and light skin on its test split."""

    def dark(after: pd.DataFrame, figure: str, digits: int) -> str:
        return " to ".join(f"{after[f'{when}rest_{figure}'].mean():.{digits}f}" for when in ("before_", ""))

    figures = {"specificity_at_90": 2, "auc": 3}
    rows = [
        [
            f"`{row['model']}`",
            *(dark(after, *each) for each in figures.items()),
            *(_moved(row, after, f"source_{figure}", digits) for figure, digits in figures.items()),
        ]
        for row, after in _draws()
        if row["shift"] == "dark skin"
    ]
    return [["Head", "Dark: specificity", "Dark: AUC", "Light: specificity", "Light: AUC"], *rows]
