"""What changed between two domains or two runs, in sentences and in tables. Audits and comparisons share them."""

from collections.abc import Iterator

from fairdomain_hf.errors import listed
from fairdomain_hf.reports.markup import Table
from fairdomain_hf.reports.wording import (
    also_seen,
    change_text,
    counted,
    is_confirmed,
    leading,
    metric_name,
    metric_of,
    number,
    verdict_name,
    who,
)
from fairdomain_hf.scoring.stats.results import Record
from fairdomain_hf.scoring.stats.summaries import group_by

MAX_MOVES = 4
_MEANINGS = {
    "fairer": " The worst group's score improved.",
    "levelled_down": " The best group lost, and the worst was not shown to gain: this is levelling down.",
    "narrower": " It is unclear whether the worst group gained or the best lost.",
}


def change_findings(changes: list[Record], opening: str, overall: bool = True) -> list[str]:
    """The first metric overall and any other leading one that fell, losses first; then the groups and the gaps."""
    scored = [members[0] for _, members in group_by(leading(changes), "metric", "class_name")]
    scored = [*filter(_fell, scored), *(each for each in of_first_metric(scored) if not _fell(each))]
    if len(scored) > MAX_MOVES:  # of many classes, only their mean and those that moved
        moved = [each for each in scored if each["overall"] and each["overall"]["verdict"] != "inconclusive"]
        scored = [*moved, *(each for each in scored[:1] if not moved)]
    moves = [f"{metric_name(each)} {move}" for each in scored if (move := _move(each))]
    lines = [f"{opening}, {'; '.join(moves[:MAX_MOVES])}."] if moves and overall else []
    if losers := [name for each in of_first_metric(changes) for name in losing_groups(each)]:
        lines.append(f"{opening}, {metric_of(changes[0]).title} may have worsened for {listed(losers)}.")
    for shared, (first, *rest) in group_by(filter(is_confirmed, changes), "attribute", "verdict"):
        subject = f"the {shared['attribute']} gap in {metric_name(first)}"
        lines.append(f"{opening}, {subject} {_gap_change(first)}{also_seen(first, rest)}")
    return lines


def of_first_metric(changes: list[Record]) -> list[Record]:
    return [each for each in changes if each["metric"] == changes[0]["metric"]]


def _fell(change: Record) -> bool:
    return change["overall"] is not None and change["overall"]["verdict"] == "worse"


def losing_groups(change: Record) -> list[str]:
    """Those that an overall score which did not fall would hide."""
    losers = (name for name, move in change["groups"].items() if move["verdict"] == "worse" and not _fell(change))
    return [who(change["attribute"], name) for name in losers]


def _move(change: Record) -> str | None:
    scores = change["overall"] or change["scores"]
    if scores["before"] is None or scores["after"] is None:
        return {"better": "improved", "worse": "worsened"}.get(scores.get("verdict"))
    figures = f"from {number(scores['before'])} to {number(scores['after'])}"
    if change["overall"] is None:
        return f"went {figures}, which could not be tested"
    verb = {"better": "improved", "worse": "worsened"}.get(scores["verdict"], "did not clearly change, going")
    return f"{verb} {figures}"


def _gap_change(change: Record) -> str:
    text = "grew" if change["verdict"] == "less_fair" else "shrank"
    if (gap := change["gap"]) and gap["interval"]:
        figures = change_text(gap)
        text += f" from {figures.before} to {figures.after} (change {figures.interval})"
    return f"{text}.{_MEANINGS.get(change['verdict'], '')}"


def change_tables(changes: list[Record], title: str) -> Iterator[Table]:
    """The overall scores, then the gaps."""
    reasons = [
        f"Not tested ({shared['reason']}): {listed(map(change_subject, members), 8)}."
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
            change_subject(each),
            *change_cells(each["gap"]),
            *(change_text(each[end]).change for end in ("worst", "best")),
            verdict_name(each),
        ]
        for each in changes
        if each["gap"]
    ]
    n_paired = changes[0]["n_paired"]
    paired = "different patients" if n_paired == 0 else f"{counted(n_paired, 'patient')} paired"
    header = ["Metric", "Overall", "Change (95%)", "Verdict"]
    yield Table(f"{title} ({paired})", header, [overall_rows(changes)], [] if gaps else reasons)
    if gaps:
        header = ["Metric", "Gap", "Change (95%)", "Worst group", "Best group", "Verdict"]
        yield Table(f"{title}: gaps", header, [gaps], reasons)


def overall_rows(changes: list[Record]) -> list[list[str]]:
    """Both scores are shown also where their difference cannot be tested."""
    return [
        [
            metric_name(each),
            *change_cells(each["overall"] or each["scores"]),
            (each["overall"] or {}).get("verdict", "not tested"),
        ]
        for _, (each, *_) in group_by(changes, "metric", "class_name")
    ]


def change_cells(change: Record) -> list[str]:
    text = change_text(change)
    return [f"{text.before} to {text.after}", text.interval]


def change_subject(change: Record) -> str:
    return " by ".join(filter(None, [metric_name(change), change["attribute"]]))
