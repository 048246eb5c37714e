"""What lets a job that is stopped return unharmed, and the thread that finishes that."""

import logging
import threading
import time
from collections.abc import Callable
from functools import partial

from apportion.adapters.kubeapi import ApiError, Client, KubeError
from apportion.service.kube.effects.job_tracking import JobTracking
from apportion.service.kube.effects.owners import KINDS
from apportion.service.kube.effects.suspension import Suspensions
from apportion.service.kube.writes import Note, Writer

_PAUSE = 0.5
_MOST_PER_SECOND = 20  # Looks at suspended owners.
_SEARCH_AGAIN_AFTER = 60.0  # A deposed leader's write may land after the first search.
_RETRY_AFTER = 5.0
_log = logging.getLogger(__name__)


class Requeueing:
    def __init__(
        self,
        client: Client,
        writer: Writer,
        *,
        leads: Callable[[], bool],
        announce: Callable[[Note], None],
    ) -> None:
        self.suspensions = Suspensions(client, writer, announce)
        self.tracking = JobTracking(client, writer)
        self._leads, self._closed = leads, threading.Event()
        self._failures: dict[str, str] = {}

    def close(self) -> None:
        self._closed.set()

    def run(self) -> None:
        """Until it is closed."""
        searches = {kind: partial(self.suspensions.find_marked, kind) for kind in KINDS}
        searches["Pod"] = partial(self.tracking.find_untracked)
        due = dict.fromkeys(searches, 0.0)
        while self._leads():
            for kind, search in searches.items():
                if time.monotonic() >= due[kind]:
                    is_done = self._try(f"find each {kind} that was left marked", search)
                    due[kind] = time.monotonic() + (
                        _SEARCH_AGAIN_AFTER if is_done else _RETRY_AFTER
                    )
            self.tracking.track_again()
            for uid in self.suspensions.watched():
                self._try("resume a job", partial(self.suspensions.resume_if_due, uid))
                if self._closed.wait(1 / _MOST_PER_SECOND) or not self._leads():
                    return
            if self._closed.wait(_PAUSE):
                return

    def _try(self, what: str, work: Callable[[], None]) -> bool:
        try:
            work()
        except KubeError as error:
            is_overtaken = isinstance(error, ApiError) and error.status in (404, 409)
            if not is_overtaken and self._failures.get(what) != (failure := str(error)[:30]):
                self._failures[what] = failure
                _log.warning("cannot %s: %s", what, error)
            return False
        return True
