"""Write the tables and the picture of docs/reference/results.md from the scores in `benchmarks/results/`.

    python benchmarks/results_page.py [GRID_FOLDER]

The finished rows of the grids in `GRID_FOLDER` first replace the kept ones. Rows that it lacks stay.
"""

import argparse
import json
import re
from pathlib import Path

import pandas as pd

from fairdomain_hf.trainers.grid.definition import read_grid

RESULTS = Path(__file__).parent / "results"
PAGE = Path(__file__).parents[1] / "docs" / "reference" / "results.md"
METRIC_NAMES = {"dice": "Dice", "auc": "AUC"}
PICTURE = Path(__file__).parents[1] / "docs" / "images" / "real-shift.png"
GRIDS = {"real-shifts": "real-shifts", "ablations": Path(__file__).with_name("ablations.yaml")}
FAIRNESS_ROWS = ("fia", "dafn", "fcl", "group-dro on age", "adversarial", "febs")


def read_rows(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, dtype=str, keep_default_na=False) if path.exists() else pd.DataFrame(columns=["row"])


def keep_finished_rows(folder: Path) -> None:
    """Each part's scores, and the changes that the fairness parts make, in the order of the grid's rows."""
    for name, source in GRIDS.items():
        for grid in read_grid(source, given={"data": ""}):
            order = {row.name: place for place, row in enumerate(grid.rows)}
            scores, changes = (read_rows(folder / name / grid.part / file) for file in ("scores.csv", "changes.csv"))
            for new, suffix in ((scores, ""), (changes[changes["row"].isin(FAIRNESS_ROWS)], "-changes")):
                if len(new):
                    kept = read_rows(path := RESULTS / name / f"{grid.part}{suffix}.csv")
                    rows = pd.concat([new, kept[~kept["row"].isin(new["row"])]])
                    path.parent.mkdir(exist_ok=True)
                    rows.iloc[rows["row"].map(order).argsort(kind="stable")].to_csv(path, index=False)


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


def target_scores(part: str, grid: str = "real-shifts") -> pd.DataFrame:
    """From a grid's `scores.csv`, with a heading for each figure on the target."""
    scores = read_rows(RESULTS / grid / f"{part}.csv")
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
    for name, own in scores[~scores["row"].isin(FAIRNESS_ROWS)].groupby("row", sort=False):
        cells = {each.heading: spread(each.mean, each.sd) for each in own.itertuples()}
        rows.append([f"`{name}`", own["seeds"].max(), *(cells.get(heading, "-") for heading in headings)])
    return markdown(["Run", "Seeds", *headings], rows)


def ablation_table(parts: str) -> str:
    """The parts side by side, each cell with all of its part's figures."""
    cells, header = {}, ["Run"]
    for part in parts.split():
        scores = target_scores(part, "ablations")
        header.append(f"`{part}`: {' / '.join(scores['heading'].unique()).lower()}")
        for name, own in scores.groupby("row", sort=False):
            figures, seeds = " / ".join(f"{mean:.3f}" for mean in own["mean"]), own["seeds"].max()
            cells.setdefault(name, {})[part] = figures + f" ({seeds} seeds)" * (seeds != "1")
    return markdown(header, [[name, *(own.get(part, "-") for part in parts.split())] for name, own in cells.items()])


def fairness_table(part: str) -> str:
    """Changes from `erm` on the target, by age, with their 95% intervals."""
    changes = read_rows(RESULTS / "real-shifts" / f"{part}-changes.csv")
    changes = changes[(changes["attribute"] == "age") & changes["domain"].isin(target_scores(part)["domain"])]
    rows = []
    for name, own in changes.groupby("row", sort=False):
        by_figure = own.drop_duplicates("figure").set_index("figure")
        cells = [
            by_figure.loc[figure, ["change", "low", "high"]].astype(float) for figure in ("overall", "worst", "gap")
        ]
        shown = ["{:+.3f} ({:+.3f} to {:+.3f})".format(*cell) for cell in cells]
        rows.append([f"`{name}`", own["seeds"].max(), *shown, by_figure.loc["gap", "verdict"]])
    return markdown(["Run", "Seeds", "All", "Worst age group", "Age gap", "Verdict"], rows)


def harm_table(_: str) -> str:
    rows = [
        [
            f"`{row['shift']}`",
            f"`{row['model']}`",
            f"{row['shuffled']:.0%} of {row['labels']}",
            row["decision"],
            f"{row['before']:.3f}",
            f"{row['after']:.3f}",
        ]
        for row in json.loads((RESULTS / "adapt_harm.json").read_text())["rows"]
    ]
    return markdown(["Shift", "Model", "Labels shuffled", "Decision", "Score before", "Score after"], rows)


def with_tables(page: str) -> str:
    """Each comment such as `<!-- shift skin -->` is followed by its table."""
    tables = {"task": task_table, "shift": shift_table, "harm": harm_table}
    tables |= {"ablation": ablation_table, "fairness": fairness_table}
    return re.sub(r"(<!-- (\w+) ([\w -]+) -->\n)(?:\|.*\n)*", lambda found: found[1] + tables[found[2]](found[3]), page)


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
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path)
    if folder := parser.parse_args().folder:
        keep_finished_rows(folder)
    PAGE.write_text(with_tables(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
    draw_picture()
