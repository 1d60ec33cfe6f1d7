"""Finding the studies in a job's files, and giving each its own folder. It runs in a worker."""

import errno
import hashlib
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from lungevaty.core.errors import ScanRefusedError
from lungevaty.core.file_names import valid_utf8
from lungevaty.core.prediction import Refusal
from lungevaty.core.reasons import Reason
from lungevaty.core.scan import Scan
from lungevaty.imaging.discovery import find_scans, scan_of, study_files
from lungevaty.imaging.files import READ_ERRORS, archive_of, close_archives, files_on_disk, open_file
from lungevaty.service.intake import flush_tree
from lungevaty.service.job import Job, Labels, Origin

MOST_UNPACKED = 4  # times the limit on an upload; DICOM shrinks to about half in a zip
MOST_NOTED = 3


class Sorted(NamedTuple):
    studies: list[Labels]  # if there are several, their files are in the job's parts/0, parts/1 and so on
    note: str


@contextmanager
def closing_archives() -> Iterator[None]:
    """A zip that a worker kept open would outlive its deletion."""
    try:
        yield
    finally:
        close_archives()


def only_study(job: Job) -> Scan | Refusal:
    studies, _ = _studies_in(job.images)
    if len(studies) > 1:
        raise ScanRefusedError(Reason.SEVERAL_STUDIES, f"The files hold {len(studies)} studies. Send one at a time.")
    return studies[0]


def sort_upload(job: Job, limit_mb: int) -> Sorted:
    shutil.rmtree(job.parts, ignore_errors=True)  # of a try that was cut off
    studies, passed_over = _studies_in(job.images)
    scans = list(map(scan_of, studies))
    note = " ".join(f"Passed over: {refusal.message}" for refusal in passed_over[:MOST_NOTED])
    if len(passed_over) > MOST_NOTED:
        note += f" So were {len(passed_over) - MOST_NOTED:,} more."
    if len(scans) == 1 or job.origin is Origin.ARK:
        files = [str(file) for file in files_on_disk(scans[0])]
        name = _name(job, files[:1]) if _is_a_file(scans[0]) else job.labels.name or _name(job, files)
        return Sorted([_labels(scans[0], name)], valid_utf8(note))
    of_dicom = study_files([_root(job.images)])
    files_of = [of_dicom.get(scan.scan_id) or list(map(str, files_on_disk(scan))) for scan in scans]
    _check_room(job, [file for files in files_of for file in files], limit_mb)
    for number, files in enumerate(files_of):
        for file in files:
            _copy(file, job.parts / str(number) / os.path.relpath(file, job.images))
    flush_tree(job.parts)
    names = [_name(job, files[:1] if _is_a_file(scan) else files) for scan, files in zip(scans, files_of, strict=True)]
    return Sorted(list(map(_labels, scans, names)), valid_utf8(note))


def _studies_in(folder: Path) -> tuple[list[Scan | Refusal], list[Refusal]]:
    """Return the studies, the usable ones first, and the archives beside them that could not be read."""
    found = find_scans([_root(folder)])
    folders_of_zips = {scan.path.parent for scan in found.scans if scan.path and scan.path.suffix.lower() == ".zip"}

    def is_litter(scan: Scan) -> bool:
        """A CD's viewer is such an archive. A zip sent by itself, or beside zipped studies, was meant as a study."""
        path = scan.path or folder
        is_astray = path.suffix.lower() == ".zip" and path.parent not in (folder, *folders_of_zips)
        return not scan.extra and (is_astray or bool(archive_of(str(path))))

    litter = [refusal for refusal in found.refusals if is_litter(refusal.scan)]
    studies: list[Scan | Refusal] = [*found.scans, *(one for one in found.refusals if not is_litter(one.scan))]
    return (studies, litter) if studies else ([litter[0]], litter[1:])


def _root(folder: Path) -> Path:
    """Name a file that came alone, as its user would name it to `predict`: a zip then needs no suffix."""
    entries = list(folder.iterdir())
    return entries[0] if len(entries) == 1 else folder


def _is_a_file(scan: Scan) -> bool:
    """Only a DICOM study has columns from its headers."""
    return not scan.extra and bool(scan.path and scan.path.is_file())


def _labels(scan: Scan, name: str) -> Labels:
    """`predict` knows a volume file by its path. An upload has none, so it is known by its content."""
    scan_id = scan.scan_id
    if _is_a_file(scan):
        content = hashlib.sha256()
        for path in filter(Path.is_file, files_on_disk(scan)):
            with path.open("rb") as file:
                content.update(hashlib.file_digest(file, "sha256").digest())
        scan_id = f"ct-{content.hexdigest()[:16]}"
    return Labels(name, scan_id, valid_utf8(scan.patient_id), scan.extra.get("scan_date", ""))


def _name(job: Job, files: Sequence[str]) -> str:
    return upload_name([os.path.relpath(file, job.images) for file in files])


def upload_name(files: Sequence[str]) -> str:
    """Return the file or folder that holds all the files, or else the first and their number."""
    if not files:
        return ""
    return valid_utf8(os.path.commonpath(files) or f"{min(files)} and {len(files) - 1:,} more")


def _check_room(job: Job, files: Sequence[str], limit_mb: int) -> None:
    size = 0
    for name in files:
        try:
            file, file_size = open_file(name)
        except READ_ERRORS:
            continue
        file.close()
        size += file_size
    if size > MOST_UNPACKED * limit_mb * 10**6:
        message = f"Its studies unpack to more than {MOST_UNPACKED * limit_mb:,} MB. Send fewer at a time."
        raise ScanRefusedError(Reason.TOO_LARGE, message)
    if size > shutil.disk_usage(job.folder).free:
        raise OSError(errno.ENOSPC, "There is no room on the disk to unpack the upload's studies")


def _copy(name: str, target: Path) -> None:
    """A file that is missing or damaged stays so, and is refused by name with its own study."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        with target.open("wb") as copy, open_file(name)[0] as source:
            shutil.copyfileobj(source, copy)
    except FileNotFoundError:
        target.unlink()
    except READ_ERRORS as error:
        if getattr(error, "errno", None):  # the disk's fault, and not the zip's
            raise
        os.truncate(target, target.stat().st_size // 2)
