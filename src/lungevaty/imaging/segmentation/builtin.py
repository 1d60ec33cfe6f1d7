"""The segmenter that needs no download."""

import numpy as np
from scipy import ndimage

from lungevaty.core.anatomy import Side
from lungevaty.core.errors import ScanRefusedError
from lungevaty.core.options import MaskScheme
from lungevaty.core.reasons import Reason
from lungevaty.core.volume import LungMask, Volume


def segment_lungs(volume: Volume) -> LungMask:
    parts, _ = ndimage.label(volume.hu < -500)
    sizes_ml = np.bincount(parts.ravel()) * volume.grid.voxel_ml
    sizes_ml[[0, *np.unique(parts[:, [0, -1]]), *np.unique(parts[:, :, [0, -1]])]] = 0
    lungs = (sizes_ml > 300)[parts]
    if not lungs.any():
        raise ScanRefusedError(Reason.NO_LUNGS, "No lungs were found in the scan.")
    columns = np.arange(lungs.shape[2])
    sides = np.where(columns < columns.mean(), Side.RIGHT, Side.LEFT).astype(np.uint8)
    return LungMask(lungs * sides, MaskScheme.LUNGS)
