"""Ordering the images of one series into a stack of axial slices, or saying why they are not one."""

from collections import Counter
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from lungevaty.core.errors import ScanRefusedError
from lungevaty.core.geometry import Grid
from lungevaty.core.reasons import Reason
from lungevaty.imaging.dicom.pixels import Slice, read_slices
from lungevaty.imaging.dicom.positions import Floats, even_step, find_gap, fine_step, travel
from lungevaty.imaging.dicom.studies import Series
from lungevaty.imaging.limits import ROUNDING_MM, check_size, check_slice_count, check_slices

_MAX_TILT_DEGREES = 35  # gantries tilt by up to 30
_SAME_PLANE = 2e-3  # in direction cosines, and in millimetres of pixel spacing

Plane = tuple[float, ...]  # orientation, pixel spacing, rows and columns


@dataclass(frozen=True, eq=False)
class Stack:
    series: Series
    slices: list[Slice]  # from the feet up
    copies: list[tuple[Slice, Slice]]  # pairs at one position under one UID, whose pixels are still to be compared
    grid: Grid  # slices, rows, columns; evenly spaced, and sheared if the gantry was tilted
    sources: Floats | None  # for uneven slices, the fractional index into them of each slice of the grid
    thickness_mm: float | None
    slice_mm: float  # the thickness or the widest step, whichever is more

    @property
    def original(self) -> bool:
        return self.slices[len(self.slices) // 2].frame.original

    @property
    def contrast(self) -> bool:
        return any(one.header.contrast for one in self.slices)


def stack_of(series: Series) -> Stack:
    slices, plane = _largest_axial_set(_ct_slices(series))
    across, down, normal = _directions(plane)
    normal = normal * np.sign(normal[2])
    slices, copies = _in_order(slices, normal)
    check_slice_count(len(slices))
    positions_mm = np.array([one.frame.position_mm for one in slices])
    heights_mm = positions_mm @ normal
    if (before := find_gap(heights_mm)) is not None:
        low, high = positions_mm[before : before + 2, 2]
        message = f"Slices are missing between z = {low:g} and {high:g} mm."
        if series.nearby:
            raise ScanRefusedError(Reason.UNREADABLE, f"{message} Beside them, {series.nearby[0].message}")
        raise ScanRefusedError(Reason.MISSING_SLICES, message)

    direction = travel(positions_mm, normal)
    sources, count = None, len(slices)
    if step_mm := even_step(heights_mm):
        widest_mm = step_mm
        origin_mm = np.median(positions_mm - np.outer(np.arange(count) * step_mm, direction), axis=0)
    else:
        step_mm, widest_mm, origin_mm = fine_step(heights_mm), np.diff(heights_mm).max(), positions_mm[0]
        count = int((np.ptp(heights_mm) + ROUNDING_MM) / step_mm) + 1
    shape = (count, slices[0].pixels.rows, slices[0].pixels.columns)
    thicknesses_mm = Counter(one.frame.thickness_mm for one in slices if one.frame.thickness_mm)
    slice_mm = max([widest_mm, *thicknesses_mm])
    check_slices(slice_mm, count * step_mm)
    check_size("The series", shape)
    if widest_mm != step_mm:
        sources = np.interp(heights_mm[0] + np.arange(count) * step_mm, heights_mm, np.arange(len(slices)))
    affine = np.eye(4)
    affine[:3] = np.column_stack([direction * step_mm, down * plane[6], across * plane[7], origin_mm])
    thickness_mm = thicknesses_mm.most_common(1)[0][0] if thicknesses_mm else None
    return Stack(series, slices, copies, Grid(shape, affine), sources, thickness_mm, slice_mm)


def check_same_image(first: Slice, second: Slice) -> None:
    if not np.array_equal(*read_slices([first, second])):
        raise ScanRefusedError(
            Reason.REPEATED_POSITION,
            f"Two different images lie at z = {first.frame.position_mm[2]:g} mm: {first.name} and {second.name}.",
        )


def _ct_slices(series: Series) -> list[Slice]:
    if not any(header.modality == "CT" for header in series.headers):
        raise ScanRefusedError(Reason.NOT_CT, f"Its modality is {series.headers[0].modality or 'not given'}, not CT.")
    for header in series.headers:
        if header.fault:
            raise ScanRefusedError(*header.fault)
    for stray in series.damaged:
        raise ScanRefusedError(stray.reason, stray.message)
    images = [Slice(h, h.pixels, number) for h in series.headers if h.pixels for number in range(len(h.frames))]
    if not images:
        raise ScanRefusedError(Reason.NOT_CT, "It holds no images.")
    if not (images := [one for one in images if not one.frame.localizer]):
        raise ScanRefusedError(Reason.LOCALIZER, "It is a localizer.")
    if not (images := [one for one in images if one.pixels.samples == 1 and one.pixels.bits_allocated in (16, 32)]):
        raise ScanRefusedError(Reason.NOT_HU, "Its images are 8-bit or in colour, which cannot hold Hounsfield units.")
    unscaled = [one for one in images if one.frame.intercept is None and one.frame.position_mm]
    if unscaled and any(one.frame.intercept for one in images):
        raise ScanRefusedError(Reason.NOT_HU, f"{unscaled[0].name} lacks the RescaleIntercept that other slices have.")
    return images


def _largest_axial_set(images: list[Slice]) -> tuple[list[Slice], Plane]:
    """Leave out the reference pictures and unmarked localizers that scanners put inside a series."""
    by_plane: dict[Plane, list[Slice]] = {}
    for one in images:
        frame = one.frame
        if frame.position_mm and frame.orientation and min(frame.spacing_mm, default=0) > 0:
            plane = (*frame.orientation, *frame.spacing_mm, one.pixels.rows, one.pixels.columns)
            by_plane.setdefault(plane, []).append(one)
    planes = [plane for plane in by_plane if _directions(plane)[2].any()]
    if not planes:
        raise ScanRefusedError(Reason.BAD_GEOMETRY, "Its images lack a position, an orientation or a pixel spacing.")
    planes = [plane for plane in planes if abs(_directions(plane)[2][2]) >= np.cos(np.radians(_MAX_TILT_DEGREES))]
    if not planes:
        raise ScanRefusedError(Reason.NOT_AXIAL, f"Its slices are more than {_MAX_TILT_DEGREES} degrees from axial.")
    planes.sort(key=lambda plane: (-len(by_plane[plane]), plane))
    alike = np.abs(np.subtract(planes, planes[0])).max(axis=1) < _SAME_PLANE
    return [one for index in np.flatnonzero(alike) for one in by_plane[planes[index]]], planes[0]


@lru_cache(maxsize=64)
def _directions(plane: Plane) -> tuple[Floats, Floats, Floats]:
    """Return the unit vectors along a row, down a column and across the slice; zeros if they are not square."""
    across, down = np.array(plane[:3]), np.array(plane[3:6])
    normal = np.cross(across, down)
    lengths = np.linalg.norm([across, down, normal], axis=1)
    if np.abs(lengths - 1).max() > 0.02:
        return across * 0, down * 0, normal * 0
    return across / lengths[0], down / lengths[1], normal / lengths[2]


def _in_order(images: list[Slice], normal: Floats) -> tuple[list[Slice], list[tuple[Slice, Slice]]]:
    heights_mm = np.array([one.frame.position_mm for one in images]) @ normal
    slices: list[Slice] = []
    copies = []
    last_mm = -np.inf
    for index in np.argsort(heights_mm, kind="stable").tolist():
        one = images[index]
        if heights_mm[index] - last_mm > ROUNDING_MM:
            slices.append(one)
            last_mm = heights_mm[index]
        elif one.header.instance_uid == slices[-1].header.instance_uid and one.number == slices[-1].number:
            copies.append((slices[-1], one))
        else:
            check_same_image(slices[-1], one)
    return slices, copies
