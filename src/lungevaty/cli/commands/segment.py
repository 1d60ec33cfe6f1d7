"""`lungevaty segment`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from lungevaty.cli import options
from lungevaty.core.errors import ScanRefusedError
from lungevaty.core.options import Precision, SegmenterName


def segment(
    scan: Annotated[Path, typer.Argument(metavar="SCAN", help="One study: a DICOM folder or zip, or a volume file.")],
    out: Annotated[Path, typer.Option(metavar="MASK.nii.gz", help="Where to write the mask.")],
    segmenter: options.SegmenterOption = SegmenterName.LUNGMASK,
    segmenter_weights: options.SegmenterWeightsOption = None,
    device: options.DeviceOption = "auto",
    precision: options.PrecisionOption = Precision.AUTO,
) -> None:
    """Write a scan's lung mask. By default it is the mask that the published LungEvaty crops to."""
    from lungevaty.batch.segmenting import segment

    try:
        lungs = segment(
            scan, out, segmenter=segmenter, segmenter_weights=segmenter_weights, device=device, precision=precision
        )
    except ScanRefusedError as refusal:
        print(f"Refused ({refusal.reason}): {refusal}", file=sys.stderr)
        raise typer.Exit(3) from None
    for caution in lungs.warnings:
        print(f"Warning: {caution.explanation}", file=sys.stderr)
    print(f"Wrote {out} with {segmenter}. Read it back with --mask-scheme {lungs.scheme}.", file=sys.stderr)
