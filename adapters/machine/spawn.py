"""Becoming the task: its own session, cgroup, user and environment."""

import fcntl
import os
import signal
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from apportion.adapters.machine.cgroups import Cgroup
from apportion.adapters.machine.linux import die_with_parent
from apportion.adapters.machine.orders import Launch

_CANNOT_RUN, _NOT_FOUND = 126, 127  # As a shell has them.
_OUT_OF_THE_WAY = 200  # Scripts take low descriptors for their own.


class Child(NamedTuple):
    pid: int
    output: int  # Its stdout and stderr.
    complaint: int  # Why it could not start, if it could not.


def spawn(launch: Launch) -> Child:
    output, complaint, lifeline = os.pipe(), os.pipe(), os.pipe()
    parent = os.getpid()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    if (pid := os.fork()) == 0:
        code = _CANNOT_RUN
        try:
            _become(launch, parent, output[1], lifeline[0])
        except (OSError, ValueError) as error:
            code = _NOT_FOUND if isinstance(error, FileNotFoundError) else code
            text = ": ".join([*error.__notes__, getattr(error, "strerror", None) or str(error)])
            os.write(complaint[1], os.fsencode(text))
            os.write(output[1], os.fsencode(f"apportion: {text}\n"))
        finally:
            os._exit(code)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    for descriptor in (output[1], complaint[1], lifeline[0]):
        os.close(descriptor)
    for descriptor in (output[0], complaint[0]):
        os.set_blocking(descriptor, False)
    return Child(pid, output[0], complaint[0])


def _become(launch: Launch, parent: int, output: int, lifeline: int) -> None:
    step = "cannot set the task up"
    try:
        os.setsid()
        os.dup2(output, 1)
        os.dup2(output, 2)
        _hang_on(lifeline)
        if launch.cgroup:
            step = f"cannot enter the cgroup {launch.cgroup}"
            Cgroup(Path(launch.cgroup)).enter()
        if launch.identity:
            uid, gid, *groups = launch.identity
            step = f"cannot become the user {uid}"
            os.fchown(output, uid, gid)  # Or it could not open /dev/stdout.
            os.setgroups(groups)
            os.setgid(gid)
            os.setuid(uid)
        die_with_parent()  # A change of user clears this, so it comes after.
        if os.getppid() != parent:
            return
        step = f"cannot enter the folder {launch.directory[:200]!r}"
        os.chdir(launch.directory)
        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        step = f"cannot run {launch.command[0][:200]!r}"
        os.execvpe(launch.command[0], launch.command, launch.environment)
    except (OSError, ValueError) as error:
        error.add_note(step)
        raise


def _hang_on(lifeline: int) -> None:
    """Linux itself kills this process group when the far end closes, as its holder dies."""
    with suppress(OSError):
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
        fcntl.fcntl(lifeline, fcntl.F_DUPFD, _OUT_OF_THE_WAY)
