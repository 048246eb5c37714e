"""A task as seen from outside its watchdog. Any process that has the folder can take it over."""

import errno
import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from select import POLLERR, poll
from typing import Self

import msgspec

from apportion.adapters.machine import orders
from apportion.adapters.machine.cgroups import Cgroup
from apportion.adapters.machine.linux import marked_processes, send
from apportion.adapters.machine.orders import How, Launch, Result, Term

MARK = "APPORTION_PROCESS"  # Finds what is left of a task whose watchdog is gone.

_FOR_PYTHON = ("HOME", "LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONPATH", "PYTHONUSERBASE")
_NO_RESULT = Result("lost", message="its watchdog was killed, or its machine restarted")


class Process:
    """The folder's name must be unique on the machine, for ever."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.log = folder, folder / orders.LOG
        self.pipe: int | None = None  # Polls as an error once the watchdog has ended.
        self._watchdog: subprocess.Popen[bytes] | None = None
        self._result: Result | None = None
        self._cgroup: Cgroup | None = None
        with suppress(OSError, msgspec.DecodeError):
            path = msgspec.json.decode((folder / orders.LAUNCH).read_bytes(), type=Launch).cgroup
            self._cgroup = Cgroup(Path(path)) if path else None
        with suppress(FileNotFoundError):
            self.pipe = _open_if_read(folder / orders.CONTROL)

    @classmethod
    def start(cls, folder: Path, launch: Launch, term: Term) -> Self:
        """If this raises, nothing was started."""
        launch = launch._replace(environment={**launch.environment, MARK: folder.name})
        (folder / orders.LAUNCH).write_text(json.dumps(launch))
        (folder / orders.RESULT).write_bytes(b" " * orders.RESULT_BYTES)
        (folder / orders.LOG).touch()
        os.mkfifo(folder / orders.CONTROL, 0o600)
        control = os.open(folder / orders.CONTROL, os.O_RDWR | os.O_NONBLOCK)
        process = None
        try:
            os.write(control, orders.lease_line(term))
            process = cls(folder)
            module = "apportion.adapters.machine.watchdog"
            with process.log.open("ab") as log:
                process._watchdog = subprocess.Popen(
                    [sys.executable, "-P", "-X", "utf8", "-m", module, str(folder), str(control)],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    cwd="/",
                    env={name: os.environ[name] for name in _FOR_PYTHON if name in os.environ},
                    pass_fds=[control],
                    start_new_session=True,
                )
        except OSError:
            if process and process.pipe is not None:
                os.close(process.pipe)
            raise
        finally:
            os.close(control)
        return process

    def renew(self, term: Term) -> None:
        self._tell(orders.lease_line(term))

    def stop(self, grace: int, how: How = "stopped") -> None:
        self._tell(orders.stop_line(grace, how))

    def result(self) -> Result | None:
        """None while any of its processes may be alive."""
        if self._result is None and not self._is_watched():
            try:
                found = msgspec.json.decode((self.folder / orders.RESULT).read_bytes(), type=Result)
            except (OSError, msgspec.DecodeError):
                found = _NO_RESULT
            if not self._kill_strays():
                self._result = found
        return self._result

    def _is_watched(self) -> bool:
        if self.pipe is not None:
            watch = poll()
            watch.register(self.pipe, POLLERR)
            if not watch.poll(0):
                return True
            os.close(self.pipe)
            self.pipe = None
            if self._watchdog:
                self._watchdog.wait()
        return False

    def _kill_strays(self) -> bool:
        """Whether there were any. They outlive a watchdog only if both its halves are killed."""
        strays = marked_processes(f"{MARK}={self.folder.name}")
        if self._cgroup:
            self._cgroup.kill()
            strays += self._cgroup.members()
        for pid in filter(None, strays):  # One of another pid namespace is listed as 0.
            send(pid, signal.SIGKILL)
        if strays or (self._cgroup and self._cgroup.is_populated()):
            return True
        if self._cgroup:
            self._cgroup.remove()
        return False

    def _tell(self, line: bytes) -> None:
        if self.pipe is not None:
            with suppress(BlockingIOError, BrokenPipeError):
                os.write(self.pipe, line)


def _open_if_read(fifo: Path) -> int | None:
    try:
        return os.open(fifo, os.O_WRONLY | os.O_NONBLOCK)
    except OSError as error:
        if error.errno == errno.ENXIO:
            return None
        raise
