"""Files in folders and zips, behind one kind of name: a member of a zip is `export.zip/series/1.dcm`.

Names are strings, because a million Path objects cost more time than reading their headers does. Nothing is unpacked.
"""

import bz2
import copy
import errno
import io
import os
import posixpath
import struct
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from contextlib import suppress
from functools import lru_cache
from pathlib import Path, PureWindowsPath
from typing import IO, NamedTuple

from lungevaty.core.errors import ScanRefusedError, raise_if_out_of_resources
from lungevaty.core.reasons import Reason
from lungevaty.core.scan import Scan
from lungevaty.imaging.isolation import Crash, isolated
from lungevaty.imaging.limits import MAX_FILE_BYTES
from lungevaty.imaging.text_headers import ITK_SUFFIXES, data_files
from lungevaty.imaging.volume_files import is_volume_file

READ_ERRORS = (
    OSError,
    EOFError,
    ValueError,
    OverflowError,
    NotImplementedError,
    struct.error,
    zlib.error,
    zipfile.BadZipFile,
)

_ENCRYPTED_OR_PATCHED = 0b110_0001  # among a member's flags
_LITTER = ("._", ".partial-")  # macOS's resource forks, and our own unfinished writes
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2)


class Obstacle(NamedTuple):
    """A folder, link or archive that may hold scans and cannot be entered."""

    path: str
    reason: Reason
    message: str


class _Archive(NamedTuple):
    file: zipfile.ZipFile
    members: dict[str, zipfile.ZipInfo]


def walk(path: str, seen_folders: set[tuple[int, int]], workers: Executor | None = None) -> Iterator[str | Obstacle]:
    """Yield every file at or under `path` in a fixed order, entering zips and following links to each folder once.

    A zip's directory is read on one of the `workers`, if there are any.
    """
    for file in _walk_disk(path, seen_folders):
        if isinstance(file, Obstacle):
            yield file
        elif file == path and archive_of(file):
            yield _packed(file) or file
        elif file.lower().endswith(".zip") or (file == path and _starts_like_zip(file)):
            members = isolated(_list_zip, file, workers)
            yield from [Obstacle(file, *members.blaming(shown_name(file)))] if isinstance(members, Crash) else members
        else:
            yield file


def files_on_disk(scan: Scan, workers: Executor | None = None) -> list[Path]:
    """Return the files that reading a scan may open, a zip standing for its members. It never raises for a bad scan.

    A volume file's header may name a second file. It is read on one of the `workers`, if there are any.
    """
    if scan.path is None:
        return []
    if scan.path.name.lower().endswith(ITK_SUFFIXES) and os.path.isfile(scan.path):
        with suppress(ScanRefusedError, OSError):  # reading the scan will say what is wrong with it
            detached = isolated(data_files, scan.path, workers)
            return [scan.path, *([] if isinstance(detached, Crash) else detached)]
    return _on_disk([os.path.join(scan.path, name) for name in scan.files] or _walk_disk(str(scan.path), set()))


def fallback_places(scan: Scan) -> list[str]:
    return [os.path.normpath(os.path.join(str(scan.path), name)) for name in scan.fallbacks]


def fallback_files_on_disk(scan: Scan) -> list[Path]:
    """As `files_on_disk`, for the series that are tried when the scan's own is unusable."""
    return _on_disk(file for place in fallback_places(scan) for file in _walk_disk(place, set()))


def open_file(name: str) -> tuple[IO[bytes], int]:
    """Return the open file and its size in bytes."""
    try:
        file = open(name, "rb")  # noqa: SIM115
    except NotADirectoryError:
        path = archive_of(name)
        archive = _open_archive(path)
        member = archive.members.get(name[len(path) + 1 :])
        if member is None:
            raise FileNotFoundError(errno.ENOENT, "not in the zip") from None
        return _open_member(archive.file, member), member.file_size
    return file, os.fstat(file.fileno()).st_size


def read_start(name: str, limit_bytes: int) -> bytes:
    """Return a file's content up to a limit. The rest of a zip's member is passed over, to reach its checksum."""
    stream, size_bytes = open_file(name)
    with stream:
        content = stream.read(min(limit_bytes, size_bytes))
        while not isinstance(stream, io.BufferedReader) and stream.read(2**20):
            pass
    return content


def read_fault(name: str, error: Exception) -> tuple[Reason, str]:
    raise_if_out_of_resources(error)
    if isinstance(error, FileNotFoundError):
        return Reason.NOT_FOUND, f"The file {shown_name(name)} is missing."
    cause = getattr(error, "strerror", None) or "it is damaged"
    return Reason.UNREADABLE, f"{shown_name(name)} cannot be read: {cause}."


def shown_name(name: str) -> str:
    """Return what a message calls a file."""
    archive = archive_of(name) if ".zip/" in name.lower() else ""
    return os.path.basename(name) + (archive and f" in {os.path.basename(archive)}")


def close_archives() -> None:
    """Let go of the zips that are kept open, so that deleting one frees it."""
    _cached_archive.cache_clear()


def archive_of(name: str) -> str:
    """Return the zip that a name passes through, or an empty string."""
    folder = os.path.dirname(name)
    while folder and not os.path.exists(folder):
        folder = os.path.dirname(folder)
    return folder if os.path.isfile(folder) else ""


def _on_disk(names: Iterable[str | Obstacle]) -> list[Path]:
    return list(map(Path, dict.fromkeys(archive_of(name) or name for name in names if isinstance(name, str))))


def _walk_disk(top: str, seen_folders: set[tuple[int, int]]) -> Iterator[str | Obstacle]:
    pending = [top]
    while pending:
        path = pending.pop()
        name = os.path.basename(path)
        if os.path.islink(path) and _loops(path):
            yield Obstacle(path, Reason.LINK_LOOP, f"The link {name} leads back to itself or to a folder above it.")
        elif os.path.isfile(path) or not os.path.exists(path):  # whoever opens a missing file says so
            yield path
        elif os.path.isdir(path):
            try:
                status = os.stat(path)
                if (status.st_dev, status.st_ino) in seen_folders:
                    continue
                seen_folders.add((status.st_dev, status.st_ino))
                files, others = _list_folder(path)
            except OSError as error:
                raise_if_out_of_resources(error)
                yield Obstacle(path, Reason.UNREADABLE, f"The folder {name} cannot be listed: {error.strerror}.")
                continue
            yield from (os.path.join(path, file) for file in files)
            pending += (os.path.join(path, other) for other in reversed(others))


def _list_folder(folder: str) -> tuple[list[str], list[str]]:
    """Return the names of the plain files, and of everything else."""
    files: list[str] = []
    others: list[str] = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if not entry.name.startswith(_LITTER):
                (files if entry.is_file(follow_symlinks=False) else others).append(entry.name)
    return sorted(files), sorted(others)


def _loops(link: str) -> bool:
    try:
        target = os.path.realpath(link, strict=True)
    except OSError as error:
        return error.errno == errno.ELOOP
    return Path(link).parent.resolve().is_relative_to(target)


def _starts_like_zip(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            return file.read(4) == b"PK\x03\x04"
    except OSError:
        return False


def _list_zip(path: str) -> list[str | Obstacle]:
    try:
        members = _open_archive(path).members
    except ScanRefusedError as refusal:
        return [Obstacle(path, refusal.reason, refusal.message)]
    names = (f"{path}/{member}" for member in sorted(members) if not posixpath.basename(member).startswith(_LITTER))
    return [_packed(name) or name for name in names]


def _open_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    if member.compress_type != zipfile.ZIP_BZIP2:
        return archive.open(member)
    # zipfile unpacks bzip2 without bound, and a kilobyte can hold gigabytes. The format has checksums of its own.
    packed = copy.copy(member)
    packed.compress_type, packed.file_size = zipfile.ZIP_STORED, member.compress_size
    del packed.CRC
    return bz2.BZ2File(archive.open(packed))


def _packed(member: str) -> Obstacle | None:
    if is_volume_file(member) or member.lower().endswith(".zip"):
        name = os.path.basename(member)
        return Obstacle(member, Reason.PACKED, f"{name} is inside a zip, where only DICOM is read. Unpack it.")
    return None


def _open_archive(path: str) -> _Archive:
    try:
        status = os.stat(path)
        return _cached_archive(path, status.st_ino, status.st_mtime_ns, status.st_size, os.getpid())
    except READ_ERRORS as error:
        raise_if_out_of_resources(error)
        name = os.path.basename(path)
        raise ScanRefusedError(Reason.UNREADABLE, f"The zip {name} is damaged, cut short or not readable.") from None


@lru_cache(maxsize=2)
def _cached_archive(path: str, *_version: int) -> _Archive:
    """Keep a zip open, so that the thousands of scans in it share one reading of its directory."""
    archive, name = zipfile.ZipFile(path), os.path.basename(path)
    members: dict[str, zipfile.ZipInfo] = {}
    for member in archive.infolist():
        inner = posixpath.normpath(member.filename.replace("\\", "/"))
        if not member.filename:
            raise zipfile.BadZipFile
        if member.is_dir():
            continue
        if inner.startswith(("/", "../")) or (":" in inner and PureWindowsPath(inner).is_absolute()):
            raise ScanRefusedError(Reason.UNSAFE_ARCHIVE, f"The zip {name} has a path that leads out of it.")
        if member.file_size > MAX_FILE_BYTES:
            raise ScanRefusedError(
                Reason.TOO_LARGE, f"The zip {name} declares a file above the limit of {MAX_FILE_BYTES >> 30} GiB."
            )
        if member.flag_bits & _ENCRYPTED_OR_PATCHED or member.compress_type not in _ZIP_METHODS:
            raise ScanRefusedError(
                Reason.PACKED, f"The zip {name} has a password or an unusual compression. Unpack it."
            )
        members[f"{inner}~{len(members)}" if inner in members else inner] = member  # a zip may repeat a name
    return _Archive(archive, members)
