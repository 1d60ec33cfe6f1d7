"""Whatever breaks a batch, what was finished stays, and a rerun ends with an unbroken run's table."""

import errno
import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import psutil
import pytest
import torch

from lungevaty.batch.cluster import connect
from lungevaty.batch.preprocess import preprocess
from lungevaty.core.errors import InputError
from lungevaty.core.reasons import Reason
from lungevaty.inference.predict import predict
from lungevaty.store.cache import SampleCache
from lungevaty.store.journal import Journal
from lungevaty.tables.manifest import read_manifest
from tests.support.batches import Faults, has_ended, running, wait_for, write_chests
from tests.support.models import TINY_RECIPE, tiny_model_folder

SCANS = 6


@pytest.fixture(scope="module")
def batch(tmp_path_factory):
    folder = tmp_path_factory.mktemp("batch")
    manifest, model = write_chests(folder, SCANS), tiny_model_folder(folder / "model")
    predict(manifest, model, folder / "unbroken", workers=1)

    def finish(out, **options):
        summary = predict(manifest, model, out, workers=1, **options)
        assert (out / "predictions.csv").read_bytes() == (folder / "unbroken" / "predictions.csv").read_bytes()
        return summary

    return SimpleNamespace(manifest=manifest, model=model, finish=finish)


@pytest.fixture
def faults(tmp_path, monkeypatch):
    faults = Faults(tmp_path / "faults")
    monkeypatch.syspath_prepend(faults.folder)
    return faults


def finished_in(out):
    return len(Journal(out / ".journal" / "current").records)


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT], ids=lambda stop: stop.name)
def test_a_stopped_command_keeps_its_results_and_leaves_no_worker(batch, faults, tmp_path, stop):
    faults.arm("hang", "scan-3")
    out = tmp_path / "out"
    command = "lungevaty", "predict", batch.manifest, "--model", batch.model, "--out", out, "--workers", 1
    with running(*command, log=tmp_path / "log", environment=faults.environment) as process:
        worker = faults.hanging_worker()
        wait_for(lambda: finished_in(out) == 3)
        with pytest.raises(InputError, match="Another run is using"):
            predict(batch.manifest, batch.model, out)
        process.send_signal(stop)
        assert process.wait(60) == (130 if stop == signal.SIGINT else -9)
    wait_for(lambda: has_ended(worker), 30)
    assert "Traceback" not in (tmp_path / "log").read_text()
    if stop == signal.SIGINT:
        assert (out / "predictions.csv").read_text().count("scored") == 3
    faults.disarm("hang")
    assert batch.finish(out).skipped == 3


def test_a_crashing_decoder_is_blamed_on_its_scan_alone(batch, faults, tmp_path):
    faults.arm("crash", "scan-2")
    summary = predict(batch.manifest, batch.model, tmp_path / "out", workers=1)
    ((scan_id, reason, message),) = [(each.scan.scan_id, each.reason, each.message) for each in summary.refusals]
    assert (scan_id, reason, summary.done) == ("s2", Reason.CRASHED, SCANS - 1)
    assert "Segmentation fault" in message
    faults.disarm("crash")
    assert batch.finish(tmp_path / "out").skipped == SCANS - 1


def test_a_crash_while_adding_outputs_costs_no_score(batch, faults, tmp_path):
    scan = read_manifest(batch.manifest)[0]
    first = predict(scan, batch.model, tmp_path / "out")
    faults.arm("crash", "scan-0")
    assert predict(scan, batch.model, tmp_path / "out", embeddings=True).table.equals(first.table)


def test_a_killed_worker_costs_nothing(batch, faults, tmp_path):
    faults.arm("hang", "scan-2")
    with ThreadPoolExecutor(1) as thread:
        run = thread.submit(batch.finish, tmp_path / "out")
        faults.hanging_worker().kill()
        faults.disarm("hang")
        assert run.result().done == SCANS


def test_a_full_disk_keeps_what_was_finished(run, batch, tmp_path, monkeypatch):
    out, fsync = tmp_path / "out", os.fsync

    def fills_up(descriptor):
        if finished_in(out) >= 3:
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fills_up)
        finished = run("predict", batch.manifest, "--model", batch.model, "--out", out, "--workers", 1)
    assert (finished.status, "No space left" in finished.err) == (1, True)
    assert batch.finish(out).skipped == 3


@pytest.fixture
def cluster(faults, tmp_path):
    """A Dask scheduler on loopback, with its `address` and a way to `add_worker`."""
    address_file = tmp_path / "scheduler.json"
    on_loopback = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
    with ExitStack() as stack:

        def dask(name, *arguments):
            log = tmp_path / f"{name}.log"
            return stack.enter_context(
                running("dask", *arguments, *on_loopback, log=log, environment=faults.environment)
            )

        def add_worker(name, *options):
            worker = dask(name, "worker", address, *options, "--local-directory", tmp_path)
            wait_for(lambda: "Registered to" in (tmp_path / f"{name}.log").read_text())
            return worker

        dask("scheduler", "scheduler", "--port", 0, "--scheduler-file", address_file)
        address = json.loads(wait_for(lambda: address_file.exists() and address_file.read_text()))["address"]
        yield SimpleNamespace(address=address, add_worker=add_worker)


def test_dask_s_nanny_does_not_hold_the_network_to_one_core(cluster):
    cluster.add_worker("a", "--nthreads", 2, "--nanny")
    with connect(cluster.address) as runner:
        assert runner.call(torch.get_num_threads) == 2


@pytest.mark.slow
def test_a_dask_cluster_with_a_killed_worker_gives_the_same_table(batch, faults, cluster, tmp_path):
    address, workers = cluster.address, {cluster.add_worker(name, "--nthreads", 1, "--no-nanny").pid for name in "ab"}
    with ThreadPoolExecutor(1) as thread:
        faults.arm("hang", "scan-4")
        run = thread.submit(batch.finish, tmp_path / "out", scheduler=address)
        reader = faults.hanging_worker()
        assert reader.ppid() in workers
        psutil.Process(reader.ppid()).kill()
        wait_for(lambda: has_ended(reader), 30)
        faults.disarm("hang")
        assert run.result().done == SCANS

        faults.arm("crash", "scan-1")
        summary = preprocess(batch.manifest, tmp_path / "cache", recipe=TINY_RECIPE, scheduler=address)
    assert [(refusal.scan.scan_id, refusal.reason) for refusal in summary.refusals] == [("s1", Reason.CRASHED)]
    assert SampleCache(tmp_path / "cache").load("s5").image.shape == TINY_RECIPE.input_shape
