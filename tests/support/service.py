"""Clients of the service, and a PACS of our own for it to deliver to."""

import io
import re
import resource
import socket
import tempfile
from contextlib import closing, contextmanager, suppress
from copy import deepcopy
from functools import cache, partial
from pathlib import Path

import httpx
import pandas as pd
import pydicom
import pytest
from pydicom.uid import ComprehensiveSRStorage, SecondaryCaptureImageStorage
from pynetdicom import AE, evt

from lungevaty.batch.pipeline import Step
from lungevaty.batch.runner import LocalRunner, in_this_process
from lungevaty.demo.phantom import make_phantom
from lungevaty.imaging.dicom_export import write_dicom_series
from lungevaty.imaging.volume_files import write_nifti
from lungevaty.inference.scorer import Scorer
from lungevaty.inference.steps import prepare
from lungevaty.service.delivery import Courier
from lungevaty.service.dicom_node import dicom_node
from lungevaty.service.http_api import build_app
from lungevaty.service.jobs import JobQueue
from lungevaty.service.scoring import JobScorer
from lungevaty.service.served_model import ClinicalFile, ServedModel
from lungevaty.service.server import Service, http_server
from lungevaty.service.settings import Destination, ServiceSettings
from lungevaty.store.seen_patients import patients_seen_by
from tests.support.batches import running, wait_for
from tests.support.exports import merge_into_enhanced


@cache
def coarse_chest(seed, slice_mm=5.0, visit=0):
    """Visits differ in their noise."""
    return make_phantom(seed, spacing_mm=(slice_mm, 7.0, 7.0), visit=visit).volume


def write_study(folder, seed, slice_mm=5.0, visit=0, **header):
    return write_dicom_series(folder, coarse_chest(seed, slice_mm, visit), **{"PatientID": f"p{seed}", **header})


def write_volume(path, seed, visit=0):
    volume = coarse_chest(seed, visit=visit)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_nifti(path, volume.hu, volume.grid)
    return path


@cache
def _series(seed, slice_mm, visit):
    uids = {"StudyInstanceUID": f"2.25.{seed}", "SeriesInstanceUID": f"2.25.{seed}.{round(10 * slice_mm)}"}
    with tempfile.TemporaryDirectory() as folder:
        files = write_study(Path(folder), seed, slice_mm, visit, **uids)
        return pydicom.dcmread(merge_into_enhanced(files, Path(folder, "whole.dcm")))


def series(seed, slice_mm=2.5, visit=0, **header):
    """A whole series as one object, which is quick to send. Its UIDs follow from the seed and the thickness."""
    dataset = deepcopy(_series(seed, slice_mm, visit))
    dataset.update(header)
    return dataset


def http(service, **options):
    return httpx.Client(base_url=service.url, trust_env=False, timeout=180, **options)


def parts(files, field="files"):
    return [(field, (file.name, file.read_bytes())) for file in files]


def done(client, job_id):
    return wait_for(lambda: (job := client.get(f"/jobs/{job_id}").json())["state"] == "done" and job)


def send(service, objects, title="PACS", called="LUNGEVATY"):
    """Store files or datasets over one association. Return the statuses, or None if it was rejected."""
    datasets = [each if isinstance(each, pydicom.Dataset) else pydicom.dcmread(each) for each in objects]
    sender = AE(title)
    for kind in {(dataset.SOPClassUID, dataset.file_meta.TransferSyntaxUID) for dataset in datasets}:
        sender.add_requested_context(*kind)
    association = sender.associate("127.0.0.1", service.dicom_port, ae_title=called)
    if not association.is_established:
        return None
    association.dul.socket.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    statuses = [association.send_c_store(dataset).Status for dataset in datasets]
    association.release()
    return statuses


class Pacs:
    """Keeps what it is sent, except for the patients and modalities in `rejects`. While `is_down` it hangs up."""

    def __init__(self, classes=(ComprehensiveSRStorage, SecondaryCaptureImageStorage), syntaxes=None):
        self.stored, self.rejected, self.rejects, self.is_down = [], [], set(), False
        self.hangs_up_on = None
        self._node = AE("PACS")
        for kind in classes:
            self._node.add_supported_context(kind, syntaxes)
        handlers = [(evt.EVT_C_STORE, self._store), (evt.EVT_REQUESTED, self._answer)]
        server = self._node.start_server(("127.0.0.1", 0), block=False, evt_handlers=handlers)
        self.destination, self.close = Destination("PACS", *server.server_address), self._node.shutdown

    def of(self, patient_id):
        return [dataset for dataset in self.stored if dataset.PatientID == patient_id]

    def reports(self, patient_id):
        return [dataset for dataset in self.of(patient_id) if dataset.Modality == "SR"]

    def _answer(self, event):
        if self.is_down or self.hangs_up_on == event.assoc.requestor.requested_contexts[0].abstract_syntax:
            event.assoc.abort()

    def _store(self, event):
        dataset = event.dataset
        dataset.file_meta = event.file_meta
        is_rejected = bool({dataset.PatientID, dataset.Modality} & self.rejects)
        (self.rejected if is_rejected else self.stored).append(dataset)
        return 0xA700 if is_rejected else 0


class Desk:
    """The service's parts in this process, where nothing happens until a test calls `settle`. It starts at once."""

    def __init__(self, stack, model, data, clinical=None, date_order=None, **settings):
        data.mkdir(exist_ok=True)
        self.data, self.network_runs, self.network_faults = data, 0, []
        settings = ServiceSettings(**{"data": data, "dicom_port": 0, "quiet_s": 0, "keep_free_mb": 0, **settings})
        self.jobs = stack.enter_context(closing(JobQueue(settings)))
        scorer = Scorer.of(model, "cpu", "float32")
        clinical = ClinicalFile(clinical, date_order)
        served = ServedModel(scorer, scorer.load(), scorer.calibration(), patients_seen_by(scorer.paths), clinical)
        self.jobs.uses_priors = served.uses_priors

        def score(prepared):
            if self.network_faults:
                raise self.network_faults.pop()
            self.network_runs += 1
            return scorer.score(prepared)

        reading = partial(prepare, scorer.outline.recipe, scorer.segmenter("builtin", None), True)
        here = in_this_process("cpu", stack)
        self._scorer = JobScorer(self.jobs, LocalRunner(here, 1, lambda: here), [Step(reading), Step(score)], served)
        self.courier = settings.destination and Courier(self.jobs, settings.destination)
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        stack.enter_context(http_server(build_app(self.jobs, served), listener))
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self.dicom_port = stack.enter_context(dicom_node(self.jobs, 0))
        self.client = stack.enter_context(http(self, auth=settings.token and ("anyone", settings.token)))

    def step(self):
        self._scorer.work()

    def settle(self):
        """Finish every job, remove the images that are due, and try each delivery once."""
        while self.jobs.unfinished():
            self.step()
            assert not (held_up := [job["notes"] for job in self.listed() if "tried again" in str(job)]), held_up
        self.jobs.remove_old_images()
        for (file,) in self.jobs.read("SELECT file FROM outbox"):
            self.jobs.retries.forget(file)
        while self.courier and self.courier.deliver_next():
            pass

    def listed(self, **query):
        return self.client.get("/jobs", params=query).raise_for_status().json()

    def job(self, job_id):
        return self.client.get(f"/jobs/{job_id}").json()

    def upload(self, *paths, **fields):
        """Upload files and folders under their own names, as the page does. Return the jobs once they are done."""
        files = [(path, file) for path in paths for file in sorted([path, *path.rglob("*")]) if file.is_file()]
        named = [("files", (str(file.relative_to(path.parent)), file.read_bytes())) for path, file in files]
        upload = self.client.post("/jobs", files=named, data=fields).raise_for_status().json()["upload"]
        self.settle()
        return self.listed(upload=upload, descending=False)

    def receive(self, *objects):
        """Send to the DICOM node, settle, and return the newest job."""
        assert set(send(self, objects)) == {0}
        self.settle()
        return self.listed()[0]

    def table(self, **query):
        text = self.client.get("/predictions.csv", params=query).raise_for_status().text
        return pd.read_csv(io.StringIO(text), dtype={"patient_id": str}, keep_default_na=False, na_values=[""])


@contextmanager
def full_disk(*process_ids):
    """Make every write to a file fail in these processes, SQLite's too."""
    if not hasattr(resource, "prlimit"):
        pytest.skip("needs Linux")

    def limit(size):
        for process_id in process_ids:
            with suppress(ProcessLookupError):
                resource.prlimit(process_id, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    limit(0)
    try:
        yield
    finally:
        limit(resource.RLIM_INFINITY)


def traces(folder, *texts):
    """Return the files that hold any of the texts, in their path or content."""
    found = {file: bytes(file.relative_to(folder)) + file.read_bytes() for file in folder.rglob("*") if file.is_file()}
    found |= {file: bytes(file.relative_to(folder)) for file in folder.rglob("*") if file.is_dir()}
    return [file for file, content in found.items() if any(text.encode() in content for text in texts)]


@contextmanager
def serve_command(*options, log, environment=None):
    """Run `lungevaty serve` on free loopback ports, and yield its process and addresses."""
    with running(
        "lungevaty", "serve", "--port", 0, "--dicom-port", 0, *options, log=log, environment=environment
    ) as process:
        wait_for(lambda: "Serving at" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        port, url = re.search(r"on 127.0.0.1:(\d+).*Serving at (\S+)", log.read_text(), re.S).groups()
        yield process, Service(url, int(port))


def _items(container):
    for item in container.get("ContentSequence", []):
        yield item
        yield from _items(item)


def numbers_in(report):
    numbers = [item for item in _items(report) if item.ValueType == "NUM"]
    return {
        item.ConceptNameCodeSequence[0].CodeValue: float(item.MeasuredValueSequence[0].NumericValue) for item in numbers
    }


def texts_in(report):
    return [item.TextValue for item in _items(report) if item.ValueType == "TEXT"]


def scores_in(report):
    return [numbers_in(report)[f"SCORE_{year}"] for year in range(1, 7)]
