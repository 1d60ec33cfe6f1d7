"""lungevaty evaluate"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from lungevaty.cli.table_options import ColumnOption, DateOrderOption, OutcomesOption, column_pairs
from lungevaty.core.options import Convention, Rounds


def evaluate(
    predictions: Annotated[
        list[Path],
        typer.Argument(
            metavar="PREDICTIONS...", help="A table of predictions for each model, or of Lung-RADS categories."
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the metrics, tables and report go.")],
    outcomes: OutcomesOption = None,
    convention: Annotated[
        Convention | None, typer.Option(help="Default: standard. sybil gives the numbers of the paper's tables.")
    ] = None,
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Also measure each subgroup of this column, up to 50. Repeatable."),
    ] = None,
    resamples: Annotated[
        int, typer.Option(metavar="N", min=0, help="Bootstrap resamples of patients. 0 gives no intervals.")
    ] = 5000,
    seed: Annotated[int, typer.Option(metavar="N", min=0, help="The random seed of the bootstrap.")] = 0,
    threshold: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[MODEL=]X",
            help="Flag scans at or above this risk, as in 0.02. Name a model to use its own scale, as in sybil=0.3 or "
            "lung_rads=4A. Repeatable.",
        ),
    ] = None,
    flag_rate: Annotated[
        list[float] | None,
        typer.Option(
            metavar="X", help="Flag this share of each model's highest-ranked scans. Repeatable. Default: 0.1."
        ),
    ] = None,
    risk_cut: Annotated[
        list[float] | None,
        typer.Option(
            metavar="X",
            help="A six-year risk that separates two risk groups. Repeatable. "
            "Default: near the 50th, 80th and 95th percentiles.",
        ),
    ] = None,
    split: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The split to evaluate, or all. Default: test, if there are several."),
    ] = None,
    scans: Annotated[
        Rounds,
        typer.Option(
            help="Which of each patient's scans to use. The scan is chosen before any other filter, so a later round "
            "never replaces a refused baseline."
        ),
    ] = Rounds.ALL,
    where: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN=VALUE",
            help='Keep only these scans, as in sex=F or "age>=60"; !=, <, <= and > work too. Repeatable: two values of '
            "one column are alternatives, and all other conditions must hold together.",
        ),
    ] = None,
    min_days: Annotated[
        int,
        typer.Option(
            metavar="N",
            min=0,
            help="Leave out scans with under N days until the diagnosis or the end of follow-up, such as cancers that "
            "were already visible.",
        ),
    ] = 0,
    column: ColumnOption = None,
    date_order: DateOrderOption = None,
    censor_deaths: Annotated[
        bool, typer.Option("--censor-deaths", help="Count death as censoring, not as a competing event.")
    ] = False,
    keep_seen: Annotated[
        bool, typer.Option("--keep-seen", help="Keep the patients on whom a model was trained or calibrated.")
    ] = False,
) -> None:
    """Measure models against outcomes.

    It writes metrics with intervals, the paper's tables and a report.
    """
    from lungevaty.evaluation.evaluate import evaluate

    result = evaluate(
        predictions,
        out,
        outcomes=outcomes,
        convention=convention,
        by=by or (),
        resamples=resamples,
        seed=seed,
        thresholds=threshold or (),
        flag_rates=flag_rate or (),
        risk_cuts=risk_cut or (),
        split=split,
        scans=scans,
        where=where or (),
        min_days=min_days,
        columns=column_pairs(column),
        date_order=date_order,
        censor_deaths=censor_deaths,
        keep_seen=keep_seen,
    )
    print(result.table_1)
    for model, counts in result.counts.groupby("model", sort=False):
        fates = [
            f"{row.scans:,} scans of {row.patients:,} patients {row.fate}" + f" ({row.reason})" * bool(row.reason)
            for row in counts.itertuples()
        ]
        print(f"{model}: {'; '.join(fates)}", file=sys.stderr)
    print(*result.notes, f"Report: {result.report}", sep="\n", file=sys.stderr)
