"""The one way in to every segmenter. A new one is a subclass of Segmenter, and a line in SEGMENTERS."""

import os
from collections.abc import Callable
from pathlib import Path

from lungevaty.core.downloads import file_sha256
from lungevaty.core.errors import InputError
from lungevaty.core.options import MaskScheme, Precision, SegmenterName
from lungevaty.core.scan import Scan
from lungevaty.core.volume import LungMask, Volume
from lungevaty.imaging.regrid import regrid
from lungevaty.segmentation.builtin import label_lungs
from lungevaty.segmentation.checks import check_lungs
from lungevaty.segmentation.hidden import check_not_hidden
from lungevaty.segmentation.interface import MaskDetail, Segmenter, SegmenterSettings
from lungevaty.segmentation.lungmask_segmenter import LungmaskSegmenter
from lungevaty.segmentation.torso import find_torso
from lungevaty.segmentation.user_mask import UserMask

__all__ = [
    "SEGMENTERS",
    "MaskDetail",
    "SegmenterSettings",
    "ensure_weights",
    "find_lungs",
    "segmenter_for",
    "segmenter_identity",
    "segmenter_revision",
    "segmenter_settings",
]


class BuiltinSegmenter(Segmenter):
    revision = 2

    def __init__(self, settings: SegmenterSettings) -> None:
        if settings.weights:
            raise InputError("The builtin segmenter has no weights. Choose --segmenter lungmask or lungmask-lobes.")
        self._needs_box = settings.detail is not MaskDetail.ROUGH

    def find_lungs(self, volume: Volume) -> LungMask:
        torso = find_torso(volume)
        coarse = label_lungs(torso)
        warnings = check_lungs(coarse, MaskScheme.LUNGS, torso)
        if self._needs_box:
            check_not_hidden(coarse, torso)
        return LungMask(regrid(coarse, torso.grid, volume.grid, order=0), MaskScheme.LUNGS, warnings)


SEGMENTERS: dict[SegmenterName, Callable[[SegmenterSettings], Segmenter]] = {
    SegmenterName.BUILTIN: BuiltinSegmenter,
    SegmenterName.LUNGMASK: LungmaskSegmenter,
    SegmenterName.LUNGMASK_LOBES: LungmaskSegmenter,
}


def segmenter_settings(
    name: SegmenterName | str,
    weights: str | os.PathLike[str] | None,
    device: str,
    precision: Precision | str,
    detail: MaskDetail = MaskDetail.EVERY_SLICE,
) -> SegmenterSettings:
    """Take the options as the Python API accepts them."""
    file = None if weights is None else Path(weights).absolute()
    settings = SegmenterSettings(SegmenterName(name), file, device, Precision(precision), detail)
    _named(settings)  # refuses options that it does not take
    return settings


def segmenter_identity(settings: SegmenterSettings) -> str:
    """Return the segmenter's name, with a hash of any weights that the user gave."""
    if settings.weights is None:
        return settings.name.value
    ensure_weights(settings)
    return f"{settings.name} {file_sha256(settings.weights)[:16]}"


def segmenter_revision(settings: SegmenterSettings) -> int:
    """Return the number that rises whenever this segmenter's masks change."""
    return _named(settings).revision


def ensure_weights(settings: SegmenterSettings) -> None:
    """Fetch the segmenter's weights unless they are here. Raises ModelError, so call it before any work."""
    _named(settings).ensure_weights()


def segmenter_for(scan: Scan, settings: SegmenterSettings) -> Segmenter:
    """Return the scan's own mask if it has one, and otherwise the segmenter that the settings name."""
    return UserMask(scan.mask, scan.mask_scheme) if scan.mask else _named(settings)


def find_lungs(volume: Volume, settings: SegmenterSettings) -> LungMask:
    """Return the lungs on the volume's grid. Raise ScanRefusedError if they cannot be cropped."""
    return _named(settings).find_lungs(volume)


def _named(settings: SegmenterSettings) -> Segmenter:
    return SEGMENTERS[settings.name](settings)
