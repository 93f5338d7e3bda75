"""Numbers, names and findings in plain words, made from the contents of `audit.json`."""

import unicodedata
from collections.abc import Sequence

from fairdomain_hf.scoring.intervals import ALPHA
from fairdomain_hf.scoring.results import Record
from fairdomain_hf.scoring.summaries import group_by

MAX_FINDINGS = 6
NO_VALUE = "-"
_METRICS = {
    "auc": "AUC",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "calibration_error": "Calibration error",
    "dice": "Dice",
    "iou": "IoU",
    "hd95": "HD95",
    "cdr_error": "Cup-to-disc error",
}


def printable(text: str) -> str:
    """Users' text on one line, without the control characters that a terminal would obey."""
    return "".join(" " if unicodedata.category(character) == "Cc" else character for character in text)


def number(value: float | None, signed: bool = False) -> str:
    if value is None:
        return NO_VALUE
    size = abs(value)
    decimals = 0 if size >= 1000 else 1 if size >= 10 else 2 if size > 1 else 3
    return format(value, ("+" if signed else "") + (".1e" if 1e-9 < size < 5e-5 else f"z.{decimals}f"))


def span(interval: Sequence[float], signed: bool = False) -> str:
    return " to ".join(number(end, signed) for end in interval)


def short_span(interval: Sequence[float], separator: str) -> str:
    """Both ends without their leading zeros, to fit a column."""
    return separator.join(number(end).removeprefix("0") for end in interval)


def p_value(value: float) -> str:
    return ("p < 0.001" if value < 0.001 else f"p = {value:.3f}").replace(" ", "\N{NO-BREAK SPACE}")


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def verdict_name(record: Record) -> str:
    """With a question mark if it is a finding that does not survive the correction for the number of tests."""
    doubtful = record["p_value"] is not None and record["p_value"] < ALPHA and not is_confirmed(record)
    return (record["verdict"] or NO_VALUE).replace("_", " ") + ("?" if doubtful else "")


def metric_name(record: Record) -> str:
    present = "where present" if record.get("leaves_out_empty") else None
    details = ", ".join(filter(None, [record["class_name"], record.get("unit"), present]))
    name = _METRICS.get(record["metric"]) or record["metric"]
    return f"{name} ({details})" if details else name


def basis(result: Record) -> Record:
    """The figures that the verdict rests on: those without the empty references, if there are any."""
    return result["non_empty"] or result


def is_confirmed(record: Record) -> bool:
    return record["p_adjusted"] is not None and record["p_adjusted"] < ALPHA


def headline(report: Record) -> tuple[str, str]:
    """The report's verdict, and a sentence or two on what it rests on."""
    found = report["headline"]
    comparisons, tests = counted(found["n_comparisons"], "comparison"), counted(found["n_tests"], "test")
    if found["verdict"] is None:
        return "Groups were not compared.", "Name the columns to compare with --attributes."
    if found["verdict"] == "disparity":
        detail = f"{found['n_disparities']} of {comparisons} found a gap that chance does not explain"
        return "The model does not serve all groups equally.", f"{detail}, after correcting for {tests}."
    if found["verdict"] == "within_margin":
        return (
            "Every gap is within the margin.",
            f"In {comparisons}, the sample rules out a gap as large as the margin.",
        )
    if not found["n_tests"]:
        return "This sample cannot say whether the model is fair.", "No two groups could be tested against each other."
    detail = f"{found['n_within_margin']} of {comparisons} ruled out a gap as large as the margin."
    if found["n_before_correction"]:
        detail += f" {found['n_before_correction']} showed a gap that may be chance, given {tests}."
    return "No disparity was shown, but this sample cannot rule one out.", detail


def findings(report: Record) -> list[str]:
    """A sentence for each domain and attribute with a gap, surest first, then what changed between domains."""
    gaps = [each for each in report["results"] if each["verdict"] == "disparity"]
    gaps = [each for each in gaps if is_confirmed(each)] or gaps
    topics = [members for _, members in group_by(gaps, "domain", "attribute")]
    topics.sort(key=lambda members: min(each["p_adjusted"] for each in members))
    lines = [_gap_finding(basis(first), len(report["domains"]) > 1) + _also(rest) for first, *rest in topics]
    if len(lines) > MAX_FINDINGS:
        lines[MAX_FINDINGS:] = [f"The tables show {counted(len(lines) - MAX_FINDINGS, 'more gap')}."]
    for shared, changes in group_by(report["changes"], "source", "target"):
        lines += change_findings(changes, f"From {shared['source']} to {shared['target']}")
    return lines


def change_findings(changes: list[Record], opening: str) -> list[str]:
    """What moved between two domains or two runs: the leading metric overall, then the gaps."""
    leading = {metric_name(each): each["overall"] for each in changes if each["metric"] == changes[0]["metric"]}
    moves = [f"{name} {_move(overall)}" for name, overall in leading.items() if overall]
    lines = [f"{opening}, {'; '.join(moves[:MAX_FINDINGS])}."] if moves else []
    moved = [each for each in changes if is_confirmed(each)]
    for shared, (first, *rest) in group_by(moved, "attribute", "verdict"):
        lines.append(
            f"{opening}, the {shared['attribute']} gap in {metric_name(first)} {_gap_change(first)}{_also(rest)}"
        )
    if not moved and any(each["gap"] for each in changes):
        lines.append(f"{opening}, no gap was shown to grow or shrink, once the number of tests is allowed for.")
    return lines


def _gap_change(change: Record) -> str:
    gap = change["gap"]
    meaning = {
        "fairer": " The worst group's score improved.",
        "levelled_down": " The best group lost, and the worst was not shown to gain: this is levelling down.",
        "narrower": " It is unclear whether the worst group gained or the best lost.",
    }
    figures = f"from {number(gap['before'])} to {number(gap['after'])} (change {span(gap['interval'], signed=True)})"
    return f"{gap['verdict']} {figures}.{meaning.get(change['verdict'], '')}"


def explanation(result: Record) -> str:
    """One result's verdict, for the reader who looks at its plot."""
    if result["gap_interval"] is None:
        return f"Not tested: {result['reason']}."
    text = f"Largest gap {number(result['gap'])} (95% interval {span(result['gap_interval'])})"
    if result["verdict"] == "disparity":
        survives = "" if is_confirmed(result) else ", so it may still be chance"
        return f"{text}. Corrected for all tests, {p_value(result['p_adjusted'])}{survives}."
    if result["verdict"] == "within_margin":
        return f"{text}, below the margin of {result['margin']:g}."
    if result["gap_interval"][1] < result["margin"]:
        return f"{text}, below the margin, but {result['reason']}."
    return f"{text}. This sample could miss a gap under {number(result['detectable_gap'])}."


def _also(records: list[Record]) -> str:
    names = [
        metric_name({"metric": first["metric"], "class_name": None if rest else first["class_name"]})
        for _, (first, *rest) in group_by(records, "metric")
    ]
    return f" Also found in: {', '.join(names)}." if records else ""


def _gap_finding(result: Record, name_domain: bool) -> str:
    worst, best = (f"{name} ({number(result['groups'][name]['value'])})" for name in result["surest_pair"])
    opening = f"On {result['domain']}, by" if name_domain else "By"
    doubt = "" if is_confirmed(result) else " It may be chance."
    return (
        f"{opening} {result['attribute']}: {metric_name(result)} is worse for {worst} than for {best}. "
        f"The true gap between the best and the worst group is likely {span(result['gap_interval'])}.{doubt}"
    )


def _move(overall: Record) -> str:
    verb = {"better": "improved", "worse": "worsened"}.get(overall["verdict"], "did not clearly change, going")
    return f"{verb} from {number(overall['before'])} to {number(overall['after'])}"
