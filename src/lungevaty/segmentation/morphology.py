"""Operations on masks, written with shifted slices and flat indices, which are many times faster than SciPy's."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]

_WITHIN_A_SLICE = np.pad([[[0, 1, 0], [1, 1, 1], [0, 1, 0]]], ((1, 1), (0, 0), (0, 0)))


def dilate(mask: Mask, steps: Sequence[int]) -> Mask:
    """Grow a mask by a diamond that reaches so many voxels along each axis."""
    for step in range(max(steps)):
        grown = mask.copy()
        for axis in (axis for axis, reach in enumerate(steps) if step < reach):
            source, target = mask.swapaxes(0, axis), grown.swapaxes(0, axis)
            target[1:] |= source[:-1]
            target[:-1] |= source[1:]
        mask = grown
    return mask


def erode(mask: Mask, steps: Sequence[int]) -> Mask:
    """Shrink a mask likewise. The array's faces do not erode it."""
    return ~dilate(~mask, steps)


def shadow(mask: Mask, axis: int, backwards: bool = False) -> Mask:
    """Mark everything at or after the mask's first voxel on each line along an axis, or up to its last."""
    if axis == 2:  # planes across the last axis are scattered in memory, but its lines are quick to search
        order = np.arange(mask.shape[2], dtype=np.int16)[:: -1 if backwards else 1]
        first = (mask[:, :, ::-1] if backwards else mask).argmax(axis=2, keepdims=True).astype(np.int16)
        return (order >= first) & mask.any(axis=2, keepdims=True)
    shaded = mask.copy()
    planes = shaded.swapaxes(0, axis)[:: -1 if backwards else 1]
    for index in range(1, len(planes)):
        planes[index] |= planes[index - 1]
    return shaded


def between(mask: Mask, axis: int) -> Mask:
    """Mark everything that has the mask on both sides along an axis."""
    return shadow(mask, axis) & shadow(mask, axis, backwards=True)


class Parts:
    """The connected parts of a mask, in 3D or within each slice. Per-part arrays start with the background's entry."""

    def __init__(self, mask: Mask, *, by_slice: bool = False) -> None:
        from scipy import ndimage  # slow to import, and a process that only hands out scans never gets here

        self.labels, count = ndimage.label(mask, _WITHIN_A_SLICE if by_slice else None)
        self._voxels = np.flatnonzero(mask)
        self._owners = self.labels.take(self._voxels).astype(np.intp)
        self.sizes = np.bincount(self._owners, minlength=count + 1)

    def means(self, values: NDArray[np.generic]) -> NDArray[np.float64]:
        totals = np.bincount(self._owners, values.take(self._voxels), minlength=len(self.sizes))
        return totals / self.sizes.clip(min=1)

    def centres(self) -> NDArray[np.float64]:
        """Return each part's mean index on each axis."""
        totals = [np.bincount(self._owners, indices, minlength=len(self.sizes)) for indices in self._indices]
        return np.stack(totals, axis=1) / self.sizes.clip(min=1)[:, None]

    def ranges(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Return each part's lowest and highest index on each axis."""
        lowest, highest = np.zeros((2, 3, len(self.sizes)), dtype=np.intp)
        lowest[:, 1:] = max(self.labels.shape)
        for axis, indices in enumerate(self._indices):
            np.minimum.at(lowest[axis], self._owners, indices)
            np.maximum.at(highest[axis], self._owners, indices)
        return lowest.T, highest.T

    @cached_property
    def _indices(self) -> tuple[NDArray[np.intp], ...]:
        return np.unravel_index(self._voxels, self.labels.shape)

    def where(self, chosen: Mask) -> Mask:
        """Return the mask of the chosen parts."""
        mask = np.zeros(self.labels.shape, dtype=bool)
        mask.put(self._voxels[chosen[self._owners]], True)
        return mask

    def largest(self) -> Mask:
        return self.where(np.arange(len(self.sizes)) == self.sizes.argmax())

    def largest_of_each_slice(self) -> Mask:
        slices, most = np.zeros_like(self.sizes), np.zeros(len(self.labels), dtype=np.intp)
        slices[self._owners] = self._voxels // self.labels[0].size
        np.maximum.at(most, slices, self.sizes)
        return self.where(self.sizes == most[slices])


def flood(seeds: NDArray[np.uint8], stages: Iterable[tuple[Mask, float]]) -> NDArray[np.uint8]:
    """Grow labels through each mask in turn, for at most so many steps. A voxel keeps the first to reach it."""
    labels = np.pad(seeds, 1)  # a border that nothing enters keeps flat neighbours inside the array
    flat = labels.reshape(-1)
    offsets = [sign * stride for stride in labels.strides for sign in (1, -1)]
    for passable, max_steps in stages:
        unclaimed = np.pad(passable, 1) & (labels == 0)
        front = np.flatnonzero(dilate(unclaimed, (1, 1, 1)) & (labels > 0))
        free, step = unclaimed.reshape(-1), 0
        while front.size and step < max_steps:
            reached = []
            for offset in offsets:
                sources = front[free[front + offset]]
                targets = sources + offset
                flat[targets], free[targets] = flat[sources], False
                reached.append(targets)
            front, step = np.concatenate(reached), step + 1
    return labels[1:-1, 1:-1, 1:-1]
