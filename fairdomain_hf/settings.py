"""Settings as dataclass fields that are also flags. A value is typed once, whether a flag, YAML or Python gave it."""

import argparse
import json
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import MISSING, Field, dataclass, field, fields
from enum import Enum
from itertools import pairwise
from math import inf
from numbers import Real
from types import UnionType
from typing import Any, get_args, get_origin

import yaml

from fairdomain_hf.errors import InputError, did_you_mean

SWITCH_WORDS = dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True) | dict.fromkeys(
    ("false", "f", "no", "n", "off", "0"), False
)


def with_dashes(word: str) -> str:
    return re.sub(r"^--[\w-]+", lambda flag: flag.group().replace("_", "-"), word)


def for_argparse(words: Iterable[str]) -> list[str]:
    """It would take the value in `--window -600,1500` for a flag."""
    joined: list[str] = []
    for word in map(with_dashes, words):
        if re.match(r"-\d.*[,=]", word) and joined and re.fullmatch(r"--[\w-]+", joined[-1]):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def setting(
    default: Any,
    meaning: str,
    *,
    low: float = 0,
    high: float = inf,
    choices: Any = None,
    read: Callable[[Any], Any] | None = None,
    formerly: Any = MISSING,
    repeats: bool = False,
    flag: str | bool = True,
) -> Any:
    """A field of a settings class. Its annotation says how a value is read: bool, int, float, str, list or dict.

    Args:
        default: the value when none is given.
        meaning: the flag's help.
        low, high: the limits of a number.
        choices: the words that it takes.
        read: a function to read the value with instead. It must leave a value that it has read as it is.
        formerly: for a setting that came after a release, the value with which older runs go on as they began.
        repeats: whether a flag that is given again adds to its list or dict.
        flag: its spelling, where that is not the field's name. False for a field that users do not set.

    Example:
        >>> @dataclass
        ... class Mine(Checked):
        ...     share: float = setting(0.5, "the share of the run", high=1)
        >>> Mine(share="0.25")
        Mine(share=0.25)
    """
    metadata = {"help": meaning, "limits": (low, high), "choices": choices, "read": read}
    metadata |= {"repeats": repeats, "flag": flag}
    metadata |= {} if formerly is MISSING else {"formerly": formerly}
    if isinstance(default, list | dict):
        return field(default_factory=default.copy, metadata=metadata)
    return field(default=default, metadata=metadata)


class Unquoted(str):
    """A YAML word that may mean a number or a switch. Only its setting can tell: a site may be `010`, a label `no`."""


class AsWritten(yaml.SafeLoader):
    """Loads numbers, switches and dates as `Unquoted` text."""


for _tag in ("bool", "int", "float", "timestamp"):
    AsWritten.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: Unquoted(node.value))
_EXPONENT = re.compile(r"[-+]?\d+(\.\d*)?[eE][-+]?\d+$")  # YAML 1.1 takes 1e-7 for a word
AsWritten.add_implicit_resolver("tag:yaml.org,2002:float", _EXPONENT, list("-+0123456789"))


def _text(value: Any) -> str:
    if isinstance(value, Mapping | list | tuple | set):
        raise TypeError
    return str(
        os.fspath(value) if isinstance(value, os.PathLike) else value.value if isinstance(value, Enum) else value
    )


def _whole(value: Any) -> int:
    number = _number(value) if not isinstance(value, str) or not value.isdecimal() else int(value)
    if isinstance(number, float) and not number.is_integer():
        raise ValueError
    return int(number)


def _number(value: Any) -> float:
    if isinstance(value, bool):
        raise TypeError
    return value if type(value) is int else float(value)


def _json(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _json(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_json(part) for part in value]
    if isinstance(value, Unquoted):
        return float(value) if _EXPONENT.match(value) else yaml.safe_load(str(value))
    return value


def _mapping(value: Any) -> dict[str, Any]:
    if not isinstance(found := json.loads(value) if isinstance(value, str) else _json(value), dict):
        raise TypeError
    return found


def _items(value: Any) -> list[str]:
    listed = value if isinstance(value, Iterable) and not isinstance(value, str | Mapping) else [value]
    return [item for each in listed for item in map(str.strip, _text(each).split(",")) if item]


_READERS: dict[Any, tuple[Callable[[Any], Any], str]] = {
    bool: (lambda value: SWITCH_WORDS[str(value).lower()], "true or false"),
    int: (_whole, "a whole number"),
    float: (_number, "a number"),
    str: (_text, "a single text"),
    list: (_items, "names with commas between them"),
    dict: (_mapping, 'JSON such as {"name": 1}'),
}


def kind_of(entry: Field[Any]) -> Any:
    """`list` for `list[str] | None`."""
    kind = get_args(entry.type)[0] if isinstance(entry.type, UnionType) else entry.type
    return get_origin(kind) or kind


def typed(name: str, kind: Any, value: Any) -> Any:
    """Text or a Python value as a `kind` of value. None, and a kind that no flag has, pass as they are."""
    if value is None or kind not in _READERS:
        return value
    read, wanted = _READERS[kind]
    try:
        return read(value)
    except (KeyError, TypeError, ValueError, RecursionError):
        raise InputError(f"{flag_of(name)} takes {wanted}, not {str(value)[:80]!r}.") from None


def typed_value(entry: Field[Any], value: Any) -> Any:
    """The value of one field, read and checked."""
    name, choices, read = entry.name, entry.metadata.get("choices"), entry.metadata.get("read")
    value = read(value) if read and value is not None else typed(name, kind_of(entry), value)
    low, high = entry.metadata.get("limits", (-inf, inf))
    if choices and value is not None and value not in choices:
        raise InputError(f"{flag_of(name)} is {value!r}. It takes one of: {', '.join(choices)}.")
    if isinstance(value, Real) and not low <= value <= high:
        allowed = f"at least {low}" if high == inf else f"from {low} to {high}"
        raise InputError(f"{flag_of(name)} is {value}. It must be {allowed}.")
    return value


@dataclass
class Checked:
    """The base of settings classes. Each field is typed and checked when the settings are made."""

    def __post_init__(self) -> None:
        for entry in fields(self):
            setattr(self, entry.name, typed_value(entry, getattr(self, entry.name)))


def settable_fields(settings_class: Any) -> list[Field[Any]]:
    return [entry for entry in fields(settings_class) if entry.metadata.get("flag", True)]


def add_flag(parser: Any, name: str, kind: Any, meaning: str, **options: Any) -> None:
    """Only a flag that is given reaches the parser's result."""
    if kind is bool:
        options |= {"nargs": "?", "const": True, "metavar": "true|false"}
    parser.add_argument(flag_of(name), default=argparse.SUPPRESS, help=meaning, **options)


def add_settings(parser: Any, settings_class: Any) -> None:
    """Give a parser, or a group of one, a flag for each field. Its result holds the typed values that were given."""
    for entry in settable_fields(settings_class):
        meaning, choices = entry.metadata.get("help", ""), entry.metadata.get("choices")
        meaning += "" if entry.default in (None, MISSING) else f" (default: {entry.default})"
        options = {"action": _Typing, "entry": entry, "metavar": "|".join(choices or ()) or None}
        flag = entry.metadata.get("flag")
        name = flag.removeprefix("--") if isinstance(flag, str) else entry.name
        add_flag(parser, name, kind_of(entry), meaning.replace("%", "%%"), dest=entry.name, **options)


class CommandParser(argparse.ArgumentParser):
    """For a command with switches and positional arguments: in `--full MODEL`, the model is not the switch's value."""

    def parse_flags(self, words: Sequence[str]) -> dict[str, Any]:
        switches = {flag for action in self._actions if action.nargs == "?" for flag in action.option_strings}
        closed = [
            f"{word}=true" if word in switches and following.lower() not in SWITCH_WORDS else word
            for word, following in pairwise([*words, ""])
        ]
        return vars(self.parse_intermixed_args(closed))


class _Typing(argparse.Action):
    """As a `type`, the reading would have its message replaced by argparse's own."""

    def __init__(self, entry: Field[Any], **options: Any) -> None:
        super().__init__(**options)
        self.entry = entry

    def __call__(self, parser: Any, namespace: Any, text: Any, option_string: Any = None) -> None:
        value = typed_value(self.entry, text)
        if self.entry.metadata.get("repeats") and (earlier := getattr(namespace, self.dest, None)):
            value = earlier | value if isinstance(value, dict) else earlier + value
        setattr(namespace, self.dest, value)


def settings_from(settings_class: Any, keywords: Mapping[str, Any]) -> Any:
    """Keywords as settings. Their values may be text, and None stands for the default."""
    names = [entry.name for entry in settable_fields(settings_class)]
    given = {name: value for name, value in keywords.items() if value is not None}
    for name in given.keys() - set(names):
        raise InputError(f"There is no setting {flag_of(name)}.{did_you_mean(name, names, 0.75, flag_of)}")
    return settings_class(**given)
