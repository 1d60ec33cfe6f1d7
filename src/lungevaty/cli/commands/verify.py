"""`lungevaty verify`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from lungevaty.cli import options
from lungevaty.core.downloads import DEFAULT_MODEL
from lungevaty.core.options import Precision


def verify(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the report goes, and any scans that are downloaded.")],
    inputs: Annotated[list[Path] | None, typer.Argument(metavar="[INPUT...]", help="Scans, as for predict.")] = None,
    model: options.DefaultModelOption = None,
    against: Annotated[
        Path | None,
        typer.Option(
            metavar="F",
            help="The authors' predictions, to compare with. If you name no scans, some of theirs are downloaded.",
        ),
    ] = None,
    scans: Annotated[
        int,
        typer.Option(
            metavar="N", min=1, help="Check at most this many scans. Each takes about ten times as long as in predict."
        ),
    ] = 20,
    segmenter: options.ModelsSegmenterOption = None,
    segmenter_weights: options.SegmenterWeightsOption = None,
    precision: options.PrecisionOption = Precision.AUTO,
    device: options.DeviceOption = "auto",
    workers: options.WorkersOption = None,
) -> None:
    """Check that this machine gives the authors' numbers."""
    from lungevaty.verification.verify import verify

    result = verify(
        inputs or (),
        out,
        model=model or DEFAULT_MODEL,
        against=against,
        scans=scans,
        segmenter=segmenter,
        segmenter_weights=segmenter_weights,
        device=device,
        precision=precision,
        workers=workers,
    )
    print(result.text())
    print(f"A page without patient data, for a bug report: {result.page}", file=sys.stderr)
    if not result.passed:
        raise typer.Exit(1)
