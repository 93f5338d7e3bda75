"""A grid's tables: each row's scores with their spread over seeds, and its changes from its baseline."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from fairdomain_hf.reports.grid.results import (
    CLASS_MEAN,
    KEYS,
    OF_A_RUN,
    POOLED,
    GridResults,
    Layout,
    Line,
)
from fairdomain_hf.reports.markup import Table
from fairdomain_hf.reports.wording import NO_VALUE, change_text, metric_name, number
from fairdomain_hf.scoring.disclosure import MIN_PATIENTS
from fairdomain_hf.scoring.metrics import metric_named
from fairdomain_hf.scoring.stats.estimates import Record
from fairdomain_hf.scoring.stats.power import MIN_PATIENTS_TESTED
from fairdomain_hf.scoring.stats.summaries import group_by

_HEADERS = {
    "equity_scaled": "ES-{metric}",
    "overall": "{metric}",
    "groups": "{group} {metric}",
    "worst": "Worst-group {metric}",
    "gap": "{metric} gap",
    "std": "STD {metric}",
    "di": "DI {metric}",
    "rpg": "RPG {metric}",
    "prompt_std": "Prompt STD {metric}",
    "srcp_yield": "SRCP yield",
    "adapted": "Adapted",
    "train_minutes": "Training (min)",
    "cpu_minutes": "CPU (min)",
}
_MEANINGS = {
    "equity_scaled": "ES: equity-scaled.",
    "gap": "Gap: the best group's score less the worst's.",
    "std": "STD: the standard deviation of the groups' scores.",
    "di": "DI: the groups' mean distance from their own mean.",
    "rpg": "RPG: the gap as a share of the highest score.",
    "prompt_std": "Prompt STD: the standard deviation of the overall score over the prompt and its rewordings.",
    "srcp_yield": "SRCP yield: the share of prompts that got all their counterfactuals.",
    "adapted": "Adapted: the share of seeds in which the model was changed and not kept.",
}
_INTERVALS = (
    "Changes are in the scores averaged over the seeds that both rows finished. The 95% intervals, in brackets, are "
    "paired by patient and by seed, and are not corrected for their number."
)

Column = tuple[str, str, str]  # a metric, a figure and a group


def score_tables(results: GridResults) -> Iterator[Table]:
    summary = results.summary()
    for layout in results.layouts:
        for attribute in results.attributes_of(layout):
            yield _score_table(results, layout, attribute, summary[summary["attribute"] == attribute])


def _score_table(results: GridResults, layout: Layout, attribute: str, summary: pd.DataFrame) -> Table:
    lines = results.lines_of(attribute)
    shown = {(line.row, domain) for line in lines for domain in (line.domain, "")}
    found = {
        tuple(entry[key] for key in KEYS): entry
        for entry in summary.to_dict("records")
        if (entry["row"], entry["domain"]) in shown and entry["metric"] in (*layout.metrics, "")
    }
    classes = list(dict.fromkeys(each["class_name"] for each in found.values() if each["metric"])) or [CLASS_MEAN]
    classes = [name for name in classes if (name == CLASS_MEAN) == (layout.classes == "mean")] or [CLASS_MEAN]
    has_classes = classes not in ([""], [CLASS_MEAN], ["class_1"])
    groups = list(dict.fromkeys(each["group"] for each in found.values() if each["group"]))
    small = {each["group"] for each in found.values() if each["group"] and each["patients"] < MIN_PATIENTS_TESTED}
    columns = [
        (metric, figure, group)
        for figure in layout.columns
        for metric in ([""] if figure in OF_A_RUN else layout.metrics)
        for group in (groups if figure == "groups" else [""])
        if attribute or figure in ("overall", "prompt_std", *OF_A_RUN)
        if figure != "adapted" or any(each["figure"] == figure for each in found.values())
    ]

    def cells(line: Line, class_name: str) -> Iterator[str]:
        for metric, figure, group in columns:
            place = (line.domain, metric, class_name) if metric else ("", "", "")
            in_percent = layout.unit == "percent" and not figure.endswith("_minutes") and _is_fraction(metric)
            yield _spread(found.get((line.row, attribute, *place, figure, group)), in_percent)

    names = _group_names(groups, attribute, small)
    header = ["Method", "Seeds", *(_header(column, names) for column in columns)]
    sections = [[[line.label, _seeds(line, results), *cells(line, name)] for line in lines] for name in classes]
    if has_classes:
        header = ["Class", *header]
        sections = [[[name or "all", *row] for row in rows] for name, rows in zip(classes, sections, strict=True)]
    figures = {figure for _, figure, _ in columns}
    footnotes = ["Mean ± standard deviation over seeds" + (", in percent." if layout.unit == "percent" else ".")]
    footnotes += [meaning for figure, meaning in _MEANINGS.items() if figure in figures]
    if small:
        mark = "* " if "groups" in figures else ""
        footnotes.append(
            f"{mark}Under {MIN_PATIENTS_TESTED} patients: "
            f"{', '.join(names[group].removesuffix('*') for group in groups if group in small)}. "
            f"A score that could reveal under {MIN_PATIENTS} patients is withheld, and is in no measure of fairness."
        )
    averaged = "mean over classes" if layout.classes == "mean" else ""
    return Table(results.titled(results.by(attribute), averaged), header, sections, [" ".join(footnotes)])


def _is_fraction(name: str) -> bool:
    """Errors and distances keep their own scale in a table of percentages."""
    metric = metric_named(name)
    return metric.is_share or (metric.higher_is_better and not metric.in_own_units)


def _group_names(groups: list[str], attribute: str, small: set[str]) -> dict[str, str]:
    """Pooled groups lose their attribute's name, unless two would then be alike."""
    short = [group.partition(": ")[2] for group in groups]
    names = short if attribute == POOLED and len(set(short)) == len(short) else groups
    return {group: f"{name}*" if group in small else name for group, name in zip(groups, names, strict=True)}


def _header(column: Column, names: dict[str, str]) -> str:
    metric, figure, group = column
    return _HEADERS[figure].format(metric=metric_named(metric).title, group=names.get(group))


def _seeds(line: Line, results: GridResults) -> str:
    waiting = len(results.seeds) - line.finished - line.failed
    others = [f"{count} {state}" for count, state in ((line.failed, "failed"), (waiting, "not run")) if count]
    return f"{line.finished} ({', '.join(others)})" if others else str(line.finished)


def _spread(entry: dict[str, Any] | None, in_percent: bool) -> str:
    if entry is None or not entry["seeds"]:
        return NO_VALUE
    values = [entry["mean"], entry["sd"]] if entry["seeds"] > 1 else [entry["mean"]]
    values = [value if abs(value) > 5e-5 else 0.0 for value in values]  # `number` would give these an exponent
    return " ± ".join(f"{100 * value:.2f}" if in_percent else number(value) for value in values)


def change_tables(results: GridResults) -> Iterator[Table]:
    """For each attribute, whether each row is better or fairer than its baseline. Changes are fractions."""
    for shared, changes in group_by(results.changes, "attribute"):
        header = ["Metric", "Method", "Baseline", "Seeds", "Overall", "Verdict"]
        if any(each["gap"] for each in changes):
            header += ["Worst group", "Gap", "Fairness"]
        sections = [
            [_change_row(each)[: len(header)] for each in members]
            for _, members in group_by(changes, "metric", "class_name")
        ]
        title = results.titled("changes from the baseline", results.by(shared["attribute"]))
        yield Table(title, header, sections, [" ".join(_change_notes(changes))])


def _change_row(change: Record) -> list[str]:
    return [
        *(metric_name(change), change["label"], change["baseline"], str(change["seeds"])),
        *(
            change_text(change["overall"]).with_interval,
            change["overall"]["verdict"] if change["overall"] else NO_VALUE,
        ),
        *(change_text(change["worst"]).with_interval, change_text(change["gap"]).with_interval),
        change["verdict"].replace("_", " ") if change["gap"] else NO_VALUE,
    ]


def _change_notes(changes: list[Record]) -> Iterator[str]:
    yield _INTERVALS
    if any(each["seeds"] == 1 for each in changes):
        yield "With one seed, an interval holds for those two trained models only."
    if left_out := dict.fromkeys(name for each in changes if each["gap"] for name in each["groups_left_out"]):
        yield f"The worst group and the gap leave out groups that could not be tested: {', '.join(left_out)}."
    for reason in dict.fromkeys(each["reason"] for each in changes if each["reason"]):
        yield f"Some changes are not given ({reason})."


def change_frame(results: GridResults) -> pd.DataFrame:
    subject = ["row", "baseline", "attribute", "domain", "metric", "class_name", "seeds"]
    rows = [
        [
            *(change[key] for key in subject),
            figure,
            *(part[key] for key in ("before", "after", "change")),
            *(part["interval"] or (None, None)),
            change["verdict"] if figure == "gap" else part["verdict"],
        ]
        for change in results.changes
        for figure in ("overall", "worst", "best", "gap")
        if (part := change[figure])
    ]
    return pd.DataFrame(rows, columns=[*subject, "figure", "before", "after", "change", "low", "high", "verdict"])
