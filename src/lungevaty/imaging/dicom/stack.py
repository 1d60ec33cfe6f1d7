"""Laying a grid through one run of slices, or saying why they are no stack."""

from dataclasses import dataclass
from math import inf

import numpy as np

from lungevaty.core.errors import ScanRefusedError
from lungevaty.core.geometry import Grid
from lungevaty.core.reasons import Reason
from lungevaty.imaging.dicom.acquisitions import Run, without_copies
from lungevaty.imaging.dicom.columns import commonest
from lungevaty.imaging.dicom.pixels import Slice
from lungevaty.imaging.dicom.positions import Floats, even_step, find_gaps, finest_run, slack_mm, stacking_direction
from lungevaty.imaging.dicom.studies import Series
from lungevaty.imaging.limits import check_size, check_slice_count, check_slices

Span = tuple[float, float]  # from one height to another, in millimetres along the slices' normal
EVERYWHERE = -inf, inf

_MAX_FILLING = 5  # slices of the grid for each slice of the series


@dataclass(frozen=True, eq=False)
class Stack:
    """It may have holes and coarse parts. Whether they matter depends on where the lungs are."""

    series: Series
    run: Run  # one slice at each position
    copies: list[tuple[Slice, Slice]]  # pairs at one position under one UID, whose pixels are still to be compared
    grid: Grid  # slices, rows, columns; evenly spaced, and sheared if the gantry was tilted
    sources: Floats | None  # for uneven slices, the fractional index into them of each slice of the grid
    gaps: list[int]  # the slices that a hole follows
    widths_mm: Floats  # from each slice to the next: the step or their thickness, whichever is more

    @property
    def slices(self) -> list[Slice]:
        return self.run.slices

    @property
    def thickness_mm(self) -> float | None:
        """The thickness that most slices declare."""
        return commonest(one.frame.thickness_mm for one in self.slices)

    def slice_mm(self, span: Span) -> float:
        """Return the greatest thickness or step in a span."""
        return float(self.widths_mm[self._steps_in(span)].max(initial=self.widths_mm.min()))

    def is_resampled(self, span: Span) -> bool:
        if self.sources is None:
            return False
        steps = self._steps_in(span)
        return bool(np.isin(self.sources[self.sources % 1 > 0].astype(int), steps).any())

    def check(self, span: Span) -> None:
        """Refuse a hole, or slices that are too thick or too far apart, in a span."""
        for before in np.intersect1d(self.gaps, self._steps_in(span)).astype(int).tolist():
            message = self.describe_gap(before)
            if self.series.nearby:
                raise ScanRefusedError(Reason.UNREADABLE, f"{message} Beside them, {self.series.nearby[0].message}")
            raise ScanRefusedError(Reason.MISSING_SLICES, message)
        check_slices(self.slice_mm(span), inf)

    def describe_gap(self, before: int) -> str:
        low, high = (one.frame.position_mm[2] for one in self.slices[before : before + 2])
        return f"Slices are missing between z = {low:g} and {high:g} mm."

    def _steps_in(self, span: Span) -> list[int]:
        heights_mm = self.run.heights_mm
        return np.flatnonzero((heights_mm[1:] > span[0]) & (heights_mm[:-1] < span[1])).tolist()


def stack_of(series: Series, run: Run) -> Stack:
    _check_intercepts(run.slices)
    run, copies = without_copies(run)
    slices, heights_mm, (across, down, normal) = run.slices, run.heights_mm, run.directions
    check_slice_count(len(slices))
    positions_mm = np.array([one.frame.position_mm for one in slices])
    direction = stacking_direction(positions_mm, normal)
    gaps, steps_mm = find_gaps(heights_mm), np.diff(heights_mm)
    step_mm = None if gaps else even_step(heights_mm)
    even = step_mm is not None
    anchor, step_mm = (slice(0, len(slices)), step_mm) if step_mm else finest_run(heights_mm)
    rises_mm = np.arange(anchor.stop - anchor.start) * step_mm
    origin_mm = np.median(positions_mm[anchor] - np.outer(rises_mm, direction), axis=0)

    count, sources = len(slices), None
    if even:
        steps_mm[:] = step_mm
    else:
        slack = slack_mm(step_mm) / step_mm
        places = (heights_mm - origin_mm @ normal) / step_mm
        places = np.where(np.abs(places - places.round()) <= slack, places.round(), places)
        first, last = int(np.ceil(places[0])), int(places[-1])
        origin_mm, count = origin_mm + first * step_mm * direction, last - first + 1
        sources = np.interp(first + np.arange(min(count, _MAX_FILLING * len(slices))), places, range(len(slices)))
        steps_mm[gaps] = step_mm
    thicknesses_mm = np.array([one.frame.thickness_mm or 0.0 for one in slices])
    widths_mm = np.max([steps_mm, thicknesses_mm[:-1], thicknesses_mm[1:]], axis=0)
    shape = (count, slices[0].pixels.rows, slices[0].pixels.columns)
    affine = np.eye(4)
    affine[:3] = np.column_stack([direction * step_mm, down * run.plane[6], across * run.plane[7], origin_mm])
    stack = Stack(series, run, copies, Grid(shape, affine), sources, gaps, widths_mm)

    check_slices(float(np.quantile(widths_mm, 0.25, method="lower")), count * step_mm)
    if count > _MAX_FILLING * len(slices):
        stack.check(EVERYWHERE)
        raise ScanRefusedError(Reason.BAD_GEOMETRY, "The steps between its slices differ too much to be evened out.")
    check_size("The series", shape)
    return stack


def _check_intercepts(slices: list[Slice]) -> None:
    unscaled = [one for one in slices if one.frame.intercept is None]
    if unscaled and any(one.frame.intercept for one in slices):
        raise ScanRefusedError(Reason.NOT_HU, f"{unscaled[0].name} lacks the RescaleIntercept that other slices have.")
