"""The few things asked of Linux itself. The watchdog imports this, so it must stay light."""

import ctypes
import os
import signal
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_SET_PDEATHSIG, _SET_DUMPABLE, _SET_CHILD_SUBREAPER = 1, 4, 36

_libc = ctypes.CDLL(None, use_errno=True)


def boot_time() -> int:
    """Milliseconds on a clock that is never set, and that runs on while the machine sleeps."""
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME) // 10**6


def adopt_orphans() -> None:
    """A descendant that daemonises becomes this process's child, not init's."""
    _prctl(_SET_CHILD_SUBREAPER, 1)


def die_with_parent() -> None:
    _prctl(_SET_PDEATHSIG, signal.SIGKILL)


def hide_secrets(variable: str) -> None:
    """Wipe a variable from /proc/PID/environ, and close this process's memory to its own user."""
    _libc.getenv.restype = ctypes.c_void_p
    if address := _libc.getenv(variable.encode()):
        ctypes.memset(address, 0, len(ctypes.string_at(address)))
    os.environ.pop(variable, None)
    _prctl(_SET_DUMPABLE, 0)


def signal_descendants(number: int) -> None:
    """Once each. Whole groups are signalled, which also catches a child forked meanwhile."""
    children: dict[int, list[tuple[int, int]]] = {}
    for pid, stat in _each_process("stat"):
        _, parent, group = stat.rpartition(b")")[2].split()[:3]
        children.setdefault(int(parent), []).append((pid, int(group)))
    own_group, parents, targets = os.getpgrp(), [os.getpid()], set()
    while parents:
        for pid, its_group in children.pop(parents.pop(), ()):
            parents.append(pid)
            targets.add(pid if its_group == own_group else -its_group)
    for target in targets:
        send(target, number)


def marked_processes(entry: str) -> list[int]:
    """Those that were started with `NAME=VALUE` in their environment."""
    wanted = entry.encode()
    return [pid for pid, block in _each_process("environ") if wanted in block.split(b"\0")]


def send(target: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(target, number)


def reap() -> tuple[dict[int, int], bool]:
    """The exit code of each child that has ended, and whether any child is left."""
    ended = {}
    try:
        while (found := os.waitpid(-1, os.WNOHANG))[0]:
            ended[found[0]] = os.waitstatus_to_exitcode(found[1])
    except ChildProcessError:
        return ended, False
    return ended, True


def _each_process(file: str) -> Iterator[tuple[int, bytes]]:
    for entry in Path("/proc").iterdir():
        if entry.name.isdigit():
            try:
                content = (entry / file).read_bytes()
            except OSError:
                continue
            if content:
                yield int(entry.name), content


def _prctl(option: int, value: int) -> None:
    if _libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
