"""Batches on a Dask cluster. A scan stays on one machine from file to result, so no image crosses the network."""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Executor
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, TypeVar

from lungevaty.batch.pipeline import Results, Step, start_pipeline
from lungevaty.batch.tasks import Task
from lungevaty.batch.worker_pool import WorkerPool
from lungevaty.core.errors import InputError, LungEvatyError

Result = TypeVar("Result")

MOST_SUBMITTED = 4096  # a waiting task is only a few paths, and workers may join at any time
CONNECT_TIMEOUT_S = 10


@contextmanager
def connect(address: str) -> Iterator["ClusterRunner"]:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs Dask: install lungevaty with its `dask` extra.") from None
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}: {error}") from None
    with client:  # closing it makes the scheduler drop our unfinished tasks
        if not client.nthreads():
            print("Waiting for a Dask worker to join.", file=sys.stderr)
        try:
            yield ClusterRunner(client.get_executor(pure=False))
        except CancelledError:
            raise LungEvatyError(f"Lost the Dask scheduler at {address}. Finished scans are kept.") from None


class ClusterRunner:
    pool = None

    def __init__(self, executor: Executor) -> None:
        self._executor = executor

    def start(self, steps: Sequence[Step], tasks: Sequence[Task]) -> Results:
        stage = partial(self._executor.submit, partial(run_steps, steps))
        yield from start_pipeline([stage], tasks, MOST_SUBMITTED)  # a generator, so nothing starts until asked

    def call(self, function: Callable[[], Result]) -> Result:
        return self._executor.submit(_with_all_threads, function).result()


def run_steps(steps: Sequence[Step], value: Any) -> Any:
    """Run on a Dask worker. Decoders get processes of their own, as Dask would blame every task of a dead worker."""
    with _opening_pool:
        pool = _worker_pool()
    for step in steps:
        value = pool.submit(step.work, value).result() if step.isolated else _with_all_threads(step.work, value)
    return value


def _with_all_threads(work: Callable[..., Result], *arguments: Any) -> Result:
    """Dask's nanny holds PyTorch to one core, since it expects a task on each. The network takes one at a time."""
    import torch
    from distributed import get_worker

    if (worker := get_worker()).nanny:
        torch.set_num_threads(worker.state.nthreads)
    return work(*arguments)


_opening_pool = threading.Lock()


@cache
def _worker_pool() -> WorkerPool:
    from distributed import get_worker

    return WorkerPool(get_worker().state.nthreads)
