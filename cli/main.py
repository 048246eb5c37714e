"""The entry point."""

import sys

from apportion.cli.process import collect_cycles_seldom, do_without_pandas, end_on_signals
from apportion.cli.streams import complain, printable, tolerate_any_encoding
from apportion.spec.errors import InputError

BAD_INPUT = 2


def main() -> None:
    end_on_signals()
    tolerate_any_encoding()
    collect_cycles_seldom()
    do_without_pandas()
    # Imported only now, so that an early Ctrl-C is as quiet as a late one.
    from apportion.cli.app import app

    # The parser echoes an unknown option as it is, and a glob can turn a file name into one.
    words = sys.argv[1:]
    end = words.index("--") if "--" in words else len(words)  # A job's command goes as it is.
    arguments = [*map(_with_printable_option, words[:end]), *words[end:]]
    try:
        app(arguments, prog_name="apportion")
    except InputError as error:
        complain(str(error))
        sys.exit(BAD_INPUT)


def _with_printable_option(word: str) -> str:
    """The value of `--flag=value` stays as it is."""
    option, equals, value = word.partition("=") if word.startswith("--") else (word, "", "")
    return printable(option) + equals + value if word.startswith("-") else word
