"""Clients of the service, and a PACS of our own for it to deliver to."""

import re
import socket
from contextlib import contextmanager

import httpx
import pydicom
from pynetdicom import AE, AllStoragePresentationContexts, evt

from lungevaty.imaging.dicom_export import write_dicom_series
from lungevaty.service.server import Service
from tests.support.batches import running, small_phantom, wait_for


def write_study(folder, seed, **header):
    return write_dicom_series(folder, small_phantom(seed).volume, **{"PatientID": f"p{seed}", **header})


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
    """Keeps what it is sent, except for the patients in `rejects`."""

    def __init__(self):
        self.stored, self.rejected, self.rejects = [], [], set()
        self._node = AE("PACS")
        self._node.supported_contexts = AllStoragePresentationContexts
        server = self._node.start_server(("127.0.0.1", 0), block=False, evt_handlers=[(evt.EVT_C_STORE, self._store)])
        self.port, self.close = server.server_address[1], self._node.shutdown

    def of(self, patient_id):
        return [dataset for dataset in self.stored if dataset.PatientID == patient_id]

    def _store(self, event):
        dataset = event.dataset
        dataset.file_meta = event.file_meta
        is_rejected = dataset.PatientID in self.rejects
        (self.rejected if is_rejected else self.stored).append(dataset)
        return 0xA700 if is_rejected else 0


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
