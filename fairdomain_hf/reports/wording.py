"""Numbers and names in plain words."""

import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from fairdomain_hf.errors import listed
from fairdomain_hf.scoring.disclosure import MIN_PATIENTS
from fairdomain_hf.scoring.stats.intervals import ALPHA
from fairdomain_hf.scoring.stats.results import Record

NO_VALUE = "-"
_LEADING = ("dice", "auc", "sensitivity", "specificity")


class Metric(NamedTuple):
    name: str
    meaning: str = ""
    if_worse: str = "scores worse"  # after "the model"
    is_share: bool = False


_OUTLINES = "draws less accurate outlines"
_PROBABILITIES = "gives less reliable probabilities"
_METRICS = {
    "auc": Metric(
        "AUC",
        "How often a patient with the condition scores higher than one without. 0.5 is chance and 1 is perfect.",
        "is worse at telling who has the condition",
    ),
    "sensitivity": Metric("Sensitivity", "The share of positive cases that are found.", "misses more cases", True),
    "specificity": Metric(
        "Specificity", "The share of negative cases that are cleared.", "raises more false alarms", True
    ),
    "ppv": Metric("PPV", "Of the cases called positive, the share that are. It follows the prevalence.", is_share=True),
    "npv": Metric("NPV", "Of the cases called negative, the share that are. It follows the prevalence.", is_share=True),
    "called_healthy": Metric(
        "Sick but called healthy",
        "Of the cases with any finding, the share in which the model found none.",
        "calls more sick patients healthy",
        True,
    ),
    "calibration_error": Metric(
        "Calibration error",
        "How far the stated probabilities lie from the rates observed. Chance alone raises it in a small group.",
        _PROBABILITIES,
    ),
    "calibration_bias": Metric(
        "Calibration bias",
        "The mean stated probability less the rate observed. Above 0, the model overstates the risk.",
        _PROBABILITIES,
    ),
    "dice": Metric("Dice", "The overlap of the model's outline with the reference, from 0 (none) to 1.", _OUTLINES),
    "iou": Metric("IoU", "A stricter measure of overlap than Dice. 1 is perfect.", _OUTLINES),
    "nsd": Metric(
        "Surface Dice", "The share of the two borders that lie within the tolerance of each other.", _OUTLINES
    ),
    "hd95": Metric(
        "HD95",
        "The distance within which 95% of each border lies from the other. A miss counts as the image's diagonal.",
        _OUTLINES,
    ),
    "volume_error": Metric(
        "Volume error", "How far the structure's volume lies from the reference's.", "measures volumes less accurately"
    ),
    "cdr_error": Metric("Cup-to-disc error", "The error in the vertical cup-to-disc ratio.", _OUTLINES),
    "confidence": Metric("Confidence", "The model's own guess at how well it did. It flatters, so it can only warn."),
    "size": Metric("Outlined area", "The share of the image that the model marks as the structure.", is_share=True),
    "called_positive": Metric("Called positive", "The share of cases that the model calls positive.", is_share=True),
    "unfamiliar": Metric(
        "Unfamiliar images", "The share of images unlike those that it was trained on.", is_share=True
    ),
}


def leading(records: list[Record]) -> list[Record]:
    """The results or changes that a short table shows."""
    return [each for each in records if each["metric"] in _LEADING] or records


def metric_of(record: Record) -> Metric:
    return _METRICS.get(record["metric"]) or Metric(record["metric"])


def metric_name(record: Record) -> str:
    present = "where present" if record.get("leaves_out_empty") else None
    details = ", ".join(filter(None, [record["class_name"], record.get("unit"), present]))
    return f"{metric_of(record).name} ({details})" if details else metric_of(record).name


def direction(result: Record) -> str:
    if result["verdict"] is None and result["metric"] in (
        "size",
        "called_positive",
        "confidence",
        "unfamiliar",
        "score",
    ):
        return ""
    if result.get("best_at_zero"):
        return "Nearer 0 is better."
    return "Higher is better." if result["higher_is_better"] else "Lower is better."


def printable(text: str) -> str:
    """Users' text on one line, without the control characters that a terminal would obey."""
    return "".join(" " if unicodedata.category(character) == "Cc" else character for character in text)


def number(value: float | None, signed: bool = False) -> str:
    if value is None:
        return NO_VALUE
    size = abs(value)
    decimals = 0 if size >= 1000 else 1 if size >= 10 else 2 if size > 1 else 3
    return format(value, ("+" if signed else "") + (".1e" if 1e-9 < size < 5e-5 else f"z.{decimals}f"))


def percent(value: float | None) -> str:
    return NO_VALUE if value is None else format(value, ".1%" if 0 < value < 0.1 or 0.9 < value < 1 else ".0%")


def span(interval: Sequence[float], signed: bool = False) -> str:
    return " to ".join(number(end, signed) for end in interval)


def short_span(interval: Sequence[float], separator: str) -> str:
    """Both ends without their leading zeros, to fit a column."""
    return separator.join(number(end).removeprefix("0") for end in interval)


def with_interval(value: float | None, interval: Sequence[float] | None) -> str:
    return number(value) + (f" [{short_span(interval, ',')}]" if interval else "")


def p_value(value: float) -> str:
    return ("p < 0.001" if value < 0.001 else f"p = {value:.3g}").replace(" ", "\N{NO-BREAK SPACE}")


def counted(count: int | None, noun: str, plural: str | None = None) -> str:
    """A withheld count is one of few patients."""
    if count is None:
        return f"fewer than {MIN_PATIENTS} {plural or noun + 's'}"
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def count_cell(count: int | None) -> str:
    return NO_VALUE if count is None else f"{count:,}"


def who(attribute: str, group: str) -> str:
    return f"{attribute.replace('*', ' & ')} “{group}”"


def also_seen(first: Record, rest: list[Record]) -> str:
    """The other metrics of the first record's class, then the other classes."""
    own = first["class_name"]
    others = [
        each for each in rest if each["class_name"] not in (own, None) and (own or each["metric"] == first["metric"])
    ]
    metrics = [metric_of(each).name for each in rest if not any(each is other for other in others)]
    classes = [each["class_name"] for each in others]
    places = [f"{word} {listed(names)}" for word, names in (("in", metrics), ("for", classes)) if names]
    return f" Also seen {', and '.join(places)}." if places else ""


def domain_title(domain: Record) -> str:
    name = "All cases" if domain["name"] == "all" else domain["name"]
    return f"{name} ({domain['role']})" if domain["role"] not in (None, name) else name


def domain_size(domain: Record) -> str:
    if domain["n"] is None:
        return counted(None, "patient")
    size = f"{counted(domain['n'], 'case')} of {counted(domain['n_patients'], 'patient')}"
    if domain["labels"] == "sample":
        return f"{size}, with labels for {counted(domain['n_labelled_patients'], 'patient')}"
    return size + ", none labelled" * (domain["labels"] == "none")


def is_confirmed(record: Record) -> bool:
    return record["p_adjusted"] is not None and record["p_adjusted"] < ALPHA


def verdict_name(record: Record) -> str:
    """With a question mark if it is a finding that does not survive the correction for the number of tests."""
    doubtful = record["p_adjusted"] is not None and record["p_value"] < ALPHA <= record["p_adjusted"]
    return (record["verdict"] or NO_VALUE).replace("_", " ") + ("?" if doubtful else "")
