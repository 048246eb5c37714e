"""The page that `simulate --html` writes."""

from collections.abc import Iterable
from pathlib import Path

from apportion.cli.options import STDIN
from apportion.spec.errors import InputError


def check_page(name: str, inputs: Iterable[str]) -> None:
    """Find out before a long run that its page could not be kept. Nothing is left behind."""
    path = Path(name)
    if name in ("", STDIN):
        raise InputError("", "the page cannot go to stdout", field="--html", fix="name a file")
    try:
        existed = path.exists()
        if existed and any(Path(each).exists() and path.samefile(each) for each in inputs):
            raise InputError(name, "is also an input", field="--html", fix="name another file")
        if not path.is_fifo():  # Its reader would take the closing for the end.
            path.open("a").close()
        if not existed:
            path.resolve().unlink()
    except OSError as error:
        raise _unwritable(name, error) from None


def write_page(name: str, page: str) -> None:
    try:
        Path(name).write_bytes(page.encode(errors="backslashreplace"))
    except OSError as error:
        raise _unwritable(name, error) from None


def _unwritable(name: str, error: OSError) -> InputError:
    cause = f"cannot write there: {error.strerror}"
    return InputError(name, cause, field="--html", fix="name a file in a writable folder")
