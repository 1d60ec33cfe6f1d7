"""What each process of a WorkerPool runs: take a pickled call from the parent, and send back what came of it."""

import os
import pickle
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any, BinaryIO, NamedTuple, cast

from lungevaty.hardware import shared_gpu

THREADS_VARIABLE = "OMP_NUM_THREADS"

Outcome = tuple[Any, Exception | None]


class GpuCall(NamedTuple):
    """What a worker sends in place of an outcome, to have its pool run a call on a GPU."""

    device: str
    pickled_call: bytes  # so that the parent need not import what it names


def send(channel: BinaryIO, message: object) -> None:
    pickle.dump(message, channel, pickle.HIGHEST_PROTOCOL)
    channel.flush()


def run_pickled(pickled_call: bytes) -> Any:
    return pickle.loads(pickled_call)()


def serve(descriptor: int) -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    channel = cast(BinaryIO, socket.socket(fileno=descriptor).makefile("rwb"))
    shared_gpu.hand_over = partial(_ask_parent, channel)
    try:
        while True:
            pickled_call, threads = pickle.load(channel)
            if threads:
                _use_threads(threads)
            send(channel, _outcome(pickled_call))
    except (EOFError, ConnectionError):
        os._exit(0)


def _ask_parent(channel: BinaryIO, device: str, call: Callable[[], Any]) -> Any:
    send(channel, GpuCall(device, pickle.dumps(call, pickle.HIGHEST_PROTOCOL)))
    result, error = pickle.load(channel)
    if error:
        raise error
    return result


def _use_threads(count: int) -> None:
    os.environ[THREADS_VARIABLE] = str(count)  # which a library reads when it is first imported
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(count)


def _outcome(pickled_call: bytes) -> Outcome:
    try:
        return run_pickled(pickled_call), None
    except Exception as error:
        error.add_note("In the worker:\n" + "".join(traceback.format_tb(error.__traceback__)))
        return None, error


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # nothing is ever sent: this returns when the parent ends, even by kill -9
    os._exit(0)
