"""One optimiser step, over any number of passes and processes. Nothing here waits for a GPU."""

from collections.abc import Generator, Iterator
from contextlib import nullcontext
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from lungevaty.training.loader import Batch, prefetch
from lungevaty.training.processes import Processes
from lungevaty.training.stage import Stage


def make_optimiser(stage: Stage) -> torch.optim.AdamW:
    """Cover every weight. A frozen one has no gradient, so AdamW neither moves it nor counts its steps."""
    return torch.optim.AdamW(stage.network.parameters(), weight_decay=stage.config.schedule.weight_decay, fused=True)


def batches_of(stage: Stage, steps: range) -> Generator[Batch, None, None]:
    """Yield this process's passes of these steps."""
    jobs, threads = product(steps, stage.passes), stage.config.machine.loader_threads
    return prefetch(lambda job: stage.prepare(*job), jobs, stage.processes.device, threads)


def batch_norms(network: nn.Module) -> list[nn.BatchNorm3d]:
    return [module for module in network.modules() if isinstance(module, nn.BatchNorm3d)]


class Stepper:
    """Takes the steps of one phase. DistributedDataParallel must be built anew whenever other weights learn."""

    def __init__(self, stage: Stage, optimiser: torch.optim.AdamW, *, frozen: bool) -> None:
        self.names = ["loss", *stage.weights, "gradient_norm"]
        self._stage, self._optimiser = stage, optimiser
        encoder = stage.network.get_submodule("encoder").requires_grad_(not frozen)
        stage.network.train()
        encoder.train(not frozen)  # batch normalisation would otherwise go on changing a frozen encoder
        self._learning = [weight for weight in stage.network.parameters() if weight.requires_grad]
        self._statistics = _RunningStatistics([] if frozen else batch_norms(encoder), stage.processes)
        self._shared = None
        if stage.processes.world_size > 1:
            self._shared = DistributedDataParallel(stage.network, gradient_as_bucket_view=True)

    def step(self, batches: Iterator[Batch], learning_rate: float) -> Tensor:
        """Take one step's passes from `batches`. Return this process's part of each figure in `names`."""
        stage, world_size = self._stage, self._stage.processes.world_size
        parts = []
        for places in stage.passes:
            with self._shared.no_sync() if self._shared and places != stage.passes[-1] else nullcontext():
                terms = stage.losses(self._forward, next(batches))
                self._statistics.after_forward()
                loss = torch.stack([terms[name] * weight for name, weight in stage.weights.items()]).sum()
                (loss * world_size).backward()  # the processes' gradients are averaged, and we want their sum
            parts.append(torch.stack([loss, *(terms[name] for name in stage.weights)]).detach())
            self._statistics.after_backward()
        self._statistics.after_step()
        norm = nn.utils.clip_grad_norm_(self._learning, stage.config.schedule.clip_norm, foreach=not parts[0].is_mps)
        self._optimiser.param_groups[0]["lr"] = learning_rate
        self._optimiser.step()
        self._optimiser.zero_grad()
        return torch.cat([torch.stack(parts).sum(dim=0), norm[None] / world_size])

    def _forward(self, *inputs: Tensor) -> Any:
        with self._stage.processes.autocast():
            return (self._shared or self._stage.network)(*inputs)


class _RunningStatistics:
    """Moves batch normalisation's running statistics once a step, by the mean over all passes of all processes.

    Left alone, they would depend on the order of the passes, differ between processes, and move a second time when
    activation checkpointing repeats a block.
    """

    def __init__(self, norms: list[nn.BatchNorm3d], processes: Processes) -> None:
        self._buffers = [buffer for norm in norms for buffer in norm.buffers() if buffer.is_floating_point()]
        self._counters = [buffer for norm in norms for buffer in norm.buffers() if not buffer.is_floating_point()]
        self._processes = processes
        self._of_passes: list[Tensor] = []
        if self._buffers:
            self._standing = torch.cat(self._buffers)

    def after_forward(self) -> None:
        if self._buffers:
            self._of_passes.append(torch.cat(self._buffers))

    def after_backward(self) -> None:
        if self._buffers:
            self._restore()

    def after_step(self) -> None:
        if self._buffers:
            self._standing = (
                self._processes.add_up(torch.stack(self._of_passes).mean(dim=0)) / self._processes.world_size
            )
            self._of_passes.clear()
            self._restore()

    def _restore(self) -> None:
        for buffer, part in zip(self._buffers, self._standing.split([len(b) for b in self._buffers]), strict=True):
            buffer.copy_(part)
        for counter in self._counters:  # of passes; nothing reads it
            counter.zero_()
