"""The `fairdomain` command. Each subcommand is a module with `main(argv)`, imported only when it is called."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

from fairdomain_hf import __version__
from fairdomain_hf.errors import InputError
from fairdomain_hf.settings import with_dashes

COMMANDS = {
    "predict": "run any model on files, folders or a table",
    "plan": "choose which cases to label, and say what they can show",
    "audit": "audit any model's predictions, group by group",
    "adapt": "mend a model on a new scanner, or keep it if nothing does better",
    "export": "write a model as ONNX",
    "train": "train a model, then audit it on the test split of each domain",
    "evaluate": "audit a model on labelled data, and probe what it leans on",
    "compare": "compare audited runs: better, fairer, or only levelled down?",
    "benchmark": "run a grid of methods and seeds, and write its tables and figures",
    "prompts": "write counterfactual prompts for a person to review",
    "data": "inspect, export or simulate a dataset",
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="fairdomain",
        description="Measure and fix unfairness in medical image models across scanners.",
        epilog="commands:\n" + "\n".join(f"  {name:11}{purpose}" for name, purpose in COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=__version__)
    parser.add_argument("command", choices=COMMANDS)
    words = list(sys.argv[1:] if argv is None else argv)
    command = parser.parse_args(words[:1]).command
    try:
        import_module(f"{__name__}.{command}").main([with_dashes(word) for word in words[1:]])
    except InputError as error:
        print(f"fairdomain {command}: {error}", file=sys.stderr)
        return 2
    return 0
