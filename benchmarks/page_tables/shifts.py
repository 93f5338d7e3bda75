"""From the scores of the grids on real shifts."""

from pathlib import Path

import pandas as pd

from fairdomain_hf.trainers.grid.definition import read_grid
from page_tables.kept import RESULTS, Table, read_rows, spread

PICTURE = RESULTS.parents[1] / "docs" / "images" / "real-shift.png"
GRIDS = {"real-shifts": "real-shifts", "confirmation": "confirmation", "ablations": RESULTS.with_name("ablations.yaml")}
FAIRNESS_ROWS = ("fia", "dafn", "fcl", "group-dro on age", "adversarial", "febs")


def keep_finished_rows(folder: Path, device: str) -> None:
    """Each part's scores in the order of the grid's rows, and those changes from `erm` that a table shows."""
    for name, source in GRIDS.items():
        for grid in read_grid(source, given={"data": ""}):
            order = {row.name: place for place, row in enumerate(grid.rows)}
            scores, changes = (read_rows(folder / name / grid.part / file) for file in ("scores.csv", "changes.csv"))
            if name != "confirmation":
                changes = changes[changes["row"].isin(FAIRNESS_ROWS)]
            for new, suffix in ((scores, ""), (changes, "-changes")):
                if len(new):
                    kept = read_rows(path := RESULTS / name / f"{grid.part}{suffix}.csv")
                    rows = pd.concat([new.assign(device=device), kept[~kept["row"].isin(new["row"])]])
                    path.parent.mkdir(exist_ok=True)
                    rows.iloc[rows["row"].map(order).argsort(kind="stable")].to_csv(path, index=False)


def target_scores(part: str, grid: str = "real-shifts") -> pd.DataFrame:
    """From a grid's `scores.csv`, with a heading for each figure on the target."""
    scores = read_rows(RESULTS / grid / f"{part}.csv")
    scores = scores[scores["attribute"].isin(["age", "skin_tone", ""]) & scores["figure"].isin(["overall", "groups"])]
    targets = scores["domain"][scores["row"] == "robust"].unique()
    scores = scores[scores["domain"].isin(targets) & (scores["mean"] != "") & (scores["class_name"] != "(mean)")]
    site = ("`" + scores["domain"] + "` ") if len(targets) > 1 else ""
    group = scores["attribute"].map({"age": "Age ", "skin_tone": "Skin type ", "": ""}) + scores["group"]
    what = group.where(scores["group"] != "", scores["class_name"].str.capitalize())
    numbers = {name: pd.to_numeric(scores[name]) for name in ("mean", "sd")}
    return scores.assign(heading=site + what.replace({"": "All", "Class_1": "All"}), **numbers)


def scores(part: str) -> Table:
    scores = target_scores(part)
    headings, rows = list(scores["heading"].unique()), []
    for name, own in scores[~scores["row"].isin(FAIRNESS_ROWS)].groupby("row", sort=False):
        cells = {each.heading: spread(each.mean, each.sd) for each in own.itertuples()}
        rows.append(
            [f"`{name}`", *own.iloc[0][["seeds", "device"]], *(cells.get(heading, "-") for heading in headings)]
        )
    return [["Run", "Seeds", "Device", *headings], *rows]


def ablations(*parts: str) -> Table:
    """The parts side by side, each cell with all of its part's figures."""
    cells, header = {}, ["Run"]
    for part in parts:
        scores = target_scores(part, "ablations")
        header.append(f"`{part}`: {' / '.join(scores['heading'].unique()).lower()}")
        for name, own in scores.groupby("row", sort=False):
            figures, seeds = " / ".join(f"{mean:.3f}" for mean in own["mean"]), own["seeds"].max()
            cells.setdefault(name, {})[part] = figures + f" ({seeds} seeds)" * (seeds != "1")
    return [header, *([name, *(own.get(part, "-") for part in parts)] for name, own in cells.items())]


def fairness(part: str) -> Table:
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
    return [["Run", "Seeds", "All", "Worst age group", "Age gap", "Verdict"], *rows]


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
