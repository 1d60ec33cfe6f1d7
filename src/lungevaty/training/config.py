"""The TOML files that `pretrain` and `finetune` read. docs/training.md describes each key."""

import operator
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Discriminator, Tag

from lungevaty.core.options import Precision
from lungevaty.models.architecture import TrainableArchitecture
from lungevaty.models.families import FAMILIES, presets
from lungevaty.models.lungevaty.autoencoder import Decoder
from lungevaty.training.augmentation import Augmentation
from lungevaty.training.guidance import Guidance
from lungevaty.training.labels import LabelRule
from lungevaty.training.schedule import FinetuneSchedule, Schedule


def _kind_of(network: Any) -> str:
    return str(network.get("kind", "primus")) if isinstance(network, dict) else "preset"


if TYPE_CHECKING:
    Network = str | TrainableArchitecture
else:
    _KINDS = {f.architecture.kind: f.architecture for f in FAMILIES if f.presets}
    _WRONG_KIND = "kind must be " + " or ".join(f'"{kind}"' for kind in _KINDS)
    Network = Annotated[
        reduce(operator.or_, (Annotated[cls, Tag(tag)] for tag, cls in {"preset": str, **_KINDS}.items())),
        Discriminator(_kind_of, custom_error_type="kind", custom_error_message=_WRONG_KIND),
    ]


@dataclass(frozen=True)
class Machine:
    """How the work is done, which may change between the parts of one run."""

    device: str = "auto"
    precision: Precision = Precision.AUTO
    scans_per_pass: int | None = None  # the micro-batch size; None is a process's whole share of the batch
    activation_checkpointing: bool = False
    compile: bool | None = None  # None compiles on CUDA alone
    loader_threads: int = 4
    log_every_steps: int = 20
    checkpoint_every_minutes: float = 15.0

    def __post_init__(self) -> None:
        if any(n is not None and n < 1 for n in (self.scans_per_pass, self.loader_threads, self.log_every_steps)):
            raise ValueError("scans_per_pass, loader_threads and log_every_steps must be positive")


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    manifest: Path
    cache: Path
    out: Path
    seed: int = 0
    network: Network | None = None  # None is that of the starting weights, or else the paper's
    schedule: Schedule = field(default_factory=Schedule)
    augmentation: Augmentation = field(default_factory=Augmentation)
    machine: Machine = field(default_factory=Machine)

    def __post_init__(self) -> None:
        if not 0 <= self.seed < 2**63:
            raise ValueError("seed must lie in [0, 2**63)")
        if isinstance(self.network, str) and self.network not in presets():
            raise ValueError(f"network must be a table or one of: {', '.join(presets())}")

    @property
    def architecture(self) -> TrainableArchitecture | None:
        return presets()[self.network] if isinstance(self.network, str) else self.network


@dataclass(frozen=True, kw_only=True)
class PretrainConfig(RunConfig):
    held_out: Path | None = None  # another manifest, whose dev and test patients must not be pretrained on
    masked_fraction: float = 0.75
    decoder: Decoder = field(default_factory=Decoder)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.masked_fraction < 1:
            raise ValueError("masked_fraction must lie between 0 and 1")


@dataclass(frozen=True)
class Start:
    """Where the first weights come from. With none of these they are random."""

    encoder: Path | None = None  # the folder that `pretrain` wrote, or its autoencoder.safetensors
    model: Path | None = None  # a model folder or a published checkpoint
    kinetics: Path | None = None  # torchvision's r3d_18 state dict, for Sybil's network

    def __post_init__(self) -> None:
        if sum(path is not None for path in (self.encoder, self.model, self.kinetics)) > 1:
            raise ValueError("name only one of encoder, model and kinetics")


@dataclass(frozen=True, kw_only=True)
class FinetuneConfig(RunConfig):
    start: Start = field(default_factory=Start)
    labels: LabelRule = LabelRule.CUMULATIVE
    risk_weight: float = 10.0
    guidance: Guidance = field(default_factory=Guidance)
    schedule: FinetuneSchedule = field(default_factory=FinetuneSchedule)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.risk_weight <= 0:
            raise ValueError("risk_weight must be positive")
