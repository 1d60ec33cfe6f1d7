"""Writing one scan's lung mask."""

import os
from pathlib import Path

from lungevaty.batch.loading import read_with_lungs
from lungevaty.core.atomic import atomic_path
from lungevaty.core.errors import InputError
from lungevaty.core.options import Precision, SegmenterName
from lungevaty.core.scan import Scan
from lungevaty.core.volume import LungMask
from lungevaty.imaging.regrid import regrid
from lungevaty.imaging.volume_files import NIFTI_SUFFIXES, write_nifti
from lungevaty.segmentation.segmenter import ensure_weights, segmenter_settings


def segment(
    scan: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    segmenter: SegmenterName | str = SegmenterName.LUNGMASK,
    segmenter_weights: str | os.PathLike[str] | None = None,
    device: str = "auto",
    precision: Precision | str = Precision.AUTO,
) -> LungMask:
    """Find the lungs of one study and write them as NIfTI. Raises ScanRefusedError if they cannot be cropped.

    The file, and the labels returned, have the axis order and geometry in which the scan is stored.
    """
    scan, out = Path(scan), Path(out)
    if not out.name.endswith(NIFTI_SUFFIXES):
        raise InputError(f"The mask is written as NIfTI, so {out.name} must end in {' or '.join(NIFTI_SUFFIXES)}.")
    if not scan.exists():
        raise InputError(f"There is no scan at {scan}.")
    if out.exists() and out.samefile(scan):
        raise InputError(f"{out} is the scan itself. Give the mask another name.")
    settings = segmenter_settings(segmenter, segmenter_weights, device, precision)
    ensure_weights(settings)
    volume, lungs = read_with_lungs(Scan(scan.name, scan), settings)
    grid = volume.stored_grid or volume.grid
    labels = regrid(lungs.labels, volume.grid, grid, order=0)
    with atomic_path(out) as draft:
        write_nifti(draft, labels, grid, description=f"lungevaty {settings.name}; mask scheme: {lungs.scheme}")
    return LungMask(labels, lungs.scheme, lungs.warnings)
