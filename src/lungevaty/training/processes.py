"""The processes that share one run: one alone, or those that torchrun started."""

import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
import torch.distributed as distributed
from torch import Tensor

from lungevaty.core.errors import InputError
from lungevaty.hardware.device import pick_device, pick_dtype
from lungevaty.training.config import Machine

COLLECTIVE_TIMEOUT = timedelta(hours=1)  # for a process that is compiling, or writing to a slow disk


@dataclass(frozen=True)
class Processes:
    device: torch.device  # this process's own
    dtype: torch.dtype
    rank: int = 0
    world_size: int = 1

    @property
    def is_first(self) -> bool:
        """Only the first process writes anything."""
        return self.rank == 0

    def say(self, message: str) -> None:
        if self.is_first:
            print(message, file=sys.stderr, flush=True)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16)

    def add_up(self, tensor: Tensor) -> Tensor:
        """Replace a tensor on this device with its sum over all processes."""
        if self.world_size > 1:
            distributed.all_reduce(tensor)
        return tensor

    def wait_for_all(self) -> None:
        self.add_up(torch.zeros(1, device=self.device)).item()

    def passes(self, batch: int, scans_per_pass: int | None) -> list[range]:
        """Return the places in a batch that this process takes, a range for each micro-batch."""
        if batch % self.world_size:
            raise InputError(f"schedule.batch is {batch}, which {self.world_size} processes cannot share equally.")
        share = range(self.rank * batch // self.world_size, (self.rank + 1) * batch // self.world_size)
        size = scans_per_pass or len(share)
        return [share[start : start + size] for start in range(0, len(share), size)]


@contextmanager
def joined(machine: Machine) -> Iterator[Processes]:
    """Pick this process's device, and under torchrun meet the others. Calls may be nested."""
    device, world_size = pick_device(machine.device), int(os.environ.get("WORLD_SIZE", "1"))
    if device.type == "cuda":
        if world_size > 1 and device.index is not None:
            raise InputError('Under torchrun each process takes its own GPU: set machine.device to "cuda".')
        device = pick_device(f"cuda:{os.environ.get('LOCAL_RANK', '0')}") if device.index is None else device
        torch.cuda.set_device(device)
    opens_group = world_size > 1 and not distributed.is_initialized()
    if opens_group:
        # Imported later, it would keep the group as a default argument, whose threads can then abort Python's exit.
        importlib.import_module("torch.distributed.nn")
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=COLLECTIVE_TIMEOUT)
    yield Processes(
        device, pick_dtype(machine.precision, device), distributed.get_rank() if world_size > 1 else 0, world_size
    )
    if opens_group:  # after an error this could wait for ever, and torchrun ends the others anyway
        distributed.destroy_process_group()
