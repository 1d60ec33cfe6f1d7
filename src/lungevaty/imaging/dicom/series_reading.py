"""Reading the DICOM series that a scan names."""

import os
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lungevaty.core.errors import ScanRefusedError
from lungevaty.core.geometry import Grid
from lungevaty.core.reasons import Reason
from lungevaty.core.scan import Scan
from lungevaty.imaging.dicom.acquisitions import check_same_image
from lungevaty.imaging.dicom.choice import Choice, choose
from lungevaty.imaging.dicom.header import read_header
from lungevaty.imaging.dicom.pixels import Slice, check_filled, check_not_garbled, check_not_interleaved, read_slices
from lungevaty.imaging.dicom.stack import Stack
from lungevaty.imaging.dicom.studies import Catalogue, Study
from lungevaty.imaging.files import Obstacle, fallback_places, walk
from lungevaty.imaging.resampling import sample_axis

NO_SCAN_MESSAGE = "It is not a volume file, and holds no DICOM image."


class StoredLayout(NamedTuple):
    """Columns, rows, and slices along their normal: the order in which ITK, and so most masks, hold a series."""

    grid: Grid
    slices: list[Slice]  # the nearest to each of the grid's


def find_study(scan: Scan) -> Study:
    """Return the study at a scan's path, with only the series that the scan names if it names one."""
    path = str(scan.path)
    return _only_study([os.path.join(path, name) for name in scan.files] or walk(path, set()), scan.series_uid)


def chosen_in(study: Study) -> Choice:
    """Return a choice that has a stack."""
    choice = choose(study.series)
    if not choice.stacks:
        raise ScanRefusedError(choice.passed_over[0].reason, choice.passed_over[0].message)
    return choice


def fallback_stacks(scan: Scan, study: Study) -> Iterator[Stack]:
    """Yield the scan's next best series. They are not opened until then, and must be of the very same study."""
    with suppress(ScanRefusedError):
        others = _only_study((file for place in fallback_places(scan) for file in walk(place, set())), "")
        if others.key == study.key:
            yield from choose([series for series in others.series if series.uid != scan.series_uid]).stacks


def read_stack(stack: Stack) -> NDArray[Any]:
    """Return HU on the stack's grid."""
    for pair in stack.copies:
        check_same_image(*pair)
    hu = read_slices(stack.slices)
    check_filled(hu, stack.slices)
    check_not_interleaved(hu, [one.frame.position_mm[2] for one in stack.slices])
    check_not_garbled(hu, stack.slices)
    if stack.sources is None:
        return hu
    even = np.empty(stack.grid.shape, np.float32)
    for index in range(len(even)):
        even[index] = sample_axis(hu, stack.sources[index : index + 1], axis=0, order=1)[0]
    return even


def stored_layout(stack: Stack) -> StoredLayout:
    count, rows, columns = stack.grid.shape
    grid = Grid((columns, rows, count), stack.grid.affine[:, [2, 1, 0, 3]])
    nearest = range(count) if stack.sources is None else stack.sources.round().astype(int).tolist()
    slices = [stack.slices[index] for index in nearest]
    if np.linalg.det(grid.affine) > 0:
        return StoredLayout(grid, slices)
    return StoredLayout(grid.subgrid(grid.shape, (0, 0, count - 1), (1, 1, -1)), slices[::-1])


def _only_study(files: Iterable[str | Obstacle], series_uid: str) -> Study:
    faults = []
    studies: list[Study] = []
    with closing(Catalogue()) as catalogue:
        for file in files:
            if isinstance(file, Obstacle):
                faults.append((file.reason, file.message))
            elif header := read_header(file):
                catalogue.add(header)
        for study in catalogue.studies():
            if series := [one for one in study.series if series_uid in ("", one.uid)]:
                studies.append(Study(study.key, series))
            if len(studies) > 1:
                raise ScanRefusedError(
                    Reason.SEVERAL_STUDIES,
                    "It holds more than one study. `lungevaty inspect` writes a manifest with a row for each.",
                )
        faults += [(stray.reason, stray.message) for strays in catalogue.strays.values() for stray in strays]
    if studies:
        return studies[0]
    if faults:
        raise ScanRefusedError(*faults[0])
    if series_uid:
        raise ScanRefusedError(Reason.NOT_FOUND, f"It holds no series {series_uid}.")
    raise ScanRefusedError(Reason.NO_SCAN, NO_SCAN_MESSAGE)
