"""From a scan to a sample. Prediction and training both come through here."""

from lungevaty.core.recipe import AnyRecipe
from lungevaty.core.sample import Sample
from lungevaty.core.scan import Scan
from lungevaty.core.volume import LungMask, Volume
from lungevaty.imaging.annotations import read_nodules
from lungevaty.imaging.reading import read_scan
from lungevaty.imaging.segmentation.segmenter import SegmenterSettings, find_lungs
from lungevaty.imaging.segmentation.user_mask import read_lung_mask
from lungevaty.preprocessing.prepare import prepare_sample


def prepare_scan(scan: Scan, recipe: AnyRecipe, segmenter: SegmenterSettings) -> Sample:
    """Read a scan, find its lungs and apply the recipe. Raises ScanRefusedError."""
    volume, lungs = read_with_lungs(scan, segmenter)
    nodules = read_nodules(scan.nodules, scan, volume) if scan.nodules else None
    return prepare_sample(volume, lungs, recipe, nodules)


def read_with_lungs(scan: Scan, segmenter: SegmenterSettings) -> tuple[Volume, LungMask]:
    """Return the scan's voxels, with its own mask or else the segmenter's."""
    volume = read_scan(scan)
    if scan.mask:
        return volume, read_lung_mask(scan.mask, scan.mask_scheme, volume)
    return volume, find_lungs(volume, segmenter)
