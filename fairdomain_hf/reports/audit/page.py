"""`report.html`: a self-contained page, findings first. It holds no ids, cases or pictures."""

from collections.abc import Iterable, Iterator, Sequence

from fairdomain_hf.colours import BLUE, GREEN, ORANGE, PURPLE, VERMILION, hex_code
from fairdomain_hf.reports import wording
from fairdomain_hf.reports.audit import tables as text_tables
from fairdomain_hf.reports.audit.findings import explanation, summary_of
from fairdomain_hf.reports.audit.ranking import worst_first
from fairdomain_hf.reports.pages import Axis, render
from fairdomain_hf.reports.wording import leading
from fairdomain_hf.scoring.audit.evidence import basis
from fairdomain_hf.scoring.audit.requirements import floor_names
from fairdomain_hf.scoring.stats.results import Record
from fairdomain_hf.scoring.stats.summaries import group_by
from fairdomain_hf.tasks import TASKS

_CONTEXT = {
    "prevalence": "Prevalence",
    "selection_rate": "Called positive",
    "structure_size": "Share of image",
    "empty_share": "Empty references",
}
_INK = "#1b2430"
# Each group's colour, with its own dashes for a grey print.
_PENS = [
    (hex_code(BLUE), "none"),
    (hex_code(VERMILION), "7 3"),
    (hex_code(GREEN), "2 3"),
    (hex_code(PURPLE), "9 3 2 3"),
    (hex_code(ORANGE), "4 4"),
    (_INK, "12 4"),
]
_SQUARE = 200  # the side of a curve's plot


def report_page(report: Record) -> str:
    summary, everything = summary_of(report), summary_of(report, full=True)
    many = text_tables.has_many_classes(report)
    results = [each for each in report["results"] if not (many and each["class_name"])]
    first = [each for each in results if each["metric"] == "called_healthy"] or leading(results)
    first_metrics = {each["metric"] for each in first}
    return render(
        "audit/report.html",
        activity=TASKS[report["task"]].activity if report["task"] in TASKS else "was scored case by case",
        report=report,
        titles={domain["name"]: wording.domain_title(domain) for domain in report["domains"]},
        summary=summary,
        all_findings=everything.findings if everything != summary else [],
        terms=wording.terms_in(summary.findings, report["results"] + report["signals"]),
        unlabelled=any(domain["labels"] == "none" for domain in report["domains"]),
        signals=_sections(report["signals"], report),
        first=_sections(first, report),
        others=_sections([each for each in results if each["metric"] not in first_metrics], report),
        curves=_curves([each for each in report["curves"] if not (many and each["class_name"])]),
        classes=list(_chapters(report)) if many else [],
        decisions=[] if many else list(text_tables.decision_tables(report)),
        cohorts=list(_cohorts(results)),
        tables=text_tables,
        explanation=explanation,
        basis=basis,
        is_degraded=_is_degraded,
        pens=_PENS,
        on_square=_on_square,
    )


def _is_degraded(result: Record, report: Record) -> bool:
    """A small gap between groups that all do badly must not look like a pass."""
    keys = ("domain", "metric", "class_name")
    return any(all(each[key] == result[key] for key in keys) for each in report["headline"]["degraded"])


def _sections(results: list[Record], report: Record) -> list[Record]:
    """For each metric and class, a row of plots for each attribute, with a plot for each domain."""
    sections = []
    for shared, members in group_by(results, "metric", "class_name"):
        shown = list(map(basis, members))
        points = [{"value": each["overall"], "interval": each["overall_interval"]} for each in shown]
        points += [group for each in shown for group in [*each["groups"].values(), each["unknown"]] if group]
        rows = [row for _, row in group_by(members, "attribute")]
        required = report["settings"].get("require", {})
        floor = next((required[name] for name in reversed(floor_names(**shared)) if name in required), None)
        ends = [end for point in points for end in [point["value"], *(point["interval"] or [])]]
        sections.append(
            {
                "name": wording.metric_name(shared),
                "first": members[0],
                "confirmed": next(filter(wording.is_confirmed, members), None),
                "floor": floor,
                "axis": Axis.around([*ends, floor]),
                "rows": sorted(rows, key=lambda row: all(each["verdict"] != "disparity" for each in row)),
            }
        )
    return sections


def _curves(curves: list[Record]) -> list[Record]:
    found = []
    for shared, members in group_by(curves, "metric", "class_name"):
        dots = [dot for each in members for group in each["groups"].values() for dot in group["distribution"].values()]
        axis = Axis.around(value for values in dots for value in values)
        panels = [each for _, row in group_by(members, "attribute") for each in row]
        found.append({"name": wording.metric_name(shared), **shared, "axis": axis, "panels": panels})
    return found


def _chapters(report: Record) -> Iterator[Record]:
    """Where there are many classes or findings, each has a chapter."""
    for ranked in (each for each in worst_first(report) if each.results[0]["class_name"]):
        yield {
            "ranked": ranked,
            "sections": _sections([each for each in ranked.results if not wording.metric_of(each).no_verdict], report),
            "curves": _curves([each for each in report["curves"] if each["class_name"] == ranked.name]),
            "decisions": list(text_tables.decision_tables(report | {"results": ranked.results})),
            "cohorts": list(_cohorts(ranked.results)),
        }


def _cohorts(results: list[Record]) -> Iterator[Record]:
    """Who is in each group, and the facts about them that can explain a gap."""
    for shared, members in group_by((each for each in results if each["attribute"]), "attribute", "domain"):
        rows: dict[str, Record] = {}
        for result in members:
            suffix = f" ({result['class_name']})" if result["class_name"] else ""
            for name, group in result["groups"].items():
                row = rows.setdefault(group.get("pooled", name), {"name": name, "group": group, "facts": {}})
                row["facts"] |= {
                    label + suffix: group[key] for key, label in _CONTEXT.items() if group.get(key) is not None
                }
        facts = dict.fromkeys(label for row in rows.values() for label, value in row["facts"].items() if value)
        yield {**shared, "rows": list(rows.values()), "facts": list(facts), "n_unknown": members[0]["n_unknown"]}


def _on_square(points: Iterable[Sequence[float]]) -> list[tuple[int, int]]:
    """Points between 0 and 1, in the plot's own units."""
    return [(round(_SQUARE * across), round(_SQUARE * (1 - up))) for across, up in points]
