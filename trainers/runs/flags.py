"""The command line of `fairdomain train` and of the example scripts."""

import argparse
from collections.abc import Sequence
from typing import Any

from transformers import HfArgumentParser, TrainingArguments

from fairdomain_hf.settings import add_settings, as_flag_text, flag_of, with_dashes
from fairdomain_hf.trainers.methods.registry import method_named
from fairdomain_hf.trainers.runs.recipe import (
    RECORD,
    Recipe,
    check_format,
    objective_named,
    read_recipe_file,
    unknown_setting,
)

SHOWN_ARGUMENTS = ("help", "output_dir", "push_to_hub", "hub_model_id", "hub_private_repo", "hub_token")


def read_flags(argv: Sequence[str], **defaults: Any) -> dict[str, Any]:
    """The keywords for `train`. Flags override the recipe named by `--config`, which overrides `defaults`."""
    argv = [with_dashes(word) for word in argv]
    if config := _peek(argv, "config"):
        argv = [*_recipe_words(config), *argv]
    method = _peek(argv, "method") or defaults.get("method", Recipe.method)
    parser = argparse.ArgumentParser(
        prog="fairdomain train",
        usage="fairdomain train --output-dir RUN [--config RECIPE] [settings]",
        description="Train a model and audit it. With --method or --objective, --help shows their own settings.",
        epilog="Every flag of TrainingArguments works too, such as --max-steps, --learning-rate and --seed.",
        parents=[HfArgumentParser(TrainingArguments, add_help=False)],
        allow_abbrev=False,
    )
    for action in parser._actions:
        action.default = argparse.SUPPRESS  # only what was given may override a default that suits the data
        if action.dest not in SHOWN_ARGUMENTS:
            action.help = argparse.SUPPRESS
    parser.add_argument("--config", help="a YAML recipe with these same settings; flags override it")
    add_settings(parser.add_argument_group("what to train"), Recipe)
    add_settings(parser.add_argument_group(f"--method {method}"), method_named(method).settings_class)
    objective = _peek(argv, "objective") or defaults.get("objective") or method_named(method).default_objective
    if objective_class := objective_named(objective):
        add_settings(parser.add_argument_group(f"--objective {objective}"), objective_class.settings_class)
    given, others = parser.parse_known_args(argv)
    if others:
        raise unknown_setting(others[0].partition("=")[0].lstrip("-").replace("-", "_"), method)
    return defaults | {name: value for name, value in vars(given).items() if name != "config"}


def _peek(argv: Sequence[str], name: str) -> str | None:
    parser = argparse.ArgumentParser(prog="fairdomain train", add_help=False, allow_abbrev=False)
    parser.add_argument(flag_of(name))
    return getattr(parser.parse_known_args(argv)[0], name)


def _recipe_words(path: str) -> list[str]:
    """A recipe file as the flags that it stands for, so that one parser reads both."""
    typed, texts = read_recipe_file(path), read_recipe_file(path, as_text=True)
    check_format(typed, path)
    words = []
    for name, value in typed.items():
        if name != RECORD and value is not None:
            holds_json = isinstance(value, dict) and name not in ("bins", "columns", "mask_values")
            is_switch = isinstance(value, bool) and not hasattr(Recipe, name) and not name.endswith("_strategy")
            words.append(f"{flag_of(name)}={as_flag_text(name, value if holds_json or is_switch else texts[name])}")
    return words
