import os
import threading
import time
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import psutil
import pytest

from lungevaty.batch.machine_faults import MachineError
from lungevaty.batch.pipeline import Step, start_pipeline
from lungevaty.batch.runner import LocalRunner, in_this_process, open_runner
from lungevaty.batch.tasks import Task
from lungevaty.batch.worker_pool import WorkerLostError, WorkerPool
from lungevaty.core.reasons import Reason
from lungevaty.core.scan import Scan
from lungevaty.hardware.capacity import WORKER_NUMBER_VARIABLE, local_devices, own_device
from lungevaty.hardware.shared_gpu import call_on_gpu
from tests.support.batches import wait_for


def tasks(count):
    return [Task(Scan(str(number)), "") for number in range(count)]


def test_a_crash_fails_only_its_own_call():
    with WorkerPool(2) as pool:
        futures = [pool.submit(os._exit, 7) if number == 2 else pool.submit(abs, -number) for number in range(6)]
        with pytest.raises(WorkerLostError, match="exit status 7"):
            futures.pop(2).result()
        assert [future.result() for future in futures] == [0, 1, 3, 4, 5]


def test_a_hang_ends_at_the_time_limit():
    with WorkerPool(1, time_limit_s=0.3) as pool, pytest.raises(WorkerLostError, match=r"after 0\.3 seconds"):
        pool.submit(time.sleep, 600).result()


def test_errors_come_back_and_large_values_go_both_ways():
    with WorkerPool(1) as pool:
        with pytest.raises(ZeroDivisionError):
            pool.submit(divmod, 1, 0).result()
        assert pool.submit(bytes.upper, b"ab" * 5_000_000).result() == b"AB" * 5_000_000


def test_stages_overlap_and_only_so_many_scans_are_under_way():
    started, finished, most = [], [], 0
    third_was_read = threading.Event()

    def read(task):
        started.append(task)
        if len(started) == 3:
            third_was_read.set()
        return int(task.scan.scan_id)

    def score(number):
        assert third_was_read.wait(60)
        return 1 / (number - 7)

    with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(1) as network:
        stages = [partial(reader.submit, read), partial(network.submit, score)]
        for task, result in start_pipeline(stages, tasks(50), most_under_way=3):
            finished.append((task.scan.scan_id, result))
            most = max(most, len(started) - len(finished))
    results = dict(finished)
    assert most <= 3
    assert results.pop("7").reason is Reason.CRASHED
    assert results == {str(number): 1 / (number - 7) for number in range(50) if number != 7}


def test_workers_take_the_gpus_in_turn(monkeypatch):
    monkeypatch.setattr("lungevaty.hardware.device.working_gpus", lambda: ["cuda:0", "cuda:1", "cuda:2"])
    assert local_devices("auto") == local_devices("cuda") == ["cuda:0", "cuda:1", "cuda:2"]
    assert (local_devices("cuda:1"), local_devices("cpu")) == (["cuda:1"], ["cpu"])
    devices = []
    for number in range(5):
        monkeypatch.setenv(WORKER_NUMBER_VARIABLE, str(number))
        devices.append(own_device("auto"))
    assert devices == ["cuda:0", "cuda:1", "cuda:2", "cuda:0", "cuda:1"]


def on_gpu(device, call, *arguments):
    return partial(call_on_gpu, device, partial(call, *arguments))


def test_workers_share_one_process_for_each_gpu_which_ends_with_the_pool():
    assert call_on_gpu("cuda:0", os.getpid) == os.getpid()
    with WorkerPool(2) as pool:
        futures = [pool.submit(on_gpu(f"cuda:{number // 4}", os.getpid)) for number in range(8)]
        (first,), (second,) = ({future.result() for future in half} for half in (futures[:4], futures[4:]))
        assert len({first, second, os.getpid(), pool.submit(os.getpid).result()}) == 4
    assert not any(map(psutil.pid_exists, [first, second]))


def test_a_gpu_process_that_dies_is_the_machines_fault_and_is_replaced():
    with WorkerPool(1) as pool:
        with pytest.raises(ZeroDivisionError):
            pool.submit(on_gpu("cuda:0", divmod, 1, 0)).result()
        with pytest.raises(MachineError, match="exit status 7"):
            pool.submit(on_gpu("cuda:0", os._exit, 7)).result()
        assert pool.submit(on_gpu("cuda:0", abs, -1)).result() == 1


def test_stopping_a_pool_does_not_wait_for_its_gpu(tmp_path):
    with WorkerPool(1) as pool:
        busy = f"import time; open({str(tmp_path / 'busy')!r}, 'w').close(); time.sleep(600)"
        future = pool.submit(on_gpu("cuda:0", exec, busy))
        wait_for((tmp_path / "busy").exists)
    with pytest.raises(CancelledError):
        future.result()


def test_the_network_step_runs_on_every_gpu_at_once(monkeypatch):
    monkeypatch.setattr("lungevaty.hardware.device.working_gpus", lambda: ["cuda:0", "cuda:1", "cuda:2"])
    all_busy = threading.Barrier(3, timeout=60)
    with ExitStack() as cleanup, WorkerPool(1) as pool:
        steps = [Step(id), Step(lambda _: all_busy.wait(), isolated=False)]
        results = LocalRunner(pool, 1, partial(in_this_process, "auto", cleanup)).start(steps, tasks(3))
        assert sorted(place for _, place in results) == [0, 1, 2]


def threads_given(_):
    return int(os.environ["OMP_NUM_THREADS"])


def test_a_warm_worker_gets_all_the_cores_for_one_scan_and_its_share_for_many(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr("lungevaty.batch.worker_pool.usable_cores", lambda: 8)
    with open_runner(None, 2, None, "cpu") as runner:
        assert runner.pool.submit(threads_given, None).result() == 4
        for count, threads in (1, 8), (3, 4):
            assert {given for _, given in runner.start([Step(threads_given)], tasks(count))} == {threads}
