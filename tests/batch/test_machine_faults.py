"""A machine that is out of memory is no reason to refuse a scan."""

import errno
import os
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch

from lungevaty.batch.loading import read_with_lungs
from lungevaty.batch.machine_faults import MachineError, is_machine_fault
from lungevaty.batch.pipeline import start_pipeline
from lungevaty.batch.tasks import Task
from lungevaty.batch.worker_pool import WorkerPool
from lungevaty.core.scan import Scan
from lungevaty.segmentation.segmenter import BuiltinSegmenter, SegmenterSettings
from tests.support.batches import write_chest
from tests.support.exports import export, zipped

FAULTS = [
    torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB."),
    RuntimeError("CUDA error: an illegal memory access was encountered\nCompile with TORCH_USE_CUDA_DSA"),
    RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR"),
    MemoryError(),
]


def run(work, count, results):
    with ThreadPoolExecutor(1) as thread:
        tasks = [Task(Scan(f"s{number}"), "") for number in range(count)]
        for task, result in start_pipeline([partial(thread.submit, work)], tasks, most_under_way=3):
            results.append((task.scan.scan_id, result))


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("failing", [{2}, set(range(5, 25)), set(range(30))])
def test_a_passing_fault_costs_no_scan(fault, failing):
    tries, results = Counter(), []

    def work(task):
        tries[task.scan.scan_id] += 1
        if tries[task.scan.scan_id] == 1 and int(task.scan.scan_id[1:]) in failing:
            raise fault
        return "scored"

    run(work, 30, results)
    assert sorted(results) == sorted((f"s{number}", "scored") for number in range(30))


def test_a_lasting_fault_stops_the_batch_soon_and_refuses_nothing():
    tried, results = [], []

    def work(task):
        tried.append(task)
        raise FAULTS[0]

    with pytest.raises(MachineError, match="no fault of the scan: CUDA out of memory"):
        run(work, 1000, results)
    assert (results, len(tried) < 20) == ([], True)


def test_one_scan_that_never_fits_is_named_after_all_others_are_done():
    results = []
    with pytest.raises(MachineError, match="failed on s0,"):
        run(lambda task: bytearray(1 << 60 if task.scan.scan_id == "s0" else 1), 30, results)
    assert len(results) == 29


def test_the_allocator_s_own_error_is_recognised_and_a_bug_is_not():
    for fail, expected in (lambda: torch.empty(1 << 58), True), (lambda: torch.ones(2) @ torch.ones(3), False):
        with pytest.raises(RuntimeError) as error:
            fail()
        assert is_machine_fault(error.value) is expected


def test_a_worker_that_is_killed_or_out_of_memory_is_the_machine_s_fault_and_is_replaced():
    with WorkerPool(1) as pool:
        first = pool.submit(os.getpid).result()
        with pytest.raises(MemoryError):
            pool.submit(bytearray, 1 << 60).result()
        assert pool.submit(os.getpid).result() != first
        with pytest.raises(MachineError, match="killed twice"):
            pool.submit(signal.raise_signal, signal.SIGKILL).result()
    with WorkerPool(1, blames_calls=False) as pool, pytest.raises(MachineError, match="exit status 7"):
        pool.submit(os._exit, 7).result()


def test_a_file_that_the_segmenter_lacks_is_no_fault_of_the_scan(tmp_path, monkeypatch):
    monkeypatch.setattr(BuiltinSegmenter, "find_lungs", lambda *_: (tmp_path / "weights").read_bytes())
    with pytest.raises(FileNotFoundError, match="weights"):
        read_with_lungs(Scan("a", write_chest(tmp_path / "ct.nii", 0)), SegmenterSettings())


@pytest.mark.parametrize("source", ["ct", "ct.zip", "ct.nii"])
def test_running_out_of_file_handles_is_no_fault_of_the_scan(tmp_path, monkeypatch, source):
    export(tmp_path / "ct")
    zipped(tmp_path / "ct", tmp_path / "ct.zip")
    write_chest(tmp_path / "ct.nii", 0)

    def open_unless_a_scan(file, *arguments, real=open, **options):
        if str(tmp_path) in str(file):
            raise OSError(errno.EMFILE, "Too many open files")
        return real(file, *arguments, **options)

    for name in "builtins.open", "io.open":
        monkeypatch.setattr(name, open_unless_a_scan)
    with pytest.raises(OSError, match="Too many open files"):
        read_with_lungs(Scan("a", tmp_path / source), SegmenterSettings())
