"""The cluster's objects, as the watches last gave them."""

import threading
from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import NamedTuple

import msgspec

from apportion.adapters.kubeapi import Client, Watcher
from apportion.adapters.kubeapi.discovery import Discovery, by_kind
from apportion.adapters.kubeapi.resources import NODES, PODS, RESOURCES, Resource
from apportion.adapters.kubeapi.watcher import Sink
from apportion.adapters.kubernetes.decoding.kinds import type_of
from apportion.adapters.kubernetes.decoding.objects import Condition, Object, Pod
from apportion.adapters.kubernetes.live import LiveCluster
from apportion.adapters.kubernetes.served import Served, name_in, read_served
from apportion.service.kube.writes import Ref, Showing

_NO_CONDITION = Condition()


class Seen(NamedTuple):
    """What a pod says beside its Task. Finished pods have one too."""

    ref: Ref
    version: str
    ours: bool
    bound: bool
    since: int | None  # When its PodScheduled condition last changed: for a bound pod, the bind.
    deleted: int | None  # When its grace ends.
    showing: Showing
    failed: bool = False


class _Inbox:
    """Takes one kind from its watch. Of an object's changes, only the last waits to be read."""

    def __init__(self, kind: type[Object], wake: Callable[[], None]) -> None:
        self.kind, self._wake = kind, wake
        self._lock = threading.Lock()
        self._changes: dict[str, Served] = {}
        self._names: set[str] = set()

    def replace(self, objects: list[msgspec.Raw], /) -> None:
        present = {each.name: each for each in (read_served(self.kind, raw) for raw in objects)}
        with self._lock:
            self._changes |= {name: Served(name, None) for name in self._names} | present
        self._names = set(present)
        self._wake()

    def change(self, type: str, raw: msgspec.Raw, /) -> None:
        if type == "DELETED":
            served = Served(name_in(raw), None)
            self._names.discard(served.name)
        else:
            served = read_served(self.kind, raw)
            self._names.add(served.name)
        with self._lock:
            self._changes[served.name] = served
        self._wake()

    def take(self) -> dict[str, Served]:
        with self._lock:
            changes, self._changes = self._changes, {}
        return changes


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
        self.discovery = Discovery(client)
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
                watcher.start()

    def _locate(self, versions: list[Resource]) -> str | None:
        return chosen.path if (chosen := self.discovery.choose(versions)) else None

    def stop(self) -> None:
        for watcher in self._watchers:
            watcher.stop()

    def behind(self) -> str | None:
        """Why nothing should be decided on it yet, if anything is the matter."""
        for each in self._watchers:
            if not each.synced.is_set() or (each.error and each.path in (NODES.path, PODS.path)):
                return f"{each.path}: {each.error or 'not listed yet'}"
        return None

    def catch_up(self) -> tuple[set[str], list[Ref]]:
        """The names of the pods that have changed, and the pods that are no more."""
        changed: set[str] = set()
        departed: list[Ref] = []
        for inbox in self._inboxes:
            for name, served in inbox.take().items():
                if inbox.kind is not Pod:
                    self.live.put(inbox.kind, served)
                    continue
                old, body = self.pods.get(name), served.body
                new = self._seen(name, body) if isinstance(body, Pod) else None
                if new == old:
                    continue
                if old and (new is None or new.ref != old.ref):
                    departed.append(self.pods.pop(name).ref)
                if new:
                    self.pods[name] = new
                counts = new is None or new.ours or new.bound
                self.live.put(Pod, served if counts else Served(name, None))
                changed.add(name)
        return changed | self.live.refresh(), departed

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
            status.phase == "Failed",
        )


def _seconds(moment: datetime | None) -> int | None:
    return None if moment is None else int(moment.timestamp())
