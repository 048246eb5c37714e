"""Runs the parser, and shows its complaints, which quote the arguments, without control codes."""

import io
from typing import cast

from typer import BadParameter, Typer

from apportion.cli.streams import print_aside, printable

# It is Click's or Typer's own, by the version of Typer, which exports only this subclass.
_UsageError = cast(type[BadParameter], BadParameter.__base__)


def run(app: Typer) -> int:
    """Returns the exit status."""
    try:
        return cast(int | None, app(prog_name="apportion", standalone_mode=False)) or 0
    except _UsageError as error:
        error.show(text := io.StringIO())
        print_aside("\n".join(map(printable, text.getvalue().rstrip("\n").split("\n"))))
        return error.exit_code
