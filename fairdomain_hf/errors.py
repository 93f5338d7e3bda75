"""The one error that users are meant to read."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input. The message names the file, the row and the cure; the command prints it and exits with status 2."""


def did_you_mean(name: str, known: Iterable[str], cutoff: float = 0.6, spell: Callable[[str], str] = str) -> str:
    """A sentence to add to a refusal, or nothing if no known name is close."""
    return "".join(f" Did you mean {spell(guess)}?" for guess in get_close_matches(name, known, 1, cutoff))


@contextmanager
def exit_on_bad_input() -> Iterator[None]:
    """For scripts: print an `InputError` without a traceback, and exit with status 2."""
    try:
        yield
    except InputError as error:
        print(error, file=sys.stderr)
        raise SystemExit(2) from None


def listed(names: Iterable[str], most: int = 4) -> str:
    """`a, b and c`, or `a, b, c and 9 more`."""
    *first, last = distinct = list(dict.fromkeys(names))
    if len(distinct) > most:
        first, last = distinct[: most - 1], f"{len(distinct) - most + 1} more"
    return f"{', '.join(first)} and {last}" if first else last
