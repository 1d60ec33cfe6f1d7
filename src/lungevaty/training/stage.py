"""What the one training loop needs to know about pretraining or fine-tuning."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from lungevaty.core.errors import InputError, LungEvatyError
from lungevaty.hardware.private_operators import allow_compiled_variants
from lungevaty.layers.transformer import Block, Transformer
from lungevaty.models.network import RiskNetwork
from lungevaty.models.sybil.resnet import ResidualBlock, ResNet
from lungevaty.store.cache import SampleCache
from lungevaty.training.config import RunConfig
from lungevaty.training.examples import Example
from lungevaty.training.loader import Batch
from lungevaty.training.processes import Processes
from lungevaty.training.sampling import steps_per_epoch

MOST_COMPILED_VARIANTS = 64  # Sybil has seven kinds of block, each frozen or not, learning or scoring


class DivergedError(LungEvatyError):
    """The loss, its gradient or a score stopped being a number."""


@dataclass(frozen=True)
class EpochReport:
    figures: Mapping[str, float] = field(default_factory=dict)
    picture: NDArray[np.uint8] | None = None


class Stage(ABC):
    """A network with an `encoder`, its data and its losses."""

    weights: Mapping[str, float]  # of each loss term

    def __init__(
        self,
        config: RunConfig,
        network: nn.Module,
        cache: SampleCache,
        examples: Sequence[Example],
        processes: Processes,
    ) -> None:
        self.config, self.cache, self.examples, self.processes = config, cache, examples, processes
        self.network = network.to(processes.device)
        self.steps_per_epoch = steps_per_epoch(len(examples), config.schedule.batch)
        self.passes = processes.passes(config.schedule.batch, config.machine.scans_per_pass)
        self.kept: dict[str, Tensor] = {}  # whatever else must survive in a checkpoint
        for module in network.modules():
            if isinstance(module, Transformer | ResNet):
                module.checkpointing = config.machine.activation_checkpointing
        self._compiles = processes.device.type == "cuda" if config.machine.compile is None else config.machine.compile
        if self._compiles:
            _compile_blocks(network)

    @contextmanager
    def frozen_encoder(self) -> Iterator[None]:
        """Inside, the encoder's work is done by a copy that is tuned as for `predict`, and cannot be saved."""
        assert isinstance(self.network, RiskNetwork)
        tuned, device = copy.deepcopy(self.network).eval().requires_grad_(False), self.processes.device
        tuned.tune_for_inference(device, self.processes.dtype)
        for module in tuned.modules():
            if isinstance(module, Transformer | ResNet):
                module.checkpointing = False
        if self._compiles and device.type == "cuda":  # on a CPU the tuned kernels are beyond the compiler
            _compile_blocks(tuned)
        self.network.encoder.forward = torch.no_grad()(tuned.encoder)
        try:
            yield
        finally:
            del self.network.encoder.forward

    @abstractmethod
    def prepare(self, step: int, places: range) -> Batch:
        """Load some places of a step's batch, and draw all that is random about them. Runs on a loader thread."""

    @abstractmethod
    def losses(self, forward: Callable[..., Any], batch: Batch) -> dict[str, Tensor]:
        """Return these scans' part of each term, such that the parts of a whole batch add up to its mean."""

    @abstractmethod
    def end_epoch(self, epoch: int) -> EpochReport:
        """Look at the network, which is in evaluation mode. Every process calls this."""


@contextmanager
def seeded_init(seed: int) -> Iterator[None]:
    """Make random weights that depend on the seed alone, and report a network that does not fit the cache."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        try:
            yield
        except ValueError as error:
            raise InputError(f"The network does not fit the cache: {error}.") from None


def _compile_blocks(network: nn.Module) -> None:
    """Like blocks share their compiled code, so this takes a fraction of the time that the whole network would."""
    allow_compiled_variants(MOST_COMPILED_VARIANTS)
    for module in network.modules():
        if isinstance(module, Block | ResidualBlock):
            module.compile(dynamic=False)  # or dev's last, short batch would make every later kernel generic
