"""The summary of an evaluation's variants, for people."""

from collections.abc import Iterator
from pathlib import Path

from fairdomain_hf.files import json_text, write_folder
from fairdomain_hf.reports.markup import Table, to_markdown
from fairdomain_hf.reports.terminal import print_tables
from fairdomain_hf.reports.wording import (
    NO_VALUE,
    change_text,
    count_cell,
    is_confirmed,
    metric_name,
    number,
    on_domain,
    verdict_name,
)
from fairdomain_hf.scoring.stats.results import Record
from fairdomain_hf.scoring.stats.summaries import group_by

SUMMARY_FILES = ("summary.json", "summary.md")
WORST_REWORDING = "worst-rewording"
CONTROLS = ("shuffled-prompts", "empty-prompts")  # the stricter first: an empty prompt may hurt by being strange
LEGEND = (
    "Each row covers the n images for which the model was told something else, paired with their usual predictions. "
    "Agreement: Dice between the two masks, or the share of images that keep their class."
)


def save_protocols(summary: Record, folder: Path) -> None:
    described = [f"{variant['name']}: {variant['description']}" for variant in summary["variants"]]
    text = to_markdown(list(protocol_tables(summary)), [*summary["notes"], *findings(summary)])
    text += "\n" + to_markdown([], [LEGEND, *described])
    with write_folder(folder, replace=SUMMARY_FILES) as stage:
        (stage / "summary.json").write_text(json_text(summary), "utf-8")
        (stage / "summary.md").write_text(text, "utf-8")


def print_protocols(summary: Record) -> None:
    legend = [LEGEND] if summary["variants"] else []
    print_tables(protocol_tables(summary), [*legend, "", *summary["notes"], *findings(summary)])


def protocol_tables(summary: Record) -> Iterator[Table]:
    for _, results in group_by(_results(summary), "domain", "metric", "class_name"):
        reasons = [
            f"No interval ({each['reason']}): {', '.join(member['name'] for member in members)}."
            for each, members in group_by((result for result in results if result["reason"]), "reason")
        ]
        header = ["Variant", "n", "Usual", "Then", "Change", "95% interval", "Verdict", "Agreement"]
        yield Table(_subject(results[0]), header, [[_row(result) for result in results]], reasons)


def findings(summary: Record) -> list[str]:
    results, lines = _results(summary), []
    if reworded := [each for each in results if each["name"] == WORST_REWORDING and each["change"] is not None]:
        worst = min(reworded, key=lambda each: each["change"])
        change = change_text(worst).change
        lines.append(f"Under each image's worst rewrite, the score that fares worst is {_subject(worst)}: {change}.")
    control = next((name for name in CONTROLS if any(each["name"] == name for each in results)), None)
    verdicts = {each["verdict"] for each in results if each["name"] == control} - {None}
    if verdicts and "worse" not in verdicts:
        lines.append(
            f"The control {control} was not shown to hurt. The model may ignore what its prompt says, and would then "
            "be unmoved by any rewording."
        )
    for result in results:
        lines += [
            f"With {result['name']}, the {change['attribute']} gap in {_subject(result)} goes from "
            f"{number(change['gap']['before'])} to {number(change['gap']['after'])}: {verdict_name(change)}."
            for change in result["gaps"]
            if is_confirmed(change)
        ]
    return lines


def _results(summary: Record) -> list[Record]:
    return [result | {"name": variant["name"]} for variant in summary["variants"] for result in variant["results"]]


def _subject(result: Record) -> str:
    return metric_name(result) + on_domain(result["domain"])


def _row(result: Record) -> list[str]:
    return [
        result["name"],
        count_cell(result["n"]),
        *change_text(result),
        result["verdict"] or NO_VALUE,
        number(result["agreement"]),
    ]
