"""`lungevaty predict`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from lungevaty.cli import options
from lungevaty.cli.fit_options import ClinicalOption, PriorsOption
from lungevaty.cli.table_options import DateOrderOption
from lungevaty.core.downloads import DEFAULT_MODEL
from lungevaty.core.options import MaskScheme, Precision


def predict(
    inputs: Annotated[
        list[Path], typer.Argument(metavar="INPUT...", help="DICOM folders or zips, volume files and manifests.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where results go. A rerun skips what is finished.")],
    model: options.DefaultModelOption = None,
    mask: Annotated[Path | None, typer.Option(metavar="FILE", help="Your own lung mask, for a single scan.")] = None,
    mask_scheme: options.MaskSchemeOption = None,
    segmenter: options.ModelsSegmenterOption = None,
    segmenter_weights: options.SegmenterWeightsOption = None,
    clinical: ClinicalOption = None,
    priors: PriorsOption = None,
    date_order: DateOrderOption = None,
    precision: options.PrecisionOption = Precision.AUTO,
    device: options.DeviceOption = "auto",
    report: Annotated[bool, typer.Option("--report", help="Write a page for each scan, and index.html.")] = False,
    attention: Annotated[bool, typer.Option("--attention", help="Write where the network looked, as NIfTI.")] = False,
    embeddings: Annotated[
        bool, typer.Option("--embeddings", help="Write the network's feature vector for each scan.")
    ] = False,
    workers: options.WorkersOption = None,
    scheduler: options.SchedulerOption = None,
) -> None:
    """Score CT scans for years 1 to 6, with one row for each study."""
    from lungevaty.cli.score_table import print_scores
    from lungevaty.inference.predict import predict
    from lungevaty.store.results import EARLIER_TABLE_NAME, TABLE_NAME

    summary = predict(
        inputs,
        model or DEFAULT_MODEL,
        out,
        mask=mask,
        mask_scheme=mask_scheme or MaskScheme.BINARY,
        segmenter=segmenter,
        segmenter_weights=segmenter_weights,
        clinical=clinical,
        priors=priors or (),
        date_order=date_order,
        device=device,
        precision=precision,
        report=report,
        attention=attention,
        embeddings=embeddings,
        workers=workers,
        scheduler=scheduler,
    )
    print_scores(summary.table)
    print(summary.describe("scored"), file=sys.stderr)
    print(f"Results: {out / TABLE_NAME}", file=sys.stderr)
    if report:
        print(f"Reports: {out / 'index.html'}", file=sys.stderr)
    if (out / EARLIER_TABLE_NAME).exists():
        print(f"Earlier scores of other sources: {out / EARLIER_TABLE_NAME}", file=sys.stderr)
    if summary.refusals:
        raise typer.Exit(3)
