"""The service as a whole: starting its parts, and stopping them."""

import logging
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import uvicorn
from fastapi import FastAPI

from lungevaty.batch.inputs import PathLike
from lungevaty.batch.pipeline import Step
from lungevaty.batch.runner import LocalRunner
from lungevaty.batch.worker_pool import WorkerPool
from lungevaty.core.downloads import DEFAULT_MODEL
from lungevaty.core.options import DateOrder, Precision, SegmenterName
from lungevaty.hardware.capacity import default_workers
from lungevaty.inference.patient_inputs import check_used
from lungevaty.inference.scorer import Scorer
from lungevaty.inference.steps import prepare
from lungevaty.models.sources import ModelSource
from lungevaty.segmentation.segmenter import ensure_weights
from lungevaty.service.delivery import Courier
from lungevaty.service.dicom_node import dicom_node
from lungevaty.service.http_api import build_app
from lungevaty.service.job_steps import warm_up
from lungevaty.service.jobs import JobQueue
from lungevaty.service.retries import for_the_log
from lungevaty.service.scoring import JobScorer
from lungevaty.service.served_model import ClinicalFile, ServedModel
from lungevaty.service.settings import ServiceSettings
from lungevaty.service.withdrawal import wipe_withdrawn
from lungevaty.store.locks import exclusive_use
from lungevaty.store.seen_patients import patients_seen_by

log = logging.getLogger(__name__)

FEWEST_WORKERS, MOST_WORKERS = 2, 4  # two, so that a decoder that hangs holds up only its own study
CHORE_INTERVAL_S = 0.5


@dataclass(frozen=True)
class Service:
    url: str
    dicom_port: int | None


@contextmanager
def serve(
    model: ModelSource = DEFAULT_MODEL,
    settings: ServiceSettings = ServiceSettings(),  # noqa: B008 (frozen)
    *,
    segmenter: SegmenterName | str | None = None,
    segmenter_weights: PathLike | None = None,
    clinical: Path | str | None = None,
    date_order: DateOrder | str | None = None,
    device: str = "auto",
    precision: Precision | str = Precision.AUTO,
    workers: int | None = None,
) -> Iterator[Service]:
    """Run the service in the background for the length of a `with` block. Unfinished jobs go on at the next start."""
    scorer = Scorer.of(model, device, precision)
    finds_lungs = scorer.segmenter(segmenter, segmenter_weights)
    ensure_weights(finds_lungs)  # fails now, not at each job
    clinical_file = ClinicalFile(clinical, DateOrder(date_order) if date_order else None)
    steps = [
        Step(partial(prepare, scorer.outline.recipe, finds_lungs, True)),
        Step(scorer.score, isolated=False),
    ]
    workers = workers or max(FEWEST_WORKERS, min(MOST_WORKERS, default_workers()))
    # pynetdicom logs what it receives, and pydicom quotes the values that it finds fault with.
    for library in "pynetdicom", "pydicom":
        logging.getLogger(library).setLevel(logging.CRITICAL)
    settings.data.mkdir(mode=0o700, parents=True, exist_ok=True)

    with ExitStack() as stack:
        stack.enter_context(exclusive_use(settings.data))
        family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
        listener = stack.enter_context(socket.create_server((settings.host, settings.port), family=family))
        jobs, chores = stack.enter_context(closing(JobQueue(settings))), _Chores()
        stack.callback(chores.join)
        pool = stack.enter_context(WorkerPool(workers))
        network = stack.enter_context(WorkerPool(1, blames_calls=False))
        runner = LocalRunner(pool, workers, lambda: network)
        stack.callback(chores.stopping.set)
        warming = [pool.submit(warm_up) for _ in range(workers)]
        facts, calibration = runner.call(scorer.load), runner.call(scorer.calibration)
        check_used(scorer.outline.family, calibration, clinical=clinical is not None, priors=False)
        seen = patients_seen_by(scorer.paths)
        served = ServedModel(scorer, facts, calibration, seen, clinical_file)
        jobs.uses_priors = served.uses_priors
        for started in warming:
            started.result()

        job_scorer = JobScorer(jobs, runner, steps, served)
        for _ in range(workers):
            chores.repeat(job_scorer.work, pause_s=0)
        chores.repeat(partial(job_scorer.work, only_revisions=True), pause_s=0)  # an edit should not wait for a scan
        chores.repeat(partial(wipe_withdrawn, jobs), CHORE_INTERVAL_S)
        chores.repeat(jobs.remove_old_images, CHORE_INTERVAL_S)
        if destination := settings.destination:
            chores.repeat(Courier(jobs, destination).deliver_next, CHORE_INTERVAL_S)
        if (dicom_port := settings.dicom_port) is not None:
            dicom_port = stack.enter_context(dicom_node(jobs, dicom_port))
        stack.enter_context(http_server(build_app(jobs, served), listener))
        host = f"[{settings.host}]" if family == socket.AF_INET6 else settings.host
        yield Service(f"http://{host}:{listener.getsockname()[1]}", dicom_port)


class _Chores:
    """Background threads that outlast any error. A chore that returns True has more to do at once."""

    def __init__(self) -> None:
        self.stopping = threading.Event()
        self._threads: list[threading.Thread] = []

    def repeat(self, chore: Callable[[], bool | None], pause_s: float) -> None:
        self._threads.append(threading.Thread(target=self._repeat, args=(chore, pause_s), daemon=True))
        self._threads[-1].start()

    def join(self) -> None:
        for thread in self._threads:
            thread.join()

    def _repeat(self, chore: Callable[[], bool | None], pause_s: float) -> None:
        while not self.stopping.wait(pause_s):
            try:
                while chore() and not self.stopping.is_set():
                    pass
            except Exception as error:
                if not self.stopping.wait(CHORE_INTERVAL_S):
                    log.error("A chore failed, and will be tried again: %s", for_the_log(error))


@contextmanager
def http_server(app: FastAPI, listener: socket.socket) -> Iterator[None]:
    config = uvicorn.Config(
        app, log_config=None, access_log=False, lifespan="off", ws="none", timeout_graceful_shutdown=2
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()
