"""A lung mask that the user brings. What its numbers mean is declared, never guessed."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lungevaty.core.anatomy import Lobe, Side
from lungevaty.core.errors import ScanRefusedError, refusing_unreadable
from lungevaty.core.geometry import bounding_box
from lungevaty.core.options import MaskScheme
from lungevaty.core.reasons import Reason
from lungevaty.core.volume import LungMask, Volume
from lungevaty.imaging.regrid import regrid
from lungevaty.imaging.volume_files import read_labels
from lungevaty.segmentation.checks import MIN_LUNG_ML, lung_warnings
from lungevaty.segmentation.interface import Segmenter
from lungevaty.segmentation.seeds import AERATED_HU

MIN_SHARE_IN_SCAN = 0.5
MIN_AERATED_SHARE = 0.1  # low, so that a box drawn round the lungs will do

_HIGHEST_LABEL = {MaskScheme.LUNGS: len(Side), MaskScheme.LOBES: len(Lobe), MaskScheme.TOTALSEGMENTATOR: 117}
_TOTALSEGMENTATOR_LOBES = range(10, 15)  # in version 2's "total" task, in the order of Lobe
_TOTALSEGMENTATOR_THYROID = 17  # version 1 gave this number to a lobe, and 10 to 12 to abdominal organs


@dataclass(frozen=True)
class UserMask(Segmenter):
    path: Path
    scheme: MaskScheme

    def find_lungs(self, volume: Volume) -> LungMask:
        return read_lung_mask(self.path, self.scheme, volume)


def read_lung_mask(path: Path, scheme: MaskScheme, volume: Volume) -> LungMask:
    """Return the mask on the volume's grid. Raise ScanRefusedError if it cannot be this scan's lungs."""
    with refusing_unreadable(f"The mask {path.name}"):
        try:
            values, grid = read_labels(path)
        except ScanRefusedError as error:
            raise _refusal(path, f"cannot be read: {error.message.rstrip('.')}") from error
    stored = _checked_labels(path, values, scheme)
    labels = regrid(stored, grid, volume.grid, order=0)
    if scheme is MaskScheme.TOTALSEGMENTATOR:
        if _aerated_share(labels == _TOTALSEGMENTATOR_THYROID, volume) > 0.5:
            raise _refusal(path, "is numbered as by TotalSegmentator 1. Only version 2's numbers are read")
        stored, labels, scheme = _lobes_only(stored), _lobes_only(labels), MaskScheme.LOBES

    stored_ml, lung_ml = np.count_nonzero(stored) * grid.voxel_ml, np.count_nonzero(labels) * volume.grid.voxel_ml
    if not stored_ml:
        raise _refusal(path, "is empty: it marks no lung")
    box = bounding_box(labels)
    if box is None or lung_ml < MIN_SHARE_IN_SCAN * stored_ml:
        raise _refusal(path, f"misses the scan: by its geometry, {1 - lung_ml / stored_ml:.0%} of it lies outside")
    if lung_ml < MIN_LUNG_ML:
        raise _refusal(path, f"marks only {lung_ml:.0f} ml, which is too little for lungs")
    if _aerated_share(labels > 0, volume) < MIN_AERATED_SHARE:
        raise _refusal(path, "misses the lungs: the scan has almost no air under it")
    at_edge = any(side.start == 0 or side.stop == size for side, size in zip(box, labels.shape, strict=True))
    return LungMask(labels, scheme, lung_warnings(labels, scheme, at_edge=at_edge))


def _checked_labels(path: Path, values: NDArray[Any], scheme: MaskScheme) -> NDArray[np.uint8]:
    flat = values.ravel("K")
    marked = flat[flat != 0]
    present = np.unique(marked[np.flatnonzero(np.diff(marked, append=0))])  # one from each run spares a long sort
    if not np.isfinite(present).all():
        raise _refusal(path, "holds values that are not numbers")
    if scheme is MaskScheme.BINARY:
        if len(present) > len(Lobe):
            raise _refusal(
                path,
                f"has {len(present)} labels, and a binary mask may have {len(Lobe)}. "
                "If it marks other organs too, declare its scheme",
            )
        return (values != 0).view(np.uint8)
    strays = np.setdiff1d(present, np.arange(_HIGHEST_LABEL[scheme] + 1))
    if strays.size:
        raise _refusal(
            path, f"has the label {strays[0]:g}, but the scheme '{scheme}' has only 1 to {_HIGHEST_LABEL[scheme]}"
        )
    return values.astype(np.uint8, copy=False)


def _lobes_only(organs: NDArray[np.uint8]) -> NDArray[np.uint8]:
    first, last = _TOTALSEGMENTATOR_LOBES[0], _TOTALSEGMENTATOR_LOBES[-1]
    return (organs - (first - 1)) * ((organs >= first) & (organs <= last))


def _aerated_share(region: NDArray[np.bool_], volume: Volume) -> float:
    return float(np.mean(volume.hu[region] < AERATED_HU)) if region.any() else 0.0


def _refusal(path: Path, fault: str) -> ScanRefusedError:
    return ScanRefusedError(Reason.BAD_MASK, f"The mask {path.name} {fault}.")
