"""From the cache to the device, ahead of the network."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lungevaty.training.augmentation import Draw

Job = TypeVar("Job")


@dataclass(frozen=True)
class Batch:
    """One micro-batch, before augmentation."""

    tensors: Mapping[str, Tensor]
    draws: Sequence[Draw] = ()
    guided: Sequence[int] = ()  # the scans that tensors["labels"] has a row for


def stacked(arrays: Sequence[NDArray[Any]], device: torch.device) -> Tensor:
    """Stack arrays on the host, straight into pinned memory if they are bound for a GPU."""
    dtype = torch.from_numpy(np.empty(0, arrays[0].dtype)).dtype
    tensor = torch.empty(len(arrays), *arrays[0].shape, dtype=dtype, pin_memory=device.type == "cuda")
    np.stack(arrays, out=tensor.numpy())
    return tensor


def prefetch(
    prepare: Callable[[Job], Batch], jobs: Iterable[Job], device: torch.device, threads: int
) -> Generator[Batch, None, None]:
    """Yield each job's batch on the device, in order, while threads prepare the next ones.

    Threads share pinned memory with the loop, and NumPy releases the interpreter's lock to widen and stack a sample.
    """

    def on_thread(job: Job) -> Batch:
        # A new thread would pin its memory through GPU 0, and so open a context there from every process.
        with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
            return prepare(job)

    waiting = iter(jobs)
    pool = ThreadPoolExecutor(threads, thread_name_prefix="loader")
    try:
        ahead: deque[Future[Batch]] = deque(pool.submit(on_thread, job) for job in islice(waiting, threads + 1))
        while ahead:
            batch = ahead.popleft().result()
            ahead.extend(pool.submit(on_thread, job) for job in islice(waiting, 1))
            moved = {name: t.to(device, non_blocking=device.type == "cuda") for name, t in batch.tensors.items()}
            yield Batch(moved, batch.draws, batch.guided)
    finally:
        pool.shutdown(cancel_futures=True)
