"""Lung area on a dozen slices, to tell a chest from a neck or an abdomen, and inspiration from expiration."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lungevaty.imaging.dicom.acquisitions import Run
from lungevaty.imaging.dicom.pixels import read_slices
from lungevaty.imaging.dicom.positions import Floats
from lungevaty.imaging.dicom.stack import EVERYWHERE, Span

_SLICES_APART_MM = 25.0
_PIXEL_MM = 3.0
_TISSUE_HU = -400
_MIN_BODY_SHARE = 0.25  # of the largest piece of tissue
_MIN_SHARE_BETWEEN = 0.5
_MIN_LUNG_ML = 1000.0
_MAX_END_SHARE = 0.15  # of the widest section through the lungs
_CORE_SHARE = 0.3


class LungCoverage(NamedTuple):
    heights_mm: Floats
    areas_mm2: Floats  # of lung; zero beyond the slices where the lungs end

    @property
    def whole(self) -> bool:
        ends_clear = self.areas_mm2[[0, -1]].max() <= _MAX_END_SHARE * self.areas_mm2.max()
        return bool(ends_clear and self.volume_ml() >= _MIN_LUNG_ML)

    @property
    def core(self) -> Span:
        """Where there surely is lung. It is empty if there is too little to tell from gas in the bowel."""
        if self.volume_ml() < _MIN_LUNG_ML:
            return np.inf, -np.inf
        inside_mm = self.heights_mm[self.areas_mm2 >= _CORE_SHARE * self.areas_mm2.max()]
        return float(inside_mm[0]), float(inside_mm[-1])

    def volume_ml(self, span: Span = EVERYWHERE) -> float:
        heights_mm = self.heights_mm.clip(*span)
        return float(np.trapezoid(np.interp(heights_mm, self.heights_mm, self.areas_mm2), heights_mm) / 1000)


def lung_coverage(run: Run) -> LungCoverage:
    """Every series is looked at on the same heights, so that two reconstructions of one breath agree closely."""
    heights_mm, pixel_mm = run.heights_mm, np.array(run.plane[6:8])
    _, picks = np.unique(heights_mm // _SLICES_APART_MM, return_index=True)
    picks = np.union1d(picks, [len(heights_mm) - 1])
    block = max(min(round(_PIXEL_MM / pixel_mm.min()), *map(int, run.plane[8:])), 1)
    areas_mm2 = np.array([_air_inside_body(read_slices([run.slices[index]])[0], block) for index in picks])
    areas_mm2 = areas_mm2 * pixel_mm.prod() * block**2
    # Gas in the bowel or the throat lies beyond a narrow section.
    widest, narrow = areas_mm2.argmax(), np.flatnonzero(areas_mm2 <= _MAX_END_SHARE * areas_mm2.max())
    areas_mm2[: narrow[narrow < widest].max(initial=0)] = 0
    areas_mm2[narrow[narrow > widest].min(initial=len(picks)) + 1 :] = 0
    return LungCoverage(heights_mm[picks], areas_mm2)


def _air_inside_body(hu: NDArray[Any], block: int) -> int:
    """Count it in blocks, whose means noise does not upset.

    A tight field of view may cut a lung open at the side. So a pocket of air counts if most of it has body both in
    front and behind, which room air has not.
    """
    from scipy import ndimage

    rows, columns = (size // block for size in hu.shape)
    bands = hu[: rows * block, : columns * block].reshape(rows, block, -1).sum(axis=1, dtype=np.float32)
    means = bands.reshape(rows, columns, block).sum(axis=2) / block**2
    flat, _ = ndimage.label(np.pad(means == means[0, 0], 1, constant_values=True))  # padding may have any value
    beyond = ndimage.binary_dilation(flat == flat[0, 0])
    tissue = np.pad(means > _TISSUE_HU, 1)
    parts, count = ndimage.label(ndimage.binary_opening(tissue & ~beyond))  # opening removes the couch's thin shell
    if not count:
        return 0
    sizes = np.bincount(parts.ravel())[1:]
    body = np.isin(parts, np.flatnonzero(sizes >= _MIN_BODY_SHARE * sizes.max()) + 1)
    pockets, count = ndimage.label(~body & ~beyond)
    between = np.logical_or.accumulate(body) & np.logical_or.accumulate(body[::-1])[::-1]
    air, air_between = (np.bincount(pockets[where], minlength=count + 1)[1:] for where in (~tissue, ~tissue & between))
    return int(air[air_between >= _MIN_SHARE_BETWEEN * air].sum())
