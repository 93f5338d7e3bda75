"""A decision rule and what to expect of it, for the terminal."""

from typing import Any

from fairdomain_hf.errors import listed
from fairdomain_hf.reports.markup import Table
from fairdomain_hf.reports.terminal import print_tables
from fairdomain_hf.reports.wording import number, who, with_interval
from fairdomain_hf.scoring.cases.decision import ClassRule, DecisionRule

Record = dict[str, Any]
_RATES = {"sensitivity": "Sensitivity", "specificity": "Specificity", "called_positive": "Called positive"}


def print_rule(rule: DecisionRule) -> None:
    tables = [_table(name, rule.classes[name], each) for name, each in rule.expected.items() if "goal" in each]
    lines = list(rule.notes)
    if rule.attribute:
        lines.append(
            f"The decision now reads {rule.attribute}, so two patients with one score may be decided differently. "
            "Where it is unknown, or a group has too few labels, the shared threshold holds."
        )
    if broken := [name for name, each in rule.expected.items() if each["ranking_is_broken"]]:
        lines.append(
            f"The ranking of {listed(broken)} is broken: the model does not tell these patients apart well enough, and "
            "no threshold can mend that. Change the model itself with `fairdomain adapt`."
        )
    print_tables(tables, lines)


def _table(name: str, rule: ClassRule, expected: Record) -> Table:
    goal = expected["goal"]
    sections = [_rows("The rule", rule.threshold, rule.by_group, expected)]
    for key, title in (("ignoring_groups", "Ignoring the groups"), ("unchanged", "The old threshold")):
        if other := expected.get(key):
            sections.append(_rows(title, other["threshold"], {}, other))
    footnotes = [
        f"Prevalence {_estimate(expected['overall']['prevalence'])}. AUC {_estimate(expected['auc'])}"
        + (f", against {number(old['value'])} on the old scanner." if (old := expected["source_auc"]) else "."),
        "The intervals hold the true value with a chance of 95%.",
    ]
    if plain := expected.get("ignoring_groups"):
        other = "specificity" if goal["metric"] == "sensitivity" else "sensitivity"
        cost = expected["overall"][other]["value"] - plain["overall"][other]["value"]
        footnotes.append(f"Meeting the goal for every group changes the overall {other} by {number(cost, True)}.")
    title = f"What to expect for {name}, with a {goal['metric']} of {goal['value']:g} as the goal"
    return Table(title, ["", "Threshold", *_RATES.values()], sections, footnotes)


def _rows(title: str, threshold: float | None, by_group: dict[str, float], expected: Record) -> list[list[str]]:
    rows = [(title, threshold, expected["overall"])]
    for attribute, groups in expected["groups"].items():
        rows += [(f"  {who(attribute, group)}", by_group.get(group), each) for group, each in groups.items()]
    return [
        [name, "" if own is None else f"{own:.10g}", *(_estimate(rates[rate]) for rate in _RATES)]
        for name, own, rates in rows
    ]


def _estimate(record: Record) -> str:
    return with_interval(record["value"], record["interval"])
