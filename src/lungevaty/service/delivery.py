"""Sending results to the destination, until it has taken them."""

import logging
import time
from pathlib import Path
from typing import Literal

import pydicom
from pynetdicom import AE
from pynetdicom.status import code_to_category

from lungevaty.service.jobs import JobQueue
from lungevaty.service.settings import Destination

log = logging.getLogger(__name__)

FIRST_RETRY_S, LONGEST_RETRY_S = 2.0, 600.0
TIMEOUT_S = 30.0


def deliver_due_results(jobs: JobQueue, destination: Destination, ae_title: str) -> None:
    """Try each once. A result that the destination rejects holds up no other."""
    with jobs.transaction() as database:
        due = database.execute("SELECT * FROM outbox WHERE due <= ? ORDER BY due", [time.time()]).fetchall()
    for result in due:
        try:
            _send(jobs.folder / result["folder"], destination, ae_title)
        except (OSError, ValueError, RuntimeError) as error:  # the last two: an object not accepted, a lost association
            delay_s = min(FIRST_RETRY_S * 2 ** min(result["attempts"], 16), LONGEST_RETRY_S)
            log.warning("Job %s was not delivered; next try in %.0f s. %s", result["job"], delay_s, error)
            change = "attempts = attempts + 1, due = ? WHERE folder = ? AND due IS NOT NULL"
            values = [time.time() + delay_s, result["folder"]]
        else:
            log.info("Job %s was delivered.", result["job"])
            change, values = "delivered = 1, due = NULL WHERE folder = ?", [result["folder"]]
        with jobs.transaction() as database:
            database.execute(f"UPDATE outbox SET {change}", values)


def delivery_state(jobs: JobQueue, job_id: str) -> Literal["kept", "pending", "delivered"] | None:
    """Say what has become of a job's latest DICOM result."""
    with jobs.transaction() as database:
        result = database.execute("SELECT * FROM outbox WHERE job = ? ORDER BY rowid DESC", [job_id]).fetchone()
    return result and ("delivered" if result["delivered"] else "pending" if result["due"] else "kept")


def _send(folder: Path, destination: Destination, ae_title: str) -> None:
    objects = [pydicom.dcmread(file) for file in sorted(folder.iterdir())]
    sender = AE(ae_title)
    sender.connection_timeout = sender.acse_timeout = sender.dimse_timeout = TIMEOUT_S
    for dataset in objects:
        sender.add_requested_context(dataset.SOPClassUID)
    association = sender.associate(destination.host, destination.port, ae_title=destination.ae_title)
    if not association.is_established:
        raise ConnectionError(f"{destination.ae_title} is unreachable or rejected the association.")
    try:
        for dataset in objects:
            status = association.send_c_store(dataset).get("Status")
            if status is None or code_to_category(status) not in ("Success", "Warning"):
                raise ConnectionError(
                    f"{destination.ae_title} answered {'nothing' if status is None else hex(status)}."
                )
    finally:
        association.release()
