import dataclasses
import json
import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import nullcontext

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lungevaty.core.errors import InputError
from lungevaty.layers.transformer import Linear
from lungevaty.models.folder import open_model
from lungevaty.models.sybil.architecture import SybilArchitecture
from lungevaty.models.sybil.resnet import NormedConvolution
from lungevaty.store.locks import exclusive_use
from lungevaty.training import checkpoint, loop, processes
from lungevaty.training.finetune import finetune
from lungevaty.training.pretrain import pretrain
from lungevaty.training.run_log import read_log
from lungevaty.training.schedule import FinetuneSchedule, Schedule
from lungevaty.training.stage import DivergedError, Stage
from lungevaty.training.stepper import Stepper
from tests.support.training import (
    PRIMUS,
    SYBIL,
    assert_same_state,
    edited_manifest,
    finetune_config,
    pretrain_config,
    state_of,
)

EVERY_STEP = {"log_every_steps": 1, "checkpoint_every_minutes": 0}
RUNS = {
    "pretrain": lambda data, out, machine: (pretrain, pretrain_config(data, out, machine)),
    "finetune": lambda data, out, machine: (finetune, finetune_config(data, out, machine)),
    # Batch normalisation makes the size of a pass part of Sybil's result.
    "sybil": lambda data, out, machine: (
        finetune,
        finetune_config(data, out, {**machine, "scans_per_pass": 2}, network=SYBIL),
    ),
}


class KilledError(Exception):
    pass


def start(name, data, out, **machine):
    function, config = RUNS[name](data, out, machine)
    return function(config)


def losses(out):
    return [(record["step"], record["loss"]) for record in read_log(out)]


def kill_after(monkeypatch, owner, name, calls):
    """Make that function raise once it has done its work for the given time."""
    original, remaining = getattr(owner, name), iter(range(calls - 1))

    def dying(*arguments):
        result = original(*arguments)
        if next(remaining, None) is None:
            raise KilledError
        return result

    monkeypatch.setattr(owner, name, dying)


@pytest.mark.parametrize("name", RUNS)
def test_a_run_killed_after_every_step_ends_as_an_unbroken_one(data, tmp_path, monkeypatch, name):
    start(name, data, tmp_path / "whole", **EVERY_STEP)
    for _ in range(6):
        with monkeypatch.context() as patch:
            kill_after(patch, loop, "save_checkpoint", 1)
            with pytest.raises(KilledError):
                start(name, data, tmp_path / "broken", **EVERY_STEP)
    assert start(name, data, tmp_path / "broken", **EVERY_STEP).exists()
    assert_same_state(tmp_path / "whole", tmp_path / "broken", exactly=True)
    assert losses(tmp_path / "whole") == losses(tmp_path / "broken")


@pytest.mark.parametrize("step", range(1, 7))
def test_steps_after_the_last_checkpoint_are_taken_and_logged_once(data, tmp_path, monkeypatch, step):
    whole = start("finetune", data, tmp_path / "whole", log_every_steps=1)
    with monkeypatch.context() as patch:
        kill_after(patch, Stepper, "step", step)
        with pytest.raises(KilledError):
            start("finetune", data, tmp_path / "broken", log_every_steps=1)
    broken = start("finetune", data, tmp_path / "broken", log_every_steps=1)
    assert open_model(broken).model_hash == open_model(whole).model_hash
    assert losses(tmp_path / "whole") == losses(tmp_path / "broken")


def in_subprocess(tmp_path, launcher, jobs, preamble=""):
    (tmp_path / "jobs.pickle").write_bytes(pickle.dumps(jobs))
    script = f"import pickle\n{preamble}\nfor function, config in pickle.load(open('jobs.pickle', 'rb')):\n"
    (tmp_path / "jobs.py").write_text(script + "    function(config)")
    environment = {
        **os.environ,
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
    }
    command = [sys.executable, *launcher, "jobs.py"]
    return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300)


@pytest.mark.slow
def test_a_kill_in_the_middle_of_writing_a_checkpoint_loses_nothing(data, tmp_path):
    preamble = """
import os, signal
from lungevaty.training import checkpoint
save = checkpoint.save_file
def dying(tensors, path, metadata):
    save(tensors, path, metadata)
    if '"step": 5' in metadata["lungevaty"]:
        os.truncate(path, 100)
        os.kill(os.getpid(), signal.SIGKILL)
checkpoint.save_file = dying
"""
    killed = in_subprocess(tmp_path, [], [RUNS["finetune"](data, tmp_path / "broken", EVERY_STEP)], preamble)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    for out in "broken", "whole":
        start("finetune", data, tmp_path / out)
    assert_same_state(tmp_path / "whole", tmp_path / "broken")
    assert not list((tmp_path / "broken").glob(".partial*"))


@pytest.mark.slow
def test_two_processes_match_one_across_the_unfreezing(data, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        unused_port = probe.getsockname()[1]
    torchrun = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        "--local-addr=127.0.0.1",
    ]
    jobs = [make(data, tmp_path / name / "two", {"scans_per_pass": 1}) for name, make in RUNS.items()]
    preamble = """
from lungevaty.training.config import Machine
from lungevaty.training.processes import joined
group = joined(Machine(device="cpu"))
assert group.__enter__().world_size == 2
import atexit, torch, weakref
world = weakref.ref(torch.distributed.group.WORLD)
atexit.register(lambda: world() is None and print("freed"))  # or its threads may abort the exit
atexit.register(group.__exit__, None, None, None)
"""
    finished = in_subprocess(tmp_path, [*torchrun, f"--master-port={unused_port}"], jobs, preamble)
    assert finished.returncode == 0, finished.stderr
    assert finished.stdout.count("freed") == 2
    for name in RUNS:
        start(name, data, tmp_path / name / "one")
        assert_same_state(tmp_path / name / "one", tmp_path / name / "two")
        torch.testing.assert_close(*(losses(tmp_path / name / n) for n in ("one", "two")), rtol=1e-4, atol=0)


@pytest.mark.parametrize("name", ["pretrain", "finetune"])
def test_uneven_passes_and_activation_checkpointing_change_nothing(data, tmp_path, name):
    start(name, data, tmp_path / "plain")
    start(name, data, tmp_path / "thrifty", scans_per_pass=3, activation_checkpointing=True, loader_threads=3)
    assert_same_state(tmp_path / "plain", tmp_path / "thrifty")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("g++"), reason="Inductor needs a C++ compiler")
def test_blocks_compiled_by_inductor_learn_the_same(data, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "inductor"))
    start("finetune", data, tmp_path / "plain", scans_per_pass=2)
    start("finetune", data, tmp_path / "compiled", scans_per_pass=2, compile=True)
    assert list((tmp_path / "inductor").rglob("*.so"))
    assert_same_state(tmp_path / "plain", tmp_path / "compiled")


@pytest.mark.parametrize(("network", "layer"), [(PRIMUS, Linear), (SybilArchitecture(width=4), NormedConvolution)])
def test_a_frozen_encoder_is_tuned_and_teaches_the_head_the_same(data, tmp_path, monkeypatch, network, layer):
    name, tunings = "tune_for_inference" if layer is Linear else "fold_norm", []
    original = getattr(layer, name)
    monkeypatch.setattr(layer, name, lambda self, *given: tunings.append(self) or original(self, *given))
    schedule = FinetuneSchedule(frozen_epochs=1, epochs=0, batch=4, learning_rate=1e-3)
    finetune(finetune_config(data, tmp_path / "tuned", network=network, schedule=schedule))
    assert tunings
    monkeypatch.setattr(Stage, "frozen_encoder", lambda _: nullcontext())
    finetune(finetune_config(data, tmp_path / "plain", network=network, schedule=schedule))
    assert_same_state(tmp_path / "tuned", tmp_path / "plain")


def test_activation_checkpointing_does_not_update_batch_normalisation_twice(data, tmp_path):
    plain, thrifty = (start("sybil", data, tmp_path / str(on), activation_checkpointing=on) for on in (False, True))
    torch.testing.assert_close(open_model(plain).members, open_model(thrifty).members, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", RUNS)
def test_bfloat16_keeps_float32_weights_and_nearly_the_same_loss(data, tmp_path, monkeypatch, name):
    start(name, data, tmp_path / "full")
    monkeypatch.setattr(processes, "pick_dtype", lambda *_: torch.bfloat16)
    start(name, data, tmp_path / "half")
    assert torch.bfloat16 not in {tensor.dtype for tensor in state_of(tmp_path / "half").values()}
    assert losses(tmp_path / "half") != losses(tmp_path / "full")
    torch.testing.assert_close(losses(tmp_path / "half"), losses(tmp_path / "full"), rtol=0.05, atol=0)


def test_a_loss_that_is_not_finite_stops_the_run_and_spares_the_checkpoint(data, tmp_path, monkeypatch):
    start("finetune", data, tmp_path / "whole")
    original, calls = Stepper._forward, iter(range(4))

    def poisoned(self, images, keep):
        return original(self, images * (torch.nan if next(calls, None) is None else 1), keep)

    with monkeypatch.context() as patch:
        patch.setattr(Stepper, "_forward", poisoned)
        with pytest.raises(DivergedError, match="not finite at step 5"):
            start("finetune", data, tmp_path / "broken")
    assert not (tmp_path / "broken" / "model").exists()
    start("finetune", data, tmp_path / "broken")
    assert_same_state(tmp_path / "whole", tmp_path / "broken", exactly=True)


def test_a_diverged_run_goes_on_at_a_lower_rate_from_before_the_divergence(data, tmp_path, monkeypatch):
    def run(rate):
        return pretrain(
            pretrain_config(data, tmp_path, EVERY_STEP, schedule=Schedule(epochs=4, batch=4, learning_rate=rate))
        )

    original, steps = Stepper.step, iter(range(1, 99))

    def blowing_up(self, batches, rate):
        """From step 6 the weights grow at each step, and several checkpoints hold them before the loss overflows."""
        figures = original(self, batches, rate)
        if next(steps) >= 6:
            self._stage.network.to_voxels.weight.data *= 1e4
        return figures

    with monkeypatch.context() as patch:
        patch.setattr(Stepper, "step", blowing_up)
        with pytest.raises(DivergedError, match=r"not finite at step (9|10)\. Lower .* goes on from step 5,"):
            run(1e-3)
    run(1e-4)
    log = read_log(tmp_path)
    assert [record["learning_rate"] for record in log] == [1e-3] * 5 + [1e-4] * 7
    assert max(record["loss"] for record in log) < 2 * log[0]["loss"]
    assert not list(tmp_path.glob("checkpoint-step-*"))


def test_changed_settings_or_labels_never_resume(data, tmp_path):
    config = finetune_config(data, tmp_path / "run")
    finetune(config)
    before = state_of(config.out)
    slower = dataclasses.replace(config.schedule, learning_rate=1e-4)
    with pytest.raises(InputError, match=r"schedule.learning_rate was 0.001 and is now 0.0001"):
        finetune(dataclasses.replace(config, schedule=slower))
    relabelled = edited_manifest(data, tmp_path / "m.csv", lambda scan: scan.scan_id == "scan-2" and {"lobe": None})
    with pytest.raises(InputError, match="the digest of the scans and labels was"):
        finetune(dataclasses.replace(config, manifest=relabelled))
    torch.testing.assert_close(state_of(config.out), before, rtol=0, atol=0)


def test_moved_files_and_another_machine_do_resume(data, tmp_path, capfd):
    finetune(finetune_config(data, tmp_path / "run"))
    moved = edited_manifest(data, tmp_path / "m.csv", lambda scan: None)
    finetune(
        finetune_config(data, (tmp_path / "run").rename(tmp_path / "moved"), {"scans_per_pass": 1}, manifest=moved)
    )
    assert "All 6 steps are done" in capfd.readouterr().err


def test_sybil_cannot_resume_with_passes_of_another_size(data, tmp_path):
    start("sybil", data, tmp_path)
    with pytest.raises(InputError, match="scans_per_pass was 2 and is now 4"):
        finetune(finetune_config(data, tmp_path, network=SYBIL))


def test_a_checkpoint_that_is_damaged_newer_or_missing_is_named(data, tmp_path, monkeypatch):
    start("finetune", data, tmp_path)
    file = tmp_path / "checkpoint.safetensors"
    monkeypatch.setattr(checkpoint, "FORMAT_VERSION", 0)
    with pytest.raises(InputError, match="has format version 2"):
        start("finetune", data, tmp_path)
    file.write_bytes(file.read_bytes()[:-10])
    with pytest.raises(InputError, match="is damaged"):
        start("finetune", data, tmp_path)
    file.unlink()
    with pytest.raises(InputError, match="already holds model"):
        start("finetune", data, tmp_path)


def test_two_runs_cannot_share_a_folder(data, tmp_path):
    with exclusive_use(tmp_path), pytest.raises(InputError, match="Another run"):
        start("finetune", data, tmp_path)


def test_a_batch_must_divide_among_the_processes():
    second_of_three = processes.Processes(torch.device("cpu"), torch.float32, rank=1, world_size=3)
    assert second_of_three.passes(9, 2) == [range(3, 5), range(5, 6)]
    with pytest.raises(InputError, match="3 processes cannot share"):
        second_of_three.passes(8, None)


def test_the_log_and_tensorboard_hold_the_same_figures(data, tmp_path):
    start("finetune", data, tmp_path, log_every_steps=2)
    records = [json.loads(line) for line in (tmp_path / "log.jsonl").read_text().splitlines()]
    assert [(record["step"], record["epoch"]) for record in records] == [(2, 1), (3, 1), (4, 2), (6, 2)]
    first, last = records[0], records[-1]
    assert min(first["nodule"], first["region"], last["nodule"], last["region"]) > 0
    assert last["loss"] == pytest.approx(10 * last["risk"] + last["nodule"] + last["region"])
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("loss")
    assert [event.value for event in events] == pytest.approx([record["loss"] for record in records])
