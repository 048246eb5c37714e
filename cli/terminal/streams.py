"""Writing to stdout and stderr, such that text from the input cannot drive a terminal."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_CANNOT_WRITE = 74  # EX_IOERR, since 1 to 3 speak of the input.
_PIPE_CLOSED = 141  # As a shell reports SIGPIPE.


def printable(text: str) -> str:
    """Spell out control codes, line breaks and direction overrides as Python escapes."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


class _Output(io.BufferedWriter):
    """Ends the process when it cannot be written, whoever writes: the parser prints help itself."""

    def write(self, data: "ReadableBuffer") -> int:
        with _writing():
            return super().write(data)

    def flush(self) -> None:
        with _writing():
            super().flush()


def guard_streams() -> None:
    """Stdout takes any character, and a failure to write it is one line on stderr."""
    if isinstance(out := sys.stdout, io.TextIOWrapper):
        sys.stdout = io.TextIOWrapper(
            _Output(_raw(out)), out.encoding, "backslashreplace", line_buffering=out.line_buffering
        )
    # What a buffer still held at the end would fail again, and change the exit status.
    if isinstance(err := sys.stderr, io.TextIOWrapper):
        sys.stderr = io.TextIOWrapper(_raw(err), err.encoding, err.errors, line_buffering=True)


def _raw(stream: TextIO) -> io.FileIO:
    return io.FileIO(stream.fileno(), "w", closefd=False)


def is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty()


def takes_control_codes(stream: TextIO | None) -> bool:
    return is_terminal(stream) and os.environ.get("TERM") != "dumb"


def takes_colour(stream: TextIO | None) -> bool:
    return takes_control_codes(stream) and not os.environ.get("NO_COLOR")


def complain(message: str) -> None:
    print_aside(f"apportion: {printable(message)}")


def print_aside(text: str) -> None:
    """To stderr. If nobody listens there, the work and its exit status stay the same."""
    if sys.stderr is not None:  # With None, `print` would write to stdout.
        with suppress(OSError):
            print(text, file=sys.stderr, flush=True)


def print_text(text: str) -> None:
    print(text, flush=True)


def print_bytes(data: bytes) -> None:
    if sys.stdout is not None:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:  # Seen only where SIGPIPE is ignored, for the sake of a socket.
        os._exit(_PIPE_CLOSED)
    except OSError as error:
        complain(f"cannot write the output: {error.strerror}.")
        # An ordinary exit would try to flush stdout again, and fail again.
        os._exit(_CANNOT_WRITE)


def print_json(document: object) -> None:
    """In ASCII, which any stdout can carry and in which no control code survives unescaped."""
    import json

    import msgspec

    tree = msgspec.to_builtins(document)
    try:
        text = msgspec.json.format(json.dumps(tree), indent=2)  # json indents slowly, in Python.
    except msgspec.DecodeError:  # A lone surrogate, as in a file name that is not UTF-8.
        text = json.dumps(tree, indent=2)
    print_text(text)
