import argparse
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
import yaml

from fairdomain_hf import InputError
from fairdomain_hf.settings import (
    AsWritten,
    Checked,
    CommandParser,
    add_flag,
    add_settings,
    setting,
    settings_from,
    typed,
)


@dataclass
class Example(Checked):
    switch: bool = setting(False, "")
    count: int = setting(1, "", low=1, high=5000)
    rate: float | None = setting(None, "")
    word: str = setting("a", "")
    names: list[str] | None = setting(None, "")
    config: dict[str, Any] | None = setting(None, "")


def test_flags_yaml_and_python_give_the_same_settings():
    parser = argparse.ArgumentParser()
    add_settings(parser, Example)
    flags = ["--switch", "--count=1e3", "--rate=6e-5", "--word=010", "--names=no, 1.10", '--config={"a":[0.3,"true"]}']
    written = "{switch: on, count: 1000, rate: 6e-5, word: 010, names: [no, 1.10], config: {a: [0.30, 'true']}}"
    values = {"switch": True, "count": 1000, "rate": 6e-5, "word": "010", "names": ["no", "1.10"]}
    values["config"] = {"a": [0.3, "true"]}
    assert vars(parser.parse_args(flags)) == values
    assert vars(settings_from(Example, yaml.load(written, AsWritten))) == values
    assert vars(Example(**values | {"word": Path("010"), "names": ("no", "1.10")})) == values


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("switch", "maybe", "true or false"),
        ("count", 2.5, "whole number"),
        ("count", True, "whole number"),
        ("count", "inf", "whole number"),
        ("count", "0", "from 1 to 5000"),
        ("rate", "nan", "at least 0"),
        ("rate", "0,5", "a number"),
        ("config", "[1]", "JSON"),
        ("config", "[" * 100_000, "JSON"),
        ("cont", 2, "Did you mean --count"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_value_that_does_not_fit_is_refused_by_its_flags_name(name, value, words):
    with pytest.raises(InputError, match=f"--{name}.*{words}"):
        settings_from(Example, {name: value})


@pytest.mark.parametrize(
    ("words", "switch"),
    [("--full scan", True), ("scan --full", True), ("--full no scan", False), ("--full=1 scan", True)],
)
def test_a_switch_does_not_take_the_argument_after_it(words, switch):
    parser = CommandParser()
    parser.add_argument("model")
    add_flag(parser, "full", bool, "")
    flags = parser.parse_flags(words.split())
    assert (flags["model"], typed("full", bool, flags["full"])) == ("scan", switch)
