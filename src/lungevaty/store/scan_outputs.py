"""The files that a scored scan can have beside its row, and their names."""

import hashlib
import re
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path

from lungevaty.core.errors import InputError

LONGEST_PLAIN_NAME = 120


class Output(StrEnum):
    """Each value is the name of a folder."""

    REPORT = "reports"
    ATTENTION = "attention"
    EMBEDDING = "embeddings"

    def path(self, folder: Path, scan_id: str) -> Path:
        return folder / self / (file_stem(scan_id) + _SUFFIXES[self])


_SUFFIXES = {Output.REPORT: ".html", Output.ATTENTION: ".nii.gz", Output.EMBEDDING: ".npy"}


def thumbnail_path(folder: Path, scan_id: str) -> Path:
    return folder / Output.REPORT / "thumbnails" / f"{file_stem(scan_id)}.jpg"


def check_distinct_names(scan_ids: Iterable[str]) -> None:
    """Raise if two scans' files would be one file on a disk that ignores letter case, as macOS and shares do."""
    first_with: dict[str, str] = {}
    for scan_id in scan_ids:
        if (other := first_with.setdefault(file_stem(scan_id).lower(), scan_id)) != scan_id:
            raise InputError(f"The ids {other} and {scan_id} differ only in case, so their files could collide.")


def file_stem(scan_id: str) -> str:
    """Return an id as it is if that is harmless. Otherwise replace the odd characters, and add a hash of the id."""
    plain = re.sub(r"^[.-]|[^A-Za-z0-9._-]", "_", scan_id)[:LONGEST_PLAIN_NAME]
    if plain == scan_id:
        return plain
    return f"{plain}~{hashlib.sha256(scan_id.encode(errors='backslashreplace')).hexdigest()[:12]}"
