"""`lungevaty demo`."""

from pathlib import Path
from typing import Annotated

import typer


def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder, or the demo's own to resume.")],
    seed: Annotated[int, typer.Option(metavar="N", min=0, max=2**32, help="Of the cohort and the training.")] = 0,
) -> None:
    """Try everything on synthetic phantoms.

    In a few minutes it trains, evaluates, and scores a DICOM series.
    """
    from lungevaty.cli.score_table import print_scores
    from lungevaty.demo.pipeline import run_demo
    from lungevaty.demo.workspace import NOTICE

    result = run_demo(out, seed)
    print(f"\n{result.evaluation.table_1}\n")
    print_scores(result.scan.table)
    print(f"\n{NOTICE}\nThe scan's report: {result.scan_report}\nThe evaluation:    {result.evaluation.report}")
    print(f"The model:         {result.model}")
