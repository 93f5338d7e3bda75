"""What a comparison of runs found, in sentences and in tables."""

from collections.abc import Iterator

from fairdomain_hf.errors import listed
from fairdomain_hf.reports.changes import (
    change_cells,
    change_findings,
    change_subject,
    change_tables,
    losing_groups,
    of_first_metric,
    overall_rows,
)
from fairdomain_hf.reports.markup import Table
from fairdomain_hf.reports.wording import (
    is_confirmed,
    leading,
    metric_of,
    on_domain,
    verdict_name,
)
from fairdomain_hf.scoring.stats.results import Record
from fairdomain_hf.scoring.stats.summaries import group_by

BRIEF_ROWS = 12  # for each run and domain
# The most serious first.
_OUTCOMES = {
    "worse": "scores worse",
    "less_fair": "is less fair",
    "levelled_down": "narrows a gap only by levelling down",
    "group_worse": "may be worse for some patients",
    "better": "scores better",
    "fairer": "is fairer",
    "narrower": "has a narrower gap",
}


def comparison_parts(comparison: Record) -> Iterator[tuple[str, list[Record]]]:
    """The changes of each run in each domain, after the words that introduce them."""
    for shared, changes in group_by(comparison["changes"], "run", "domain"):
        yield f"From {comparison['runs'][0]} to {shared['run']}{on_domain(shared['domain'])}", changes


def comparison_headlines(comparison: Record) -> Iterator[tuple[str, str]]:
    """For each run, the most serious outcome and a sentence. A loss comes before any gain."""
    baseline = comparison["runs"][0]
    for shared, changes in group_by(comparison["changes"], "run"):
        seen = [(each["overall"]["verdict"], each) for each in leading(changes) if each["overall"]]
        seen += [(each["verdict"], each) for each in changes if is_confirmed(each)]
        seen += [("group_worse", each) for each in of_first_metric(changes) if losing_groups(each)]
        several = len({each["metric"] for each in leading(changes)}) > 1
        claims = {}
        for outcome, claim in _OUTCOMES.items():
            if found := [each for verdict, each in seen if verdict == outcome]:
                claims[outcome] = claim
                if several and outcome in ("worse", "better"):
                    claims[outcome] += f" in {listed(metric_of(each).title for each in found)}"
                if found[0]["domain"] != "all":
                    claims[outcome] += f" on {listed(each['domain'] for each in found)}"
        if claims:
            yield next(iter(claims)), f"Compared with {baseline}, {shared['run']} {', and '.join(claims.values())}."
        else:
            yield "inconclusive", f"This sample shows no clear difference between {baseline} and {shared['run']}."


def comparison_findings(comparison: Record) -> list[str]:
    return [line for title, changes in comparison_parts(comparison) for line in change_findings(changes, title)]


def comparison_tables(comparison: Record) -> list[Table]:
    return [table for title, changes in comparison_parts(comparison) for table in change_tables(changes, title)]


def brief_comparison_table(comparison: Record) -> Table:
    """The leading metrics and their gaps, for every run and domain."""
    sections = []
    for shared, changes in group_by(leading(comparison["changes"]), "run", "domain"):
        rows = overall_rows(changes)
        rows += [
            [f"{change_subject(each)}: gap", *change_cells(each["gap"]), verdict_name(each)]
            for each in changes
            if each["gap"]
        ]
        if len(rows) > BRIEF_ROWS:
            rows.sort(
                key=lambda row: (row[-1] not in ("worse", "less fair", "levelled down"), row[-1] == "inconclusive")
            )
            rows[BRIEF_ROWS:] = [[f"{len(rows) - BRIEF_ROWS} more rows", "", "", ""]]
        heading = shared["run"] + on_domain(shared["domain"])
        sections.append([[heading, "", "", ""], *([f" {name}", *cells] for name, *cells in rows)])
    return Table(
        f"Compared with {comparison['runs'][0]}", ["", "Before and after", "Change (95%)", "Verdict"], sections
    )
