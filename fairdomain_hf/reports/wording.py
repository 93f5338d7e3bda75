"""Numbers and names in plain words."""

import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from fairdomain_hf.errors import listed
from fairdomain_hf.scoring.disclosure import MIN_PATIENTS
from fairdomain_hf.scoring.metrics import Metric, metric_named
from fairdomain_hf.scoring.stats.intervals import ALPHA
from fairdomain_hf.scoring.stats.results import Record

NO_VALUE = "-"


def leading(records: list[Record]) -> list[Record]:
    """The results or changes that a short table shows."""
    return [each for each in records if metric_of(each).is_leading] or records


def metric_of(record: Record) -> Metric:
    return metric_named(record["metric"])


def metric_name(record: Record) -> str:
    present = "where present" if record.get("leaves_out_empty") else None
    details = ", ".join(filter(None, [record["class_name"], record.get("unit"), present]))
    return f"{metric_of(record).title} ({details})" if details else metric_of(record).title


def direction(result: Record) -> str:
    if result["verdict"] is None and not metric_of(result).needs_labels:
        return ""
    if result.get("best_at_zero"):
        return "Nearer 0 is better."
    return "Higher is better." if result["higher_is_better"] else "Lower is better."


def terms_in(sentences: list[str], records: list[Record]) -> list[Metric]:
    """The metrics that a page's first screen names, so that it can say what they mean."""
    openings = " ".join(sentence.partition(" Also seen ")[0] for sentence in sentences)
    return [metric for metric in dict.fromkeys(map(metric_of, records)) if metric.meaning and metric.title in openings]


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


class ChangeText(NamedTuple):
    """The figures of a change between two domains, runs or models, as every report writes them."""

    before: str
    after: str
    change: str
    interval: str

    @property
    def with_interval(self) -> str:
        return self.change if self.interval == NO_VALUE else f"{self.change} [{self.interval}]"


def change_text(record: Record | None) -> ChangeText:
    """From any of `before`, `after`, `change` and the change's `interval`."""
    record = record or {}
    return ChangeText(
        before=number(record.get("before")),
        after=number(record.get("after")),
        change=number(record.get("change"), signed=True),
        interval=span(record["interval"], signed=True) if record.get("interval") else NO_VALUE,
    )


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
    metrics = [metric_of(each).title for each in rest if not any(each is other for other in others)]
    classes = [each["class_name"] for each in others]
    most = len(rest) if first.get("kind") == "floor" else 4  # no missed requirement is left out
    places = [f"{word} {listed(names, most)}" for word, names in (("in", metrics), ("for", classes)) if names]
    return f" Also seen {', and '.join(places)}." if places else ""


def on_domain(domain: str) -> str:
    return "" if domain == "all" else f" on {domain}"


def domain_title(domain: Record) -> str:
    name = "All cases" if domain["name"] == "all" else domain["name"]
    return f"{name} ({domain['role']})" if domain["role"] not in (None, name) else name


def domain_size(domain: Record) -> str:
    if domain["n"] is None:
        return counted(None, "patient")
    size = f"{counted(domain['n'], 'case')} of {counted(domain['n_patients'], 'patient')}"
    if domain["labels"] == "sample":
        return f"{size}, with labels for {counted(domain['n_labelled_patients'], 'patient')}"
    return f"{size}, none labelled" if domain["labels"] == "none" else size


def is_confirmed(record: Record) -> bool:
    return record["p_adjusted"] is not None and record["p_adjusted"] < ALPHA


def verdict_name(record: Record) -> str:
    """With a question mark if it is a finding that does not survive the correction for the number of tests."""
    doubtful = record["p_adjusted"] is not None and record["p_value"] < ALPHA <= record["p_adjusted"]
    return (record["verdict"] or NO_VALUE).replace("_", " ") + ("?" if doubtful else "")
