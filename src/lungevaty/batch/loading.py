"""From a scan to a sample. Prediction and training both come through here."""

from dataclasses import replace
from functools import partial

from lungevaty.annotations.nodules import read_nodules
from lungevaty.core.errors import refusing_unreadable
from lungevaty.core.sample import Sample
from lungevaty.core.scan import Scan
from lungevaty.core.volume import LungMask, Volume
from lungevaty.imaging.plausibility import check_plausible
from lungevaty.imaging.reading import read_usable, read_volume_file
from lungevaty.imaging.volume_files import VolumeFile
from lungevaty.models.recipe import BaseRecipe, apply_recipe
from lungevaty.segmentation.interface import Segmenter
from lungevaty.segmentation.segmenter import SegmenterSettings, segmenter_for


def load_sample(
    scan: Scan, recipe: BaseRecipe, segmenter: SegmenterSettings, image: VolumeFile | None = None
) -> Sample:
    """Read a scan, find its lungs and apply the recipe. Raises ScanRefusedError."""
    volume, lungs = read_with_lungs(scan, segmenter, image)
    with refusing_unreadable():
        nodules = read_nodules(scan.nodules, scan, volume) if scan.nodules else None
    return apply_recipe(volume, lungs, recipe, nodules)


def read_with_lungs(
    scan: Scan, segmenter: SegmenterSettings, image: VolumeFile | None = None
) -> tuple[Volume, LungMask]:
    """Return the scan's voxels, with its own mask or else the segmenter's. An image stands in for the scan's path."""
    find_lungs = partial(_checked_lungs, segmenter_for(scan, segmenter))
    if image is None:
        return read_usable(scan, find_lungs)
    volume = read_volume_file(image)
    return volume, find_lungs(volume)


def _checked_lungs(segmenter: Segmenter, volume: Volume) -> LungMask:
    """The checks come first, as a segmenter would refuse such a scan for the wrong cause, or not at all."""
    warnings = check_plausible(volume)
    lungs = segmenter.find_lungs(volume)
    return replace(lungs, warnings=(*lungs.warnings, *warnings))
