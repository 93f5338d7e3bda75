"""The `fairdomain` command. Each subcommand is a module with `main(argv)`, imported only when it is called."""

import argparse
import io
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from importlib import import_module
from typing import Any, TextIO

from fairdomain_hf import __version__
from fairdomain_hf.errors import message_for_user
from fairdomain_hf.settings import for_argparse

COMMANDS = {
    "predict": "run any model on files, folders or a table",
    "plan": "choose which cases to label, and say what they can show",
    "audit": "audit any model's predictions, group by group",
    "adapt": "mend a model on a new scanner, or keep it if nothing does better",
    "calibrate": "find a classifier's threshold for a new scanner, from its scores alone",
    "export": "write a model as ONNX",
    "monitor": "watch a model's predictions over time, and say when they changed and for whom",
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
        with _stopping_cleanly(), _plain_output():
            import_module(f"{__name__}.{command}").main(for_argparse(words[1:]))
    except Exception as error:
        if (message := message_for_user(error)) is None:
            raise
        print(f"fairdomain {command}: {message}", file=sys.stderr)
        return 2
    return 0


class _Output:
    """Standard output that may lose its reader, as in `| head`. The command goes on, and still writes its files."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._reader_may_leave():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._reader_may_leave():
            self._stream.flush()

    @contextmanager
    def _reader_may_leave(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())


@contextmanager
def _stopping_cleanly() -> Iterator[None]:
    """A request to stop unwinds as Ctrl-C does, so that unfinished files are removed. `nohup` is respected."""
    stops = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    in_main = threading.current_thread() is threading.main_thread()
    stops = [number for number in stops if in_main and signal.getsignal(number) == signal.SIG_DFL]
    for number in stops:
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        for number in stops:
            signal.signal(number, signal.SIG_DFL)


@contextmanager
def _plain_output() -> Iterator[None]:
    """Warnings show no source code, and neither a closed pipe nor a letter that the terminal lacks is an error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    output, usual = _Output(sys.stdout), warnings.formatwarning
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        with redirect_stdout(output), redirect_stderr(_Output(sys.stderr)):
            yield
    finally:
        output.flush()
        warnings.formatwarning = usual
