"""Boxes in the JSON that Sybil's authors publish for NLST."""

import json
import math
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lungevaty.annotations.structures import Structure, bad_annotation
from lungevaty.core.scan import Scan
from lungevaty.core.volume import Volume

_ROUNDING_PIXELS = 1e-3
_MAX_OVERHANG = 0.05  # of the image, for boxes dragged a little past its edge


class _Box(NamedTuple):
    """Fractions of the stored image, from its top-left corner."""

    x: float
    y: float
    width: float
    height: float


class _BoxFile(NamedTuple):
    by_series: dict[str, dict[str, list[_Box]]]  # then by SOPInstanceUID
    series_of: dict[str, str]


def read_sybil_boxes(path: Path, scan: Scan, volume: Volume) -> list[Structure]:
    try:
        status = path.stat()
        file = _read_box_file(path, status.st_mtime_ns, status.st_size)
    except (ValueError, TypeError, KeyError, AttributeError):
        raise bad_annotation(
            f"{path.name} is not JSON of the form {{series: {{image: [{{x, y, width, height}}]}}}}."
        ) from None
    if not scan.series_uid and not any(volume.slice_uids):
        raise bad_annotation(
            f"The boxes in {path.name} are matched by SOPInstanceUID, so they need single-frame DICOM."
        )
    series_uid = scan.series_uid or next(
        (file.series_of[uid] for uid in volume.slice_uids if uid in file.series_of), ""
    )
    grid = volume.stored_grid or volume.grid
    columns, rows, _ = grid.shape
    marked = np.zeros(grid.shape, np.bool_, order="F")
    for uid, boxes in file.by_series.get(series_uid, {}).items():
        slices = [index for index, slice_uid in enumerate(volume.slice_uids) if slice_uid == uid]
        if not slices:
            raise bad_annotation(
                f"{path.name} has a box on image {uid}, which is not a single-frame DICOM slice of this scan."
            )
        for box in boxes:
            if not (_fits(box.x, box.width) and _fits(box.y, box.height)):
                raise bad_annotation(f"{path.name} has a box on image {uid} that is not in fractions of the image.")
            marked[_pixels(box.x, box.width, columns), _pixels(box.y, box.height, rows), slices] = True
    return [Structure("nodule", lambda: [(marked, grid)], is_box=True)]


@lru_cache(maxsize=4)
def _read_box_file(path: Path, *_version: int) -> _BoxFile:
    by_series = {
        series_uid: {
            uid: [_Box(*(float(box[key]) for key in _Box._fields)) for box in boxes]
            for uid, boxes in images.items()
            if boxes
        }
        for series_uid, images in json.loads(path.read_bytes()).items()
    }
    return _BoxFile(by_series, {uid: series_uid for series_uid, images in by_series.items() for uid in images})


def _fits(start: float, size: float) -> bool:
    return -_MAX_OVERHANG <= start <= start + size <= 1 + _MAX_OVERHANG


def _pixels(start: float, size: float, count: int) -> slice:
    """Return every pixel that the span touches."""
    first = max(math.floor(start * count + _ROUNDING_PIXELS), 0)
    return slice(first, max(math.ceil((start + size) * count - _ROUNDING_PIXELS), first + 1))
