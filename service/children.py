"""Child processes that their parent ends."""

import signal
from multiprocessing import resource_tracker
from multiprocessing.process import BaseProcess


def start_deaf_to_ctrl_c(process: BaseProcess) -> None:
    """A terminal signals children too, and one that is still importing would print a traceback."""
    resource_tracker.ensure_running()  # Starting this later would unblock the signal.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        process.start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
