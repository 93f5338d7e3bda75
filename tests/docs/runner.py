"""Follow a page of the manual as a reader would, on fewer patients and for fewer steps.

`python` and `bash` blocks run in order, in the current folder. A block with `title="NAME"` is saved as that file.
An `sh` block needs a download, a GPU or the reader's own data, so it is not run.
"""

import io
import re
import runpy
import shlex
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from unittest.mock import patch

import pytest

from fairdomain_hf.cli import main
from tests.trainers.tiny import DATA

ROOT = Path(__file__).parents[2]
PAGES = ["README.md"] + [
    str(page.relative_to(ROOT)) for folder in ("docs", "metrics") for page in sorted((ROOT / folder).rglob("*.md"))
]
# Flags to add to a command that starts so. Of two values for a flag, the later one counts.
SMALLER = {
    "fairdomain data simulate": "--patients 20",
    "fairdomain train": "--max-steps 2 --image-size 32 --save-strategy no --use-cpu --disable-tqdm",
    "fairdomain train --data simulated ": f"--data {DATA}",
    "fairdomain audit": "--resamples 100",
    "fairdomain plan": "--labels 12",
    "fairdomain adapt": "--max-steps 1",
    "fairdomain benchmark": "--seeds 0 --max-steps 2 --data simulated:patients=120,size=32 --resamples 100",
    "python hospital.py prepare": "--patients 40 --max-steps 2",
}


@dataclass
class Block:
    language: str
    title: str
    code: str

    def commands(self):
        split = [shlex.split(line, comments=True) for line in self.code.replace("\\\n", " ").splitlines()]
        return [words for words in split if words]


@dataclass
class Followed:
    variables: dict = field(default_factory=lambda: {"__name__": "__main__"})
    printed: list = field(default_factory=list)  # by each command


def text_of(page):
    return (ROOT / page).read_text("utf-8")


def blocks(page, *languages):
    found = re.findall(r'^```(\w+)(?: title="(.*?)")?\n(.*?)^```', text_of(page), re.DOTALL | re.MULTILINE)
    return [Block(*parts) for parts in found if not languages or parts[0] in languages]


def commands(page, *languages):
    return [words for block in blocks(page, *languages) for words in block.commands()]


def follow(page):
    followed = Followed()
    for block in blocks(page):
        if block.title:
            Path(block.title).write_text(block.code, "utf-8")
        elif block.language == "python":
            exec(compile(block.code, page, "exec"), followed.variables)
        elif block.language == "bash":
            followed.printed += [run(words) for words in block.commands()]
    return followed


def run(words):
    """Run a command at a small size, and return what it prints."""
    if "||" in words:  # the page expects this command to exit with status 3
        with pytest.raises(SystemExit, match="3"):
            run(words[: words.index("||")])
        return ""
    line = " ".join(words)
    program, *arguments = words
    for start, flags in SMALLER.items():
        if line.startswith(start):
            arguments += flags.split()
    with redirect_stdout(io.StringIO()) as printed:
        if program == "python":
            with patch.object(sys, "argv", arguments):
                runpy.run_path(arguments[0], run_name="__main__")
        else:
            assert program == "fairdomain" and main(arguments) == 0, line
    return printed.getvalue()
