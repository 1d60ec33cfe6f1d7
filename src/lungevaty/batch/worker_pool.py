"""An executor whose calls may crash or hang without harming each other or the caller.

ProcessPoolExecutor would not do: one crash fails every pending call without saying which was at fault, its workers
outlive a killed parent, and it either forks a process that has threads or runs the user's script again.
"""

import os
import pickle
import queue
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, BinaryIO, TypeVar, cast

from lungevaty.batch.machine_faults import MachineError, is_machine_fault
from lungevaty.batch.worker import THREADS_VARIABLE, GpuCall, Outcome, run_pickled, send
from lungevaty.hardware.capacity import WORKER_NUMBER_VARIABLE, usable_cores

Result = TypeVar("Result")

TIME_LIMIT_S = 1800.0  # lungmask on a CPU, the slowest real work, takes a few minutes
EXIT_WAIT_S = 10.0


class WorkerLostError(Exception):
    """A call ended its process twice, or passed the time limit."""


class WorkerPool(Executor):
    """Up to `size` processes, started on demand. Each has one call at a time, so a crash has one suspect.

    Where no call can be at fault, as in a network that is given only prepared samples, unset `blames_calls`.
    """

    def __init__(self, size: int, time_limit_s: float = TIME_LIMIT_S, *, blames_calls: bool = True) -> None:
        self._lost = WorkerLostError if blames_calls else MachineError
        self._workers = [_Worker(number, time_limit_s, self._call_on_gpu) for number in range(size)]
        self.expected_calls = size  # at once; those calls share the cores, so one call alone has them all
        self._idle: queue.LifoQueue[_Worker] = queue.LifoQueue()  # last in, first out: the warmest goes first
        for worker in reversed(self._workers):
            self._idle.put(worker)
        self._threads = ThreadPoolExecutor(size)
        self._gpus: dict[str, WorkerPool] = {}
        self._gpus_lock, self._is_shut_down = threading.Lock(), False

    def submit(self, fn: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        return self._threads.submit(self._call, partial(fn, *args, **kwargs))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """End the workers now, whatever they are doing: their writes are atomic, and Ctrl-C should not wait."""
        self._threads.shutdown(wait=False, cancel_futures=True)
        for worker in self._workers:
            worker.retire()
        with self._gpus_lock:
            self._is_shut_down = True
        for gpu in self._gpus.values():
            gpu.shutdown()
        self._threads.shutdown()
        for worker in self._workers:
            worker.stop()

    def _call(self, call: Callable[[], Result]) -> Result:
        worker = self._idle.get()
        size = len(self._workers)
        threads = max(1, usable_cores() // min(size, max(self.expected_calls, size - self._idle.qsize())))
        try:
            with suppress(_WorkerDiedError):  # the first death may be someone else's doing
                return worker.call(call, threads)
            return worker.call(call, threads)
        except _WorkerDiedError as death:
            if death.status == -signal.SIGKILL:  # no decoder ends so
                raise MachineError("Its process was killed twice, as happens when memory runs out.") from None
            raise self._lost(f"The process working on it died twice ({death}).") from None
        except _WorkerHungError as hang:
            raise self._lost(str(hang)) from None
        finally:
            self._idle.put(worker)

    def _call_on_gpu(self, asked: GpuCall) -> Outcome:
        """Each GPU gets one further process, which does what every worker has for it."""
        with self._gpus_lock:
            if self._is_shut_down:
                raise CancelledError
            if asked.device not in self._gpus:
                self._gpus[asked.device] = WorkerPool(1, blames_calls=False)
            future = self._gpus[asked.device].submit(run_pickled, asked.pickled_call)
        error = future.exception()
        return (None, error) if isinstance(error, Exception) else (future.result(), None)


class _WorkerDiedError(Exception):
    def __init__(self, status: int) -> None:
        super().__init__(f"exit status {status}" if status >= 0 else signal.strsignal(-status))
        self.status = status


class _WorkerHungError(Exception):
    """A call passed the time limit."""


class _Worker:
    def __init__(self, number: int, time_limit_s: float, call_on_gpu: Callable[[GpuCall], Outcome]) -> None:
        self._number, self._time_limit_s, self._call_on_gpu = number, time_limit_s, call_on_gpu
        self._process: subprocess.Popen[bytes] | None = None
        self._retired = False
        self._starting = threading.Lock()

    def call(self, call: Callable[[], Result], threads: int) -> Result:
        chosen_by_user = THREADS_VARIABLE in os.environ
        with self._starting:
            if self._retired:
                raise CancelledError
            if self._process is None or self._process.poll() is not None:
                self._start(threads)
            process = self._process
            assert process
        try:
            # Pickled twice, so that the worker can report a call that it cannot import.
            send(self._channel, (pickle.dumps(call, pickle.HIGHEST_PROTOCOL), None if chosen_by_user else threads))
            while isinstance(answer := pickle.load(self._channel), GpuCall):
                send(self._channel, self._call_on_gpu(answer))
            result, error = answer
        except TimeoutError:
            self.stop()
            raise _WorkerHungError(f"It was not finished after {self._time_limit_s:g} seconds.") from None
        except (EOFError, OSError, pickle.UnpicklingError):
            with suppress(subprocess.TimeoutExpired):
                process.wait(EXIT_WAIT_S)  # so that the status is its own, and not that of our killing it
            status = self.stop()
            raise (CancelledError() if self._retired else _WorkerDiedError(status)) from None
        if error:
            if is_machine_fault(error):
                self.stop()  # this frees its memory, and after most CUDA errors a process can never use the GPU again
            raise error
        return result

    def retire(self) -> None:
        """Break off the current call, from another thread, and accept no more."""
        with self._starting:
            self._retired = True
            if process := self._process:
                process.kill()

    def stop(self) -> int:
        """End the process, and return its status."""
        process, self._process = self._process, None
        if process is None:
            return 0
        with process, suppress(OSError):
            process.kill()
            self._channel.close()
        return process.returncode

    def _start(self, threads: int) -> None:
        self.stop()
        environment = {
            THREADS_VARIABLE: str(threads),
            **os.environ,
            "PYTHONPATH": os.pathsep.join(sys.path),
            WORKER_NUMBER_VARIABLE: str(self._number),
        }
        ours, theirs = socket.socketpair()
        with ours, theirs:
            ours.settimeout(self._time_limit_s)
            self._channel = cast(BinaryIO, ours.makefile("rwb"))  # keeps our end open until it is closed itself
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"from lungevaty.batch.worker import serve; serve({theirs.fileno()})"],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                env=environment,
                process_group=0,  # Ctrl-C is for the parent to handle
            )
