"""Measures of a lung mask, and ways to make a scan harder to segment."""

from dataclasses import replace

import numpy as np

from lungevaty.core.geometry import bounding_box
from lungevaty.core.volume import Volume


def dice(first, second):
    first, second = first > 0, second > 0
    return 2 * np.count_nonzero(first & second) / (np.count_nonzero(first) + np.count_nonzero(second))


def worst_face_mm(labels, reference, grid):
    """The farthest that a face of one mask's box lies from the other's."""
    faces = [np.array([(side.start, side.stop) for side in bounding_box(mask)]) for mask in (labels, reference)]
    return (np.abs(faces[0] - faces[1]) * grid.spacing_mm[:, None]).max().round(3)


def ellipsoid(grid, centre, radii_mm):
    """A mask round a voxel index. An infinite radius makes a cylinder."""
    axes = np.ogrid[tuple(slice(size) for size in grid.shape)]
    scales = grid.spacing_mm / radii_mm
    first, second, third = (
        (((axis - middle) * scale) ** 2).astype(np.float32)
        for axis, middle, scale in zip(axes, centre, scales, strict=True)
    )
    return first < 1 - second - third


def painted(volume, where, hu):
    return replace(volume, hu=np.where(where, hu, volume.hu).astype(np.int16))


def with_noise(volume, noise_hu, seed=0):
    noise = np.random.default_rng(seed).standard_normal(volume.hu.shape, dtype=np.float32)
    return replace(volume, hu=(volume.hu + noise_hu * noise).astype(np.int16))


def cut(volume, box):
    """The part of a scan inside a box of slices."""
    hu = volume.hu[box]
    starts = [side.indices(size)[0] for side, size in zip(box, volume.hu.shape, strict=True)]
    return Volume(hu, volume.grid.subgrid(hu.shape, starts))


def with_low_dose_noise(volume):
    """Noise of 100 HU in a grain of two pixels, which averages away more slowly than white noise."""
    slices, rows, columns = volume.hu.shape
    noise = np.random.default_rng(0).normal(0, 100, (slices, -(-rows // 2), -(-columns // 2))).astype(np.int16)
    return replace(volume, hu=volume.hu + noise.repeat(2, axis=1).repeat(2, axis=2)[:, :rows, :columns])
