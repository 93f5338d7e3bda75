"""`report.html`: one self-contained page, findings first. It holds no ids, case rows or pictures."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from fairdomain_hf.reports import wording
from fairdomain_hf.reports.text_tables import domain_change_tables, domain_title, summary_tables
from fairdomain_hf.scoring.results import Record
from fairdomain_hf.scoring.summaries import group_by

_MEANINGS = {
    "auc": "How often a patient with the condition scores higher than one without. 0.5 is chance and 1 is perfect.",
    "sensitivity": "The share of positive cases that the model finds.",
    "specificity": "The share of negative cases that the model clears.",
    "calibration_error": "How far the stated probabilities lie from the rates observed. Small groups score worse by "
    "chance alone, and the intervals allow for that.",
    "dice": "Overlap between the model's outline and the reference. 1 is perfect. Small structures score lower.",
    "iou": "A stricter measure of overlap than Dice. 1 is perfect.",
    "hd95": "The distance within which 95% of each border lies from the other. A miss counts as the image's diagonal.",
    "cdr_error": "The error in the vertical cup-to-disc ratio.",
}
_CONTEXT = {
    "prevalence": "Prevalence",
    "selection_rate": "Called positive",
    "structure_size": "Share of image",
    "empty_share": "Empty references",
}


@dataclass(frozen=True)
class Axis:
    """The span of the values. Every plot of a metric shares one, so that domains can be compared by eye."""

    low: float
    high: float

    @classmethod
    def around(cls, values: list[float]) -> "Axis":
        low, high = min(values, default=0), max(values, default=1)
        room = max(0.08 * (high - low), 0.005 * abs(high), 1e-9)
        return cls(low - room, high + room)

    @property
    def ticks(self) -> list[float]:
        rough = (self.high - self.low) / 5
        unit = 10.0 ** math.floor(math.log10(rough))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
        return [
            round(step * index, 12) for index in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        ]

    def at(self, value: float) -> str:
        return f"{100 * (value - self.low) / (self.high - self.low):.1f}%"


@cache
def templates() -> Environment:
    loader = PackageLoader("fairdomain_hf.reports", "")
    return Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)


def report_page(report: Record) -> str:
    sections = []
    for shared, results in group_by(report["results"], "metric", "class_name"):
        shown = [wording.basis(result) for result in results]
        points = [(result["overall"], result["overall_interval"]) for result in shown]
        points += [(group["value"], group["interval"]) for result in shown for group in result["groups"].values()]
        sections.append(
            {
                "name": wording.metric_name({**shared, "unit": None}),
                "meaning": _MEANINGS.get(shared["metric"], ""),
                "higher_is_better": results[0]["higher_is_better"],
                "axis": Axis.around([end for value, ends in points if value is not None for end in ends or [value]]),
                "rows": [members for _, members in group_by(results, "attribute")],
            }
        )
    return (
        templates()
        .get_template("report.html")
        .render(
            report=report,
            sections=sections,
            titles={domain["name"]: domain_title(domain) for domain in report["domains"]},
            cohorts=list(_cohorts(report)),
            tables=[*domain_change_tables(report), *summary_tables(report)],
            say=wording,
        )
    )


def _cohorts(report: Record) -> Iterator[Record]:
    """Who is in each group, and the facts about them that can explain a gap."""
    for shared, results in group_by((each for each in report["results"] if each["attribute"]), "attribute", "domain"):
        facts = {
            f"{label} ({result['class_name']})" if result["class_name"] else label: {
                name: group[key] for name, group in result["groups"].items()
            }
            for result in results
            for key, label in _CONTEXT.items()
            if key in result
        }
        yield {**shared, "groups": results[0]["groups"], "n_unknown": results[0]["n_unknown"], "facts": facts}
