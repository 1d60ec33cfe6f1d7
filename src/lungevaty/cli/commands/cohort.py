"""lungevaty cohort"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lungevaty.cli.table_options import DateOrderOption, column_pairs

if TYPE_CHECKING:
    from lungevaty.cohorts.summary import CohortSummary

cohort = typer.Typer(
    help="Join scans to outcomes, and split the patients.", no_args_is_help=True, rich_markup_mode=None
)

_Out = Annotated[
    Path,
    typer.Option(
        metavar="MANIFEST.csv",
        help="The manifest to write. The dev and test splits also get files of their own, beside it.",
    ),
]


@cohort.command()
def nlst(
    participants: Annotated[Path, typer.Option(metavar="F", help="The participant table of TCIA, IDC or CDAS.")],
    split: Annotated[Path, typer.Option(metavar="F", help="A table of pid and split.")],
    test_series: Annotated[
        Path,
        typer.Option(
            metavar="F",
            help="The test series: a table of series_uid, or Ardila's pickle, which is read without running code.",
        ),
    ],
    out: _Out,
    boxes: Annotated[Path | None, typer.Option(metavar="F", help="Sybil's JSON of nodule boxes.")] = None,
    images: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The folder of downloaded series, to fill in the path column.")
    ] = None,
) -> None:
    """Build the paper's NLST cohort, its pretraining set and their download lists."""
    from lungevaty.cohorts.nlst import nlst_cohort

    _show(nlst_cohort(participants, split, test_series, out, boxes=boxes, images=images), out)


@cohort.command()
def local(
    scans: Annotated[Path, typer.Option(metavar="MANIFEST.csv", help="The manifest that `lungevaty inspect` wrote.")],
    outcomes: Annotated[
        Path,
        typer.Option(metavar="F", help="A table of patient_id, diagnosis_date, last_follow_up_date and death_date."),
    ],
    out: _Out,
    column: Annotated[
        list[str] | None,
        typer.Option(
            metavar="OURS=YOURS", help="Read one of your columns under our name, as in death_date=DOD. Repeatable."
        ),
    ] = None,
    registry_end: Annotated[
        str | None,
        typer.Option(
            metavar="DATE",
            help="The day up to which your cancer registry is complete. Everyone is followed until then.",
        ),
    ] = None,
    date_order: DateOrderOption = None,
    shifted_dates: Annotated[
        bool, typer.Option("--shifted-dates", help="Accept future dates, which anonymisation can produce.")
    ] = False,
    fractions: Annotated[
        tuple[float, float, float],
        typer.Option(
            metavar="TRAIN DEV TEST",
            help="The share of the patients in each split. 0 0 1 suits an external validation.",
        ),
    ] = (0.6, 0.2, 0.2),
    seed: Annotated[int, typer.Option(metavar="N", help="The random seed of the splits.")] = 0,
) -> None:
    """Build a cohort from your own scans and a table of dates."""
    from lungevaty.cohorts.local import local_cohort

    summary = local_cohort(
        scans,
        outcomes,
        out,
        columns=column_pairs(column),
        registry_end=registry_end,
        date_order=date_order,
        shifted_dates=shifted_dates,
        fractions=fractions,
        seed=seed,
    )
    _show(summary, out)


def _show(summary: "CohortSummary", out: Path) -> None:
    print(summary.splits.rename_axis(index=None).to_string())
    print(*summary.notes, f"Wrote {out}.", sep="\n", file=sys.stderr)
