"""`lungevaty inspect`."""

import sys
from pathlib import Path
from typing import Annotated

import typer


def inspect(
    inputs: Annotated[list[Path], typer.Argument(metavar="INPUT...", help="Folders, zips, volume files or manifests.")],
    out: Annotated[Path, typer.Option(metavar="MANIFEST.csv", help="The manifest to write.")],
) -> None:
    """Choose a series in each study, and write a manifest."""
    from lungevaty.batch.inspecting import inspect, rejected_path
    from lungevaty.batch.progress import Summary

    found = inspect(inputs, out)
    print(Summary(len(found.scans), tuple(found.refusals), skipped=0).describe("to score"), file=sys.stderr)
    print(
        f"Wrote {out}. The {len(found.rejected)} series and files passed over are in {rejected_path(out)}.",
        file=sys.stderr,
    )
    if found.refusals:
        raise typer.Exit(3)
