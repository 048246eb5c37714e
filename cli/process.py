"""How a command that runs once and changes nothing lives and ends."""

import gc
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType


def end_on_signals() -> None:
    """Let Ctrl-C and a closed pipe end the process at once.

    Python's own handler would wait for native solver code to return, and print a traceback.
    """
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    if hasattr(signal, "SIGPIPE"):
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)


@contextmanager
def surviving_broken_connections() -> Iterator[None]:
    """A socket that the other end has closed raises the same signal as a closed pipe."""
    before = signal.signal(signal.SIGPIPE, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGPIPE, before)


def collect_cycles_seldom() -> None:
    """Imports and scheduling cycles make many objects at once, and hardly any garbage cycle."""
    gc.set_threshold(50_000)


def do_without_pandas() -> None:
    """CP-SAT imports pandas to name two classes, at a third of the cost of a small plan."""
    stand_in = ModuleType("pandas")
    vars(stand_in).update({name: type(name, (), {}) for name in ("Index", "Series")})
    sys.modules.setdefault("pandas", stand_in)


def stop_collecting_cycles() -> None:
    """A dump is millions of objects that live until exit; scanning them frees nothing."""
    gc.disable()
