"""Finishes what stops have left open: owners to resume, and pods to be counted again."""

import logging
import threading
import time
from collections.abc import Callable
from functools import partial

from apportion.adapters.kubeapi import ApiError, KubeError
from apportion.service.kube.stops.job_tracking import JobTracking
from apportion.service.kube.stops.owners import KINDS
from apportion.service.kube.stops.suspension import Suspensions

_PAUSE = 0.5
_MOST_PER_SECOND = 20  # Looks at suspended owners.
_SEARCH_AGAIN_AFTER = 60.0  # A deposed leader's write may land after the first search.
_RETRY_AFTER = 5.0
_log = logging.getLogger(__name__)


class Resumer:
    def __init__(
        self, suspensions: Suspensions, tracking: JobTracking, leads: Callable[[], bool]
    ) -> None:
        self._suspensions, self._tracking = suspensions, tracking
        self._leads, self._closed = leads, threading.Event()
        self._failures: dict[str, str] = {}

    def close(self) -> None:
        self._closed.set()

    def run(self) -> None:
        """Until it is closed."""
        searches = {kind: partial(self._suspensions.find_marked, kind) for kind in KINDS}
        searches["Pod"] = partial(self._tracking.find_untracked)
        due = dict.fromkeys(searches, 0.0)
        while self._leads():
            for kind, search in searches.items():
                if time.monotonic() >= due[kind]:
                    is_done = self._try(f"find each {kind} that was left marked", search)
                    due[kind] = time.monotonic() + (
                        _SEARCH_AGAIN_AFTER if is_done else _RETRY_AFTER
                    )
            self._tracking.track_again()
            for uid in self._suspensions.watched():
                self._try("resume a job", partial(self._suspensions.resume_if_due, uid))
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
