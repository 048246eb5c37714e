"""Stops a whole job by suspending its owner, and resumes that once the old pods are gone.

The owner's label is all that is remembered, so any leader can finish what another began.
"""

import logging
import threading
import time
from collections.abc import Callable, Set
from dataclasses import dataclass
from typing import NamedTuple

from apportion.adapters.kubeapi import ApiError, Client, KubeError
from apportion.adapters.kubeapi.discovery import Discovery
from apportion.adapters.kubeapi.resources import UNFINISHED
from apportion.service.kube.stops.owners import (
    KINDS,
    Body,
    Owner,
    read,
    read_all,
    suspendable_owner,
)
from apportion.service.kube.writes import SUSPENDED, Note, Ref, Writer

REQUEUE, QUOTA, ENDED = "requeue", "quota", "max-runtime"  # The values of the label.

_SEQUELS = {
    REQUEUE: "it is suspended until its pods are gone",
    QUOTA: "it is suspended until that gang has all its pods",
    ENDED: "it stays suspended",
}
_ATTEMPTS = 5
_LONGEST_WAIT = 15  # For a pod after its grace, and for a controller to say that it has stopped.
_FOR_A_DELETION, _FOR_ALL = 60, 3600
_log = logging.getLogger(__name__)


class Suspension(NamedTuple):
    owner: Owner
    selector: str  # Of its pods.
    pods: frozenset[str]  # Those that it would stop.
    mark: str
    is_needed: Callable[[], bool] = lambda: False  # Even once its pods are gone.


@dataclass(slots=True)
class _Suspended:
    owner: Owner
    selector: str | None
    since: float
    is_needed: Callable[[], bool]


class Suspensions:
    """Its methods raise KubeError, and are called from many threads at once."""

    def __init__(self, client: Client, writer: Writer, announce: Callable[[Note], None]) -> None:
        self._client, self._writer, self._announce = client, writer, announce
        self._discovery = Discovery(client)
        self._lock = threading.Lock()
        self._suspended: dict[str, _Suspended] = {}  # By uid.

    def plan(self, victim: Ref, going: Set[str], *, ends: bool) -> Suspension | None:
        """None if the victim has no such owner, or if that has a bound pod which is not `going`."""
        if not (found := self._owner_of(victim)):
            return None
        owner, selector = found
        if ends and owner.body.metadata.controller:
            return None  # Its own owner, such as a CronJob, would wait for it for ever.
        names = frozenset(
            pod.metadata.ref.name
            for pod in self._pods(owner, selector)
            if pod.metadata.ref.name in going or _runs(pod)
        )
        mark = ENDED if ends else REQUEUE
        return Suspension(owner, selector, names, mark) if names <= going else None

    def plan_idle(self, waiting: Ref, spared: str) -> Suspension | None:
        """None if the pod has no such owner, or if that has a bound pod or the `spared` one."""
        if not (found := self._owner_of(waiting)):
            return None
        if any(_runs(pod) or pod.metadata.ref.name == spared for pod in self._pods(*found)):
            return None
        return Suspension(*found, frozenset(), QUOTA)

    def suspend(self, plan: Suspension, cause: Note) -> bool:
        """False if it is gone, or somebody has suspended it already."""
        owner, mark = plan.owner, plan.mark
        for attempt in range(1, _ATTEMPTS + 1):
            if not (current := self._current(owner)) or current.is_suspended:
                return False
            try:
                self._set(current, suspended=True, mark=mark)
                break
            except ApiError as error:
                if error.status != 409 or attempt == _ATTEMPTS:
                    raise
            finally:  # Even a write that got no answer may have been made.
                self._watch(owner, plan.selector, plan.is_needed)
        about = owner.body.metadata.ref
        message, kind = f"{cause.message}; {_SEQUELS[mark]}", (owner.api_version, owner.kind)
        self._announce(cause._replace(about=about, message=message, kind=kind))
        return True

    def find_marked(self, kind: str) -> None:
        """Those that an earlier leader has left, and those that a user has resumed."""
        if not (path := self._discovery.path_of(KINDS[kind].group, KINDS[kind].plural)):
            return
        api_version = "/".join(path.split("/")[2:4])
        for body in read_all(self._client, path, {"labelSelector": SUSPENDED}):
            owner = Owner(api_version, kind, body)
            if body.metadata.labels[SUSPENDED] in (REQUEUE, QUOTA) or not owner.is_suspended:
                self._watch(owner, None, lambda: False)

    def watched(self) -> list[str]:
        with self._lock:
            return [uid for uid, each in self._suspended.items() if not each.is_needed()]

    def resume_all(self, is_led: Callable[[], bool]) -> None:
        """For a leader that has stopped. A successor would wait for the old pods, as it did."""
        with self._lock:
            uids = list(self._suspended)
        for uid in uids:
            try:
                if not is_led():
                    self.resume_if_due(uid, at_once=True)
            except KubeError as error:
                _log.warning("cannot resume a job: %s", error)
                if not isinstance(error, ApiError):
                    return

    def resume_if_due(self, uid: str, *, at_once: bool = False) -> None:
        if not (each := self._suspended.get(uid)):
            return
        owner = self._current(each.owner)
        mark = owner and owner.body.metadata.labels.get(SUSPENDED)
        if owner and mark and (not owner.is_suspended or owner.is_claimed):
            self._set(owner, suspended=None, mark=None)  # It is its user's again.
        elif owner and mark in (REQUEUE, QUOTA):
            if not at_once and (each.is_needed() or not self._is_due(owner, each)):
                return
            self._set(owner, suspended=False, mark=None)
        with self._lock:
            if self._suspended.get(uid) is each:
                del self._suspended[uid]

    def _is_due(self, owner: Owner, each: _Suspended) -> bool:
        """A controller that missed the suspension would take the loss of its pods for a failure."""
        waited = time.monotonic() - each.since
        if not owner.has_stopped and waited < _LONGEST_WAIT:
            return False
        kind, name = KINDS[owner.kind], owner.body.metadata.name
        # A TrainJob's JobSet has its name. A RayJob has stopped only once its cluster is gone.
        label = kind.label or KINDS[kind.through].label
        pods = self._pods(owner, each.selector or f"{label}={name}")
        # Anybody can give a pod that label, and then no controller deletes it.
        ends = (pod.metadata.deletion_timestamp for pod in pods if pod.metadata.controller)
        return waited >= _FOR_ALL or all(
            end.timestamp() + _LONGEST_WAIT < time.time() if end else waited >= _FOR_A_DELETION
            for end in ends
        )

    def _watch(self, owner: Owner, selector: str | None, is_needed: Callable[[], bool]) -> None:
        with self._lock:
            if selector or owner.body.metadata.uid not in self._suspended:
                watched = _Suspended(owner, selector, time.monotonic(), is_needed)
                self._suspended[owner.body.metadata.uid] = watched

    def _owner_of(self, ref: Ref) -> tuple[Owner, str] | None:
        pod = read(self._client, ref.path())
        return suspendable_owner(self._client, pod) if pod and pod.metadata.uid == ref.uid else None

    def _current(self, owner: Owner) -> Owner | None:
        body = read(self._client, owner.path)
        is_same = body and body.metadata.uid == owner.body.metadata.uid
        return owner._replace(body=body) if body and is_same else None

    def _pods(self, owner: Owner, selector: str) -> list[Body]:
        """From the server's cache, as its store would read every pod of the namespace."""
        path = f"/api/v1/namespaces/{owner.body.metadata.namespace}/pods"
        query = {"labelSelector": selector, "fieldSelector": UNFINISHED, "resourceVersion": "0"}
        return read_all(self._client, path, query)

    def _set(self, owner: Owner, *, suspended: bool | None, mark: str | None) -> None:
        change: object = suspended  # RayCluster resumes for `false`, and not for a missing field.
        for key in reversed(KINDS[owner.kind].field):
            change = {key: change}
        fields = change if isinstance(change, dict) and suspended is not None else {}
        self._writer.mark_owner(owner.path, owner.body.metadata.resource_version, mark, fields)


def _runs(pod: Body) -> bool:
    return bool(pod.spec.get("nodeName")) and not pod.metadata.deletion_timestamp
