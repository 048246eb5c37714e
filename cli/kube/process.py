"""How `apportion kube` lives and ends: its log and its signals."""

import gc
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from apportion.adapters.kubeapi import KubeError
from apportion.cli.terminal.log_lines import log_to_stderr
from apportion.spec.errors import InputError

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_ALLOCATIONS_PER_COLLECTION = 100_000  # Each cycle makes an object or more for every pod.


@contextmanager
def until_stopped() -> Iterator[threading.Event]:
    """The first SIGTERM or Ctrl-C sets the event, and a second ends the process at once."""
    log_to_stderr()
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    stopped = threading.Event()

    def stop(*_: object) -> None:
        for each in _SIGNALS:
            signal.signal(each, signal.SIG_DFL)
        # The handler may have interrupted this very thread while it held the event's lock.
        threading.Thread(target=stopped.set).start()

    signal.signal(signal.SIGPIPE, signal.SIG_IGN)  # A closed connection must not end it.
    for each in _SIGNALS:
        signal.signal(each, stop)
    try:
        yield stopped
    except KubeError as error:
        raise InputError("", str(error)) from None
