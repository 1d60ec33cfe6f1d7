"""Parsing a user's files on worker processes, so that a file that crashes its reader stops nothing else.

Without workers the same calls run in this process, for a caller that is a worker already.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Executor, Future
from typing import NamedTuple, TypeVar

from lungevaty.core.errors import raise_if_out_of_resources
from lungevaty.core.reasons import Reason
from lungevaty.hardware.capacity import usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")


class Crash(NamedTuple):
    how: str

    def blaming(self, name: str) -> tuple[Reason, str]:
        return Reason.CRASHED, f"Reading {name} failed. {self.how}"


def isolated(work: Callable[[Item], Result], item: Item, workers: Executor | None) -> Result | Crash:
    return _outcome(workers.submit(work, item)) if workers else work(item)


def each_isolated(
    work: Callable[[Item], Result], items: Iterable[Item], workers: Executor | None
) -> Iterator[tuple[Item, Result | Crash]]:
    """Yield each item with its result, in order. Only a few are under way at a time, so memory stays flat."""
    if not workers:
        yield from ((item, work(item)) for item in items)
        return
    under_way: deque[tuple[Item, Future[Result]]] = deque()
    most = 4 * usable_cores()
    for item in items:
        under_way.append((item, workers.submit(work, item)))
        if len(under_way) >= most:
            first, future = under_way.popleft()
            yield first, _outcome(future)
    yield from ((item, _outcome(future)) for item, future in under_way)


def _outcome(future: Future[Result]) -> Result | Crash:
    try:
        return future.result()
    except (ImportError, CancelledError):  # every other file would meet these too
        raise
    except Exception as error:
        raise_if_out_of_resources(error)
        return Crash(str(error) or type(error).__name__)
