"""`lungevaty preprocess`."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from lungevaty.cli import options
from lungevaty.core.options import MaskScheme, Precision, SegmenterName


def preprocess(
    manifest: Annotated[Path, typer.Argument(metavar="MANIFEST", help="The table of scans.")],
    cache: Annotated[Path, typer.Option(metavar="DIR", help="The sample cache to start or add to.")],
    model: Annotated[
        str | None, typer.Option("--model", metavar="MODEL", help="Prepare scans as this model does, to fine-tune it.")
    ] = None,
    recipe: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A TOML file whose [recipe] replaces the paper's preprocessing.")
    ] = None,
    mask_scheme: options.MaskSchemeOption = None,
    segmenter: Annotated[
        SegmenterName | None,
        typer.Option(help="What finds the lungs in a scan that has no mask. Default: the model's, else builtin."),
    ] = None,
    segmenter_weights: options.SegmenterWeightsOption = None,
    device: options.DeviceOption = "auto",
    precision: options.PrecisionOption = Precision.AUTO,
    workers: options.WorkersOption = None,
    scheduler: options.SchedulerOption = None,
) -> None:
    """Prepare scans once, into the cache that training reads."""
    if model and recipe:
        raise typer.BadParameter("Give --model or --recipe, not both.")
    from lungevaty.batch.preprocess import preprocess
    from lungevaty.models.lungevaty.recipe import Recipe
    from lungevaty.models.sources import locate, outline_of
    from lungevaty.training.config_file import read_config

    @dataclass(frozen=True)
    class RecipeFile:
        recipe: Recipe

    outline = outline_of(*locate(model)) if model else None
    summary = preprocess(
        manifest,
        cache,
        recipe=outline.recipe if outline else read_config(recipe, RecipeFile).recipe if recipe else Recipe(),
        mask_scheme=mask_scheme or MaskScheme.BINARY,
        segmenter=segmenter or (outline.segmenter if outline else SegmenterName.BUILTIN),
        segmenter_weights=segmenter_weights,
        device=device,
        precision=precision,
        workers=workers,
        scheduler=scheduler,
    )
    print(summary.describe("cached"), file=sys.stderr)
    if summary.refusals:
        print(f"See {cache / 'refused.csv'}", file=sys.stderr)
        raise typer.Exit(3)
