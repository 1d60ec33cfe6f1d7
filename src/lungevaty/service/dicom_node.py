"""The node that a PACS sends images to."""

import logging
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pynetdicom import AE, VerificationPresentationContexts, _config, evt
from pynetdicom.events import Event

from lungevaty.batch.tasks import digest
from lungevaty.service.dicom_results import MANUFACTURER
from lungevaty.service.jobs import JobQueue, QueueFullError, TooLargeError
from lungevaty.service.settings import ServiceSettings

log = logging.getLogger(__name__)

SUCCESS, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
MOST_ASSOCIATIONS = 64
LARGEST_PDU_BYTES = 1 << 20


@contextmanager
def dicom_node(jobs: JobQueue, settings: ServiceSettings, port: int) -> Iterator[int]:
    """Listen in the background, and yield the port that was bound."""
    node = AE(settings.ae_title)
    node.require_called_aet = True
    node.maximum_associations, node.maximum_pdu_size = MOST_ASSOCIATIONS, LARGEST_PDU_BYTES
    node.supported_contexts = VerificationPresentationContexts
    # Take any object in the sender's first choice of encoding: a PACS sends whole studies, and may retry one for ever
    # if a part is rejected. Listing the kinds instead would also cost 0.1 s an association, to copy the list.
    _config.UNRESTRICTED_STORAGE_SERVICE = True
    server: Any = node.start_server(
        (settings.dicom_host, port),
        block=False,
        evt_handlers=[(evt.EVT_REQUESTED, _turn_away_strangers, [settings]), (evt.EVT_C_STORE, _store, [jobs])],
    )
    try:
        yield server.server_address[1]
    finally:
        node.shutdown()


def _turn_away_strangers(event: Event, settings: ServiceSettings) -> None:
    request, address = event.assoc.requestor.primitive, event.assoc.requestor.address
    title = request.calling_ae_title if request else ""
    if settings.senders and not any(sender.matches(title, address) for sender in settings.senders):
        log.warning("Rejected %r at %s, which is not among the senders.", title, address)
        event.assoc.acse.send_reject(0x01, 0x01, 0x03)  # for good, by the user: calling AE title not recognised
        event.assoc.kill()


def _store(event: Event, jobs: JobQueue) -> int:
    """Answer success only once the object is on disk. Its pixels are not decoded here."""
    dataset = event.dataset
    if dataset.get("Manufacturer") == MANUFACTURER and dataset.get("Modality") != "CT":
        return SUCCESS  # our own result, forwarded back
    study, instance = dataset.get("StudyInstanceUID"), dataset.get("SOPInstanceUID")
    if not study or not instance:
        return CANNOT_UNDERSTAND
    try:
        patient = str(dataset.get("PatientID") or "")
        jobs.add_image(digest([str(study), patient]), f"{digest(str(instance))}.dcm", event.encoded_dataset())
    except (QueueFullError, TooLargeError, OSError, sqlite3.Error) as error:
        log.warning("An image was turned away: %s", error)
        return OUT_OF_RESOURCES
    return SUCCESS
