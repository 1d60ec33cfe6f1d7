"""What ITK leaves unchecked in NRRD and MetaImage headers: where the voxels lie, and fields that crash its parser."""

import os
import re
from pathlib import Path

from lungevaty.core.errors import ScanRefusedError
from lungevaty.core.reasons import Reason
from lungevaty.imaging.voxel_storage import Storage

NRRD_SUFFIXES = (".nrrd", ".nhdr")
ITK_SUFFIXES = (*NRRD_SUFFIXES, ".mha", ".mhd")

_MAX_HEADER_BYTES = 2**20
_END_OF_NRRD = re.compile(rb"\n\r?\n")
_END_OF_META_IMAGE = re.compile(rb"ElementDataFile[^\n]*\n")
_DATA_FILE = re.compile(rb"data ?file\s*[=:][=:\s]*([^\n]*)", re.IGNORECASE)
_ELSEWHERE = re.compile(r"[/\\%]|^~|^LIST", re.IGNORECASE)
_COMPRESSED = re.compile(rb"^[ \t]*(CompressedData\s*[=:][=:\s]*[t1]|encoding:\s*gz)", re.MULTILINE | re.IGNORECASE)
_AS_TEXT = re.compile(rb"^[ \t]*(BinaryData\s*[=:][=:\s]*[f0]|encoding:\s*(asc|te?xt))", re.MULTILINE | re.IGNORECASE)
_NUMBER_FIELD = re.compile(
    rb"^[ \t]*(NDims|CompressedDataSize|byte ?skip)\s*[=:][=:\s]*(\S*)", re.MULTILINE | re.IGNORECASE
)
_SKIPS_BYTES = re.compile(rb"byte ?skip: ", re.IGNORECASE)
# Comments and key:=value pairs, in which 3D Slicer keeps long texts, are safe at any length.
_LONG_NRRD_FIELD = re.compile(rb"(?:^|[\r\n])(?!#|[^:\r\n]{1,200}:=)[^\r\n]{600}")
_LONG_META_IMAGE_KEY = re.compile(rb"^[^=:\n]{250}", re.MULTILINE)
_MAX_AXES = 5


def is_nrrd(path: Path) -> bool:
    return path.name.lower().endswith(NRRD_SUFFIXES)


def data_files(path: Path) -> list[Path]:
    """Return the file that holds a header's voxels, unless it holds them itself. It may not point to other folders."""
    if not path.name.lower().endswith(ITK_SUFFIXES):
        return []
    names = [os.fsdecode(name.strip()) for name in _DATA_FILE.findall(_header(path))]
    if any(_ELSEWHERE.search(name.removeprefix("./")) or "\0" in name for name in names):
        raise ScanRefusedError(Reason.UNREADABLE, f"{path.name} must keep its voxels in one file beside it.")
    return [path.parent / name for name in names if name.upper() != "LOCAL"]


def check_header(path: Path) -> None:
    """Refuse a header that would make ITK write past its buffers or take memory on trust."""
    detached = data_files(path)
    for data in detached:
        if not data.is_file():
            raise ScanRefusedError(Reason.NOT_FOUND, f"{path.name} keeps its voxels in {data.name}, which is missing.")
    header = _header(path)
    if (_LONG_NRRD_FIELD if is_nrrd(path) else _LONG_META_IMAGE_KEY).search(header):
        raise ScanRefusedError(Reason.UNREADABLE, f"{path.name} is damaged: a field of its header is far too long.")
    for field, value in _NUMBER_FIELD.findall(header):
        least, most = (1, _MAX_AXES) if field.lower() == b"ndims" else (-1, (detached or [path])[0].stat().st_size)
        if not least <= float(value) <= most:
            raise ScanRefusedError(
                Reason.UNREADABLE, f"{path.name} is damaged: its {field.decode()} is {float(value):g}."
            )


def storage_of(path: Path, voxel_count: int, voxel_bytes: int) -> Storage:
    header, detached = _header(path), data_files(path)
    declared_bytes = voxel_count * (1 if _AS_TEXT.search(header) else voxel_bytes)
    file, start = (detached[0], 0) if detached else (path, len(header))
    compressed, skips_bytes = bool(_COMPRESSED.search(header)), bool(_SKIPS_BYTES.search(header))
    return Storage(path.name, file, start, compressed, voxel_count, declared_bytes, skips_bytes)


def _header(path: Path) -> bytes:
    with path.open("rb") as file:
        head = file.read(_MAX_HEADER_BYTES)
    end = (_END_OF_NRRD if is_nrrd(path) else _END_OF_META_IMAGE).search(head)
    if not end and len(head) == _MAX_HEADER_BYTES:
        raise ScanRefusedError(Reason.UNREADABLE, f"{path.name} has no header that ends within its first MiB.")
    return head[: end.end()] if end else head
