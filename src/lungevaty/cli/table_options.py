"""Options of the commands that read predictions and outcomes."""

from pathlib import Path
from typing import Annotated

import typer

from lungevaty.core.options import DateOrder

OutcomesOption = Annotated[
    Path | None,
    typer.Option(
        "--outcomes",
        metavar="F",
        help="A table of scans with event, days and died. Not needed if the predictions have those columns.",
    ),
]
ColumnOption = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="OURS=YOURS",
        help="Read one of your columns under our name, as in score_1=prob_1y. Repeatable.",
    ),
]
DateOrderOption = Annotated[
    DateOrder | None, typer.Option("--date-order", help="How to read an ambiguous date such as 03/04/2019.")
]


def column_pairs(columns: list[str] | None) -> list[tuple[str, str]]:
    parts = [column.partition("=") for column in columns or ()]
    if not all(all(part) for part in parts):
        raise typer.BadParameter("write it as OURS=YOURS", param_hint="--column")
    return [(ours.strip().lower(), theirs) for ours, _, theirs in parts]
