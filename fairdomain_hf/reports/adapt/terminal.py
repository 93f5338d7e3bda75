"""What `adapt` decided and why, for the terminal, from the contents of `adaptation.json`."""

from pathlib import Path
from typing import Any

from fairdomain_hf.reports.markup import Table
from fairdomain_hf.reports.terminal import print_tables
from fairdomain_hf.reports.wording import change_text, counted, metric_of, number

Record = dict[str, Any]


def print_adaptation(record: Record, folder: Path) -> None:
    metric, tables = metric_of(record).title, []
    if candidates := record["candidates"]:
        title = f"{metric} on {counted(record['n_labelled_patients'], 'patient')}, each held out of training"
        objections = [f"Not {each['name']}: {each['objection']}." for each in candidates if each["objection"]]
        tables.append(_table(title, {each["name"]: each for each in candidates}, objections))
    if point := record.get("operating_point"):
        tables.append(_rates_table(point, is_changed=record["decision"] != "kept"))
    if source := record["source"]:
        title = f"{metric} on the old scanner, {counted(source['n_patients'], 'patient')}"
        tables.append(_table(title, {when: source[when] for when in ("before", "after")}, []))
    print_tables(tables, [*record["notes"], *_verdict(record, metric), f"The model is in {folder / 'model'}."])


def _by_group(scores: Record) -> dict[str, Any]:
    groups = {
        f"{attribute} {name}": value for attribute, own in scores["groups"].items() for name, value in own.items()
    }
    return {"Overall": scores["overall"], **groups}


def _table(title: str, rows: dict[str, Record], footnotes: list[str]) -> Table:
    header = ["Model", *_by_group(next(iter(rows.values())))]
    return Table(
        title, header, [[[name, *map(number, _by_group(row).values())] for name, row in rows.items()]], footnotes
    )


def _rates_table(point: Record, is_changed: bool) -> Table:
    columns = {}
    for metric in point["before"]:
        for when in ("before", "after"):
            rate = point[when][metric]
            classes = {f"Class {name}": each["overall"] for name, each in rate["classes"].items()}
            columns[f"{metric.capitalize()} {when}"] = _by_group(rate) | classes
    rows = [[name, *(number(each[name]) for each in columns.values())] for name in next(iter(columns.values()))]
    notes = ["Overall and for each group, these are means over the classes."] if classes else []
    if goals := point["goals"]:
        notes.append(f"The decision rule aims at {', '.join(f'{name}={value:g}' for name, value in goals.items())}.")
    elif is_changed:
        notes.append(
            "Each threshold calls as many cases positive as before. To meet a goal instead, pass one such as "
            "--threshold sensitivity=0.9."
        )
    return Table("The operating point, on the same patients", ["Group", *columns], [rows], notes)


def _verdict(record: Record, metric: str) -> list[str]:
    if record["decision"] == "kept":
        return [f"Kept: the model is as it was. {record['reason']}"]
    lines = [f"{record['decision'].capitalize()}: the model is {record['chosen']}. {record['reason']}"]
    if record["gain"]:
        gains = (
            f"{name[0].lower()}{name[1:]} {change_text({'change': gain['value'], **gain}).with_interval}"
            for name, gain in _by_group(record["gain"]).items()
        )
        lines.append(f"Expected gain in {metric}, allowing for the choice: {'; '.join(gains)}.")
    if source := record["source"]:
        change = source["after"]["overall"] - source["before"]["overall"]
        cure = " Keep the old model for it." if change < -0.01 else ""
        lines.append(f"On the old scanner, {metric} changes by {change_text({'change': change}).change}.{cure}")
    return lines
