"""What changed between two domains or two runs, in words."""

from collections.abc import Iterator

from fairdomain_hf.reports.wording import is_confirmed, listed, metric_name, number, span
from fairdomain_hf.scoring.results import Record
from fairdomain_hf.scoring.summaries import group_by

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
        seen = [(each["overall"]["verdict"], each["domain"]) for each in _first_metric(changes) if each["overall"]]
        seen += [(each["verdict"], each["domain"]) for each in changes if is_confirmed(each)]
        domains = {outcome: [name for verdict, name in seen if verdict == outcome] for outcome in _OUTCOMES}
        claims = {
            outcome: _OUTCOMES[outcome] + f" on {listed(names)}" * (names[0] != "all")
            for outcome, names in domains.items()
            if names
        }
        if claims:
            yield next(iter(claims)), f"Beside {baseline}, {shared['run']} {listed(claims.values(), len(_OUTCOMES))}."
        else:
            yield "inconclusive", f"This sample shows no clear difference between {baseline} and {shared['run']}."


def comparison_findings(comparison: Record) -> list[str]:
    return [line for title, changes in comparison_parts(comparison) for line in change_findings(changes, title)]


def change_findings(changes: list[Record], opening: str, overall: bool = True) -> list[str]:
    """The leading metric overall, losses first, and then the gaps."""
    scored = [members[0] for _, members in group_by(_first_metric(changes), "class_name")]
    scored.sort(key=lambda each: not each["overall"] or each["overall"]["verdict"] != "worse")
    moves = [f"{metric_name(each)} {move}" for each in scored if (move := _move(each))]
    lines = [f"{opening}, {'; '.join(moves[:MAX_MOVES])}."] if moves and overall else []
    for shared, (first, *rest) in group_by(filter(is_confirmed, changes), "attribute", "verdict"):
        also = f" Also seen in {listed(map(metric_name, rest))}." if rest else ""
        lines.append(f"{opening}, the {shared['attribute']} gap in {metric_name(first)} {_gap_change(first)}{also}")
    return lines


def _first_metric(changes: list[Record]) -> list[Record]:
    return [each for each in changes if each["metric"] == changes[0]["metric"]]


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
