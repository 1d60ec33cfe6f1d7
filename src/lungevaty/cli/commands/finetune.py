"""`lungevaty finetune`."""

from pathlib import Path
from typing import Annotated

import typer


def finetune(config: Annotated[Path, typer.Argument(metavar="CONFIG.toml", help="The run's settings.")]) -> None:
    """Train a risk model, into a folder that predict takes.

    Run it again to resume. For several GPUs, start it with `torchrun -m lungevaty`.
    """
    from lungevaty.training import finetune

    finetune.finetune(config)
