"""`fairdomain benchmark`: train a grid of methods, attributes and seeds, and write its tables and figures."""

import argparse
import importlib.util
import sys
from pathlib import Path
from typing import Any

from fairdomain_hf.errors import InputError
from fairdomain_hf.trainers.grid import benchmark, shipped_grids


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="fairdomain benchmark",
        usage="fairdomain benchmark GRID --output-dir DIR [options] [the grid's inputs] [training flags]",
        description="Train each row of a grid for each seed under one budget, and write the tables and figures. "
        "The same command resumes. A grid that lacks one of its inputs names them.",
        epilog=f"The shipped grids are: {', '.join(shipped_grids())}.",
        allow_abbrev=False,
    )
    parser.add_argument("grid", metavar="GRID", help="a YAML file, or a shipped grid's name")
    parser.add_argument("--output-dir", type=Path, required=True, help="grids that share it share their equal cells")
    parser.add_argument("--preset", help="a variant of the grid; `small` is a smoke run on the simulated cohort")
    parser.add_argument("--shard", metavar="I/N", help="run only the Ith of N parts, counted from 1")
    parser.add_argument("--dry-run", action="store_true", help="check and list the cells, and write nothing")
    parser.add_argument("--tables-only", action="store_true", help="train nothing, and report the finished cells")
    parser.add_argument(
        "--method-file",
        type=Path,
        action="append",
        default=[],
        metavar="FILE.py",
        help="run this first, to add methods",
    )
    for name in ("parts", "rows"):
        meaning = f"run and report only these {name}, in this order"
        parser.add_argument(f"--{name}", default=argparse.SUPPRESS, metavar="A,B", help=meaning)
    for name, example in (("seeds", "0,1,2"), ("attributes", "race,gender"), ("resamples", "1000")):
        parser.add_argument(f"--{name}", default=argparse.SUPPRESS, metavar=example, help="in place of the grid's")
    if argv and argv[0].startswith("-") and argv[0] not in ("-h", "--help"):
        parser.error("name the grid first")  # or the value of a flag that only the grid knows could be taken for it
    known, others = parser.parse_known_args(argv)
    options: dict[str, Any] = _other_flags(others) | vars(known)
    for path in options.pop("method_file"):
        _add_methods(path)
    try:
        outcome = benchmark(**options)
    except KeyboardInterrupt:
        print("\nStopped. The same command resumes.", file=sys.stderr)
        raise SystemExit(130) from None
    if outcome.failed:
        raise SystemExit(1)


def _other_flags(words: list[str]) -> dict[str, str]:
    """A grid's inputs and training flags. A flag without a value is a switch."""
    flags, waiting = {}, None
    for word in words:
        if word.startswith("--"):
            flag, has_value, value = word[2:].partition("=")
            flags[name := flag.replace("-", "_")] = value if has_value else "true"
            waiting = None if has_value else name
        elif waiting:
            flags[waiting], waiting = word, None
        else:
            raise InputError(f"{word!r} follows no flag. Name one grid, and join several values with commas.")
    return flags


def _add_methods(path: Path) -> None:
    if not path.is_file() or path.suffix != ".py":
        raise InputError(f"--method-file {path} is no Python file.")
    spec = importlib.util.spec_from_file_location(f"fairdomain_method_{path.stem}", path.resolve())
    assert spec is not None and spec.loader is not None
    sys.path.append(str(path.resolve().parent))  # so that it can import the files beside it
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)  # a cell's identity finds the file through this
    spec.loader.exec_module(sys.modules[spec.name])
