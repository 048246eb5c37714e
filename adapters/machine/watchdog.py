"""A task's watchdog: two processes, so that neither one's death or pause frees the task.

The *guard* hears the agent and passes its orders to its child, the *keeper*, whose child is the
task. Both adopt orphans, both keep the deadline, and each kills the task if the other dies. They
end only when no descendant is left. Nothing heavy is imported, since every start waits for this.
"""

import json
import os
import select
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from apportion.adapters.machine import orders
from apportion.adapters.machine.capped_log import CappedLog
from apportion.adapters.machine.cgroups import Cgroup
from apportion.adapters.machine.linux import adopt_orphans, boot_time, reap, signal_descendants
from apportion.adapters.machine.orders import Inbox, Launch, Result
from apportion.adapters.machine.spawn import spawn

_LONGEST_SLEEP = 200  # A sleep stands still while the machine is suspended; the deadline does not.
_KEEPER_LEAD, _GUARD_LEAD = 200, 100  # Killing takes time, so it begins before the deadline.
_POLITE_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_LAPSED = "its lease lapsed"


class _Waker:
    """Sleeps until a pipe is readable, a child ends, or this process is asked to end."""

    def __init__(self) -> None:
        self._pipe, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self.asked_to_end = False
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, *_POLITE_SIGNALS):
            signal.signal(number, self._note)

    def _note(self, number: int, _: object) -> None:
        self.asked_to_end |= number != signal.SIGCHLD

    def sleep(self, pipes: list[int], until: int) -> None:
        poll = select.poll()
        for pipe in (self._pipe, *pipes):
            poll.register(pipe, select.POLLIN)
        poll.poll(min(max(until - boot_time(), 0), _LONGEST_SLEEP))
        with suppress(BlockingIOError):
            os.read(self._pipe, 4096)


class _Keeper:
    def __init__(self, folder: Path, launch: Launch, inbox: Inbox) -> None:
        self._folder, self._launch, self._inbox = folder, launch, inbox
        self._log = CappedLog(folder / orders.LOG, launch.most_log_bytes)
        self._waker = _Waker()
        self._result: Result | None = None  # Whatever happens first decides.
        self._kill_at: int | None = None

    def run(self) -> None:
        adopt_orphans()
        self._inbox.hear()
        if boot_time() >= self._inbox.term.lapses:
            self._record(Result("lost", message=f"{_LAPSED} before it could start"))
            return
        self._child = spawn(self._launch)
        self._open = [self._child.output]
        try:
            while (until := self._step()) is not None:
                self._waker.sleep([self._inbox.pipe, *self._open], until)
                self._copy_output()
        finally:
            _kill_everything(self._launch)
        while self._copy_output():
            pass
        self._log.close()
        self._record(self._result)

    def _step(self) -> int | None:
        """When to look again, or None if it is time to kill whatever is left."""
        inbox, grace = self._inbox, self._launch.grace
        ended, any_left = reap()
        if self._child.pid in ended:
            self._note_exit(ended[self._child.pid])
            if any_left:
                self._record(self._result)
                self._stop(grace, None)
        if not any_left:
            return None
        inbox.hear()
        if inbox.closed:
            self._result = self._result or Result("lost", message="its watchdog was killed")
            return None
        if inbox.stop:
            self._stop(inbox.stop[0], Result(inbox.stop[1]))
        if self._waker.asked_to_end:
            self._stop(grace, Result("lost", message="its watchdog was told to end"))
        deadline = inbox.term.gone_by - _KEEPER_LEAD
        if boot_time() >= min(inbox.term.lapses, deadline):
            self._stop(grace, Result("lost", message=_LAPSED))
        if self._kill_at is None:
            return min(inbox.term.lapses, deadline)
        deadline = min(self._kill_at, deadline)
        return deadline if boot_time() < deadline else None

    def _stop(self, grace: int, why: Result | None) -> None:
        self._result = self._result or why
        kill_at = boot_time() + grace
        if self._kill_at is None:
            signal_descendants(signal.SIGTERM)
            signal_descendants(signal.SIGCONT)
        self._kill_at = min(kill_at, self._kill_at or kill_at)

    def _note_exit(self, code: int) -> None:
        if self._result:
            self._result = self._result._replace(exit_code=code)
            return
        message = ""
        with suppress(BlockingIOError):
            message = os.read(self._child.complaint, 500).decode(errors="replace")
        if code and self._launch.cgroup and Cgroup(Path(self._launch.cgroup)).ran_out_of_memory():
            message = "it ran out of memory"
        self._result = Result("exited", code, message)

    def _copy_output(self) -> bool:
        for pipe in self._open:
            with suppress(BlockingIOError):
                if data := os.read(pipe, 2**16):
                    self._log.write(data)
                    return True
                self._open = []
        return False

    def _record(self, result: Result | None) -> None:
        with suppress(OSError), (self._folder / orders.RESULT).open("r+b", buffering=0) as file:
            file.write(json.dumps(result).encode().ljust(orders.RESULT_BYTES))
            os.fsync(file.fileno())


def _guard(launch: Launch, inbox: Inbox, keeper: int, to_keeper: int) -> None:
    waker = _Waker()
    try:
        while keeper not in reap()[0]:
            news = inbox.hear()
            if waker.asked_to_end:
                news += orders.stop_line(launch.grace, "lost")
                waker.asked_to_end = False
            for line in news.splitlines(keepends=True):
                with suppress(BlockingIOError, BrokenPipeError):
                    os.write(to_keeper, line)
            deadline = inbox.term.gone_by - _GUARD_LEAD
            if boot_time() >= deadline:
                return
            waker.sleep([inbox.pipe], deadline)
    finally:
        _kill_everything(launch)
        if launch.cgroup:  # No agent may ever come back to do it.
            Cgroup(Path(launch.cgroup)).remove()


def _kill_everything(launch: Launch) -> None:
    pause = 0.001
    while reap()[1]:
        if launch.cgroup:
            Cgroup(Path(launch.cgroup)).kill()
        signal_descendants(signal.SIGKILL)
        time.sleep(pause)
        pause = min(2 * pause, 0.2)


def main(folder: Path, control: int) -> None:
    os.set_inheritable(control, False)
    launch = Launch(*json.loads((folder / orders.LAUNCH).read_bytes()))
    adopt_orphans()
    inbox = Inbox(control)
    from_guard, to_keeper = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    os.write(to_keeper, inbox.hear())
    if keeper := os.fork():
        os.close(from_guard)
        _guard(launch, inbox, keeper, to_keeper)
    else:
        os.close(to_keeper)
        _Keeper(folder, launch, Inbox(from_guard)).run()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
    os._exit(0)
