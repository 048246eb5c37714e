"""The agent's loop: say what is held, hear what to do."""

import logging
import os
import select
import threading
from contextlib import suppress
from dataclasses import dataclass

from apportion.adapters.machine.linux import boot_time
from apportion.service.agent.attempts import Attempts
from apportion.service.agent.home import Home
from apportion.service.agent.offer import Reporter
from apportion.service.agent.uploads import Uploader
from apportion.service.client.failover import Servers, ServiceError
from apportion.service.wire.agent import Held, Orders, Sync
from apportion.spec.output.units import show_count

_LOOK_EVERY = 500  # Milliseconds, as are the next three.
_LEAST_PAUSE, _MOST_PAUSE = 50, 1000
_TO_SAY_GOODBYE = 3000
_LONGEST_HOLD = 5.0  # Seconds, as are the next two.
_LEAST_TIMEOUT, _MOST_TIMEOUT = 2.0, 5.0

_log = logging.getLogger(__name__)


@dataclass
class _Call:
    sync: Sync
    asked_at: int
    answer: Orders | Exception | None = None


class Agent:
    """Only the answer to the latest Sync is obeyed, so a late one starts nothing twice."""

    def __init__(
        self, servers: Servers, name: str, home: Home, reporter: Reporter, attempts: Attempts
    ) -> None:
        self._servers, self._home, self._reporter, self._attempts = (
            servers,
            home,
            reporter,
            attempts,
        )
        self._alarm, self._bell = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._uploader = Uploader(servers, name, attempts, self._ring)
        self._call: _Call | None = None
        self._not_before = self._sequence = self._heard = 0
        self._pause = _LEAST_PAUSE
        self._lease = 4 * _LONGEST_HOLD
        self._may_hold = self._joined = self._leaving = self._detached = False
        self._complaint: str | None = None

    def detach(self) -> None:
        """End now. Tasks run on until their leases lapse, or another agent adopts them."""
        self._detached = True
        self._ring()

    def leave(self) -> None:
        """Stop every task, report that, and end. Asked again, it detaches."""
        self._detached, self._leaving = self._leaving, True
        self._ring()

    def run(self) -> None:
        """Raises ServiceError if the server turns this agent away before it holds anything."""
        emptied = None
        while not self._detached:
            self._collect()
            if self._call and self._call.answer is not None:
                call, self._call = self._call, None
                self._hear(call)
                self._collect()  # Again, so that no report is older than the orders it names.
                if call.sync.leaving and not call.sync.held and not any(self._attempts):
                    return
            if self._leaving:
                for attempt in self._attempts.running():
                    if not attempt.stopping:
                        self._attempts.stop(attempt, attempt.record.grace, "lost", "shutting down")
                emptied = None if self._attempts.running() else emptied or boot_time()
                if emptied and boot_time() - emptied > _TO_SAY_GOODBYE:
                    return
            self._speak()
            self._sleep()
        if left := len(self._attempts.running()):
            _log.info("leaving %s to run until adopted, or out of lease", show_count(left, "task"))

    def _collect(self) -> None:
        if self._attempts.collect():
            self._uploader.hurry()

    def _speak(self) -> None:
        held = tuple(attempt.held() for attempt in self._attempts)
        if self._call is None:
            if boot_time() >= self._not_before:
                self._send(held, min(self._lease / 4, _LONGEST_HOLD) if self._may_hold else 0)
        elif self._call.sync.wait and (held, self._leaving) != (
            self._call.sync.held,
            self._call.sync.leaving,
        ):
            self._send(held, 0)  # One that is not held is never dropped, so leases keep coming.

    def _send(self, held: tuple[Held, ...], wait: float) -> None:
        self._sequence = max(self._sequence + 1, 1000 * boot_time())
        sync = Sync(
            node=self._reporter.report(self._servers.latest, self._home.trouble()),
            instance=self._home.instance,
            sequence=self._sequence,
            held=held,
            heard=self._heard,
            wait=0 if self._leaving and not self._attempts.running() else wait,
            leaving=self._leaving,
        )
        self._call = _Call(sync, boot_time())
        threading.Thread(target=self._exchange, args=[self._call], daemon=True).start()

    def _exchange(self, call: _Call) -> None:
        timeout = call.sync.wait + min(max(self._lease / 8, _LEAST_TIMEOUT), _MOST_TIMEOUT)
        try:
            call.answer = self._servers.call(
                "POST", "/v1/agent/sync", Orders, call.sync, timeout=timeout
            )
        except Exception as error:
            call.answer = error
        self._ring()

    def _hear(self, call: _Call) -> None:
        if isinstance(call.answer, Exception):
            self._back_off(call.answer)
        elif (orders := call.answer) is not None:
            if self._complaint or not self._joined:
                _log.info("%s is connected to %s:%d", call.sync.node.name, *self._servers.latest)
            self._joined, self._complaint, self._heard = True, None, orders.at
            terms = [each.seconds for each in orders.leases] + [
                each.seconds for each in orders.start
            ]
            self._lease = min(terms, default=self._lease)
            self._attempts.obey(orders, call.asked_at)
            # After a slow answer or a start, the next lease is wanted at once.
            is_prompt = boot_time() - call.asked_at < 1000 * call.sync.wait + 125 * self._lease
            self._may_hold = is_prompt and not orders.start
            held = tuple(attempt.held() for attempt in self._attempts)
            if held == call.sync.held:  # So that a server that answers at once is not spun upon.
                self._not_before = call.asked_at + (_LEAST_PAUSE if call.sync.wait else 0)
            self._pause = _LEAST_PAUSE

    def _back_off(self, error: Exception) -> None:
        if not isinstance(error, ServiceError):
            raise error
        is_final = error.reason in ("invalid", "unauthenticated", "forbidden", "too_large")
        if is_final and not self._joined and not self._attempts.running():
            raise error
        if error.reason != self._complaint:
            _log.warning("%s; trying again", error)
        self._complaint, self._may_hold = error.reason, False
        self._not_before = boot_time() + self._pause
        self._pause = min(2 * self._pause, _MOST_PAUSE, max(int(100 * self._lease), _LEAST_PAUSE))

    def _sleep(self) -> None:
        poll = select.poll()
        poll.register(self._alarm, select.POLLIN)
        for attempt in self._attempts.running():
            if attempt.process and attempt.process.pipe is not None:
                poll.register(attempt.process.pipe, select.POLLERR)
        until_due = _LOOK_EVERY if self._call else max(self._not_before - boot_time(), 0)
        poll.poll(min(until_due, _LOOK_EVERY))
        with suppress(BlockingIOError):
            os.read(self._alarm, 4096)

    def _ring(self) -> None:
        with suppress(BlockingIOError):
            os.write(self._bell, b".")
