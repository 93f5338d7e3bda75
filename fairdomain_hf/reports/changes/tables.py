"""Tables of what changed between two domains or two runs."""

from collections.abc import Iterator

from fairdomain_hf.errors import listed
from fairdomain_hf.reports.changes.findings import comparison_parts
from fairdomain_hf.reports.markup import Table
from fairdomain_hf.reports.wording import NO_VALUE, counted, leading, metric_name, number, span, verdict_name
from fairdomain_hf.scoring.stats.results import Record
from fairdomain_hf.scoring.stats.summaries import group_by

BRIEF_ROWS = 12  # for each run and domain


def comparison_tables(comparison: Record) -> list[Table]:
    return [table for title, changes in comparison_parts(comparison) for table in change_tables(changes, title)]


def brief_comparison_table(comparison: Record) -> Table:
    """The leading metrics and their gaps, for every run and domain."""
    sections = []
    for shared, changes in group_by(leading(comparison["changes"]), "run", "domain"):
        rows = _overall_rows(changes)
        rows += [
            [f"{_subject(each)}: gap", *_moved(each["gap"]), verdict_name(each)] for each in changes if each["gap"]
        ]
        if len(rows) > BRIEF_ROWS:
            rows.sort(
                key=lambda row: (row[-1] not in ("worse", "less fair", "levelled down"), row[-1] == "inconclusive")
            )
            rows[BRIEF_ROWS:] = [[f"{len(rows) - BRIEF_ROWS} more rows", "", "", ""]]
        heading = shared["run"] + f" on {shared['domain']}" * (shared["domain"] != "all")
        sections.append([[heading, "", "", ""], *([f" {name}", *cells] for name, *cells in rows)])
    return Table(
        f"Compared with {comparison['runs'][0]}", ["", "Before and after", "Change (95%)", "Verdict"], sections
    )


def change_tables(changes: list[Record], title: str) -> Iterator[Table]:
    """The overall scores, then the gaps."""
    reasons = [
        f"Not tested ({shared['reason']}): {listed(map(_subject, members), 8)}."
        for shared, members in group_by((each for each in changes if each["reason"]), "reason")
    ]
    reasons += [
        f"The {shared['attribute']} gaps leave out groups that could not be tested on both sides, or beyond the ten "
        f"largest: {', '.join(dict.fromkeys(name for each in members for name in each['groups_left_out']))}."
        for shared, members in group_by(
            (each for each in changes if each["gap"] and each["groups_left_out"]), "attribute"
        )
    ]
    gaps = [
        [
            _subject(each),
            *_moved(each["gap"]),
            *(number(each[end]["change"], signed=True) for end in ("worst", "best")),
            verdict_name(each),
        ]
        for each in changes
        if each["gap"]
    ]
    n_paired = changes[0]["n_paired"]
    paired = "different patients" if n_paired == 0 else f"{counted(n_paired, 'patient')} paired"
    header = ["Metric", "Overall", "Change (95%)", "Verdict"]
    yield Table(f"{title} ({paired})", header, [_overall_rows(changes)], [] if gaps else reasons)
    if gaps:
        header = ["Metric", "Gap", "Change (95%)", "Worst group", "Best group", "Verdict"]
        yield Table(f"{title}: gaps", header, [gaps], reasons)


def _overall_rows(changes: list[Record]) -> list[list[str]]:
    """Both scores are shown also where their difference cannot be tested."""
    return [
        [
            metric_name(each),
            *_moved(each["overall"] or each["scores"]),
            (each["overall"] or {}).get("verdict", "not tested"),
        ]
        for _, (each, *_) in group_by(changes, "metric", "class_name")
    ]


def _moved(change: Record) -> list[str]:
    interval = span(change["interval"], signed=True) if change.get("interval") else NO_VALUE
    return [f"{number(change['before'])} to {number(change['after'])}", interval]


def _subject(change: Record) -> str:
    return " by ".join(filter(None, [metric_name(change), change["attribute"]]))
