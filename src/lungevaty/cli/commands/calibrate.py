"""lungevaty calibrate"""

from lungevaty.cli.fit_options import FitSplitOption, HeldOutArgument, NewModelOption, print_fit
from lungevaty.cli.options import DefaultModelOption
from lungevaty.cli.table_options import ColumnOption, DateOrderOption, OutcomesOption, column_pairs
from lungevaty.core.downloads import DEFAULT_MODEL


def calibrate(
    predictions: HeldOutArgument,
    out: NewModelOption,
    model: DefaultModelOption = None,
    outcomes: OutcomesOption = None,
    split: FitSplitOption = None,
    column: ColumnOption = None,
    date_order: DateOrderOption = None,
) -> None:
    """Fit risks to a model's scores, from known outcomes.

    It writes a model folder that gives both scores and risks.
    """
    from lungevaty.evaluation.calibrate import calibrate

    columns = column_pairs(column)
    result = calibrate(
        predictions, model or DEFAULT_MODEL, out, outcomes=outcomes, split=split, columns=columns, date_order=date_order
    )
    print_fit(result, out)
