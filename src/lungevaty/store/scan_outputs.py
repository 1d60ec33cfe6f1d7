"""The files that a scored scan can have beside its row, and their names."""

import hashlib
import re
from enum import StrEnum
from pathlib import Path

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


def file_stem(scan_id: str) -> str:
    """Return an id as it is if that is harmless. Otherwise replace the odd characters, and add a hash of the id."""
    plain = re.sub(r"^[.-]|[^A-Za-z0-9._-]", "_", scan_id)[:LONGEST_PLAIN_NAME]
    if plain == scan_id:
        return plain
    return f"{plain}~{hashlib.sha256(scan_id.encode(errors='backslashreplace')).hexdigest()[:12]}"
