"""lungevaty adapt"""

from typing import Annotated

import typer

from lungevaty.cli.fit_options import (
    ClinicalOption,
    FitSplitOption,
    HeldOutArgument,
    NewModelOption,
    PriorsOption,
    print_fit,
)
from lungevaty.cli.options import DefaultModelOption
from lungevaty.cli.table_options import ColumnOption, DateOrderOption, OutcomesOption, column_pairs
from lungevaty.core.downloads import DEFAULT_MODEL


def adapt(
    predictions: HeldOutArgument,
    use: Annotated[
        list[str],
        typer.Option(
            metavar="INPUT...",
            help="The inputs to try: priors (earlier scans), embedding, plcom2012, or the names of clinical columns.",
        ),
    ],
    out: NewModelOption,
    more: Annotated[list[str] | None, typer.Argument(metavar="INPUT", hidden=True)] = None,  # an option takes one word
    model: DefaultModelOption = None,
    outcomes: OutcomesOption = None,
    clinical: ClinicalOption = None,
    categorical: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="A column whose numbers are category codes. Repeatable.")
    ] = None,
    priors: PriorsOption = None,
    split: FitSplitOption = None,
    column: ColumnOption = None,
    date_order: DateOrderOption = None,
) -> None:
    """Fit risks that also use earlier scans or clinical factors.

    It prints how much each input adds to the score, and writes a model folder that uses the helpful ones.
    """
    from lungevaty.evaluation.adapt import adapt

    result = adapt(
        predictions,
        model or DEFAULT_MODEL,
        out,
        use=[*use, *(more or ())],
        outcomes=outcomes,
        clinical=clinical,
        categorical=categorical or (),
        priors=priors or (),
        split=split,
        columns=column_pairs(column),
        date_order=date_order,
    )
    print(result.gains_table)
    print_fit(result, out)
