"""The node that a PACS sends images to."""

import logging
import sqlite3
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from typing import Any

from pydicom import Dataset, uid
from pydicom.uid import UID
from pynetdicom import AE, VerificationPresentationContexts, build_context, evt
from pynetdicom.events import Event
from pynetdicom.pdu_primitives import SOPClassCommonExtendedNegotiation
from pynetdicom.service_class import ServiceClass, StorageServiceClass
from pynetdicom.sop_class import uid_to_service_class

from lungevaty.batch.tasks import digest
from lungevaty.imaging.dicom.attributes import CT_CLASSES
from lungevaty.service.intake import QueueFullError, TooLargeError, add_image
from lungevaty.service.job import Labels
from lungevaty.service.jobs import JobQueue
from lungevaty.service.settings import ServiceSettings

log = logging.getLogger(__name__)

SUCCESS, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
MOST_ASSOCIATIONS = 64
LARGEST_PDU_BYTES = 1 << 20

LOSSLESS_SYNTAXES = (
    *uid.UncompressedTransferSyntaxes,
    *(uid.JPEGLossless, uid.JPEGLosslessSV1, uid.JPEGLSLossless, uid.JPEG2000Lossless, uid.RLELossless),
    *(uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL),
)
LOSSY_SYNTAXES = (uid.JPEG2000, uid.HTJ2K, uid.JPEGLSNearLossless)  # that we decode at a CT's depth


@contextmanager
def dicom_node(jobs: JobQueue, port: int) -> Iterator[int]:
    """Listen in the background, and yield the port that was bound."""
    node = AE(jobs.settings.ae_title)
    node.require_called_aet = True
    node.maximum_associations, node.maximum_pdu_size = MOST_ASSOCIATIONS, LARGEST_PDU_BYTES
    node.supported_contexts = VerificationPresentationContexts
    warnings.filterwarnings("ignore", module="pydicom")  # those about malformed headers would put values in the log
    handlers: list[Any] = [
        (evt.EVT_REQUESTED, _answer_request, [jobs.settings]),
        (evt.EVT_SOP_COMMON, _store_private_classes),
        (evt.EVT_C_STORE, _store, [jobs]),
    ]
    server: Any = node.start_server((jobs.settings.dicom_host, port), block=False, evt_handlers=handlers)
    try:
        yield server.server_address[1]
    finally:
        node.shutdown()


def _answer_request(event: Event, settings: ServiceSettings) -> None:
    request, address = event.assoc.requestor.primitive, event.assoc.requestor.address
    title = request.calling_ae_title if request else ""
    if settings.senders and not any(sender.matches(title, address) for sender in settings.senders):
        log.warning("Rejected %r at %s, which is not among the senders.", title, address)
        event.assoc.acse.send_reject(0x01, 0x01, 0x03)  # for good, by the user: calling AE title not recognised
        event.assoc.kill()
        return
    # Take every kind of object: a PACS sends whole studies, and may retry one for ever if a part is rejected.
    contexts = [
        build_context(kind, [*syntaxes])
        for kind, proposed in _storage_proposed(event).items()
        if (syntaxes := _in_our_order(kind, proposed))
    ]
    event.assoc.acceptor.supported_contexts = [*VerificationPresentationContexts, *contexts]


def _in_our_order(kind: UID, proposed: list[UID]) -> list[UID]:
    """Put lossless syntaxes first. Leave out those in which we could not read a CT, so that its sender converts it."""
    lossless = [syntax for syntax in proposed if syntax in LOSSLESS_SYNTAXES]
    others = [syntax for syntax in proposed if syntax in LOSSY_SYNTAXES or kind not in CT_CLASSES]
    return list(dict.fromkeys([*lossless, *others]))


def _storage_proposed(event: Event) -> dict[UID, list[UID]]:
    """Return the transfer syntaxes proposed for each class that is for storage, or is unknown and may be."""
    proposed: dict[UID, list[UID]] = defaultdict(list)
    for context in event.assoc.requestor.requested_contexts:
        if kind := context.abstract_syntax:
            service = uid_to_service_class(kind)
            if service is ServiceClass or issubclass(service, StorageServiceClass):
                proposed[kind] += context.transfer_syntax
    return proposed


def _store_private_classes(event: Event) -> dict[UID, SOPClassCommonExtendedNegotiation]:
    """Tell pynetdicom that they are for storage. It aborts on a class that it does not know."""
    items = {kind: SOPClassCommonExtendedNegotiation() for kind in _storage_proposed(event)}
    for kind, item in items.items():
        item.sop_class_uid, item.service_class_uid = kind, UID(StorageServiceClass.uid)
    return items


def _store(event: Event, jobs: JobQueue) -> int:
    """Answer success once a CT image is on disk, or at once for anything else. No pixels are decoded here."""
    if event.context.transfer_syntax not in LOSSLESS_SYNTAXES + LOSSY_SYNTAXES:
        return SUCCESS
    dataset = event.dataset
    if not _is_ct_image(dataset, event.context.abstract_syntax):
        return SUCCESS
    study, instance = dataset.get("StudyInstanceUID"), dataset.get("SOPInstanceUID")
    if not study or not instance:
        return CANNOT_UNDERSTAND
    try:
        patient = str(dataset.get("PatientID") or "")
        labels = Labels(patient_id=patient.strip(), scan_date=_study_date(dataset))
        name = f"{digest(str(instance))}.dcm"
        add_image(jobs, digest([str(study), patient]), labels, name, event.encoded_dataset())
    except (QueueFullError, TooLargeError, OSError, sqlite3.Error) as error:
        log.warning("An image was turned away: %s", error)
        return OUT_OF_RESOURCES
    return SUCCESS


def _study_date(dataset: Dataset) -> str:
    try:
        return date.fromisoformat(str(dataset.get("StudyDate"))).isoformat()
    except ValueError:
        return ""


def _is_ct_image(dataset: Dataset, kind: UID) -> bool:
    """A CT's dose screens and reports are not, and nor are our own results. A CT slice in another class has a place."""
    if kind in CT_CLASSES:
        return dataset.get("Modality") in ("CT", "", None)
    return dataset.get("Modality") == "CT" and "PixelData" in dataset and "ImagePositionPatient" in dataset
