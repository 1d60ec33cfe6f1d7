"""`lungevaty experiment`."""

from pathlib import Path
from typing import Annotated

import typer


def experiment(
    config: Annotated[Path, typer.Argument(metavar="CONFIG.toml", help="The settings, as in configs/experiment.toml.")],
) -> None:
    """Compare LungEvaty and Sybil under three kinds of supervision.

    Run it again to resume. For several GPUs, start it with `torchrun -m lungevaty`.
    """
    from lungevaty.experiment.supervision import run_experiment

    if evaluation := run_experiment(config):
        print(evaluation.table_1)
