"""From a scan's source, of any kind, to Hounsfield units on upright axes."""

import errno
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, islice, product
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from lungevaty.core.errors import ScanRefusedError, refusing_unreadable
from lungevaty.core.geometry import CANONICAL_DIRECTIONS, Grid, bounding_box
from lungevaty.core.reasons import Caution, Reason
from lungevaty.core.scan import Scan
from lungevaty.core.volume import LungMask, Volume
from lungevaty.imaging.dicom.choice import PassedOver, choose, passed_over_note
from lungevaty.imaging.dicom.columns import acquisition_columns
from lungevaty.imaging.dicom.pixels import check_not_interleaved
from lungevaty.imaging.dicom.series_reading import fallback_stacks, find_study, read_stack, stored_layout
from lungevaty.imaging.dicom.stack import EVERYWHERE, Span, Stack
from lungevaty.imaging.files import archive_of
from lungevaty.imaging.hounsfield import check_hounsfield, check_not_mask, compact
from lungevaty.imaging.limits import ROUNDING_MM, TRAINING_SLICE_MM, check_size, check_slice_count, check_slices
from lungevaty.imaging.regrid import regrid, upright
from lungevaty.imaging.volume_files import VolumeFile, is_volume_file, open_volume_file
from lungevaty.imaging.volume_geometry import check_affine_was_kept

Lungs = TypeVar("Lungs", bound=LungMask | None)

_MAX_SKEW = np.sin(np.radians(0.25))  # gantries tilt in half degrees; less than this is rounding
_CROP_MARGIN_MM = 2.5 - ROUNDING_MM
# Another series is no cure for these: it would only be scored if the same fault slipped through.
_NOT_THE_SERIES_FAULT = (Reason.LUNGS_HIDDEN, Reason.NOT_FOUND)


def read_scan(scan: Scan) -> Volume:
    """Read a DICOM folder, zip or file, or a NIfTI, NRRD or MetaImage file. Raises ScanRefusedError.

    It does not know where the lungs are, so it refuses a hole or a coarse step anywhere.
    """
    return read_usable(scan, lambda _: None)[0]


def read_usable(scan: Scan, find_lungs: Callable[[Volume], Lungs]) -> tuple[Volume, Lungs]:
    """Return a scan's voxels and the lungs in them. If reading or `find_lungs` refuses a series, the next is tried."""
    if file := open_if_volume_file(scan):
        volume = read_volume_file(file)
        return volume, find_lungs(volume)
    with refusing_unreadable():
        study = find_study(scan)
    choice = choose(study.series)
    failures = [] if choice.stacks else choice.passed_over[:1]
    stacks: Iterator[Stack] = chain(choice.stacks, fallback_stacks(scan, study))
    if scan.mask or scan.nodules:  # they were drawn on one series
        stacks = islice(choice.stacks, 1)
    note = scan.series_note or choice.note
    for stack in stacks:
        if failures and failures[0].reason in _NOT_THE_SERIES_FAULT:
            break
        try:
            volume, lungs = _read_series(stack, find_lungs)
        except ScanRefusedError as refusal:
            failures.append(PassedOver(stack.series, refusal.reason, refusal.message))
            continue
        if failures:
            note = note or passed_over_note(failures[0])
            volume = replace(volume, columns=acquisition_columns([one.frame for one in stack.slices]))
        if note:
            warnings = (*volume.warnings, Caution.LESSER_SERIES)
            volume = replace(volume, warnings=warnings, message=f"{note} {volume.message}".strip())
        return volume, lungs
    _, reason, message = failures[0]
    raise ScanRefusedError(reason, f"{note} Nor could the next: {message}" if note else message)


@refusing_unreadable()
def open_if_volume_file(scan: Scan) -> VolumeFile | None:
    """Read a volume file's header. Refuse it if that rules it out, and any scan whose path leads nowhere."""
    if scan.path is None:
        raise ScanRefusedError(Reason.NOT_FOUND, "The manifest gives no path for it.")
    try:
        os.lstat(scan.path)
    except PermissionError:
        raise ScanRefusedError(Reason.UNREADABLE, "Its path leads through a folder that is closed to you.") from None
    except (OSError, ValueError) as error:
        if getattr(error, "errno", None) == errno.ENAMETOOLONG:
            raise ScanRefusedError(Reason.NOT_FOUND, "Its path is too long to be the name of a file.") from None
        if not archive_of(str(scan.path)):
            raise ScanRefusedError(Reason.NOT_FOUND, "Its path does not exist.") from None
    if not (is_volume_file(scan.path.name) and os.path.isfile(scan.path)):  # noqa: PTH113 (Path's raises)
        return None
    file = open_volume_file(scan.path)
    check_chest_sized(file)
    return file


def check_chest_sized(file: VolumeFile) -> None:
    check_affine_was_kept(file.grid)
    grid = upright(file.grid)
    check_slice_count(grid.shape[0])
    check_slices(grid.spacing_mm[0], grid.spacing_mm[0] * grid.shape[0])


@refusing_unreadable()
def read_volume_file(file: VolumeFile) -> Volume:
    check_chest_sized(file)
    values = compact(file.voxels())
    check_not_mask(values)
    hu, grid, resampled = _made_upright(values, file.grid)
    check_not_interleaved(hu, grid.to_patient(np.outer(range(len(hu)), [1, 0, 0]))[:, 2].tolist())
    return Volume(hu, grid, file.grid, warnings=_warnings(upright(file.grid).spacing_mm[0], False, resampled))


def _read_series(stack: Stack, find_lungs: Callable[[Volume], Lungs]) -> tuple[Volume, Lungs]:
    with refusing_unreadable():
        hu, grid, tilted = _made_upright(read_stack(stack), stack.grid)
    stored = stored_layout(stack)
    volume = Volume(
        hu,
        grid,
        stored.grid,
        stack.thickness_mm,
        slice_uids=tuple(one.header.instance_uid if one.pixels.frames == 1 else "" for one in stored.slices),
        series_uid=stack.series.uid,
        frame_of_reference_uid=stack.series.about.frame_of_reference_uid,
        series_number=stack.series.about.series_number,
        instance_numbers=tuple(one.instance_number for one in stored.slices),
    )
    hole = stack.describe_gap(stack.gaps[0]) if stack.gaps else ""
    try:
        lungs = find_lungs(volume)
    except ScanRefusedError as refusal:  # the hole may be why
        raise ScanRefusedError(refusal.reason, f"{refusal.message} {hole}".strip()) from None
    uniform = stack.sources is None and not np.ptp(stack.widths_mm)
    crop = EVERYWHERE if lungs is None or uniform else _span_of_crop(stack, grid, lungs)
    stack.check(crop)
    contrast = any(one.header.contrast for one in stack.slices)
    notes = [
        hole and f"{hole} That is clear of the lungs, and was filled in.",
        "Each slice has UIDs of its own, so they were put together by position." if stack.series.scattered else "",
    ]
    warnings = _warnings(stack.slice_mm(crop), contrast, tilted or stack.is_resampled(crop))
    return replace(volume, warnings=warnings, message=" ".join(filter(None, notes))), lungs


def _span_of_crop(stack: Stack, grid: Grid, lungs: LungMask) -> Span:
    if not (box := bounding_box(lungs.labels)):
        return EVERYWHERE
    corners_mm = grid.to_patient(list(product(*((side.start, side.stop - 1) for side in box))))
    heights_mm = corners_mm @ stack.run.directions[2]
    return heights_mm.min() - _CROP_MARGIN_MM, heights_mm.max() + _CROP_MARGIN_MM


def _made_upright(hu: NDArray[Any], grid: Grid) -> tuple[NDArray[Any], Grid, bool]:
    """Return the voxels on upright axes, and whether those had to be made square by resampling."""
    check_hounsfield(hu)
    target = upright(grid)
    directions = target.affine[:3, :3] / target.spacing_mm
    sheared = bool(np.abs(directions.T @ directions - np.eye(3)).max() > _MAX_SKEW)
    if sheared:
        target = _square_grid_round(target)
    # Repeating the end slices, where air would close them off, keeps lungs that the scan cuts looking cut.
    return regrid(hu, grid, target, order=1, extend=True), target, sheared


def _square_grid_round(grid: Grid) -> Grid:
    corners_mm = grid.to_patient(list(product(*((0, size - 1) for size in grid.shape)))) @ CANONICAL_DIRECTIONS
    spacing_mm = np.abs(np.diag(CANONICAL_DIRECTIONS.T @ grid.affine[:3, :3])).round(6)
    slices, rows, columns = (np.ptp(corners_mm, axis=0) / spacing_mm).round().astype(int).tolist()
    shape = (slices + 1, rows + 1, columns + 1)
    check_size("Once straightened, the scan", shape)
    return Grid.canonical(shape, tuple(spacing_mm), tuple(CANONICAL_DIRECTIONS @ corners_mm.min(axis=0)))


def _warnings(slice_mm: float, contrast: bool, resampled: bool) -> tuple[Caution, ...]:
    applies = {
        Caution.THICK_SLICES: slice_mm > TRAINING_SLICE_MM + ROUNDING_MM,
        Caution.CONTRAST: contrast,
        Caution.RESAMPLED_GEOMETRY: resampled,
    }
    return tuple(caution for caution, true in applies.items() if true)
