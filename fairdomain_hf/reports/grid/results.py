"""A grid's results, as its tables and figures read them."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import pandas as pd

from fairdomain_hf.errors import InputError
from fairdomain_hf.scoring.equity import spread
from fairdomain_hf.scoring.metrics import MaskMetric, metrics_of
from fairdomain_hf.scoring.stats.estimates import Record
from fairdomain_hf.scoring.stats.summaries import group_by, mean_of_all, poolable
from fairdomain_hf.tables.flags import INTERSECTION

POOLED, CLASS_MEAN = "(pooled)", "(mean)"
FIGURES = ("disparity", "convergence", "tradeoff")
FORMATS = ("png", "pdf")
OF_A_METRIC = ("equity_scaled", "overall", "groups", "worst", "gap", "std", "di", "rpg", "prompt_std")
OF_A_RUN = ("srcp_yield", "adapted", "train_minutes", "cpu_minutes")
KEYS = ["row", "attribute", "domain", "metric", "class_name", "figure", "group"]


@dataclass(frozen=True)
class Layout:
    """One of a grid's `tables`. Without `metrics`, the task's usual ones are shown."""

    metrics: list[str] = field(default_factory=list)
    columns: list[str] = field(default_factory=lambda: ["equity_scaled", "overall", "groups", "gap"])
    attributes: str = "each"
    classes: str = "each"
    unit: str = "fraction"

    def __post_init__(self) -> None:
        for name, chosen, choices in (
            ("columns", self.columns or [""], (*OF_A_METRIC, *OF_A_RUN)),
            ("attributes", [self.attributes], ("each", "pooled")),
            ("classes", [self.classes], ("each", "mean")),
            ("unit", [self.unit], ("fraction", "percent")),
        ):
            if unknown := [value for value in chosen if value not in choices]:
                raise InputError(f"a table's `{name}` has {unknown[0]!r}. It takes: {', '.join(choices)}.")


@dataclass(frozen=True)
class Line:
    """A row under one attribute, on one of the domains that the tables show for it."""

    row: str
    attribute: str
    domain: str
    label: str
    sources: list[str]
    finished: int
    failed: int


@dataclass(frozen=True)
class GridResults:
    """`scores` has the `KEYS`, `patients`, `seed` and `value`. `curves` has `label`, `seed`, `step` and quantities."""

    title: str
    notes: list[str]
    simulated: bool
    attributes: list[str]
    seeds: list[int]
    layouts: list[Layout]
    figures: list[str]
    lines: list[Line]
    scores: pd.DataFrame
    curves: pd.DataFrame
    changes: list[Record]
    cells: list[Record]

    def titled(self, *details: str) -> str:
        """A title that says when the data is simulated, since a table or a figure is passed on without its notes."""
        subject = ", ".join(filter(None, details))
        title = f"{self.title}: {subject}" if subject else self.title
        return f"{title} (simulated data)" if self.simulated else title

    def attributes_of(self, layout: Layout) -> list[str]:
        pools = layout.attributes == "pooled" and len(simple_attributes(self.attributes)) > 1
        return [POOLED] if pools else self.attributes or [""]

    def by(self, attribute: str) -> str:
        names = ", ".join(simple_attributes(self.attributes)) + " pooled" if attribute == POOLED else attribute
        return f"by {names}" if names else ""

    def lines_of(self, attribute: str) -> list[Line]:
        return [line for line in self.lines if line.attribute == attribute]

    def summary(self) -> pd.DataFrame:
        """Each figure's mean over the seeds, and their sample standard deviation."""
        columns = {"mean": ("value", "mean"), "sd": ("value", "std"), "seeds": ("value", "count")}
        return self.scores.groupby(KEYS, sort=False).agg(patients=("patients", "first"), **columns).reset_index()


def table_metrics(task: str) -> list[str]:
    """Those that a table may name."""
    return [metric.name for metric in metrics_of(task) if metric.is_comparable]


def usual_metrics(task: str) -> list[str]:
    return [
        metric.name
        for metric in metrics_of(task)
        if metric.is_primary or (isinstance(metric.computed, MaskMetric) and metric.computed.is_overlap)
    ]


def simple_attributes(attributes: list[str]) -> list[str]:
    return [attribute for attribute in attributes if INTERSECTION not in attribute]


def figures_of(results: list[Record], attribute: str) -> Iterator[Record]:
    """An audit's results as one record for each figure. `POOLED` takes the groups of all attributes together."""
    # Beside 1 to 4 empty references, only the score without them may be disclosed.
    results = [each | (each.get("non_empty") or {}) if each["overall"] is None else each for each in results]
    for shared, members in group_by(results, "domain", "metric", "class_name"):
        chosen = [each for each in members if each["attribute"] == attribute]
        if attribute == POOLED:
            chosen = poolable(members)
        groups = {
            f"{each['attribute']}: {name}" if attribute == POOLED else name: group
            for each in chosen
            for name, group in each["groups"].items()
        }
        values = [group["value"] for group in groups.values() if group["value"] is not None]
        scaled = mean_of_all(each["equity_scaled"] for each in chosen) if chosen else None
        figures = {"overall": members[0]["overall"], "equity_scaled": scaled}
        if len(values) > 1:
            figures |= spread(values, members[0]["higher_is_better"])
        shared |= {"attribute": attribute, "class_name": shared["class_name"] or ""}
        for figure, value in figures.items():
            yield shared | {"figure": figure, "group": "", "patients": members[0]["n_patients"], "value": value}
        for name, group in groups.items():
            yield shared | {"figure": "groups", "group": name, "patients": group["n_patients"], "value": group["value"]}


def score_frame(records: list[Record]) -> pd.DataFrame:
    """The records, and each seed's mean over classes of every figure. A mean with an undefined part is undefined."""
    scores = pd.DataFrame(records, columns=[*KEYS, "patients", "seed", "value"]).astype({"value": float})
    # With several classes, the unnamed AUC is already their mean.
    named = scores["class_name"].ne("")
    parts = scores[named | ~named.groupby([scores["row"], scores["metric"]]).transform("any")]
    grouped = parts[parts["metric"] != ""].groupby([*(key for key in KEYS if key != "class_name"), "seed"], sort=False)
    means = grouped.agg(patients=("patients", "first"), value=("value", "mean"))
    means["value"] = means["value"].where(grouped["value"].count() == grouped.size())
    return pd.concat([scores, means.reset_index().assign(class_name=CLASS_MEAN)], ignore_index=True)
