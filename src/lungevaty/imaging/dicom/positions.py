"""From the positions of slices to a grid. Neither InstanceNumber nor SliceThickness has a say."""

import numpy as np
from numpy.typing import NDArray

from lungevaty.core.errors import ScanRefusedError
from lungevaty.core.reasons import Reason
from lungevaty.imaging.limits import ROUNDING_MM

_GAP = 1.5  # times the usual step on either side
_NEIGHBOURS = 5
MAX_SIDEWAYS_MM = 1.0

Floats = NDArray[np.float64]


def find_gaps(heights_mm: Floats) -> list[int]:
    """Return the indices of the slices that are followed by a hole. A lasting change of step is not one."""
    steps_mm, gaps = np.diff(heights_mm), []
    for index in np.flatnonzero(steps_mm > _GAP * steps_mm.min()).tolist():
        sides = steps_mm[max(index - _NEIGHBOURS, 0) : index], steps_mm[index + 1 : index + 1 + _NEIGHBOURS]
        usual_mm = max(np.sort(side)[(side.size - 1) // 2] for side in sides if side.size > 1)
        if steps_mm[index] > _GAP * usual_mm:
            gaps.append(index)
    return gaps


def even_step(heights_mm: Floats) -> float | None:
    """Return the step of evenly spaced slices, as the shortest decimal that their rounding allows, or else None."""
    indices = np.arange(len(heights_mm), dtype=np.float64)
    step_mm = float(_slope(indices, heights_mm))
    noise_mm = np.ptp(heights_mm - step_mm * indices)
    if noise_mm / 2 > slack_mm(step_mm):
        return None
    decimals = (round(step_mm, places) for places in range(9))
    return next((mm for mm in decimals if abs(mm - step_mm) * indices[-1] <= noise_mm + 1e-6), step_mm)


def slack_mm(step_mm: float) -> float:
    """Return how far a slice may lie from its even place, and still count as there."""
    return max(ROUNDING_MM, step_mm / 10)


def finest_run(heights_mm: Floats) -> tuple[slice, float]:
    """Return the longest run of uneven slices at their smallest step, unless only a few have it, and that step.

    The grid is laid through this run, so that an oddity elsewhere in the series does not blur it.
    """
    steps_mm = np.diff(heights_mm)
    fine_mm = float(np.quantile(steps_mm, 0.1, method="lower"))
    edges = np.flatnonzero(np.diff(np.abs(steps_mm - fine_mm) <= 2 * slack_mm(fine_mm), prepend=False, append=False))
    start, stop = max(edges.reshape(-1, 2).tolist(), key=lambda run: run[1] - run[0])
    if step_mm := even_step(heights_mm[start : stop + 1]):
        return slice(start, stop + 1), step_mm
    return slice(start, start + 1), round(fine_mm, 3)


def stacking_direction(positions_mm: Floats, normal: Floats) -> Floats:
    """Return how a slice's corner moves per millimetre of height: along the normal, unless the gantry was tilted."""
    heights_mm = positions_mm @ normal
    direction = _slope(heights_mm, positions_mm)
    off_line_mm = positions_mm - np.outer(heights_mm, direction)
    distances_mm = np.linalg.norm(off_line_mm - np.median(off_line_mm, axis=0), axis=1)
    if distances_mm.max() > MAX_SIDEWAYS_MM:
        raise ScanRefusedError(
            Reason.BAD_GEOMETRY,
            f"The slice at z = {positions_mm[distances_mm.argmax(), 2]:g} mm lies {distances_mm.max():.1f} mm "
            "to one side of the others.",
        )
    drift_mm = np.linalg.norm(direction - normal) * np.ptp(heights_mm)
    return direction if drift_mm > 2 * ROUNDING_MM + distances_mm.max() else normal


def _slope(x: Floats, y: Floats) -> Floats:
    centred = x - np.mean(x)
    return centred @ (y - y.mean(axis=0)) / (centred @ centred)
