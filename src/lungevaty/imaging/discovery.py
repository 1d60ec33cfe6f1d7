"""Finding the scans in an export: one Scan or Refusal for each study and each volume file."""

import hashlib
import os
import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import TypeVar

from lungevaty.core.errors import InputError, ScanRefusedError
from lungevaty.core.file_names import valid_utf8
from lungevaty.core.prediction import Refusal
from lungevaty.core.reasons import Reason
from lungevaty.core.scan import Scan
from lungevaty.imaging.dicom.choice import choose
from lungevaty.imaging.dicom.header import read_header
from lungevaty.imaging.dicom.series_reading import NO_SCAN_MESSAGE
from lungevaty.imaging.dicom.studies import Catalogue, Series, Study
from lungevaty.imaging.files import Obstacle, archive_of, walk
from lungevaty.imaging.hounsfield import check_not_mask
from lungevaty.imaging.reading import check_chest_sized
from lungevaty.imaging.volume_files import is_volume_file, open_volume_file

Item = TypeVar("Item")

_PROGRESS_INTERVAL_S = 10.0
_OTHER_ARCHIVES = (".tar", ".tgz", ".tar.gz", ".tar.xz", ".tar.bz2", ".7z", ".rar", ".iso")


@dataclass(frozen=True)
class Rejection:
    """A series or file that was passed over."""

    path: Path
    reason: Reason
    message: str
    scan_id: str = ""  # of its study
    patient_id: str = ""
    series_uid: str = ""
    description: str = ""
    file_count: int = 1


@dataclass(frozen=True)
class Discovery:
    scans: list[Scan] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)  # reading a refusal's scan refuses it again
    rejected: list[Rejection] = field(default_factory=list)


class _Progress:
    """A line on standard error now and then, once the work has proved slow."""

    def __init__(self, what: str) -> None:
        self._what, self._count, self._due = what, 0, time.monotonic() + _PROGRESS_INTERVAL_S

    def of(self, items: Iterable[Item]) -> Iterator[Item]:
        for item in items:
            yield item
            self._count += 1
            if time.monotonic() > self._due:
                print(f"{self._count:,} {self._what}", file=sys.stderr, flush=True)
                self._due = time.monotonic() + _PROGRESS_INTERVAL_S


def find_scans(paths: Iterable[Path]) -> Discovery:
    """Walk folders, zips and files, and choose one series in each study."""
    found, roots = Discovery(), _roots(paths)
    seen_folders: set[tuple[int, int]] = set()
    files = _Progress("files read")
    with closing(Catalogue()) as catalogue:
        for root in roots:
            rejected_before, has_rows = len(found.rejected), False
            for file in files.of(walk(root, seen_folders)):
                has_rows |= _take_file(file, found, catalogue)
            if not has_rows:
                nothing = Rejection(Path(root), Reason.NO_SCAN, NO_SCAN_MESSAGE)
                first = [*found.rejected[rejected_before:], nothing][0]
                found.refusals.append(Refusal(_scan_of_path(root), first.reason, first.message))
        files_under = _files_under(catalogue, roots)
        for study in _Progress("studies sorted").of(catalogue.studies()):
            _take_study(study, found, files_under)
        _take_strays(catalogue, found)
    scans = {scan.scan_id: scan for scan in found.scans}  # links may lead to one file twice
    refusals = {refusal.scan.scan_id: refusal for refusal in found.refusals}
    return Discovery(
        sorted(scans.values(), key=_order),
        sorted(refusals.values(), key=lambda refusal: _order(refusal.scan)),
        sorted(found.rejected, key=lambda rejection: (rejection.path, rejection.series_uid)),
    )


def locate_series(paths: Iterable[Path]) -> dict[str, Scan]:
    """Return where each DICOM series lies, by SeriesInstanceUID, without choosing or judging any."""
    roots = _roots(paths)
    seen_folders: set[tuple[int, int]] = set()
    files = _Progress("files read")
    with closing(Catalogue()) as catalogue:
        for root in roots:
            for file in files.of(walk(root, seen_folders)):
                if isinstance(file, str) and (header := read_header(file)):
                    catalogue.add(header)
        files_under = _files_under(catalogue, roots)
        return {
            series.uid: _scan_of_series(study, series, files_under)
            for study in catalogue.studies()
            for series in study.series
        }


def _roots(paths: Iterable[Path]) -> list[str]:
    """Return the paths that do not lie inside one another."""
    roots = dict.fromkeys(Path(os.path.abspath(path)) for path in paths)
    for root in roots:
        if not os.path.lexists(root):
            raise InputError(f"There is no file or folder {root}.")
    return [str(root) for root in roots if roots.keys().isdisjoint(root.parents)]


def _take_file(file: str | Obstacle, found: Discovery, catalogue: Catalogue) -> bool:
    """Say whether the file leads to a scan or a refusal."""
    if isinstance(file, Obstacle):
        found.refusals.append(Refusal(_scan_of_path(file.path), file.reason, file.message))
        return True
    if is_volume_file(file):
        return _take_volume_file(file, found)
    if file.lower().endswith(_OTHER_ARCHIVES):
        found.rejected.append(Rejection(Path(file), Reason.PACKED, "Only zips are read in place. Unpack it."))
    elif header := read_header(file):
        catalogue.add(header)
        return not header.fault or header.modality == "CT"
    return False


def _take_volume_file(path: str, found: Discovery) -> bool:
    scan = _scan_of_path(path)
    try:
        file = open_volume_file(Path(path))
        if file.first_slice().min() >= 0:  # a CT has air in its first slice, so no more of it is read
            check_not_mask(file.voxels())
        check_chest_sized(file)
        found.scans.append(scan)
    except ScanRefusedError as refusal:
        if refusal.reason == Reason.MASK_FILE:
            found.rejected.append(Rejection(Path(path), refusal.reason, refusal.message))
            return False
        found.refusals.append(Refusal(scan, refusal.reason, refusal.message))
    return True


def _take_study(study: Study, found: Discovery, files_under: Counter[str]) -> None:
    choice = choose(study.series)
    if choice.stack:
        scan = _scan_of_series(study, choice.stack.series, files_under)
        found.scans.append(scan)
    else:
        nearest = choice.passed_over[0]
        scan = _scan_of_series(study, nearest.series, files_under, with_strays=nearest.reason == Reason.UNREADABLE)
        found.refusals.append(Refusal(scan, nearest.reason, nearest.message))
    for series, reason, message in choice.passed_over:
        files = [header.file for header in series.headers]
        about = scan.scan_id, scan.patient_id, series.uid, series.headers[0].description, len(files)
        found.rejected.append(Rejection(Path(_common_path(files)), reason, message, *about))


def _take_strays(catalogue: Catalogue, found: Discovery) -> None:
    """Account for files too damaged to name their series. In a folder with no series, they may be a whole study."""
    for folder, strays in catalogue.strays.items():
        found.rejected.extend(Rejection(Path(stray.file), stray.reason, stray.message) for stray in strays)
        first = next((stray for stray in strays if stray.ct), None)
        if first and not catalogue.holds_series(folder):
            found.refusals.append(Refusal(_scan_of_path(first.file), first.reason, first.message))


def _scan_of_path(path: str) -> Scan:
    return Scan(_scan_id(os.path.realpath(path)), Path(path))


def _scan_of_series(study: Study, series: Series, files_under: Counter[str], with_strays: bool = False) -> Scan:
    files = [header.file for header in series.headers]
    files += [stray.file for stray in (series.damaged + series.nearby if with_strays else series.damaged)]
    path = _common_path(files)
    while valid_utf8(path) != path:  # the list of files can hold such names, and a manifest cannot
        path = os.path.dirname(path)
    alone = files == [path] or files_under[path] == len(files)
    first = series.headers[0]
    return Scan(
        _scan_id(study.key),
        Path(path),
        first.patient_id,
        series.uid,
        files=() if alone else tuple(file[len(path) :].lstrip(os.sep) for file in files),
        extra={"scan_date": _iso_date(first.study_date)},
    )


def _scan_id(key: str) -> str:
    """Return a digest, because PatientID and the names of files and folders may all be a patient's name."""
    return f"ct-{hashlib.sha256(os.fsencode(key)).hexdigest()[:16]}"


def _common_path(files: list[str]) -> str:
    """Return the folder, zip or single file that holds all the files."""
    path = files[0] if len(files) == 1 else os.path.commonpath(list({os.path.dirname(file) for file in files}))
    return archive_of(path) or path


def _files_under(catalogue: Catalogue, roots: list[str]) -> Counter[str]:
    """Count the DICOM files at any depth in each folder that was walked whole."""
    counts: Counter[str] = Counter()
    tops = set(roots)
    for folder, count in catalogue.files_in.items():
        chain = [folder]
        while chain[-1] not in tops and (parent := os.path.dirname(chain[-1])) != chain[-1]:
            chain.append(parent)
        if chain[-1] in tops:
            counts.update(dict.fromkeys(chain, count))
    return counts


def _iso_date(dicom_date: str) -> str:
    try:
        return date.fromisoformat(dicom_date.replace(".", "")).isoformat()
    except ValueError:
        return ""


def _order(scan: Scan) -> tuple[str, ...]:
    return scan.patient_id, scan.extra.get("scan_date", ""), str(scan.path), scan.scan_id
