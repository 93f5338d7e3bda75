"""Settings as dataclass fields that are also flags. Flags take `-` and `_` alike, in the command and in scripts."""

import argparse
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from math import inf
from typing import Any, get_args

from fairdomain_hf.errors import InputError, did_you_mean

SWITCH_WORDS = dict.fromkeys(("true", "t", "yes", "y", "1"), True) | dict.fromkeys(
    ("false", "f", "no", "n", "0"), False
)


def with_dashes(word: str) -> str:
    return re.sub(r"^--[\w-]+", lambda flag: flag.group().replace("_", "-"), word)


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def setting(default: Any, meaning: str, *, low: float = 0, high: float = inf, choices: Any = None) -> Any:
    """A field of a settings class. A number must lie between `low` and `high`, and a word among the `choices`."""
    return field(default=default, metadata={"help": meaning, "limits": (low, high), "choices": choices})


@dataclass
class Checked:
    def __post_init__(self) -> None:
        for entry in fields(self):
            value, choices = getattr(self, entry.name), entry.metadata.get("choices")
            low, high = entry.metadata.get("limits", (-inf, inf))
            if choices and value is not None and value not in choices:
                raise InputError(f"{flag_of(entry.name)} is {value!r}. It takes one of: {', '.join(choices)}.")
            if isinstance(value, int | float) and not low <= value <= high:
                allowed = f"at least {low}" if high == inf else f"from {low} to {high}"
                raise InputError(f"{flag_of(entry.name)} is {value}. It must be {allowed}.")


def switch(word: str) -> bool:
    if word.lower() not in SWITCH_WORDS:
        raise argparse.ArgumentTypeError(f"write true or false, not {word!r}")
    return SWITCH_WORDS[word.lower()]


def add_settings(parser: Any, settings_class: Any) -> None:
    """Give a parser, or a group of one, a flag for each field. Only the flags that are given reach its result."""
    for entry in fields(settings_class):
        kind = (get_args(entry.type) or [entry.type])[0]
        reading: dict[str, Any] = {"type": kind, "choices": entry.metadata.get("choices")}
        if kind is bool:
            reading = {"type": switch, "nargs": "?", "const": True, "metavar": "true|false"}
        meaning = entry.metadata.get("help", "") + ("" if entry.default is None else f" (default: {entry.default})")
        parser.add_argument(flag_of(entry.name), default=argparse.SUPPRESS, help=meaning.replace("%", "%%"), **reading)


def as_flag_text(name: str, value: Any) -> str:
    if isinstance(value, Mapping):
        if name == "bins":
            return ";".join(f"{column}={as_flag_text('', edges)}" for column, edges in value.items())
        if name in ("columns", "mask_values"):
            return ",".join(f"{key}={meaning}" for key, meaning in value.items())
        return json.dumps(value)
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def settings_from(settings_class: Any, keywords: Mapping[str, Any]) -> Any:
    """Keywords as settings. A list or a mapping may stand for a flag's text."""
    types = {entry.name: entry.type for entry in fields(settings_class)}
    given = {name: value for name, value in keywords.items() if value is not None}
    for name, value in given.items():
        if name not in types:
            raise InputError(f"There is no setting {flag_of(name)}.{did_you_mean(name, types, 0.75, flag_of)}")
        if types[name] in (str, str | None):
            given[name] = as_flag_text("columns" if name in ("label_map", "patient") else name, value)
    return settings_class(**given)
