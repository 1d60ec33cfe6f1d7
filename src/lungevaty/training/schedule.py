"""How long to train, and how fast at each step."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Phase:
    """One learning-rate cycle."""

    steps: range
    frozen: bool  # whether the encoder stays as it is


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """AdamW's settings. The defaults are the paper's pretraining, but for the last three, which it does not give."""

    epochs: int = 120  # in which the whole network learns
    learning_rate: float = 3e-4
    final_learning_rate: float | None = None  # None keeps the rate constant
    warmup_fraction: float = 0.0
    weight_decay: float = 0.01
    batch: int = 64  # scans per step, over all processes
    clip_norm: float = 1.0

    def __post_init__(self) -> None:
        if min(self.learning_rate, self.batch, self.clip_norm) <= 0:
            raise ValueError("learning_rate, batch and clip_norm must be positive")
        if min(self.epochs, self.weight_decay, self.final_learning_rate or 0) < 0:
            raise ValueError("epochs, weight_decay and final_learning_rate must not be negative")
        if not 0 <= self.warmup_fraction < 1:
            raise ValueError("warmup_fraction must lie in [0, 1)")
        if not self.phases(1):
            raise ValueError("there must be at least one epoch")

    def phases(self, steps_per_epoch: int) -> list[Phase]:
        return [Phase(range(self.epochs * steps_per_epoch), frozen=False)] if self.epochs else []

    def rate_at(self, step: int, phase: Phase) -> float:
        """Rise in a line over the warm-up, then fall along half a cosine to the final rate at the phase's last step."""
        done, length = step - phase.steps.start + 1, len(phase.steps)
        peak = max(1, round(self.warmup_fraction * length))
        if done <= peak:
            return self.learning_rate * done / peak
        final = self.learning_rate if self.final_learning_rate is None else self.final_learning_rate
        return final + (self.learning_rate - final) * (1 + math.cos(math.pi * (done - peak) / (length - peak))) / 2


@dataclass(frozen=True, kw_only=True)
class FinetuneSchedule(Schedule):
    """The defaults are the paper's fine-tuning, but for the batch and the clipping."""

    frozen_epochs: int = 2  # which come first, and in which the head learns alone
    epochs: int = 8
    learning_rate: float = 5e-5
    final_learning_rate: float | None = 5e-10
    warmup_fraction: float = 0.1
    weight_decay: float = 1e-6
    batch: int = 16

    def __post_init__(self) -> None:
        if self.frozen_epochs < 0:
            raise ValueError("frozen_epochs must not be negative")
        super().__post_init__()

    def phases(self, steps_per_epoch: int) -> list[Phase]:
        thaw, end = self.frozen_epochs * steps_per_epoch, (self.frozen_epochs + self.epochs) * steps_per_epoch
        both = Phase(range(thaw), frozen=True), Phase(range(thaw, end), frozen=False)
        return [phase for phase in both if phase.steps]
