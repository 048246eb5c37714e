"""The cluster's objects, as the watches last gave them."""

import logging
import threading
import time
from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import NamedTuple

import msgspec

from apportion.adapters.kubeapi import ApiError, Client, Watcher
from apportion.adapters.kubeapi.discovery import Discovery, by_kind
from apportion.adapters.kubeapi.resources import NODES, PODS, RESOURCES, Resource
from apportion.adapters.kubeapi.watcher import Sink
from apportion.adapters.kubernetes.decoding.kinds import type_of
from apportion.adapters.kubernetes.decoding.objects import Condition, Object, Pod
from apportion.adapters.kubernetes.live import LiveCluster
from apportion.adapters.kubernetes.served import Served, read_served
from apportion.service.kube.endings import Ending, Successes, ending_of
from apportion.service.kube.writes import Ref, Showing

_NO_CONDITION = Condition()
_SECONDS_FOR_ADD_ONS = 5.0  # To get over a passing fault, before the first decision.
_log = logging.getLogger(__name__)


class Seen(NamedTuple):
    """What a pod says beside its Task. Finished pods have one too."""

    ref: Ref
    version: str
    ours: bool
    bound: bool
    since: int | None  # When its PodScheduled condition last changed: for a bound pod, the bind.
    deleted: int | None  # When its grace ends.
    showing: Showing


class _End(NamedTuple):
    how: Ending
    served: Served  # As it was then.


class _Inbox:
    """Takes one kind from its watch. Of an object's changes, only the last waits to be read.

    So does the first that tells how a pod has ended.
    """

    def __init__(self, kind: type[Object], wake: Callable[[], None]) -> None:
        self.kind, self._wake = kind, wake
        self._lock = threading.Lock()
        self._changes: dict[str, Served] = {}
        self._ends: dict[Ref, _End] = {}
        self._names: set[str] = set()

    def replace(self, objects: list[msgspec.Raw], /) -> None:
        present = {each.name: each for each in (read_served(self.kind, raw) for raw in objects)}
        with self._lock:
            self._changes |= {name: Served(name, None) for name in self._names} | present
            for served in present.values():
                self._note_end(served, is_gone=False)
        self._names = set(present)
        self._wake()

    def change(self, type: str, raw: msgspec.Raw, /) -> None:
        served, is_gone = read_served(self.kind, raw), type == "DELETED"
        (self._names.discard if is_gone else self._names.add)(served.name)
        with self._lock:
            self._changes[served.name] = Served(served.name, None) if is_gone else served
            self._note_end(served, is_gone=is_gone)
        self._wake()

    def take(self) -> tuple[dict[str, Served], dict[Ref, _End]]:
        with self._lock:
            taken, self._changes, self._ends = (self._changes, self._ends), {}, {}
        return taken

    def _note_end(self, served: Served, *, is_gone: bool) -> None:
        pod = served.body
        if isinstance(pod, Pod) and pod.spec.node_name and (how := ending_of(pod, is_gone=is_gone)):
            self._ends.setdefault(Ref(served.name, pod.metadata.uid), _End(how, served))


class Informer:
    """Only one thread calls `catch_up`, and nothing changes but in that call."""

    def __init__(
        self,
        client: Client,
        scheduler_name: str | None,
        wake: Callable[[], None],
        relay: Callable[[type[Object], Sink], Sink] = lambda kind, sink: sink,
    ) -> None:
        """With no `scheduler_name`, every pod is ours. `relay` stands before each kind's inbox."""
        self.live = LiveCluster()
        self.pods: dict[str, Seen] = {}
        self.endings: dict[Ref, Ending] = {}  # Those that the last `catch_up` has learnt of.
        self.unread: frozenset[str] = frozenset()  # The add-ons' kinds that it had to do without.
        self.discovery = Discovery(client)
        self._successes = Successes(self.live)
        self._add_ons: dict[str, Watcher] = {}
        self._patient_until = time.monotonic() + _SECONDS_FOR_ADD_ONS
        self._scheduler_name = scheduler_name
        self._inboxes: list[_Inbox] = []
        self._watchers: list[Watcher] = []
        for versions in by_kind(RESOURCES).values():
            resource = versions[0]
            if kind := type_of(resource.api_version, resource.kind):
                self._inboxes.append(inbox := _Inbox(kind, wake))
                locate = partial(self._locate, versions) if resource.optional else None
                watcher = Watcher(client, resource.path, relay(kind, inbox), locate=locate)
                self._watchers.append(watcher)
                if resource.optional:
                    self._add_ons[resource.name] = watcher
                watcher.start()

    def _locate(self, versions: list[Resource]) -> list[str]:
        return [each.path for each in self.discovery.readable(versions)]

    def stop(self) -> None:
        for watcher in self._watchers:
            watcher.stop()

    def behind(self) -> str | None:
        """Why nothing should be decided on it yet, if anything is the matter."""
        broken = [self._add_ons[kind] for kind in self._broken()]
        for each in (each for each in self._watchers if each not in broken):
            if not each.synced.is_set() or (each.error and each.path in (NODES.path, PODS.path)):
                return f"{each.path}: {each.error or 'not listed yet'}"
        return None

    def _broken(self) -> frozenset[str]:
        """A lack of rights is a fault of this installation, and is not worked around."""
        return frozenset(
            kind
            for kind, each in self._add_ons.items()
            if not each.synced.is_set() and time.monotonic() >= self._patient_until
            if (error := each.error)
            if not (isinstance(error, ApiError) and error.status in (401, 403))
        )

    def catch_up(self) -> tuple[set[str], list[Ref]]:
        """The names of the pods that have changed, and the pods that are no more."""
        changed = set(self.live.tasks) if self._note_unread() else set()
        departed: list[Ref] = []
        for inbox in self._inboxes:
            changes, ends = inbox.take()
            if inbox.kind is Pod:
                self._note_ends(ends)
                changed.update(n for n, served in changes.items() if self._put(served, departed))
            else:
                for served in changes.values():
                    self.live.put(inbox.kind, served)
        changed |= self.live.refresh()
        if released := self._successes.review((each.name for each in departed), changed):
            for name in released:
                if name not in self.pods or self.pods[name].deleted:
                    self.live.put(Pod, Served(name, None))
            changed |= self.live.refresh()
        return changed, departed

    def _note_unread(self) -> bool:
        """Whether that has changed."""
        before, self.unread = self.unread, self._broken()
        for kind in sorted(self.unread - before):
            cause = self._add_ons[kind].error
            _log.warning("%s cannot be read, so pods that depend on it wait: %s", kind, cause)
        for kind in sorted(before - self.unread):
            _log.info("%s can be read now", kind)
        return before != self.unread

    def _note_ends(self, ends: dict[Ref, _End]) -> None:
        self.endings = {ref: end.how for ref, end in ends.items()}
        for ref, (how, served) in ends.items():
            known, pod = self.pods.get(ref.name), served.body
            if how == "succeeded" and known and known.ref == ref and isinstance(pod, Pod):
                self._successes.keep(ref.name, pod)
                self.live.put(Pod, served)

    def _put(self, served: Served, departed: list[Ref]) -> bool:
        """Whether the pod has changed."""
        name, body = served.name, served.body
        old, new = self.pods.get(name), self._seen(name, body) if isinstance(body, Pod) else None
        if new == old:
            return False
        if old and (new is None or new.ref != old.ref):
            departed.append(self.pods.pop(name).ref)
        if new:
            if name not in self.pods:
                self._successes.forget(name)
            self.pods[name] = new
        if new and not (new.ours or new.bound):
            self.live.put_foreign(served)
        elif name not in self._successes:
            self.live.put(Pod, served)
        return True

    def _seen(self, name: str, pod: Pod) -> Seen:
        metadata, status = pod.metadata, pod.status
        condition = next((c for c in status.conditions if c.type == "PodScheduled"), _NO_CONDITION)
        return Seen(
            Ref(name, metadata.uid),
            metadata.resource_version,
            self._scheduler_name in (None, pod.spec.scheduler_name),
            bool(pod.spec.node_name),
            _seconds(condition.last_transition_time),
            _seconds(metadata.deletion_timestamp),
            Showing(condition.reason, condition.message, status.nominated_node_name),
        )


def _seconds(moment: datetime | None) -> int | None:
    return None if moment is None else int(moment.timestamp())
