"""The `lungevaty` command."""

import atexit
import gc
import importlib
import sys
from typing import Annotated

import typer

from lungevaty.cli import commands
from lungevaty.core.errors import LungEvatyError
from lungevaty.core.version import __version__

# In the order of --help. Each is the module of that name in `commands`, and its function or group.
COMMANDS = """
    demo predict verify inspect segment
    evaluate calibrate adapt risk plco
    preprocess pretrain finetune experiment
    serve cohort models
"""

app = typer.Typer(
    help="One to six year lung cancer risk from one low-dose chest CT. For research use.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they print local variables, which may hold patient data
    rich_markup_mode=None,
)

for name in COMMANDS.split():
    command = getattr(importlib.import_module(f"{commands.__name__}.{name}"), name)
    if isinstance(command, typer.Typer):
        app.add_typer(command, name=name)
    else:
        app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version and exit.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    pass


def _skip_last_collection() -> None:
    """Collecting torch's modules one by one would hold up the exit. Triton reports whatever is left as a leak."""
    if "triton" not in sys.modules:
        gc.freeze()


def main(arguments: list[str] | None = None) -> None:
    atexit.register(_skip_last_collection)
    try:
        app(arguments, prog_name="lungevaty")
    except (LungEvatyError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
