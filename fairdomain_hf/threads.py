"""Work on several cores, for NumPy, SciPy, Pillow and zlib, which all let go of the interpreter's lock."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_threads(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int, ahead: int = 0
) -> Iterator[Result]:
    """`map` on so many threads. It works only that many items ahead, or `ahead` if more, so that few are in memory."""
    if threads <= 1 and not ahead:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        waiting: deque[Future[Result]] = deque()
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > max(threads, ahead):
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)
