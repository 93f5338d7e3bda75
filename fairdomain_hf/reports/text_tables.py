"""The tables that the terminal, Markdown and LaTeX share, as rows of plain text."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from fairdomain_hf.reports.wording import NO_VALUE, counted, metric_name, number, short_span, span, verdict_name
from fairdomain_hf.scoring.results import Record
from fairdomain_hf.scoring.summaries import group_by

METRICS_PER_TABLE = 4
LEGEND = (
    "[ ]: 95% interval. (fair): the equity-scaled score that a fair model would get on this sample. "
    "?: may be chance, given the number of tests."
)
_DISPERSION = (
    "STD: the standard deviation of the groups' scores. DI: their mean distance from their own mean. "
    "RPG: their range, as a share of the highest."
)


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    sections: list[list[list[str]]]  # runs of rows, with a rule between them
    footnotes: list[str] = field(default_factory=list)


def score_tables(report: Record, metrics: Callable[[str], bool] = lambda metric: True) -> Iterator[Table]:
    """For each domain, a column per metric and a row per group, as the papers lay their results out."""
    for domain in report["domains"]:
        results = [each for each in report["results"] if each["domain"] == domain["name"] and metrics(each["metric"])]
        columns: dict[str, list[Record]] = {}
        for _, members in group_by(results, "metric", "class_name"):
            columns[metric_name(members[0])] = members
            if members[0]["non_empty"]:
                columns[metric_name(members[0]["non_empty"])] = [each["non_empty"] for each in members]
        names = list(columns)
        for start in range(0, len(names), METRICS_PER_TABLE):
            yield _score_table(domain, {name: columns[name] for name in names[start : start + METRICS_PER_TABLE]})


def domain_title(domain: Record) -> str:
    name = "All cases" if domain["name"] == "all" else domain["name"]
    return f"{name} ({domain['role']})" if domain["role"] not in (None, name) else name


def summary_tables(report: Record) -> Iterator[Table]:
    layouts = {
        "single_attribute": ("Spread between groups", {"std": "STD", "di": "DI", "rpg": "RPG"}),
        "class_mean": ("Means over classes", {"overall": "Overall", "equity_scaled": "Equity-scaled"}),
        "pooled_attributes": (
            "All attributes pooled",
            {"overall": "Overall", "equity_scaled": "Equity-scaled", "std": "STD", "di": "DI", "rpg": "RPG"},
        ),
        "parity": (
            "Parity differences (untested; demographic parity also reflects prevalence)",
            {"demographic_parity_difference": "Demographic parity", "equalised_odds_difference": "Equalised odds"},
        ),
    }
    single = [each | {"kind": "single_attribute"} for each in report["results"] if each["std"] is not None]
    for shared, members in group_by(single + report["summaries"], "kind"):
        title, figures = layouts[shared["kind"]]
        rows = [[each["domain"], _subject(each), *(number(each[key]) for key in figures)] for each in members]
        yield Table(title, ["Domain", "Of", *figures.values()], [rows], [_DISPERSION] if "std" in figures else [])


def change_tables(changes: list[Record], title: str) -> Iterator[Table]:
    """Between two domains or two runs: the overall scores, then the gaps."""

    def moved(change: Record) -> list[str]:
        return [f"{number(change['before'])} to {number(change['after'])}", span(change["interval"], signed=True)]

    overall = [
        [metric_name(each), *moved(each["overall"]), each["overall"]["verdict"]]
        for _, (each, *_) in group_by(changes, "metric", "class_name")
        if each["overall"]
    ]
    untested = (each for each in changes if each["reason"])
    reasons = [
        f"Not compared ({shared['reason']}): {', '.join(map(_subject, members))}."
        for shared, members in group_by(untested, "reason")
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
            *moved(each["gap"]),
            *(number(each[end]["change"], signed=True) for end in ("worst", "best")),
            verdict_name(each),
        ]
        for each in changes
        if each["gap"]
    ]
    paired = f"{counted(changes[0]['n_paired'], 'patient')} paired" if changes[0]["n_paired"] else "unpaired"
    yield Table(
        f"{title} ({paired})", ["Metric", "Overall", "Change (95%)", "Verdict"], [overall], [] if gaps else reasons
    )
    if gaps:
        yield Table(f"{title}: gaps", ["Metric", "Gap", "Change (95%)", "Worst", "Best", "Verdict"], [gaps], reasons)


def audit_tables(report: Record) -> list[Table]:
    return [*score_tables(report), *domain_change_tables(report), *summary_tables(report)]


def domain_change_tables(report: Record) -> Iterator[Table]:
    for shared, changes in group_by(report["changes"], "source", "target"):
        yield from change_tables(changes, f"From {shared['source']} to {shared['target']}")


def _subject(record: Record) -> str:
    name = metric_name(record) if "metric" in record else record["class_name"]
    return " by ".join(filter(None, [name, record.get("attribute")]))


def _with_interval(value: float | None, interval: list[float] | None) -> str:
    if interval is None:
        return number(value)
    return f"{number(value)} [{short_span(interval, ',')}]"


def _score_table(domain: Record, columns: dict[str, list[Record]]) -> Table:
    by_attribute = list(zip(*columns.values(), strict=True))
    sections = [[["overall", *(_with_interval(each["overall"], each["overall_interval"]) for each in by_attribute[0])]]]
    reasons: dict[str, dict[str, None]] = {}  # a footnote, and the names that it applies to

    def marked(text: str, reason: str | None, name: str) -> str:
        if reason is not None:
            reasons.setdefault(reason, {})[name] = None
        return f"{text}*" if reason else text

    for name, (first, *_) in columns.items():
        marked("", first["overall_reason"], name)
    for results in by_attribute:
        attribute = results[0]["attribute"]
        if attribute is None:
            continue
        rows = [[f"by {attribute} (patients)", *[""] * len(results)]]
        for name, first in results[0]["groups"].items():
            groups = [each["groups"][name] for each in results]
            cells = [marked(_with_interval(each["value"], each["interval"]), each["reason"], name) for each in groups]
            rows.append([f" {name} ({first['n_patients']:,})", *cells])
        if results[0]["n_unknown"]:
            rows.append([f" unknown: {counted(results[0]['n_unknown'], 'case')}", *[""] * len(results)])
        if any(each["equity_scaled"] is not None for each in results):
            rows.append([" equity-scaled (fair)", *map(_scaled, results)])
        # Where some references are empty, the gap and the verdict stand in the next column.
        own = [None if each["non_empty"] else each for each in results]
        rows.append(
            [" largest gap", *(_with_interval(each["gap"], each["gap_interval"]) if each else "" for each in own)]
        )
        verdicts = [
            marked(verdict_name(each), None if each["gap_interval"] else each["reason"], attribute) if each else ""
            for each in own
        ]
        sections.append([*rows, [" verdict", *verdicts]])
    footnotes = [f"* {', '.join(names)}: not tested ({reason})." for reason, names in reasons.items()]
    if any(each["non_empty"] or each["leaves_out_empty"] for each in by_attribute[0]):
        footnotes.append("Some references are empty. Verdicts rest on the cases where the structure is present.")
    title = f"{domain_title(domain)}: {counted(domain['n'], 'case')} of {counted(domain['n_patients'], 'patient')}"
    return Table(title, ["", *columns], sections, footnotes)


def _scaled(result: Record) -> str:
    if result["equity_scaled"] is None:
        return NO_VALUE
    return f"{number(result['equity_scaled'])} ({number(result['equity_scaled_if_fair'])})"


def comparison_parts(comparison: Record) -> Iterator[tuple[str, list[Record]]]:
    """The changes of each run in each domain, after the words that introduce them."""
    for shared, changes in group_by(comparison["changes"], "run", "domain"):
        where = "" if shared["domain"] == "all" else f" on {shared['domain']}"
        yield f"From {comparison['runs'][0]} to {shared['run']}{where}", changes
