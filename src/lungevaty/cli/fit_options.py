"""Options and output that calibrate, adapt and risk share."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from lungevaty.evaluation.fitting import Calibrated

HeldOutArgument = Annotated[
    Path, typer.Argument(metavar="PREDICTIONS", help="The model's scores for patients it was not trained on.")
]
NewModelOption = Annotated[Path, typer.Option("--out", metavar="MODEL_DIR", help="A new folder for the model.")]
FitSplitOption = Annotated[
    str | None,
    typer.Option("--split", metavar="NAME", help="The split to fit on, or all. Default: dev, if there are several."),
]
ClinicalOption = Annotated[
    Path | None,
    typer.Option(
        "--clinical", metavar="F", help="A table of clinical factors, with a row for each scan or each patient."
    ),
]
PriorsOption = Annotated[
    list[Path] | None,
    typer.Option("--priors", metavar="F", help="Predictions that hold these patients' earlier scans. Repeatable."),
]


def print_fit(result: "Calibrated", out: Path) -> None:
    print(result.check, flush=True)
    wrote = f"Wrote {out}, fitted on {result.counts}.\nOut-of-fold predictions for `evaluate`: {result.out_of_fold}"
    print(*result.notes, wrote, sep="\n", file=sys.stderr)
