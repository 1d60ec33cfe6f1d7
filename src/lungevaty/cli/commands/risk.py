"""lungevaty risk"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from lungevaty.cli.fit_options import ClinicalOption, PriorsOption
from lungevaty.cli.table_options import ColumnOption, DateOrderOption, column_pairs


def risk(
    predictions: Annotated[
        Path, typer.Argument(metavar="PREDICTIONS", help="The scores that `lungevaty predict` wrote.")
    ],
    model: Annotated[str, typer.Option(metavar="MODEL_DIR", help="A calibrated or adapted model.")],
    out: Annotated[Path, typer.Option(metavar="PREDICTIONS.csv", help="Where to write the same rows, with risks.")],
    clinical: ClinicalOption = None,
    priors: PriorsOption = None,
    column: ColumnOption = None,
    date_order: DateOrderOption = None,
) -> None:
    """Give risks to scans that are already scored.

    It needs no images, and does not run the network.
    """
    from lungevaty.evaluation.risk import risk

    columns = column_pairs(column)
    result = risk(
        predictions, model, out, clinical=clinical, priors=priors or (), columns=columns, date_order=date_order
    )
    wrote = f"Wrote {out}, with risks for {result.table['risk_1'].count():,} of {len(result.table):,} scans."
    print(*result.notes, wrote, sep="\n", file=sys.stderr)
