"""`lungevaty pretrain`."""

from pathlib import Path
from typing import Annotated

import typer


def pretrain(config: Annotated[Path, typer.Argument(metavar="CONFIG.toml", help="The run's settings.")]) -> None:
    """Pretrain the encoder by filling in masked patches.

    Run it again to resume. For several GPUs, start it with `torchrun -m lungevaty`.
    """
    from lungevaty.training import pretrain

    pretrain.pretrain(config)
