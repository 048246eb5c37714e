"""Runs the parser, and shows its complaints, which quote the arguments, without control codes."""

import io
from collections import Counter
from typing import Any, cast

from typer import BadParameter, Typer
from typer.core import TyperCommand

from apportion.cli.terminal.streams import print_aside, printable

# It is Click's or Typer's own, by the version of Typer, which exports only this subclass.
_UsageError = cast(type[BadParameter], BadParameter.__base__)


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """The parser would keep the last value of a flag, and drop the others unread."""
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for flag, times in Counter(given).items():
            if times > 1 and not flag.multiple and not getattr(flag, "is_flag", True):
                cause = f"it takes one value, and is given {times} times"
                raise BadParameter(cause, ctx, param_hint=flag.opts[:1])
        return super().parse_args(ctx, args)


def _refuse_repeats(app: Typer) -> None:
    for command in app.registered_commands:
        command.cls = _Command
    for group in app.registered_groups:
        _refuse_repeats(cast(Typer, group.typer_instance))


def run(app: Typer) -> int:
    """Returns the exit status."""
    _refuse_repeats(app)
    try:
        return cast(int | None, app(prog_name="apportion", standalone_mode=False)) or 0
    except _UsageError as error:
        error.show(text := io.StringIO())
        print_aside("\n".join(map(printable, text.getvalue().rstrip("\n").split("\n"))))
        return error.exit_code
