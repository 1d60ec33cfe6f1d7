"""Clocks and memory gauges that the benchmarks share."""

import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import psutil


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def time_and_peak_mb(command: Sequence[str | Path]) -> tuple[float, float]:
    """Run a command. Memory is the resident size of it and its workers together."""
    start, peak_bytes = time.perf_counter(), 0
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            family = [process, *process.children(recursive=True)]
            peak_bytes = max(peak_bytes, sum(each.memory_info().rss for each in family))
        time.sleep(0.05)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - start, peak_bytes / 1e6
