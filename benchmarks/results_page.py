"""Write the tables and the picture of docs/reference/results.md from the scores in `benchmarks/results/`."""

import json
import re
from pathlib import Path

import pandas as pd

RESULTS = Path(__file__).parent / "results"
PAGE = Path(__file__).parents[1] / "docs" / "reference" / "results.md"
METRIC_NAMES = {"dice": "Dice", "auc": "AUC"}
PICTURE = Path(__file__).parents[1] / "docs" / "images" / "real-shift.png"
SHIFTS = RESULTS / "real-shifts"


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


def target_scores(part: str) -> pd.DataFrame:
    """From the `scores.csv` of `fairdomain benchmark real-shifts`, with a heading for each figure on the target."""
    scores = pd.read_csv(SHIFTS / f"{part}.csv", dtype=str, keep_default_na=False)
    scores = scores[scores["attribute"].isin(["age", ""]) & scores["figure"].isin(["overall", "groups"])]
    targets = scores["domain"][scores["row"] == "robust"].unique()
    scores = scores[scores["domain"].isin(targets) & (scores["mean"] != "") & (scores["class_name"] != "(mean)")]
    site = ("`" + scores["domain"] + "` ") if len(targets) > 1 else ""
    what = ("Age " + scores["group"]).where(scores["group"] != "", scores["class_name"].str.capitalize())
    numbers = {name: pd.to_numeric(scores[name]) for name in ("mean", "sd")}
    return scores.assign(heading=site + what.replace({"": "All", "Class_1": "All"}), **numbers)


def shift_table(part: str) -> str:
    scores = target_scores(part)
    headings, rows = list(scores["heading"].unique()), []
    for name, own in scores.groupby("row", sort=False):
        cells = {each.heading: spread(each.mean, each.sd) for each in own.itertuples()}
        rows.append([f"`{name}`", own["seeds"].max(), *(cells.get(heading, "-") for heading in headings)])
    return markdown(["Run", "Seeds", *headings], rows)


def harm_table(_: str) -> str:
    rows = [
        [
            f"`{row['shift']}`",
            f"{row['shuffled']:.0%} of {row['labels']}",
            row["decision"],
            f"{row['before']:.3f}",
            f"{row['after']:.3f}",
        ]
        for row in json.loads((RESULTS / "adapt_harm.json").read_text())["rows"]
    ]
    return markdown(["Shift", "Labels shuffled", "Decision", "Dice before", "Dice after"], rows)


def with_tables(page: str) -> str:
    """Each comment such as `<!-- shift skin -->` is followed by its table."""
    tables = {"task": task_table, "shift": shift_table, "harm": harm_table}
    return re.sub(r"(<!-- (\w+) ([\w-]+) -->\n)(?:\|.*\n)*", lambda found: found[1] + tables[found[2]](found[3]), page)


def draw_picture() -> None:
    from matplotlib.figure import Figure

    scores = target_scores("skin").set_index(["heading", "row"])
    counts = sorted(int(row.split()[1]) for row in scores.loc["All"].index if row.startswith("adapt "))
    rows = ["erm", *(f"adapt {count}" for count in counts)]
    figure = Figure(figsize=(7.5, 3.8), layout="constrained")
    axes = figure.subplots()
    for heading, colour in (("Age under 60", "#0072b2"), ("Age 60+", "#d55e00")):
        own = scores.loc[heading]
        axes.errorbar(
            range(len(rows)),
            own["mean"][rows],
            own["sd"][rows].fillna(0),
            marker="o",
            capsize=3,
            color=colour,
            label=f"{heading}, adapt",
        )
        axes.axhline(own["mean"]["robust"], color=colour, linestyle=":", label=f"{heading}, robust (no labels)")
    axes.set_xticks(range(len(rows)), ["0 (plain training)", *map(str, counts)])
    axes.set(xlabel="Labelled patients from the new scanner", ylabel="Dice on its test split")
    axes.set_title("Skin lesions on a new dermatoscope (HAM10000)", loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, ncols=2, loc="lower right")
    figure.savefig(PICTURE, dpi=130)


if __name__ == "__main__":
    PAGE.write_text(with_tables(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
    draw_picture()
