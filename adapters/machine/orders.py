"""What a watchdog is told, and what it leaves behind. Times are `boot_time`'s milliseconds.

Its folder holds the `Launch`, the log, the `Result`, and a named pipe that takes one line for
each lease or stop. So a full disk delays neither, and the pipe's closing says that it has ended.
"""

import os
from typing import Literal, NamedTuple

LAUNCH, LOG, RESULT, CONTROL = "launch.json", "log", "result.json", "control"
RESULT_BYTES = 4096  # Written in advance, and later overwritten in place.

How = Literal["exited", "stopped", "lost"]


class Launch(NamedTuple):
    command: list[str]
    environment: dict[str, str]
    directory: str
    grace: int
    most_log_bytes: int
    identity: list[int] | None = None  # The uid, the gid, then any further groups.
    cgroup: str | None = None


class Result(NamedTuple):
    how: How
    exit_code: int | None = None
    message: str = ""


class Term(NamedTuple):
    """One lease: SIGTERM comes at `lapses`, and the task is killed by `gone_by`."""

    lapses: int
    gone_by: int


def lease_line(term: Term) -> bytes:
    return b"lease %d %d\n" % term


def stop_line(grace: int, how: How) -> bytes:
    return b"%s %d\n" % (how.encode(), grace)


class Inbox:
    """The orders heard so far on a pipe that does not block. Until a lease comes, none runs."""

    def __init__(self, pipe: int) -> None:
        self.pipe = pipe
        self.term = Term(0, 0)
        self.stop: tuple[int, How] | None = None
        self.closed = False
        self._partial = b""

    def hear(self) -> bytes:
        """Returns the whole lines that were new."""
        heard = self._partial
        try:
            while chunk := os.read(self.pipe, 2**16):
                heard += chunk
            self.closed = True
        except BlockingIOError:
            pass
        end = heard.rfind(b"\n") + 1
        heard, self._partial = heard[:end], heard[end:]
        for verb, *numbers in map(bytes.split, heard.splitlines()):
            if verb == b"lease":
                self.term = max(self.term, Term(*map(int, numbers)))
            elif self.stop is None or int(numbers[0]) < self.stop[0]:
                self.stop = (int(numbers[0]), "lost" if verb == b"lost" else "stopped")
        return heard
