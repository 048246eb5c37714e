"""Keeps the Job controller from counting a victim as a failure.

It counts only the pods that have its tracking finalizer, and removes that itself before it deletes
a pod that is not to blame. A pod that runs on must get it back, or its success would not count.
"""

import logging
import threading
from collections.abc import Iterable
from contextlib import suppress

from apportion.adapters.kubeapi import Client, KubeError
from apportion.service.kube.stops.owners import Body, read, read_all
from apportion.service.kube.writes import JOB_TRACKING, UNTRACKED, Note, Ref, Writer

_ATTEMPTS = 3
_log = logging.getLogger(__name__)


class JobTracking:
    def __init__(self, client: Client, writer: Writer) -> None:
        self._client, self._writer = client, writer
        self._lock = threading.Lock()
        self._stopping: set[Ref] = set()
        self._owed: set[Ref] = set()  # These may have lost the finalizer, and not been stopped.

    def untrack(self, note: Note) -> None:
        """Of the pod that it is about. Call `settle` once the stop has been tried."""
        with self._lock:
            self._stopping.add(note.about)
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                pod = self._undeleted(note.about)
                if pod and not pod.has_finished and JOB_TRACKING in pod.metadata.finalizers:
                    self._writer.untrack(note, pod.metadata.resource_version)
            except KubeError as error:
                if attempt == _ATTEMPTS:
                    _log.warning("%s will spend a retry of its Job: %s", note.about.name, error)
            else:
                return

    def settle(self, pods: Iterable[Ref], left_running: Iterable[Ref]) -> None:
        with self._lock:
            self._owed.update(self._stopping.intersection(left_running))
            self._stopping.difference_update(pods)

    def find_untracked(self) -> None:
        """Those that an earlier leader has left. The server answers from its cache."""
        query = {"labelSelector": UNTRACKED, "resourceVersion": "0"}
        found = read_all(self._client, "/api/v1/pods", query)
        with self._lock:
            self._owed.update(p.metadata.ref for p in found if not p.metadata.deletion_timestamp)

    def track_again(self) -> None:
        """A pod that it fails for is tried again by the next call."""
        with self._lock:
            owed = list(self._owed)
        for ref in owed:
            with self._lock, suppress(KubeError):
                if ref not in self._stopping:
                    if (pod := self._undeleted(ref)) and UNTRACKED in pod.metadata.labels:
                        self._writer.track(ref, pod.metadata.resource_version)
                    self._owed.discard(ref)

    def _undeleted(self, ref: Ref) -> Body | None:
        pod = read(self._client, ref.path())
        is_there = pod and pod.metadata.uid == ref.uid and not pod.metadata.deletion_timestamp
        return pod if is_there else None
