"""lungmask (Hofmanninger et al. 2020) as a segmenter."""

from dataclasses import dataclass

import numpy as np

from lungevaty.core.anatomy import Lobe, Side
from lungevaty.core.options import MaskScheme, SegmenterName
from lungevaty.core.volume import LungMask, Volume
from lungevaty.imaging.regrid import regrid
from lungevaty.segmentation.checks import check_lungs
from lungevaty.segmentation.interface import MaskDetail, Segmenter, SegmenterSettings
from lungevaty.segmentation.lungmask_weights import weights_file
from lungevaty.segmentation.torso import find_torso

_SCHEME_AND_SIDES = {
    SegmenterName.LUNGMASK: (MaskScheme.LUNGS, np.array([0, *Side], np.uint8)),
    SegmenterName.LUNGMASK_LOBES: (MaskScheme.LOBES, np.array([0, *(lobe.side for lobe in Lobe)], np.uint8)),
}


@dataclass(frozen=True)
class LungmaskSegmenter(Segmenter):
    settings: SegmenterSettings

    def ensure_weights(self) -> None:
        weights_file(self.settings.name, self.settings.weights)

    def find_lungs(self, volume: Volume) -> LungMask:
        # These import torch, which a process that only hands out scans does without.
        from lungevaty.segmentation.lungmask_network import Unet
        from lungevaty.segmentation.lungmask_search import search
        from lungevaty.segmentation.lungmask_slices import Slices

        settings, torso = self.settings, find_torso(volume)
        scheme, sides = _SCHEME_AND_SIDES[settings.name]
        slices, labels = Slices(volume, Unet(settings)), None
        # Where one lung ends towards the other is the U-Net's own choice, which the air does not foretell.
        if settings.detail in (MaskDetail.ROUGH, MaskDetail.BOX):
            labels = search(slices.section, torso, slices.grid, sides, rough=settings.detail is MaskDetail.ROUGH)
        if labels is None:
            labels = slices.every_slice()
        labels = regrid(labels, slices.grid, volume.grid, order=0, extend=True)
        return LungMask(labels, scheme, check_lungs(regrid(labels, volume.grid, torso.grid, order=0), scheme, torso))
