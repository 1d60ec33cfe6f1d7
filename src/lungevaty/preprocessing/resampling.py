"""Resampling along the array's own axes, one axis at a time.

Every step of both recipes is separable, so an axis is described by the fractional indices that it samples.
"""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Positions = NDArray[np.float64]
Label = TypeVar("Label", bound=np.generic)

SLAB_VOXELS = 1 << 20  # slabs that stay in the processor's cache, and keep thin-slice scans small in memory


def centres(old: int, new: int) -> Positions:
    """Return where `new` voxels fall among `old` that span the same length, as align_corners=False has it."""
    return (np.arange(new) + 0.5) * (old / new) - 0.5


def sample_linear(array: NDArray[np.number], positions: Sequence[Positions]) -> NDArray[np.float32]:
    """Interpolate a volume at the given indices on each axis, repeating its edge beyond it."""
    result = np.empty([len(axis) for axis in positions], np.float32)
    step = max(1, SLAB_VOXELS // array[0].size)
    for start in range(0, len(result), step):
        slab = _interpolate(array, positions[0][start : start + step], axis=0)
        result[start : start + step] = _interpolate(_interpolate(slab, positions[1], axis=1), positions[2], axis=2)
    return result


def sample_nearest(array: NDArray[Label], positions: Sequence[Positions]) -> NDArray[Label]:
    """Pick the nearest voxel on each axis, repeating the edge beyond it."""
    for axis, wanted in enumerate(positions):
        array = array.take(np.rint(wanted).astype(np.intp), axis, mode="clip")
    return array


def sample_marks(marks: NDArray[np.bool_], positions: Sequence[Positions]) -> NDArray[np.bool_]:
    """Like sample_nearest, but a marked voxel always marks its nearest new one, so a small nodule never vanishes."""
    result = sample_nearest(marks, positions)
    slices = np.flatnonzero(marks.any(axis=(1, 2)))
    which, rows, columns = np.nonzero(marks[slices])
    nearest = np.array(
        [
            np.rint((marked - wanted[0]) / (wanted[1] - wanted[0]))
            for marked, wanted in zip((slices[which], rows, columns), positions, strict=True)
        ],
        dtype=np.intp,
    )
    inside = ((nearest >= 0) & (nearest < np.array(result.shape)[:, None])).all(axis=0)
    result[tuple(nearest[:, inside])] = True
    return result


def clear_outside(array: NDArray[np.generic], inside: Sequence[NDArray[np.bool_]]) -> None:
    """Set to zero, on each axis, the planes that are not inside."""
    for axis, kept in enumerate(inside):
        np.moveaxis(array, axis, 0)[~kept] = 0


def _interpolate(array: NDArray[np.number], positions: Positions, axis: int) -> NDArray[np.float32]:
    positions = positions.clip(0, array.shape[axis] - 1)
    below = positions.astype(np.intp)
    fraction = (positions - below).astype(np.float32).reshape(-1, *[1] * (2 - axis))
    result = array.take(below, axis, mode="clip").astype(np.float32, copy=False)
    if fraction.any():
        rise = array.take(below + 1, axis, mode="clip").astype(np.float32, copy=False)
        rise -= result
        rise *= fraction
        result += rise
    return result
