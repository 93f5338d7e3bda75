"""`report.html` and `comparison.html`: self-contained pages, findings first. They hold no ids, cases or pictures."""

from collections.abc import Iterator
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from fairdomain_hf.reports import plots, wording
from fairdomain_hf.reports.audit import tables as text_tables
from fairdomain_hf.reports.audit.findings import explanation, summary_of
from fairdomain_hf.reports.audit.ranking import worst_first
from fairdomain_hf.reports.changes.findings import comparison_findings, comparison_headlines, comparison_parts
from fairdomain_hf.reports.changes.tables import change_tables
from fairdomain_hf.reports.plots import Axis
from fairdomain_hf.reports.wording import leading
from fairdomain_hf.scoring.audit.findings import basis
from fairdomain_hf.scoring.stats.results import Record
from fairdomain_hf.scoring.stats.summaries import group_by

_CONTEXT = {
    "prevalence": "Prevalence",
    "selection_rate": "Called positive",
    "structure_size": "Share of image",
    "empty_share": "Empty references",
}


@cache
def templates() -> Environment:
    loader = PackageLoader("fairdomain_hf.reports", "")
    found = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    found.globals.update(
        say=wording, plots=plots, tables=text_tables, explanation=explanation, basis=basis, is_degraded=_is_degraded
    )
    return found


def report_page(report: Record) -> str:
    summary, everything = summary_of(report), summary_of(report, full=True)
    many = text_tables.has_many_classes(report)
    results = [each for each in report["results"] if not (many and each["class_name"])]
    first = [each for each in results if each["metric"] == "called_healthy"] or leading(results)
    first_metrics = {each["metric"] for each in first}
    return (
        templates()
        .get_template("audit/report.html")
        .render(
            report=report,
            titles={domain["name"]: wording.domain_title(domain) for domain in report["domains"]},
            summary=summary,
            all_findings=everything.findings if everything != summary else [],
            terms=_terms(report, summary.findings),
            unlabelled=any(domain["labels"] == "none" for domain in report["domains"]),
            signals=_sections(report["signals"]),
            first=_sections(first),
            others=_sections([each for each in results if each["metric"] not in first_metrics]),
            curves=_curves([each for each in report["curves"] if not (many and each["class_name"])]),
            classes=list(_chapters(report)) if many else [],
            decisions=[] if many else list(text_tables.decision_tables(report)),
            cohorts=list(_cohorts(results)),
        )
    )


def comparison_page(comparison: Record) -> str:
    parts = [
        {"title": title, "panels": list(_change_panels(changes)), "tables": list(change_tables(changes, title))}
        for title, changes in comparison_parts(comparison)
    ]
    findings = comparison_findings(comparison)
    return (
        templates()
        .get_template("changes/comparison.html")
        .render(
            comparison=comparison,
            headlines=list(comparison_headlines(comparison)),
            findings=findings,
            terms=_terms({"results": comparison["changes"], "signals": []}, findings),
            parts=parts,
        )
    )


def _is_degraded(result: Record, report: Record) -> bool:
    """A small gap between groups that all do badly must not look like a pass."""
    keys = ("domain", "metric", "class_name")
    return any(all(each[key] == result[key] for key in keys) for each in report["headline"]["degraded"])


def _terms(report: Record, sentences: list[str]) -> list[wording.Metric]:
    """The metrics that the first screen names, so that it can say what they mean."""
    metrics = dict.fromkeys(map(wording.metric_of, [*report["results"], *report["signals"]]))
    openings = " ".join(sentence.partition(" Also seen ")[0] for sentence in sentences)
    return [metric for metric in metrics if metric.meaning and metric.title in openings]


def _sections(results: list[Record]) -> list[Record]:
    """For each metric and class, a row of plots for each attribute, with a plot for each domain."""
    sections = []
    for shared, members in group_by(results, "metric", "class_name"):
        shown = list(map(basis, members))
        points = [{"value": each["overall"], "interval": each["overall_interval"]} for each in shown]
        points += [group for each in shown for group in [*each["groups"].values(), each["unknown"]] if group]
        rows = [row for _, row in group_by(members, "attribute")]
        sections.append(
            {
                "name": wording.metric_name(shared),
                "first": members[0],
                "confirmed": next(filter(wording.is_confirmed, members), None),
                "axis": Axis.around(end for point in points for end in [point["value"], *(point["interval"] or [])]),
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
    for subject in (each for each in worst_first(report) if each.results[0]["class_name"]):
        yield {
            "subject": subject,
            "sections": _sections([each for each in subject.results if each["metric"] not in ("ppv", "npv")]),
            "curves": _curves([each for each in report["curves"] if each["class_name"] == subject.name]),
            "decisions": list(text_tables.decision_tables(report | {"results": subject.results})),
            "cohorts": list(_cohorts(subject.results)),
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


def _change_panels(changes: list[Record]) -> Iterator[Record]:
    """A plot of each group's change, for each leading metric and attribute that could be tested."""
    tested = [each for each in leading(changes) if each["overall"] and each["overall"]["interval"]]
    for _, members in group_by(tested, "metric"):
        moves = [move for each in members for move in [each["overall"], *each["groups"].values()]]
        axis = Axis.around([0, *(end for move in moves for end in move["interval"])])
        yield from ({"change": change, "axis": axis} for change in members)
