"""The `lungevaty` command."""

import importlib
import pkgutil
import sys
from typing import Annotated

import typer

from lungevaty.cli import commands
from lungevaty.core.errors import LungEvatyError
from lungevaty.core.version import __version__

app = typer.Typer(
    help="One to six year lung cancer risk from one low-dose chest CT. For research use.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they print local variables, which may hold patient data
    rich_markup_mode=None,
)

for module in pkgutil.iter_modules(commands.__path__):
    command = getattr(importlib.import_module(f"{commands.__name__}.{module.name}"), module.name)
    if isinstance(command, typer.Typer):
        app.add_typer(command, name=module.name)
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


def main(arguments: list[str] | None = None) -> None:
    try:
        app(arguments, prog_name="lungevaty")
    except (LungEvatyError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
