"""What ITK leaves unchecked in NRRD and MetaImage files: where their voxels lie, and whether those unpack."""

import os
import re
import zlib
from pathlib import Path

from lungevaty.core.errors import ScanRefusedError
from lungevaty.core.reasons import Reason

NRRD_SUFFIXES = (".nrrd", ".nhdr")
META_IMAGE_SUFFIXES = (".mha", ".mhd")

_MAX_HEADER_BYTES = 2**20
_END_OF_NRRD = re.compile(rb"\n\r?\n")
_END_OF_META_IMAGE = re.compile(rb"ElementDataFile[^\n]*\n")
_DATA_FILE = re.compile(rb"data ?file\s*[=:][=:\s]*([^\n]*)", re.IGNORECASE)
_ELSEWHERE = re.compile(r"[/\\%]|^~|^LIST", re.IGNORECASE)
_COMPRESSED_META_IMAGE = re.compile(rb"^CompressedData\s*=\s*[Tt1]", re.MULTILINE)


def is_nrrd(path: Path) -> bool:
    return path.name.lower().endswith(NRRD_SUFFIXES)


def data_files(path: Path) -> list[Path]:
    """Return the file that holds a header's voxels, unless it holds them itself. It may not point to other folders."""
    if not path.name.lower().endswith((*NRRD_SUFFIXES, *META_IMAGE_SUFFIXES)):
        return []
    names = [os.fsdecode(name.strip()) for name in _DATA_FILE.findall(_header(path))]
    if any(_ELSEWHERE.search(name.removeprefix("./")) for name in names):
        raise ScanRefusedError(Reason.UNREADABLE, f"{path.name} must keep its voxels in one file beside it.")
    return [path.parent / name for name in names if name.upper() != "LOCAL"]


def check_unpacks(path: Path) -> None:
    """Raise zlib.error for a damaged compressed MetaImage, which ITK would read as noise."""
    header = _header(path)
    if _COMPRESSED_META_IMAGE.search(header):
        detached = data_files(path)
        unpacker = zlib.decompressobj(zlib.MAX_WBITS | 32)
        with (detached or [path])[0].open("rb") as file:
            file.seek(0 if detached else len(header))
            while not unpacker.eof and (packed := file.read(2**16)):
                unpacker.decompress(packed)
        if not unpacker.eof:
            raise zlib.error


def _header(path: Path) -> bytes:
    with path.open("rb") as file:
        head = file.read(_MAX_HEADER_BYTES)
    end = (_END_OF_NRRD if is_nrrd(path) else _END_OF_META_IMAGE).search(head)
    if not end and len(head) == _MAX_HEADER_BYTES:
        raise ScanRefusedError(Reason.UNREADABLE, f"{path.name} has no header that ends within its first MiB.")
    return head[: end.end()] if end else head
