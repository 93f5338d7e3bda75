"""Builds the site from the repository's own pages, and fills in what comes from the code. See `make docs`."""

import argparse
import re
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from textwrap import dedent
from typing import Any
from unittest.mock import patch

import griffe
from properdocs.structure.files import File, Files

from fairdomain_hf.cli import main

ROOT = Path(__file__).parents[1]
PUBLISHED = ("README.md", "CHANGELOG.md", "docs/**/*.md", "docs/images/*", "metrics/*/*.md")


def on_files(files: Files, config: Any) -> Files:
    """The site has the repository's layout, so that a link works in both."""
    theme = [file for file in files if file.src_dir != config.docs_dir]
    paths = [path.relative_to(ROOT).as_posix() for pattern in PUBLISHED for path in sorted(ROOT.glob(pattern))]
    return Files(theme + [File(path, str(ROOT), config.site_dir, config.use_directory_urls) for path in paths])


def on_page_markdown(markdown: str, **_: Any) -> str:
    """`<!-- flags: COMMAND -->` becomes a table, and a list item that is only a public name becomes its docstring."""
    markdown = re.sub(r"<!-- flags: (.*) -->", lambda found: flag_table(found[1]), markdown)
    return re.sub(r"(?m)^- `(fairdomain_hf[\w.]+)`$", lambda found: api_entry(found[1]), markdown)


def flag_table(command: str) -> str:
    """A command's flags. For `train --method cbst`, only those that the method adds or changes."""
    rows = flag_rows(command)
    plain, _, choice = command.partition(" --")
    if choice:
        shared = flag_rows(plain)
        rows = [row for row in rows if row not in shared]
    if not rows:
        raise ValueError(f"`fairdomain {command}` has no flags of its own.")
    return "\n".join(["| Flag | Meaning |", "|---|---|", *rows])


def flag_rows(command: str) -> list[str]:
    """From the parser that `--help` prints, which the command builds from its settings classes."""
    with patch.object(argparse.ArgumentParser, "print_help", autospec=True) as print_help, suppress(SystemExit):
        main([*command.split(), "--help"])
    rows = []
    for action in print_help.call_args.args[0]._actions:
        if action.dest != "help" and action.help != argparse.SUPPRESS:
            name = " ".join(action.option_strings[-1:] + ([action.metavar] if action.metavar else []))
            meaning = ((action.help or "") % vars(action)).replace("|", r"\|").replace("*", r"\*")
            rows.append(f"| `{name or action.dest.upper()}` | {meaning} |")
    return rows


def api_entry(public_name: str) -> str:
    """The package imports its names lazily, so mkdocstrings must be told where each one is defined."""
    module, _, name = public_name.rpartition(".")
    found = getattr(import_module(module), name)
    options = f"{{heading: {public_name}, toc_label: {name}}}"
    return f"\n::: {found.__module__}.{found.__qualname__}\n    options: {options}\n"


class ExamplesAsCode(griffe.Extension):
    """Our docstrings' `Example:` sections are code, which would otherwise be read as Markdown."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            text, found, example = obj.docstring.value.partition("\nExample:\n")
            if found:
                obj.docstring.value = f"{text}\n```python\n{dedent(example)}\n```"
