"""The one way in to every segmenter."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lungevaty.core.errors import InputError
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

    def __post_init__(self) -> None:
        if self.weights and self.name == SegmenterName.BUILTIN:
            raise InputError("The builtin segmenter has no weights. Choose --segmenter lungmask or lungmask-lobes.")


def find_lungs(volume: Volume, settings: SegmenterSettings) -> LungMask:
    """Return the lungs on the volume's grid. Raise ScanRefusedError if they cannot be cropped."""
    torso = find_torso(volume)
    if settings.name == SegmenterName.BUILTIN:
        coarse = label_lungs(torso)
        labels = regrid(coarse, torso.grid, volume.grid, order=0)
    else:
        labels = _label_with_lungmask(volume, settings)
        coarse = regrid(labels, volume.grid, torso.grid, order=0)
    scheme = MaskScheme.LOBES if settings.name == SegmenterName.LUNGMASK_LOBES else MaskScheme.LUNGS
    return LungMask(labels, scheme, check_lungs(coarse, scheme, torso))


def _label_with_lungmask(volume: Volume, settings: SegmenterSettings) -> NDArray[np.uint8]:
    # These import torch, which the built-in segmenter does without.
    from lungevaty.hardware.device import pick_device, pick_dtype
    from lungevaty.imaging.segmentation.lungmask_network import load_unet
    from lungevaty.imaging.segmentation.lungmask_slices import label_with_unet

    device = pick_device(settings.device)
    dtype = pick_dtype(settings.precision, device)
    return label_with_unet(volume, load_unet(settings.name, settings.weights, device, dtype), device, dtype)
