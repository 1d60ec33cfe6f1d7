"""The training loop, for both stages and both networks."""

import time
from contextlib import closing, nullcontext

import torch
from torch import Tensor

from lungevaty.core.errors import LungEvatyError
from lungevaty.training.checkpoint import Settings, restore_checkpoint, save_checkpoint
from lungevaty.training.fallback import drop_fallbacks, fall_back, keep_if_sound
from lungevaty.training.run_folder import CHECKPOINT
from lungevaty.training.run_log import RunLog
from lungevaty.training.schedule import Phase
from lungevaty.training.stage import DivergedError, EpochReport, Stage
from lungevaty.training.stepper import Stepper, batch_norms, batches_of, make_optimiser


def train(stage: Stage, settings: Settings) -> None:
    """Take whichever of the schedule's steps the output folder's checkpoint has not yet behind it."""
    if batch_norms(stage.network):  # which normalise over a micro-batch, so that its size is part of the result
        settings = {**settings, "machine.scans_per_pass": len(stage.passes[0])}
    try:
        _Run(stage, settings).finish()
    except torch.OutOfMemoryError as error:
        advice = "Lower machine.scans_per_pass, or set machine.activation_checkpointing"
        raise LungEvatyError(f"Out of memory with a micro-batch of {len(stage.passes[0])} scans. {advice}.") from error


class _Run:
    def __init__(self, stage: Stage, settings: Settings) -> None:
        self.stage, self.settings, self.config = stage, settings, stage.config
        self.optimiser = make_optimiser(stage)
        self.checkpoint = self.config.out / CHECKPOINT
        resumes = self.checkpoint.exists()
        self.saved_step = restore_checkpoint(self.checkpoint, stage, self.optimiser, settings) if resumes else 0
        self.saved_at = time.monotonic()

    def finish(self) -> None:
        processes, done = self.stage.processes, self.saved_step
        phases = self.config.schedule.phases(self.stage.steps_per_epoch)
        total = phases[-1].steps.stop
        if done:
            processes.say(f"Resuming after step {done} of {total}." if done < total else f"All {total} steps are done.")
        with RunLog(self.config.out, done, total) if processes.is_first and done < total else nullcontext() as log:
            try:
                for phase in phases:
                    if steps := range(max(done, phase.steps.start), phase.steps.stop):
                        with self.stage.frozen_encoder() if phase.frozen else nullcontext():
                            self._take(steps, phase, log)
            except DivergedError as error:
                raise DivergedError(f"{error} {self._go_back()}" if log else str(error)) from None
        if processes.is_first:
            drop_fallbacks(self.config.out)

    def _take(self, steps: range, phase: Phase, log: RunLog | None) -> None:
        stage, schedule, machine = self.stage, self.config.schedule, self.config.machine
        stepper = Stepper(stage, self.optimiser, frozen=phase.frozen)
        unread: list[Tensor] = []
        started_at = time.monotonic()
        with closing(batches_of(stage, steps)) as batches:
            for step in steps:
                rate = schedule.rate_at(step, phase)
                unread.append(stepper.step(batches, rate))
                if log:
                    log.advance()
                done, epoch = step + 1, step // stage.steps_per_epoch + 1
                ends_epoch = done % stage.steps_per_epoch == 0
                if done % machine.log_every_steps and not ends_epoch:
                    continue
                figures = dict(zip(stepper.names, self._finite_means(unread, done), strict=True))
                speed = len(unread) * schedule.batch / (time.monotonic() - started_at)
                report = self._end_epoch(epoch) if ends_epoch else EpochReport()
                if log:
                    log.record(done, epoch, {**figures, "learning_rate": rate, "scans_per_s": speed, **report.figures})
                    if report.picture is not None:
                        log.picture(done, epoch, report.picture)
                    if ends_epoch or time.monotonic() - self.saved_at >= 60 * machine.checkpoint_every_minutes:
                        self._save(done)
                unread, started_at = [], time.monotonic()

    def _save(self, done: int) -> None:
        if self.saved_step:
            keep_if_sound(self.config.out, self.saved_step)
        save_checkpoint(self.checkpoint, self.stage, self.optimiser, self.settings, done)
        self.saved_step, self.saved_at = done, time.monotonic()

    def _go_back(self) -> str:
        """Leave a checkpoint from before the divergence, and say how to go on."""
        advice = "Lower schedule.learning_rate and run the same command again"
        if step := fall_back(self.config.out):
            return f"{advice}: it goes on from step {step}, the last checkpoint after which the loss was normal."
        if self.saved_step:
            return f"{advice}: it goes on from step {self.saved_step}. If that diverges at once, name a new `out`."
        return f"Nothing was saved. {advice}."

    def _finite_means(self, unread: list[Tensor], done: int) -> list[float]:
        """Wait for the steps since the last call. Every checkpoint comes after this, so none can hold a bad step."""
        figures = self.stage.processes.add_up(torch.stack(unread)).cpu()
        finite = figures.isfinite().all(dim=1).tolist()
        if not all(finite):
            step = done - len(unread) + 1 + finite.index(False)
            raise DivergedError(f"The loss or its gradient was not finite at step {step}.")
        return figures.mean(dim=0).tolist()

    def _end_epoch(self, epoch: int) -> EpochReport:
        modes = {module: module.training for module in self.stage.network.modules()}
        self.stage.network.eval()
        with torch.no_grad():
            report = self.stage.end_epoch(epoch)
        for module, training in modes.items():
            module.training = training
        return report
