"""A spinner on stderr, for people who watch a terminal."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle

from apportion.cli.streams import takes_control_codes

_FRAME_SECONDS = 0.15
_ERASE_LINE = "\r\x1b[K"


@contextmanager
def progress(activity: str) -> Iterator[None]:
    """The cursor is never hidden, since Ctrl-C leaves no chance to show it again."""
    if not takes_control_codes(sys.stderr):
        yield
        return
    done = threading.Event()
    spinner = threading.Thread(target=_spin, args=(activity, done), daemon=True)
    spinner.start()
    try:
        yield
    finally:
        done.set()
        spinner.join()


def _spin(activity: str, done: threading.Event) -> None:
    begin, frames = time.monotonic(), cycle("|/-\\")
    if done.wait(_FRAME_SECONDS):
        return
    while not done.is_set():
        _draw(f"{next(frames)} {activity} ({time.monotonic() - begin:.0f} s) ")
        done.wait(_FRAME_SECONDS)
    _draw("")


def _draw(line: str) -> None:
    print(_ERASE_LINE + line, end="", file=sys.stderr, flush=True)
