"""The one error that users are meant to read."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Bad input. The message names the file, the row and the cure; the command prints it and exits with status 2."""


@contextmanager
def exit_on_bad_input() -> Iterator[None]:
    """For scripts: print an `InputError` without a traceback, and exit with status 2."""
    try:
        yield
    except InputError as error:
        print(error, file=sys.stderr)
        raise SystemExit(2) from None
