"""A lung mask that the user brings. What its numbers mean is declared, never guessed."""

from pathlib import Path

import numpy as np

from lungevaty.core.errors import ScanRefusedError
from lungevaty.core.options import MaskScheme
from lungevaty.core.reasons import Reason
from lungevaty.core.volume import LungMask, Volume
from lungevaty.imaging.regrid import regrid
from lungevaty.imaging.volume_files import read_labels


def read_lung_mask(path: Path, scheme: MaskScheme, volume: Volume) -> LungMask:
    """Return the mask on the volume's grid. Raise ScanRefusedError if it cannot be this scan's lungs."""
    stored, grid = read_labels(path)
    if scheme is MaskScheme.BINARY:
        stored = stored != 0
    elif scheme is MaskScheme.TOTALSEGMENTATOR:
        stored, scheme = np.where((stored >= 10) & (stored <= 14), stored - 9, 0), MaskScheme.LOBES
    labels = regrid(stored.astype(np.uint8), grid, volume.grid, order=0)
    if not labels.any():
        raise ScanRefusedError(Reason.BAD_MASK, f"The mask {path.name} marks no lung in the scan.")
    return LungMask(labels, scheme)
