"""A glance at a dozen slices, to tell a chest from the neck, heart or abdomen series of the same study."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lungevaty.imaging.dicom.pixels import read_slices
from lungevaty.imaging.dicom.stack import Stack

_SLICES_APART_MM = 30.0
_PIXEL_MM = 3.0
_TISSUE_HU = -400
_MIN_LUNG_ML = 1000.0
_MAX_END_SHARE = 0.1  # of the widest section through the lungs


class LungCoverage(NamedTuple):
    volume_ml: float
    whole: bool


def lung_coverage(stack: Stack) -> LungCoverage:
    step_mm, *pixel_mm = stack.grid.spacing_mm
    length_mm = step_mm * stack.grid.shape[0]
    count = min(round(length_mm / _SLICES_APART_MM) + 1, len(stack.slices))
    picks = np.linspace(0, len(stack.slices) - 1, count).round().astype(int)
    stride = max(round(_PIXEL_MM / min(pixel_mm)), 1)
    hu = read_slices([stack.slices[index] for index in picks])[:, ::stride, ::stride]
    areas_mm2 = np.array([_air_inside_body(image) for image in hu]) * np.prod(pixel_mm) * stride**2
    volume_ml = float(areas_mm2.mean() * length_mm / 1000)
    ends_clear = max(areas_mm2[0], areas_mm2[-1]) <= _MAX_END_SHARE * areas_mm2.max()
    return LungCoverage(volume_ml, whole=bool(volume_ml >= _MIN_LUNG_ML and ends_clear))


def _air_inside_body(hu: NDArray[Any]) -> int:
    """Count it. A lung that the field of view cuts through is not enclosed, and so does not count."""
    from scipy import ndimage

    tissue = hu > _TISSUE_HU
    parts, count = ndimage.label(ndimage.binary_opening(tissue))  # opening removes the couch's thin shell
    if not count:
        return 0
    body = parts == np.bincount(parts.ravel())[1:].argmax() + 1
    return int(np.count_nonzero(ndimage.binary_fill_holes(body) & ~tissue))
