"""Flags that name columns, from text or from Python. Each reader leaves what it has read as it is, and is light."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from math import isfinite
from typing import Any

from fairdomain_hf.errors import InputError

INTERSECTION = "*"
WHOLE_TABLE = "table"
IDS_WITHIN_HELP = (
    "the column, such as domain or hospital, within whose values patients are numbered; "
    f"or {WHOLE_TABLE}, if an id means one person everywhere"
)
DATE_ORDERS = ("dmy", "mdy", "ymd")
PADDING = " \t\r\n\0\u00a0\u200b\u3000\ufeff"
_COMPOUND_HEADERS = (
    *("patient_id", "file_name", "mask_file_name", "prediction_file_name", "prediction_values"),
    *("label_chance", "label_date", "to_label", "plan_case", "plan_file_name", "positive_label"),
)


def parse_names(names: str | Iterable[str] | None) -> list[str]:
    """`"Race, sex * age"` or a list of such names, as `["race", "sex*age"]`."""
    listed = names.split(",") if isinstance(names, str) else list(names or [])
    cleaned = (INTERSECTION.join(part.strip().lower() for part in str(name).split(INTERSECTION)) for name in listed)
    return list(dict.fromkeys(name for name in cleaned if name))


def parse_bins(specs: str | Iterable[str] | Mapping[str, Any] | None) -> dict[str, list[float]]:
    """`"age=40,60;bmi=25"`, a list of such texts or a mapping, as `{"age": [40, 60], "bmi": [25]}`."""
    pairs: list[tuple[Any, Any]] = list(specs.items()) if isinstance(specs, Mapping) else []
    if not isinstance(specs, Mapping):
        texts = ";".join([specs] if isinstance(specs, str) else map(str, specs or [])).split(";")
        pairs = [text.partition("=")[::2] for text in texts if text.strip()]
    bins = {}
    for column, edges in pairs:
        listed = edges.split(",") if isinstance(edges, str) else edges if isinstance(edges, Iterable) else [edges]
        try:
            numbers = sorted({float(edge) for edge in listed})
        except (TypeError, ValueError):
            numbers = [float("nan")]
        if not all(map(isfinite, numbers)):
            raise InputError(f"Cannot read --bins '{column}={edges}'. Write it like age=40,60,80.")
        bins[str(column).strip().lower()] = numbers
    return bins


def parse_pairs(text: str | Mapping[Any, Any] | None) -> dict[str, str]:
    """`"a=b,c=d"` or a mapping, as `{"a": "b", "c": "d"}`."""
    if isinstance(text, Mapping):
        return {str(key).strip(): str(value).strip() for key, value in text.items()}
    pairs: dict[str, str] = {}
    for pair in filter(str.strip, _joined(text).split(",")):
        key, _, value = (part.strip() for part in pair.partition("="))
        if not key or not value or key in pairs:
            raise InputError(f"Cannot read {text!r} at {pair.strip()!r}. Write name=value,name=value, each name once.")
        pairs[key] = value
    return pairs


def parse_columns(columns: str | Mapping[str, str] | None) -> dict[str, str]:
    """Our names for the table's, as in `label=dx`."""
    named = {header_name(ours): header_name(theirs) for ours, theirs in parse_pairs(columns).items()}
    return {ours: theirs for ours, theirs in named.items() if ours != theirs}


def parse_mask_values(values: str | Mapping[Any, Any]) -> str:
    """The text that `MaskCoding` reads, which a mapping from stored values to classes may stand for."""
    return _joined([f"{value}={name}" for value, name in values.items()] if isinstance(values, Mapping) else values)


def parse_window(window: str | Iterable[float]) -> str:
    """A centre and a width, as the text `40,400`."""
    return _joined(window)


def header_name(header: object) -> str:
    """A header, trimmed and lower-cased. `Patient ID` and the like are our `patient_id`."""
    name = " ".join(unicodedata.normalize("NFC", str(header)).strip(PADDING).lower().split())
    return respelled(name, _COMPOUND_HEADERS)


def respelled(header: str, names: Iterable[str]) -> str:
    """The one of `names` from which a header differs only in spaces, dashes, dots and underscores, else the header."""
    letters = re.sub(r"[ _.-]", "", header)
    return next((name for name in names if name.replace("_", "") == letters), header)


def _joined(text: object) -> str:
    return ",".join(map(str, text)) if isinstance(text, list | tuple) else "" if text is None else str(text)
