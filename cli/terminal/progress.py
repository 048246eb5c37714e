"""A spinner or a bar on stderr, for people who watch a terminal."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import cycle

from apportion.cli.terminal.streams import takes_control_codes

_FRAME_SECONDS = 0.15
_BAR_CELLS = 30
_ERASE_LINE = "\r\x1b[K"


@contextmanager
def progress(activity: str) -> Iterator[Callable[[int, int], None]]:
    """It shows a bar too, once what it yields is told how much is done, and of how much.

    The cursor is never hidden, since Ctrl-C leaves no chance to show it again.
    """
    text = activity

    def advance(part: int, whole: int) -> None:
        nonlocal text
        bar = "#" * (_BAR_CELLS * part // max(whole, 1))
        text = f"{activity} [{bar:<{_BAR_CELLS}}] {100 * part // max(whole, 1)}%"

    if not takes_control_codes(sys.stderr):
        yield advance
        return
    done = threading.Event()
    spinner = threading.Thread(target=_spin, args=(lambda: text, done), daemon=True)
    spinner.start()
    try:
        yield advance
    finally:
        done.set()
        spinner.join()


def _spin(text: Callable[[], str], done: threading.Event) -> None:
    begin, frames = time.monotonic(), cycle("|/-\\")
    if done.wait(_FRAME_SECONDS):
        return
    while not done.is_set():
        _draw(f"{next(frames)} {text()} ({time.monotonic() - begin:.0f} s) ")
        done.wait(_FRAME_SECONDS)
    _draw("")


def _draw(line: str) -> None:
    print(_ERASE_LINE + line, end="", file=sys.stderr, flush=True)
