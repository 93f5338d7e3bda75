"""The command line of `fairdomain train` and of the example scripts."""

import argparse
from collections.abc import Sequence
from typing import Any

from fairdomain_hf.settings import add_flag, add_settings, flag_of, for_argparse
from fairdomain_hf.trainers.engine.arguments import argument_kinds
from fairdomain_hf.trainers.runs.recipe import Recipe, chosen_parts, recipe_options, typed_options, unknown_setting

SHOWN_ARGUMENTS = {
    "output_dir": "the run's folder; the same command resumes there",
    "save_total_limit": "how many checkpoints a finished run keeps; by default none",
    "push_to_hub": "when the run ends, publish RUN/model and nothing else, to a private repository",
    "hub_model_id": "the repository to publish to, as ORG/NAME",
    "hub_private_repo": "false allows a public repository; by default it must be private",
    "hub_token": "a token that may write; by default that of `hf auth login`. It is never stored",
}


def read_flags(argv: Sequence[str], **defaults: Any) -> dict[str, Any]:
    """The typed keywords for `train`. Flags override the recipe named by `--config`, which overrides `defaults`.

    Example:
        >>> read_flags(["--attributes", "sex,age", "--max-steps", "50"], method="irm")
        {'method': 'irm', 'attributes': ['sex', 'age'], 'max_steps': 50}
    """
    argv = for_argparse(argv)
    first = argparse.ArgumentParser(prog="fairdomain train", add_help=False, allow_abbrev=False)
    for name in ("config", "method", "objective"):
        add_flag(first, name, str, "")
    choices = vars(first.parse_known_args(argv)[0])
    options = defaults | (recipe_options(choices.pop("config")) if "config" in choices else {}) | choices
    given, others = _parser(options).parse_known_args(argv)
    if others:
        raise unknown_setting(others[0].partition("=")[0].lstrip("-").replace("-", "_"), options)
    return typed_options(options | {name: value for name, value in vars(given).items() if name != "config"})


def _parser(options: dict[str, Any]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="fairdomain train",
        usage="fairdomain train --output-dir RUN [--config RECIPE] [settings]",
        description="Train a model and audit it. With --method or --objective, --help shows their own settings.",
        epilog="Every flag of TrainingArguments works too, such as --max-steps, --learning-rate and --seed.",
        allow_abbrev=False,
    )
    parser.add_argument("--config", help="a YAML recipe with these same settings; flags override it")
    for name, kind in argument_kinds().items():
        add_flag(parser, name, kind, SHOWN_ARGUMENTS.get(name, argparse.SUPPRESS), nargs="+" if kind is list else None)
        if kind is bool:  # as transformers' own scripts take it
            hidden: dict[str, Any] = dict.fromkeys(("default", "help"), argparse.SUPPRESS)
            parser.add_argument(flag_of(f"no_{name}"), dest=name, action="store_false", **hidden)
    add_settings(parser.add_argument_group("what to train"), Recipe)
    for title, settings_class in chosen_parts(options).items():
        add_settings(parser.add_argument_group(title), settings_class)
    return parser
