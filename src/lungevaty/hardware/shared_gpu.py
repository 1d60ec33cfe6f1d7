"""Letting many worker processes use a GPU through one, because each CUDA context takes much of its memory."""

from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")

hand_over: Callable[[str, Callable[[], Any]], Any] | None = None  # a worker process sets this


def call_on_gpu(device: str, call: Callable[[], Result]) -> Result:
    """Run a picklable call in the process that the workers of a pool share for this device, or else in this one."""
    return hand_over(device, call) if hand_over else call()
