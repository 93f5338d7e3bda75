"""What changed between two domains or two runs, in words."""

from collections.abc import Iterator

from fairdomain_hf.errors import listed
from fairdomain_hf.reports.wording import (
    also_seen,
    is_confirmed,
    leading,
    metric_name,
    metric_of,
    number,
    span,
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
        where = "" if shared["domain"] == "all" else f" on {shared['domain']}"
        yield f"From {comparison['runs'][0]} to {shared['run']}{where}", changes


def comparison_headlines(comparison: Record) -> Iterator[tuple[str, str]]:
    """For each run, the most serious outcome and a sentence. A loss comes before any gain."""
    baseline = comparison["runs"][0]
    for shared, changes in group_by(comparison["changes"], "run"):
        seen = [(each["overall"]["verdict"], each) for each in leading(changes) if each["overall"]]
        seen += [(each["verdict"], each) for each in changes if is_confirmed(each)]
        seen += [("group_worse", each) for each in _first_metric(changes) if _losing_groups(each)]
        several = len({each["metric"] for each in leading(changes)}) > 1
        claims = {}
        for outcome, claim in _OUTCOMES.items():
            if found := [each for verdict, each in seen if verdict == outcome]:
                metrics = f" in {listed(metric_of(each).title for each in found)}" * (several and "scores" in claim)
                where = f" on {listed(each['domain'] for each in found)}" * (found[0]["domain"] != "all")
                claims[outcome] = claim + metrics + where
        if claims:
            yield next(iter(claims)), f"Compared with {baseline}, {shared['run']} {', and '.join(claims.values())}."
        else:
            yield "inconclusive", f"This sample shows no clear difference between {baseline} and {shared['run']}."


def comparison_findings(comparison: Record) -> list[str]:
    return [line for title, changes in comparison_parts(comparison) for line in change_findings(changes, title)]


def change_findings(changes: list[Record], opening: str, overall: bool = True) -> list[str]:
    """The first metric overall and any other leading one that fell, losses first; then the groups and the gaps."""
    scored = [members[0] for _, members in group_by(leading(changes), "metric", "class_name")]
    scored = [*filter(_fell, scored), *(each for each in _first_metric(scored) if not _fell(each))]
    if len(scored) > MAX_MOVES:  # of many classes, only their mean and those that moved
        moved = [each for each in scored if each["overall"] and each["overall"]["verdict"] != "inconclusive"]
        scored = [*moved, *(each for each in scored[:1] if not moved)]
    moves = [f"{metric_name(each)} {move}" for each in scored if (move := _move(each))]
    lines = [f"{opening}, {'; '.join(moves[:MAX_MOVES])}."] if moves and overall else []
    if losers := [name for each in _first_metric(changes) for name in _losing_groups(each)]:
        lines.append(f"{opening}, {metric_of(changes[0]).title} may have worsened for {listed(losers)}.")
    for shared, (first, *rest) in group_by(filter(is_confirmed, changes), "attribute", "verdict"):
        subject = f"the {shared['attribute']} gap in {metric_name(first)}"
        lines.append(f"{opening}, {subject} {_gap_change(first)}{also_seen(first, rest)}")
    return lines


def _first_metric(changes: list[Record]) -> list[Record]:
    return [each for each in changes if each["metric"] == changes[0]["metric"]]


def _fell(change: Record) -> bool:
    return change["overall"] is not None and change["overall"]["verdict"] == "worse"


def _losing_groups(change: Record) -> list[str]:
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
        text += f" from {number(gap['before'])} to {number(gap['after'])} (change {span(gap['interval'], signed=True)})"
    return f"{text}.{_MEANINGS.get(change['verdict'], '')}"
