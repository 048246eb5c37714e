"""Writes conditions and Events, at a gentle pace and never in the way of a bind."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping

from apportion.adapters.kubeapi import ApiError, KubeError
from apportion.core.cycle import Outcome
from apportion.service.kube.effects.notices import Notice, notices
from apportion.service.kube.informer import Seen
from apportion.service.kube.writes import Note, Ref, Writer

WRITES_PER_SECOND = 50  # Of conditions, and as many of Events.
MOST_QUEUED = 10_000
REWORDED_AFTER = 60  # The seconds before a message is rewritten whose reason is the same.

_ESTIMATED_ANEW_AFTER = 60  # No cycle runs while nothing changes, but estimates age.
_IDLE = 0.25
_LONGEST_YIELD = 2.0  # To binds, before one more write is made all the same.
_REVIEW_AFTER = 2.0
_REST_PER_WORK = 4
_ROUTINE = ("Scheduled", "FailedScheduling")
_log = logging.getLogger(__name__)


class StatusWriter:
    def __init__(
        self,
        writer: Writer,
        pods: Mapping[str, Seen],
        *,
        leads: Callable[[], bool],
        is_busy: Callable[[], bool],
        dropped: Callable[[], None],
    ) -> None:
        self._writer, self._pods = writer, pods
        self._leads, self._is_busy, self._dropped = leads, is_busy, dropped
        self._queues: tuple[deque[Note], deque[Note]] = deque(), deque()  # Rare ones come first.
        self._outcome: Outcome | None = None
        self._written: dict[Ref, tuple[str, float]] = {}  # Over which version, and when.
        self._last_failure = ""
        self._closed = threading.Event()
        for name, work in (("events", self._send_notes), ("conditions", self._show_conditions)):
            threading.Thread(target=work, name=name, daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    @property
    def queued(self) -> int:
        return sum(map(len, self._queues))

    def announce(self, note: Note) -> None:
        queue = self._queues[note.reason in _ROUTINE]
        if len(queue) < MOST_QUEUED:
            queue.append(note)
        else:
            self._dropped()

    def publish(self, outcome: Outcome) -> None:
        self._outcome = outcome

    def _send_notes(self) -> None:
        while not self._closed.wait(_IDLE):
            while self.queued and self._take_turn():
                note = (self._queues[0] or self._queues[1]).popleft()
                try:
                    self._writer.note(note)
                except KubeError as error:
                    self._dropped()
                    self._complain(error)

    def _show_conditions(self) -> None:
        diagnosed, rest, stale_at = None, 0.0, 0.0
        wanted: dict[str, Notice] = {}
        while not self._closed.wait(_IDLE + rest):
            rest = 0.0
            outcome, is_stale = self._outcome, bool(wanted) and time.monotonic() > stale_at
            if outcome and (outcome is not diagnosed or is_stale) and self._take_turn():
                stale_at = time.monotonic() + _ESTIMATED_ANEW_AFTER
                begin, diagnosed = time.thread_time(), outcome
                try:
                    wanted = dict(notices(outcome, int(time.time())))
                except Exception:
                    _log.exception("cannot tell why pods wait; please report this")
                rest = _REST_PER_WORK * (time.thread_time() - begin)
            self._show(wanted, until=time.monotonic() + max(_REVIEW_AFTER, rest))

    def _show(self, wanted: Mapping[str, Notice], until: float) -> None:
        urgent, reworded, written, now = [], [], {}, time.monotonic()
        clock = int(time.time())
        for name, notice in wanted.items():
            if not (seen := self._pods.get(name)) or seen.bound:
                continue
            version, at = written[seen.ref] = self._written.get(seen.ref, ("", now))
            if seen.showing == notice.showing:
                continue
            is_late = now >= at + REWORDED_AFTER
            if version == seen.version and not is_late:  # The watch has yet to show that write.
                continue
            if notice.is_news(seen.showing):
                urgent.append((seen, notice, True))
            elif is_late and (showing := notice.beside(seen.showing, clock)) != seen.showing:
                reworded.append((seen, notice._replace(showing=showing), False))
        self._written = written
        for seen, notice, is_news in urgent + reworded:
            if time.monotonic() > until or not self._take_turn():
                break
            self._write(seen, notice, is_news)

    def _write(self, seen: Seen, notice: Notice, is_news: bool) -> None:
        now, showing = int(time.time()), notice.showing
        self._written[seen.ref] = seen.version, time.monotonic()
        try:
            self._writer.show(seen.ref, seen.version, showing, seen.since or now)
        except KubeError as error:
            self._complain(error)
        else:
            if is_news:
                self.announce(Note(seen.ref, "FailedScheduling", showing.message, now, True))

    def _take_turn(self) -> bool:
        """Waits until one more write may be made. False if none may, any more."""
        deadline = time.monotonic() + _LONGEST_YIELD
        while not self._closed.wait(1 / WRITES_PER_SECOND):
            if not self._is_busy() or time.monotonic() > deadline:
                return self._leads()
        return False

    def _complain(self, error: KubeError) -> None:
        is_overtaken = isinstance(error, ApiError) and error.status in (404, 409)
        if not is_overtaken and (failure := str(error)[:30]) != self._last_failure:
            self._last_failure = failure
            _log.warning("cannot write a condition or an Event: %s", error)
