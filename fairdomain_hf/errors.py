"""The one error that users are meant to read."""

import errno
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

# Only CUDA's allocator has an error class of its own. The CPU's, MPS's and CUDA's libraries raise RuntimeError.
_NO_MEMORY = re.compile(r"out of memory|can't allocate memory|not enough memory|bad_alloc|_ALLOC_FAILED")
_ON_A_GPU = re.compile(r"CUDA|CUBLAS|CUDNN|HIP|MPS|XPU")
_USE_LESS = "Lower the batch size or the image size, crop very large images,"


class InputError(ValueError):
    """Bad input. The message names the file, the row and the cure; the command prints it and exits with status 2."""


def did_you_mean(name: str, known: Iterable[str], cutoff: float = 0.6, spell: Callable[[str], str] = str) -> str:
    """A sentence to add to a refusal, or nothing if no known name is close."""
    return "".join(f" Did you mean {spell(guess)}?" for guess in get_close_matches(name, known, 1, cutoff))


def _out_of_memory(error: BaseException | None) -> str | None:
    """What to tell a user, if this error or one that it came from is a failure to allocate. Torch is not imported."""
    while error is not None:
        is_from_torch = isinstance(error, RuntimeError) and _NO_MEMORY.search(str(error))
        if is_from_torch or isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
            reason = ". ".join(str(error).partition("\n")[0].split(". ")[:2]).rstrip(".") or type(error).__name__
            if _ON_A_GPU.search(str(error)):
                return f"The GPU ran out of memory ({reason}). {_USE_LESS} or run on the CPU."
            return f"The computer ran out of memory ({reason}). {_USE_LESS} or close other programs."
        error = error.__cause__ or error.__context__
    return None


def message_for_user(error: Exception) -> str | None:
    """None for an error that no user can mend, which keeps its traceback."""
    return _out_of_memory(error) or (str(error) if isinstance(error, InputError) else None)


@contextmanager
def exit_on_bad_input() -> Iterator[None]:
    """For scripts: print an `InputError` or a lack of memory without a traceback, and exit with status 2."""
    try:
        yield
    except Exception as error:
        if (message := message_for_user(error)) is None:
            raise
        print(message, file=sys.stderr)
        raise SystemExit(2) from None


def listed(names: Iterable[str], most: int = 4) -> str:
    """`a, b and c`, or `a, b, c and 9 more`."""
    *first, last = distinct = list(dict.fromkeys(names))
    if len(distinct) > most:
        first, last = distinct[: most - 1], f"{len(distinct) - most + 1} more"
    return f"{', '.join(first)} and {last}" if first else last
