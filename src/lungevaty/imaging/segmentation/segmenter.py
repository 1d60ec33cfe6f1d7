"""The one way in to every segmenter."""

from dataclasses import dataclass
from pathlib import Path

from lungevaty.core.options import MaskScheme, Precision, SegmenterName
from lungevaty.core.volume import LungMask, Volume
from lungevaty.imaging.regrid import regrid
from lungevaty.imaging.segmentation.builtin import label_lungs
from lungevaty.imaging.segmentation.checks import check_lungs
from lungevaty.imaging.segmentation.torso import find_torso


@dataclass(frozen=True)
class SegmenterSettings:
    """Which segmenter to use. All but the name concern lungmask alone."""

    name: SegmenterName = SegmenterName.BUILTIN
    weights: Path | None = None  # without one, lungmask's own download
    device: str = "auto"
    precision: Precision = Precision.AUTO


def find_lungs(volume: Volume, settings: SegmenterSettings) -> LungMask:
    """Return the lungs on the volume's grid. Raise ScanRefusedError if they cannot be cropped."""
    torso = find_torso(volume)
    labels = label_lungs(torso)
    warnings = check_lungs(labels, MaskScheme.LUNGS, torso)
    return LungMask(regrid(labels, torso.grid, volume.grid, order=0), MaskScheme.LUNGS, warnings)
