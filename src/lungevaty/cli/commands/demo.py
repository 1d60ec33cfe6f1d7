"""`lungevaty demo`."""

from pathlib import Path
from typing import Annotated

import typer


def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder, or that of an unfinished demo.")],
    seed: Annotated[
        int, typer.Option(metavar="N", min=0, max=2**32, help="The random seed of the phantoms and the training.")
    ] = 0,
) -> None:
    """Try everything on synthetic phantoms.

    In a few minutes it trains, evaluates, adapts to a site, and scores a patient's DICOM series.
    """
    from lungevaty.cli.score_table import print_scores
    from lungevaty.demo.pipeline import run_demo
    from lungevaty.demo.workspace import NOTICE

    result = run_demo(out, seed)
    print(f"\n{result.evaluation.table_1}\n{result.gains_table}")
    print_scores(result.scan.table)
    places = {
        "The last scan's report": result.scan_report,
        "The patient's history": result.history_report,
        "The evaluation": result.evaluation.report,
        "The model": result.model,
        "The adapted model": result.adapted_model,
    }
    print(f"\n{NOTICE}", *(f"{name + ':':24}{path}" for name, path in places.items()), sep="\n")
