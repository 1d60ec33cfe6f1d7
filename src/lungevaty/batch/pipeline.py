"""Scans flowing through stages that overlap, with a bounded number under way."""

import itertools
import queue
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from dataclasses import dataclass
from typing import Any

from lungevaty.batch.tasks import Task
from lungevaty.batch.worker_pool import WorkerLostError
from lungevaty.core.errors import LungEvatyError, ScanRefusedError
from lungevaty.core.prediction import Refusal
from lungevaty.core.reasons import Reason
from lungevaty.core.scan import Scan


@dataclass(frozen=True)
class Step:
    """A picklable function. A task's first step takes the task, and each later one the result of the one before."""

    work: Callable[[Any], Any]
    isolated: bool = True  # in a worker process; otherwise in the process that holds the network


Stage = Callable[[Any], Future[Any]]  # hands a step to an executor
Results = Iterator[tuple[Task, Any]]  # the last step's result, or a Refusal


def start_pipeline(stages: Sequence[Stage], tasks: Iterable[Task], most_under_way: int) -> Results:
    """Start the first stage at once. The rest happens as the caller takes results, which come as they finish."""
    waiting = iter(tasks)
    finished: queue.PriorityQueue[tuple[int, int, Task, Future[Any]]] = queue.PriorityQueue()
    turns = itertools.count()

    def submit(stage: int, task: Task, value: Any) -> None:
        rank = -stage, next(turns)  # the furthest along goes first, so that nothing finished waits to be saved
        stages[stage](value).add_done_callback(lambda future: finished.put((*rank, task, future)))

    def admit(count: int) -> int:
        admitted = list(itertools.islice(waiting, count))
        for task in admitted:
            submit(0, task, task)
        return len(admitted)

    def results(under_way: int) -> Results:
        while under_way:
            rank, _, task, future = finished.get()
            value, next_stage = result_or_refusal(task.scan, future), 1 - rank
            if next_stage < len(stages) and not isinstance(value, Refusal):
                submit(next_stage, task, value)
            else:
                under_way += admit(1) - 1
                yield task, value

    return results(admit(most_under_way))


def result_or_refusal(scan: Scan, future: Future[Any]) -> Any:
    """Blame the scan for what may be its fault. What every other scan would meet too, such as a full disk, raises."""
    try:
        return future.result()
    except ScanRefusedError as error:
        return Refusal(scan, error.reason, error.message)
    except (LungEvatyError, OSError, ImportError, CancelledError):
        raise
    except WorkerLostError as error:
        return Refusal(scan, Reason.CRASHED, str(error))
    except Exception as error:
        return Refusal(scan, Reason.CRASHED, f"{type(error).__name__}: {error}")
