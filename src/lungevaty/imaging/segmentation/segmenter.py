"""The one way in to every segmenter."""

from dataclasses import dataclass
from pathlib import Path

from lungevaty.core.options import Precision, SegmenterName
from lungevaty.core.volume import LungMask, Volume
from lungevaty.imaging.segmentation.builtin import segment_lungs


@dataclass(frozen=True)
class SegmenterSettings:
    """Which segmenter to use. All but the name concern lungmask alone."""

    name: SegmenterName = SegmenterName.BUILTIN
    weights: Path | None = None  # without one, lungmask's own download
    device: str = "auto"
    precision: Precision = Precision.AUTO


def find_lungs(volume: Volume, settings: SegmenterSettings) -> LungMask:
    """Return the lungs on the volume's grid. Raise ScanRefusedError if they cannot be cropped."""
    return segment_lungs(volume)
