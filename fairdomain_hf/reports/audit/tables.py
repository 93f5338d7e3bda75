"""An audit's tables, as rows of plain text that the terminal, the page, Markdown and LaTeX share."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from fairdomain_hf.reports.audit.findings import covariate_names, whose_score
from fairdomain_hf.reports.audit.ranking import ClassResults, worst_first
from fairdomain_hf.reports.changes import change_tables
from fairdomain_hf.reports.markup import Table
from fairdomain_hf.reports.wording import (
    NO_VALUE,
    count_cell,
    counted,
    domain_size,
    domain_title,
    is_confirmed,
    leading,
    metric_name,
    metric_of,
    number,
    on_domain,
    percent,
    verdict_name,
    with_interval,
)
from fairdomain_hf.scoring.audit.evidence import basis
from fairdomain_hf.scoring.stats.results import Record
from fairdomain_hf.scoring.stats.summaries import group_by
from fairdomain_hf.tasks import CLASSIFICATION, MULTI_LABEL, TASKS

METRICS_PER_TABLE = 4
BRIEF_GROUPS, BRIEF_CLASSES = 8, 15
LEGEND = "[ ]: 95% interval. ?: may be chance, given the number of tests."
_CONFUSION = {"tp": "Found", "fn": "Missed", "fp": "False alarms", "tn": "Cleared"}
POOLED = "Scored together with a few other patients, whose own scores could otherwise be worked out."
OUTCOMES = (
    "Met: every group's interval clears the requirement. Missed: a group falls short by more than chance explains, "
    "given the number of groups. Not shown: neither."
)
_SCALED = (
    "Equity-scaled: the overall score, lowered for the differences between groups. Chance alone lowers it too, so "
    "judge it against what a fair model would get on this sample, in brackets."
)
_DISPERSION = (
    "STD: the standard deviation of the groups' scores. DI: their mean distance from their own mean. "
    "RPG: their range, as a share of the highest."
)


def audit_tables(report: Record) -> list[Table]:
    """Every table, with the papers' measures last."""
    return [
        *requirement_tables(report),
        *class_tables(report),
        *score_tables(report),
        *score_tables(report, "signals"),
        *adjusted_tables(report),
        *decision_tables(report),
        *domain_change_tables(report),
        *summary_tables(report),
    ]


def brief_tables(report: Record) -> Iterator[Table]:
    """One table of the leading scores, and one of the label-free signs if a domain has no labels."""
    if has_many_classes(report):
        yield from class_tables(report, BRIEF_CLASSES)
    elif report["results"]:
        yield _brief_table("Scores", report["domains"], list(map(basis, leading(report["results"]))))
    if any(domain["labels"] == "none" for domain in report["domains"]):
        signals = sorted(report["signals"], key=lambda each: each["class_name"] is not None)
        yield _brief_table("Signs that need no labels", report["domains"], signals)


def requirement_tables(report: Record) -> Iterator[Table]:
    rows = [
        [
            f"{each['name']}={each['floor']:g}",
            whose_score(each) + on_domain(each["domain"]),
            f"{metric_name(each)} {with_interval(each['value'], each['interval'])}",
            each["outcome"].replace("_", " "),
        ]
        for each in report["headline"].get("requirements", [])
    ]
    if rows:
        yield Table("Requirements", ["Required", "Weakest for", "Score", "Outcome"], [rows], [OUTCOMES])


def has_many_classes(report: Record) -> bool:
    return len(_columns(leading(report["results"]))) > METRICS_PER_TABLE or report["task"] == MULTI_LABEL


def score_tables(report: Record, kind: str = "results") -> Iterator[Table]:
    """For each domain, a column per metric and a row per group, as the papers lay their results out."""
    for domain in report["domains"]:
        results = [each for each in report[kind] if each["domain"] == domain["name"]]
        columns = _columns(each for result in results for each in (result, result["non_empty"]) if each)
        names = list(columns)
        for start in range(0, len(names), METRICS_PER_TABLE):
            rows, chosen = _ScoreRows(), names[start : start + METRICS_PER_TABLE]
            sections = rows.sections("overall", [columns[name] for name in chosen], scaled=kind == "results")
            title = (
                f"{domain_title(domain)}: {domain_size(domain) if kind == 'results' else 'signs that need no labels'}"
            )
            yield Table(title, ["Group (patients)", *chosen], sections, rows.footnotes)


def class_tables(report: Record, most: int | None = None) -> Iterator[Table]:
    """A row for each class or finding, if there are too many for a column each. Their mean AUC comes first."""
    if not has_many_classes(report):
        return
    shown = [
        each
        for each in worst_first(report, "domain")
        if each.results[0]["class_name"] or metric_of(each.results[0]).is_comparable or is_confirmed(each.surest_gap)
    ]
    means = [each for each in shown if (each.results[0]["metric"], each.results[0]["class_name"]) == ("auc", None)]
    rest = [each for each in shown if each not in means]

    def row(ranked: ClassResults) -> list[str]:
        first = basis(ranked.results[0])
        score = with_interval(first["overall"], first["overall_interval"])
        return [
            f"{ranked.name} on {first['domain']}" if len(report["domains"]) > 1 else ranked.name,
            f"{metric_of(first).title} {score}" if first["class_name"] else score,
            _worst_group(basis(ranked.surest_gap)),
            "degraded" if ranked.is_degraded else verdict_name(ranked.surest_gap),
        ]

    sections = [list(map(row, each)) for each in (means, rest[:most]) if each]
    footnotes = [f"The other {len(rest) - most} rows are less serious."] if most and len(rest) > most else []
    noun = TASKS.get(report["task"], CLASSIFICATION).class_noun
    yield Table(f"By {noun}, worst first", [noun.capitalize(), "Overall", "Surest gap", "Verdict"], sections, footnotes)


def adjusted_tables(report: Record) -> Iterator[Table]:
    rows: list[list[str]] = []
    reasons: dict[str, None] = {}
    for result in map(basis, report["results"]):
        for adjusted in filter(None, [result["adjusted"], *result["explanations"]]):
            gap = with_interval(adjusted["gap"], adjusted["gap_interval"])
            if adjusted["gap"] is None:
                reasons[f"* {adjusted['reason']}."] = None
                gap += "*"
            row = [
                result["domain"],
                _subject(result),
                with_interval(result["gap"], result["gap_interval"]),
                covariate_names(adjusted),
                gap,
                verdict_name(adjusted) + (", reversed" if adjusted.get("reverses") else ""),
            ]
            if row not in rows:
                rows.append(row)
    if rows:
        header = ["Domain", "Of", "Gap", "Alike in", "Gap then", "Verdict"]
        yield Table("The gap among like patients", header, [rows], ["An explained gap is still a gap.", *reasons])


def decision_tables(report: Record) -> Iterator[Table]:
    """What happens at the threshold: the confusion counts and the predictive values."""
    decided = (each for each in report["results"] if each["metric"] in ("sensitivity", "ppv", "npv"))
    for shared, members in group_by(decided, "domain", "class_name"):
        figures: dict[tuple[str | None, str], dict[str, Record]] = {}
        for result in members:
            figures.setdefault((None, "overall"), {})[result["metric"]] = result | {"value": result["overall"]}
            for name, group in result["groups"].items():
                figures.setdefault((result["attribute"], group.get("pooled", name)), {})[result["metric"]] = group
        rows = []
        for (attribute, name), metrics in figures.items():
            counts = metrics.get("sensitivity", {}).get("confusion")
            cells = [
                NO_VALUE if not counts else "<5" if counts[key] is None else f"{counts[key]:,}" for key in _CONFUSION
            ]
            label = f"{attribute}: {name}" if attribute else name
            if any("pooled" in each for each in metrics.values()):
                label += "†"
            rows.append([label, *cells, *(percent(metrics.get(key, {}).get("value")) for key in ("ppv", "npv"))])
        where = ", ".join(name for name in shared.values() if name not in (None, "all"))
        footnotes = [f"† {POOLED}"] if any(row[0].endswith("†") for row in rows) else []
        if any(domain["labels"] == "sample" and domain["name"] == shared["domain"] for domain in report["domains"]):
            footnotes.append(
                "The counts are of the labelled cases, which were not chosen evenly. PPV and NPV allow for that."
            )
        title = f"Cases at the threshold: {where}" if where else "Cases at the threshold"
        yield Table(title, ["Group", *_CONFUSION.values(), "PPV", "NPV"], [rows], footnotes)


def domain_change_tables(report: Record) -> Iterator[Table]:
    for shared, changes in group_by(report["changes"], "source", "target"):
        yield from change_tables(changes, f"From {shared['source']} to {shared['target']}")


def summary_tables(report: Record) -> Iterator[Table]:
    """The figures that papers report. None has an interval."""
    spread = {"equity_scaled": "Equity-scaled", "std": "STD", "di": "DI", "rpg": "RPG"}
    layouts = {
        "parity": (
            "Parity differences (untested; demographic parity also reflects prevalence)",
            {"demographic_parity_difference": "Demographic parity", "equalised_odds_difference": "Equalised odds"},
        ),
        "class_mean": ("Means over classes", {"overall": "Overall", "equity_scaled": "Equity-scaled"}),
        "single_attribute": ("Spread between groups", spread),
        "pooled_attributes": ("All attributes pooled", {"overall": "Overall", **spread}),
    }
    single = [each | {"kind": "single_attribute"} for each in report["results"] if each["std"] is not None]
    for kind, (title, figures) in layouts.items():
        rows = [
            [
                each["domain"],
                _subject(each),
                *(_scaled(each) if key == "equity_scaled" else number(each[key]) for key in figures),
            ]
            for each in single + report["summaries"]
            if each["kind"] == kind
        ]
        if rows:
            footnotes = [_SCALED, _DISPERSION] if kind == "single_attribute" else []
            yield Table(title, ["Domain", "Of", *figures.values()], [rows], footnotes)


def _subject(record: Record) -> str:
    name = metric_name(record) if "metric" in record else record["class_name"]
    return " by ".join(filter(None, [name, record.get("attribute")]))


def _scaled(result: Record) -> str:
    if_fair = result.get("equity_scaled_if_fair")
    return number(result["equity_scaled"]) + ("" if if_fair is None else f" ({number(if_fair)})")


def _worst_group(result: Record) -> str:
    if not result["surest_pair"]:
        return NO_VALUE
    worst, best = (f"{name} {number(result['groups'][name]['value'])}" for name in result["surest_pair"])
    return f"{metric_of(result).title}: {worst}, {best}" if result["class_name"] else f"{worst}, {best}"


def _patients(group: Record) -> str:
    is_sample = group["n_labelled"] and group["n_labelled"] < group["n"]
    return f"{group['n_patients']:,}" + (f"; {group['n_labelled']:,} labels" if is_sample else "")


def _columns(results: Iterable[Record]) -> dict[str, list[Record]]:
    """Each metric's results, one for each attribute."""
    columns: dict[str, list[Record]] = {}
    for result in results:
        columns.setdefault(metric_name(result), []).append(result)
    return columns


def _brief_table(title: str, domains: list[Record], results: list[Record]) -> Table:
    plain = [each | {"leaves_out_empty": False} for each in results]
    names, rows, sections = list(_columns(plain))[:METRICS_PER_TABLE], _ScoreRows(), []
    for domain in domains:
        if columns := _columns(each for each in plain if each["domain"] == domain["name"]):
            label = f"{domain_title(domain)} ({count_cell(domain['n_patients'])})"
            own = rows.sections(label, [columns.get(name, []) for name in names], most=BRIEF_GROUPS)
            sections.append([row for section in own for row in section])
    footnotes = rows.footnotes
    if any(each["leaves_out_empty"] for each in results):
        footnotes.append("Cases with an empty reference are left out.")
    return Table(title, ["Group (patients)", *names], sections, footnotes)


@dataclass
class _ScoreRows:
    """Rows of scores, and the footnotes that their marks refer to."""

    untested: dict[str, dict[str, None]] = field(default_factory=dict)  # a reason, and the names that it applies to
    others: dict[str, None] = field(default_factory=dict)

    @property
    def footnotes(self) -> list[str]:
        return [*(f"* {', '.join(names)}: not tested ({why})." for why, names in self.untested.items()), *self.others]

    def sections(
        self, label: str, columns: list[list[Record]], scaled: bool = False, most: int | None = None
    ) -> list[list[list[str]]]:
        """`columns` has each metric's results, and is empty where a domain lacks the metric."""
        overall = [
            self._marked(
                with_interval(each["overall"], each["overall_interval"]), each["overall_reason"], metric_name(each)
            )
            if (each := results[0] if results else None)
            else ""
            for results in columns
        ]
        sections = [[[label, *overall]]]
        for attribute in dict.fromkeys(
            each["attribute"] for results in columns for each in results if each["attribute"]
        ):
            row = [next((each for each in results if each["attribute"] == attribute), {}) for results in columns]
            sections.append([*self._groups(attribute, row, most), *self._verdicts(attribute, row, scaled)])
        return sections

    def _groups(self, attribute: str, results: list[Record], most: int | None) -> Iterator[list[str]]:
        columns = [
            {group.get("pooled", name): group for name, group in each.get("groups", {}).items()} for each in results
        ]
        first = {name: group for column in reversed(columns) for name, group in column.items()}
        names = list(dict.fromkeys(name for column in columns for name in column))
        yield [f" by {attribute}", *[""] * len(results)]
        hidden = 0
        if most and len(names) > most:
            lead = next(filter(None, results))
            sign = 1 if lead["higher_is_better"] else -1
            names.sort(key=lambda name: (first[name]["value"] is None, sign * (first[name]["value"] or 0)))
            names, hidden = names[: most - 1], len(names) - most + 1
        for name in names:
            yield [f"  {name} ({_patients(first[name])})", *(self._cell(each.get(name), name) for each in columns)]
        if hidden:
            yield [f"  {hidden} more groups", *[""] * len(results)]
        rest = [each.get("unknown") for each in results]
        if any(each and each["value"] is not None for each in rest):
            cells = [with_interval(each["value"], each["interval"]) if each else "" for each in rest]
            yield [f"  {unknown_name(next(filter(None, results)))}", *cells]
        elif unknown := next(filter(None, results))["n_unknown"]:
            yield [f"  unknown: {counted(unknown, 'case')}", *[""] * len(results)]

    def _verdicts(self, attribute: str, results: list[Record], scaled: bool) -> Iterator[list[str]]:
        if scaled and any(each.get("equity_scaled") is not None for each in results):
            self.others[_SCALED] = None
            yield ["  equity-scaled", *(_scaled(each) if each else "" for each in results)]
        if any(each.get("non_empty") for each in results):
            self.others["Some references are empty. Verdicts rest on the cases where the structure is present."] = None
        judged = [each if each.get("verdict") and not each["non_empty"] else None for each in results]
        if any(judged):
            yield [
                "  largest gap",
                *(with_interval(each["gap"], each["gap_interval"]) if each else "" for each in judged),
            ]
            verdicts = [
                self._marked(verdict_name(each), each["reason"] if each["p_value"] is None else None, attribute)
                if each
                else ""
                for each in judged
            ]
            yield ["  verdict", *verdicts]

    def _cell(self, group: Record | None, name: str) -> str:
        if group is None:
            return ""
        text = with_interval(group["value"], group["interval"])
        if "pooled" in group:
            self.others[f"† {POOLED}"] = None
            text += "†"
        return self._marked(text, group["reason"], name)

    def _marked(self, text: str, reason: str | None, name: str) -> str:
        if reason is not None:
            self.untested.setdefault(reason, {})[name] = None
        return f"{text}*" if reason else text


def unknown_name(result: Record) -> str:
    return "all others" if (result["unknown"] or {}).get("pooled") else "unknown"
